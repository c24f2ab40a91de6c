"""Sums of products of columns, in float64, so that directions without variance stand out."""

import jax
import jax.numpy as jnp
import numpy as np


def gram(rows: jax.Array | np.ndarray) -> np.ndarray:
    """`rows.T @ rows`. A TPU has no float64, and on a CPU NumPy does half of XLA's work."""
    return _by_xla(rows) if jax.default_backend() == "gpu" else _by_numpy(rows)


def _by_numpy(rows: jax.Array | np.ndarray) -> np.ndarray:
    exact = np.asarray(rows, float)
    return exact.T @ exact


def _by_xla(rows: jax.Array | np.ndarray) -> np.ndarray:
    with jax.enable_x64():
        return np.asarray(_product(rows))


@jax.jit
def _product(rows: jax.Array) -> jax.Array:
    exact = rows.astype(jnp.float64)
    return exact.T @ exact
