"""Random splits that keep each group on one side."""

import numpy as np


def split(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (the rest, about `size` held-out rows). The rest always keeps at least one group."""
    order, start = _shuffle(rng, rows, groups)
    held = (start < size) & (start < start.max(initial=0))
    return order[~held], order[held]


def folds(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray, size: float
) -> list[np.ndarray]:
    """Cut `rows` into parts of about `size` rows."""
    order, start = _shuffle(rng, rows, groups)
    part = start // max(size, 1)
    return [order[part == index] for index in np.unique(part)]


def _shuffle(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` with their groups in random order, and the place where each row's group starts."""
    rank = rng.permutation(groups.max() + 1)[groups[rows]]
    order = np.argsort(rank, kind="stable")
    return rows[order], np.searchsorted(rank[order], rank[order])
