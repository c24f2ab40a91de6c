"""The key that fixes a model's release noise."""

import hashlib
from typing import Any

import numpy as np

from privjax.features.table import Features

_SECRET_ROWS = 4096


def make_secret(seed: int, features: Features, scaled: Any) -> np.ndarray:
    """A key that follows from the seed and the training rows, and is as secret as those rows."""
    rows = slice(None, None, 1 + len(features) // _SECRET_ROWS)
    sample = np.ascontiguousarray(features.marks[rows] if features.marks.any() else scaled[rows])
    digest = hashlib.blake2b(sample.tobytes(), digest_size=8, key=str(seed).encode()).digest()
    return np.frombuffer(digest, "<u4").astype(np.uint32)
