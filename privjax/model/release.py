"""Encoding rows for release, with noise that is fixed per row by a secret.

Fresh noise averages out when a row is released many times. Here a row's noise is a keyed
function of the row, so releasing it again tells nothing new.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np

from privjax import sharding
from privjax.data.rows import allocate
from privjax.data.sequences import Sequences
from privjax.features.featurizer import Features
from privjax.layers.laplace import Laplace
from privjax.methods.method import Method, Params

_CELLS_PER_UNIT = 16  # Rows that differ by rounding error almost always share their cells.
_VALUES_PER_CHUNK = {"cpu": 2**19}
_VALUES_PER_ACCELERATOR = 2**24
_CHUNKS_PER_READ = 8


class Chunk(NamedTuple):
    """Rows for `release`.

    Attributes:
      x: each row as a batch of one.
      marks: see `Features`.
    """

    x: Any
    marks: Any


@functools.partial(jax.jit, static_argnums=0)
def release(
    method: Method, params: Params, secret: jax.Array, steady: Any, chunk: Chunk
) -> tuple[jax.Array, Any]:
    """Each row's z, and what the encoder sowed. No row affects another.

    A `Laplace` encoder gives its bounded values, to which the caller must add secure noise.

    Args:
      steady: which features help to fix a row's noise, beside its marks.
    """
    hash_key, key = jax.random.split(jax.random.wrap_key_data(secret, impl="threefry2x32"))
    part = "bounded" if isinstance(method.players.encoder, Laplace) else None

    def encode(row: Any, words: jax.Array) -> tuple[jax.Array, Any]:
        if steady is not None:
            odd = (jax.random.bits(hash_key, (2, len(steady)), jnp.uint32) | 1) * steady[None]
            cells = jnp.round(row * _CELLS_PER_UNIT).astype(jnp.int32).view(jnp.uint32)
            words += (odd * cells).sum(axis=1, dtype=jnp.uint32)
        own = jax.random.fold_in(jax.random.fold_in(key, words[0]), words[1])
        z, sown = method.apply(params, row, own, method=part, mutable="intermediates")
        return z[0], sown.get("intermediates", {})

    return jax.vmap(encode)(*chunk)


def in_chunks(
    function: Callable[[Chunk], np.ndarray], features: Features, scale: Callable[[Any], np.ndarray]
) -> np.ndarray:
    """Apply a row-wise `function` to padded chunks, so that few shapes are ever compiled."""
    x, mesh, result = features.x, sharding.local_mesh(), None
    size = mesh.size * _rows_per_device(x, mesh.size)

    # Reading a table costs something per column, so several chunks are read at once.
    stride = size * (1 if isinstance(x, Sequences) else _CHUNKS_PER_READ)

    def run(start: int) -> tuple[int, np.ndarray]:
        block, marks = x[start : start + stride], features.row_hash[start : start + stride]
        parts = [chunk(block, marks, at) for at in range(0, max(len(marks), 1), size)]
        return start, np.concatenate(parts)

    def chunk(block: Any, marks: np.ndarray, start: int) -> np.ndarray:
        marks = marks[start : start + size]
        padding = ((0, size - len(marks)), (0, 0))
        if isinstance(x, Sequences):
            given: Any = block.batches(
                np.minimum(np.arange(size), len(marks) - 1)[:, None], x.packed_length
            )
        else:
            given = scale(block[start : start + size])
            given = (np.pad(given, padding) if len(marks) < size else given)[:, None]
        placed = sharding.place(Chunk(given, np.pad(marks, padding)), mesh, axis=0)
        return function(placed)[: len(marks)]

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
