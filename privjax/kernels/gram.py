"""Sums of products of columns, in float64, so that directions without variance stand out."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_MAX_EXACT_WIDTH = 2048
_LEADING = 256
_ROWS_PER_PRODUCT = 2**16


class Spectrum(NamedTuple):
    """The eigenvalues of a Gram matrix, largest first, and its eigenvectors as columns."""

    values: Any
    axes: Any


def spectrum(rows: jax.Array | np.ndarray) -> Spectrum:
    """Of `gram(rows)`, as float32. For very wide rows, only the leading part."""
    if rows.shape[1] > _MAX_EXACT_WIDTH:
        from sklearn.utils.extmath import randomized_svd

        _, roots, axes = randomized_svd(np.asarray(rows), _LEADING, random_state=0)
        return Spectrum(roots**2, axes.T)
    values, axes = np.linalg.eigh(gram(rows))
    return Spectrum(values[::-1].clip(0).astype(np.float32), axes[:, ::-1].astype(np.float32))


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


def ridge_regression(
    given: np.ndarray, values: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes under a `ridge` for each column of `given`, and the covariance that they leave."""
    starts = range(0, len(given), _ROWS_PER_PRODUCT)
    parts = (np.hstack([a[at : at + _ROWS_PER_PRODUCT] for a in (given, values)]) for at in starts)
    moments, known = functools.reduce(np.add, map(gram, parts)) / len(given), given.shape[1]
    square, cross = moments[:known, :known], moments[:known, known:]
    slopes = np.linalg.solve(square + np.diag(ridge), cross)
    return slopes, moments[known:, known:] - slopes.T @ (cross + ridge[:, None] * slopes)
