"""Encoding rows for release, with noise that is fixed per row by a secret.

Fresh noise averages out when a row is released many times. Here a row's noise is a keyed
function of the row, so releasing it again tells nothing new.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax.game import Players
from privjax.methods.method import Fitted, Front

_CELLS_PER_UNIT = 16  # Rows that differ by rounding error almost always share their cells.
_VALUES_PER_CHUNK = 2**19
_SECRET_ROWS = 4096


def make_secret(seed: int, x: np.ndarray) -> np.ndarray:
    """A key that follows from the seed and the training rows, and is as secret as those rows."""
    sample = np.ascontiguousarray(x[:: 1 + len(x) // _SECRET_ROWS])
    digest = hashlib.blake2b(sample.tobytes(), digest_size=8, key=str(seed).encode()).digest()
    return np.frombuffer(digest, "<u4").astype(np.uint32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def release(
    front: Front, players: Players, fitted: Fitted, secret: jax.Array, x: jax.Array
) -> tuple[jax.Array, Any]:
    """Each scaled row's z, and what the encoder sowed. No row affects another."""
    hash_key, key = jax.random.split(jax.random.wrap_key_data(secret, impl="threefry2x32"))
    odd = jax.random.bits(hash_key, (2, x.shape[1]), jnp.uint32) | 1

    def encode(row: jax.Array) -> tuple[jax.Array, Any]:
        cells = jnp.round(row * _CELLS_PER_UNIT).astype(jnp.int32).view(jnp.uint32)
        first, second = (odd * cells[None]).sum(axis=1, dtype=jnp.uint32)
        keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, first), second))
        given = front(fitted.constants, row[None], keys[0])
        z, sown = players.encoder.apply(
            fitted.encoder, given, rngs={"noise": keys[1]}, mutable="intermediates"
        )
        return z[0], sown.get("intermediates", {})

    # Accelerators would otherwise round operands, and rounding error can carry what was erased.
    with jax.default_matmul_precision("highest"):
        return jax.vmap(encode)(x)


def in_chunks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Apply a row-wise `function` to padded chunks, so that few shapes are ever compiled."""
    size = 8
    while size < len(x) and 4 * size * x.shape[1] <= _VALUES_PER_CHUNK:
        size *= 4
    result = None
    for start in range(0, max(len(x), 1), size):
        chunk = x[start : start + size]
        rows = len(chunk)
        part = function(np.pad(chunk, ((0, size - rows), (0, 0))) if rows < size else chunk)
        if result is None:
            result = np.empty((len(x), *part.shape[1:]), part.dtype)
        result[start : start + rows] = part[:rows]
    assert result is not None
    return result
