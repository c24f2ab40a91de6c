"""Rows that need not fit in memory: read on demand, and written to disk when they are many."""

import dataclasses
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

MEMORY_BYTES = 2**28  # Larger arrays are streamed, or written to a temporary file.
_VALUES_PER_BLOCK = 2**22


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A matrix whose rows are computed when they are indexed, by a slice or by row numbers.

    >>> squares = Lazy(lambda rows: rows[:, None] ** 2, (10**12, 1))
    >>> squares[3:5].tolist()
    [[9], [16]]
    """

    read: Callable[[np.ndarray], Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        return self.read(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


Matrix = np.ndarray | Lazy


def take(x: Any, rows: np.ndarray) -> Any:
    """`x[rows]`, which stays lazy if `x` is."""
    if isinstance(x, Lazy):
        return Lazy(lambda some: x[rows[some]], (len(rows), *x.shape[1:]))
    return x[rows]


def mapped(function: Callable[[np.ndarray], Any], x: Matrix) -> Any:
    """A row-wise `function` of `x`, which stays lazy if `x` is."""
    return Lazy(lambda rows: function(x[rows]), x.shape) if isinstance(x, Lazy) else function(x)


def blocks(x: Matrix) -> Iterator[np.ndarray]:
    """All rows of `x`, a few megabytes at a time."""
    size = 1 + _VALUES_PER_BLOCK // (math.prod(x.shape[1:]) + 1)
    return (x[start : start + size] for start in range(0, len(x), size))


def sample(x: Matrix, seed: int) -> np.ndarray:
    """The numbers of all rows if `x` is in memory, or else of as many random ones as fit there."""
    size = MEMORY_BYTES // (4 * math.prod(x.shape[1:]))
    if not isinstance(x, Lazy) or len(x) <= size:
        return np.arange(len(x))
    return np.sort(np.random.default_rng([seed, 2]).choice(len(x), size, replace=False))


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array to fill, which is `on_disk` if it is large."""
    large = math.prod(shape) * np.dtype(dtype).itemsize > MEMORY_BYTES
    return on_disk(shape, dtype) if large else np.empty(shape, dtype)


def on_disk(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array mapped onto a nameless temporary file, which goes when the array does."""
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
