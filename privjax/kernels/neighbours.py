"""Exact nearest neighbours by Euclidean distance."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.metrics import pairwise_distances_argmin

_QUERIES_AT_ONCE = 1024


def nearest(x: jax.Array, queries: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """For each of the rows `queries` of x, the place in `pool` of the nearest of those rows."""
    if jax.default_backend() == "cpu":
        return pairwise_distances_argmin(np.asarray(x)[queries], np.asarray(x)[pool])
    whole = np.resize(queries, (-(-len(queries) // _QUERIES_AT_ONCE), _QUERIES_AT_ONCE))
    return np.asarray(_by_xla(x, whole, pool)).ravel()[: len(queries)]


@jax.jit
def _by_xla(x: jax.Array, queries: jax.Array, pool: jax.Array) -> jax.Array:
    others = x[pool]
    halves = (others**2).sum(axis=1)[None] / 2

    def block(rows: jax.Array) -> jax.Array:
        return (halves - jnp.matmul(x[rows], others.T, precision="highest")).argmin(axis=1)

    return jax.lax.map(block, queries)
