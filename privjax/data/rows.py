"""Rows that need not fit in memory: read on demand, and written to disk when they are many."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

import joblib
import numpy as np

MEMORY_BYTES = 2**28  # Larger arrays are streamed, or written to a temporary file.
_VALUES_PER_BLOCK = 2**22
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A matrix whose rows are computed when they are indexed, by a slice or by row numbers.

    >>> squares = Lazy(lambda rows: np.r_[rows][:, None] ** 2, (10**12, 1))
    >>> squares[3:5].tolist()
    [[9], [16]]
    """

    read: Callable[[Any], Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        return self.read(slice(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


Matrix = np.ndarray | Lazy


def take(x: Any, rows: np.ndarray) -> Any:
    """`x[rows]`, which stays lazy if `x` is."""
    if isinstance(x, Lazy):
        return Lazy(lambda some: x[rows[some]], (len(rows), *x.shape[1:]))
    return x[rows]


def mapped(function: Callable[[np.ndarray], Any], x: Matrix) -> Lazy:
    """A row-wise `function` of `x` that keeps its shape."""
    return Lazy(lambda rows: function(x[rows]), x.shape)


def in_memory(x: Lazy) -> np.ndarray:
    """`x[:]` as float32, computed on all cores."""
    result = np.empty(x.shape, np.float32)
    _in_threads(lambda part: np.copyto(result[part], x[part]), x.shape)
    return result


def blocks(x: Matrix) -> Iterator[np.ndarray]:
    """All rows of `x`, a few megabytes at a time."""
    return (x[part] for part in _slices(x.shape))


def map_blocks(function: Callable[[np.ndarray], _T], x: Matrix) -> list[_T]:
    """`function` of each of the `blocks`, on all cores."""
    return _in_threads(lambda part: function(x[part]), x.shape)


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
        return mapped_onto(file, shape, dtype, f"{tempfile.gettempdir()} (TMPDIR)")


def mapped_onto(file: IO[bytes], shape: tuple[int, ...], dtype: Any, place: str) -> np.ndarray:
    """The space is reserved first. Running out of it later would end the process by a signal."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        reserve(file, size)
    except OSError as error:
        raise OSError(f"cannot write {size / 1e6:,.0f} MB in {place}: {error.strerror}") from None
    return np.memmap(file, dtype, "r+", shape=shape)  # type: ignore[call-overload]


def reserve(file: IO[bytes], size: int) -> None:
    if hasattr(os, "posix_fallocate"):  # macOS lacks it.
        os.posix_fallocate(file.fileno(), 0, max(size, 1))


def rows_per_block(shape: tuple[int, ...]) -> int:
    return 1 + _VALUES_PER_BLOCK // (math.prod(shape[1:]) + 1)


def _slices(shape: tuple[int, ...]) -> list[slice]:
    size = rows_per_block(shape)
    return [slice(start, start + size) for start in range(0, shape[0], size)]


def _in_threads(function: Callable[[slice], _T], shape: tuple[int, ...]) -> list[_T]:
    if len(parts := _slices(shape)) < 2:
        return list(map(function, parts))
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, parts))
