"""Random splits that keep each group on one side."""

import numpy as np
import pandas as pd

_ROWS_PER_GROUP = 10


def split(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (the rest, about `size` held-out rows). The rest always keeps at least one group."""
    rank = rng.permutation(groups.max() + 1)[groups[rows]]
    order = np.argsort(rank, kind="stable")
    start = np.searchsorted(rank[order], rank[order])  # Of each row's group.
    held = (start < size) & (start < start.max(initial=0))
    return rows[order[~held]], rows[order[held]]


def thin(rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """At most `size` of the `rows`, in order: of as many groups as can keep ten rows or all."""
    if len(rows) <= size:
        return rows
    present = np.unique(groups[rows])
    count = size // min(len(rows) / len(present), _ROWS_PER_GROUP)
    rows = rng.permutation(rows[np.isin(groups[rows], rng.permutation(present)[: int(count)])])
    place = pd.Series(rows).groupby(groups[rows]).cumcount()
    return np.sort(rows[np.argsort(place, kind="stable")[:size]])
