"""What identifies a fit: all that decides its result, and nothing of where or how fast it runs."""

import hashlib
import json

import numpy as np

from privjax.data.digests import digest, digest_rows
from privjax.features.pretrained import load_text_model
from privjax.methods.method import Method
from privjax.preparing import Inputs


def identify(
    inputs: Inputs,
    train: np.ndarray,
    method: Method,
    *,
    seed: int,
    cnn_seed: int,
    steps: int | None,
    batch_size: int | None,
    dtype: str,
    text_model: str,
) -> dict[str, str]:
    """A hash of each part, under the name that a user knows it by.

    Only inputs count, never a computed float: those differ from one device to the next.
    """
    pretrained = inputs.text and method.reading.unit != "word"
    parts = {
        "method": (method.name, method.settings) if method.name else method,
        "data": inputs.digest,
        "audit split": digest_rows(train.astype(np.int64)),
        "text model": load_text_model(text_model).fingerprint if pretrained else None,
        "seed": (seed, cnn_seed if inputs.image else None),
        "steps": steps,
        "batch_size": batch_size or method.batch_size,
        "dtype": dtype,
    }
    return {name: digest(part) for name, part in parts.items()}


def noise_key(identity: dict[str, str]) -> np.ndarray:
    """The key that fixes a model's release noise. It is as secret as the training rows.

    Two models under one key would add the same noise to a row, and subtracting their releases
    would cancel it.
    """
    hashed = hashlib.blake2b(json.dumps(identity, sort_keys=True).encode(), digest_size=8)
    return np.frombuffer(hashed.digest(), "<u4").astype(np.uint32)
