"""What identifies a fit: all that decides its result, and nothing of where or how fast it runs."""

import hashlib
import json
from typing import Any

import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.digests import digest, digest_rows
from privjax.features.embedding import as_texts
from privjax.features.pipeline import Pipeline, read
from privjax.methods.method import Method
from privjax.training.trainer import Trainer

Identity = dict[str, str]
"""A hash of each part, under the name that a user knows it by.

Only inputs count, never a computed float: those differ from one device to the next.
"""


def identify_features(
    dataset: Dataset, train: np.ndarray, pipeline: Pipeline, trainer: Trainer
) -> Identity:
    """The part that decides the features and targets, whichever container or file they came in."""
    targets = dataset.label, *dataset.private.values()
    data: list[Any] = [
        list(dataset.private),
        *(target and digest_rows(target.truth) for target in targets),
    ]
    plain, offset = [], 0
    for column in pipeline.columns:
        if column.name in dataset.text:
            data.append([offset, as_texts(dataset.x[column.name])])
        elif column.name in dataset.image:
            data.append([offset, digest_rows(dataset.x[column.name])])
        else:
            plain.append(column)
        offset += column.width
    matrix: Any = plain and read(plain, dataset.x).x
    data += [plain and digest_rows(matrix), digest_rows(dataset.groups.astype(np.int64))]
    return {
        "data": digest(data),
        "audit split": digest_rows(train.astype(np.int64)),
        "text model": digest({getattr(c, "fingerprint", None) for c in pipeline.columns} - {None}),
        "CNN seed": digest(trainer.seed if dataset.image else None),
    }


def identify_training(method: Method, trainer: Trainer) -> Identity:
    """The part that decides what is made of the features."""
    options: dict[str, Any] = {"seed": trainer.seed, "steps": trainer.steps, "dtype": trainer.dtype}
    options["batch_size"] = trainer.batch_size or method.batch_size
    options["method"] = (method.name, method.settings) if method.name else method
    return {name: digest(value) for name, value in options.items()}


def noise_key(identity: Identity) -> np.ndarray:
    """The key that fixes a model's release noise. It is as secret as the training rows.

    Two models under one key would add the same noise to a row, and subtracting their releases
    would cancel it.
    """
    hashed = hashlib.blake2b(json.dumps(identity, sort_keys=True).encode(), digest_size=8)
    return np.frombuffer(hashed.digest(), "<u4").astype(np.uint32)
