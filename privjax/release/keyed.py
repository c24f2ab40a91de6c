"""Noise that is a keyed function of the row.

Fresh noise averages out when a row is released many times. With this noise, releasing a row again
tells nothing new, provided that nothing else ever changes it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import flax
import jax
import jax.numpy as jnp

_LEVELS_PER_UNIT = 16  # Rows that differ by rounding error almost always share their levels.
_FLAX_SETTINGS = threading.RLock()  # Unlike JAX's, they are shared by all threads.


def by_row(
    encode: Callable[[Any, jax.Array], Any],
    noise_key: jax.Array,
    hashed: jax.Array | None,
    x: Any,
    row_hash: jax.Array,
) -> Any:
    """`encode(row, key)` for each row alone, with a key that follows from the row.

    Args:
      hashed: which of the features count, if any do.
      x: each row as a batch of one.
      row_hash: two words for each row that count too.
    """
    with _fixed_settings():
        hash_key, key = jax.random.split(jax.random.wrap_key_data(noise_key, impl="threefry2x32"))

        def one(row: Any, words: jax.Array) -> Any:
            if hashed is not None:
                odd = (jax.random.bits(hash_key, (2, len(hashed)), jnp.uint32) | 1) * hashed[None]
                levels = jnp.round(row * _LEVELS_PER_UNIT).astype(jnp.int32).view(jnp.uint32)
                words += (odd * levels).sum(axis=1, dtype=jnp.uint32)
            return encode(row, jax.random.fold_in(jax.random.fold_in(key, words[0]), words[1]))

        return jax.vmap(one)(x, row_hash)


@contextlib.contextmanager
def _fixed_settings() -> Iterator[None]:
    """While tracing, the defaults of the settings that change what a key draws."""
    with (
        jax.enable_x64(False),
        jax.threefry_partitionable(True),
        _FLAX_SETTINGS,
        flax.config.temp_flip_flag("fix_rng_separator", False),
    ):
        yield
