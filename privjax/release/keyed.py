"""Noise that is a keyed function of the row.

Fresh noise averages out when a row is released many times. With this noise, releasing a row again
tells nothing new, provided that nothing else ever changes it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax
import jax
import jax.numpy as jnp

SKETCH = 16  # Smooth noise sees a row through so many random projections.
_LEVELS_PER_UNIT = 16
_FLAX_SETTINGS = threading.RLock()  # Unlike JAX's, they are shared by all threads.


class RowNoise(NamedTuple):
    """All that fixes the noise of one row.

    Attributes:
      hashed: which of the features count, if any do.
      row: the features, as a batch of one.
      words: two words that count too, such as the hash of a text.
    """

    noise_key: jax.Array
    hashed: jax.Array | None
    row: Any
    words: jax.Array

    def key(self) -> jax.Array:
        """A random key. It is another one as soon as a feature crosses to another level."""
        (hash_key, key), words = jax.random.split(self.noise_key), self.words
        if self.hashed is not None:
            odd = jax.random.bits(hash_key, (2, len(self.hashed)), jnp.uint32) | 1
            levels = jnp.round(self.row * _LEVELS_PER_UNIT).astype(jnp.int32).view(jnp.uint32)
            words += (odd * self.hashed[None] * levels).sum(axis=1, dtype=jnp.uint32)
        return _fold_in(key, words)

    def uniform(self, count: int, bandwidths: jax.Array) -> jax.Array:
        """Of shape (1, `count`), uniform on [0, 1], and continuous in the row.

        Each value is a triangle wave along a secret direction, like a random Fourier feature. For
        rows that are d of the features' `bandwidths` apart, it correlates by `exp(-2 (pi d)^2)`.
        """
        own, projection, waves, phases = jax.random.split(self.noise_key, 4)
        sketch = 4 * jax.random.normal(_fold_in(own, self.words), (1, SKETCH))
        with jax.default_matmul_precision("highest"):
            if self.hashed is not None:
                directions = jax.random.normal(projection, (len(self.hashed), SKETCH))
                sketch += self.row @ (directions * (self.hashed / bandwidths)[:, None])
            cycles = sketch @ (jax.random.normal(waves, (SKETCH, count)) / SKETCH**0.5)
        cycles += jax.random.uniform(phases, (1, count))
        return jax.lax.stop_gradient(2 * jnp.abs(cycles - jnp.round(cycles)))


def by_row(
    encode: Callable[[Any, RowNoise], Any],
    noise_key: jax.Array,
    hashed: jax.Array | None,
    x: Any,
    row_hash: jax.Array,
) -> Any:
    """`encode(row, noise)` for each row alone. The rows of `x` are batches of one."""
    with _fixed_settings():
        key = jax.random.wrap_key_data(noise_key, impl="threefry2x32")
        return jax.vmap(lambda *row: encode(row[0], RowNoise(key, hashed, *row)))(x, row_hash)


def _fold_in(key: jax.Array, words: jax.Array) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, words[0]), words[1])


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
