"""Taking any number of rows through a compiled function, in chunks of few shapes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import joblib
import numpy as np

from privjax import sharding
from privjax.data.rows import Matrix, allocate
from privjax.data.sequences import Sequences

_VALUES_PER_CHUNK = {"cpu": 2**19}
_VALUES_PER_ACCELERATOR = 2**24
_CHUNKS_PER_READ = 8


def in_chunks(
    function: Callable[[Any, jax.Array], np.ndarray],
    x: Matrix | Sequences,
    row_hash: np.ndarray,
    scale: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """A row-wise `function` of scaled rows, each as a batch of one, and of their hashes."""
    mesh, result = sharding.local_mesh(), None
    size = mesh.size * _rows_per_device(x, mesh.size)

    # Reading a table costs something per column, so several chunks are read at once.
    stride = size * (1 if isinstance(x, Sequences) else _CHUNKS_PER_READ)

    def run(start: int) -> tuple[int, np.ndarray]:
        block, hashes = x[start : start + stride], row_hash[start : start + stride]
        starts = range(0, max(len(hashes), 1), size)
        parts = [chunk(block[at : at + size], hashes[at : at + size]) for at in starts]
        return start, np.concatenate(parts)

    def chunk(rows: Any, hashes: np.ndarray) -> np.ndarray:
        padding = ((0, size - len(rows)), (0, 0))
        if isinstance(x, Sequences):
            given = rows.batches(
                np.minimum(np.arange(size), len(rows) - 1)[:, None], x.packed_length
            )
        else:
            given = (np.pad(scale(rows), padding) if len(rows) < size else scale(rows))[:, None]
        return function(*sharding.place((given, np.pad(hashes, padding)), mesh, 0))[: len(rows)]

    # Programs that span devices must start in the same order on each, so they get one thread.
    # An accelerator outruns the host, which needs all its cores to check and scale the rows.
    threads = 1 if mesh.size > 1 else 2 if jax.default_backend() == "cpu" else joblib.cpu_count()
    for start, part in sharding.prefetch(run, range(0, max(len(x), 1), stride), threads):
        result = allocate((len(x), *part.shape[1:]), part.dtype) if result is None else result
        result[start : start + len(part)] = part
    assert result is not None
    return result


def _rows_per_device(x: Any, count: int) -> int:
    most = _VALUES_PER_CHUNK.get(jax.default_backend(), _VALUES_PER_ACCELERATOR)
    size, values = 8, math.prod(x.shape[1:])
    while size * count < len(x) and 4 * size * values <= most:
        size *= 4
    return size
