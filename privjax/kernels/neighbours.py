"""Nearest neighbours by Euclidean distance."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_BUCKETS = 512
_MAX_CLUSTERED = 20_000


class Nearest(NamedTuple):
    """By query and in order. The `distances` are squared, and slightly too large."""

    places: np.ndarray
    distances: np.ndarray


def nearest(x: jax.Array, queries: np.ndarray, pool: np.ndarray, count: int = 1) -> Nearest:
    """For each of the rows `queries` of x, the places in `pool` of its `count` nearest.

    Sorting all distances would cost ten times as much as computing them. So the pool is dealt into
    buckets, and only the nearest row of each competes, as in `jax.lax.approx_min_k`. The first
    neighbour is exact up to rounding, and of a hundred about nine give way to the next ones.
    """
    depth = _round_up(-(-len(pool) // _BUCKETS))
    last = 2 ** (depth - 1).bit_length() - 1
    others = _extended(x, np.resize(pool, depth * _BUCKETS), len(pool))
    size = 64 if jax.default_backend() == "cpu" else 4096
    blocks = np.resize(queries, (-(-len(queries) // size), size))
    least = np.concatenate(jax.device_get([_least(x, block, others, last) for block in blocks]))
    keys = least[: len(queries)].view(np.int32).astype(np.int64) * _BUCKETS + np.arange(_BUCKETS)
    keys = np.sort(keys)[:, : min(count, len(pool))]
    distances = (keys // _BUCKETS).astype(np.int32).view(np.float32)
    return Nearest(keys % ((last + 1) * _BUCKETS), distances)


def _round_up(depth: int) -> int:
    """To few distinct values, so that pools of similar sizes share a program."""
    step = max(2 ** (depth.bit_length() - 2), 1)
    return int(-(-depth // step) * step)


@jax.jit
def _extended(x: jax.Array, pool: jax.Array, valid: int) -> jax.Array:
    """The columns whose product with a row, a one and its square is their squared distance."""
    squares = jnp.where(jnp.arange(len(pool)) < valid, (x[pool] ** 2).sum(axis=1), 1e30)
    return jnp.vstack([-2 * x[pool].T, squares, jnp.ones_like(squares)]).astype(jnp.float32)


@jax.jit
def _least(x: jax.Array, queries: jax.Array, others: jax.Array, last: int) -> jax.Array:
    """Each bucket's least distance, with the place of its row in the `last` bits."""
    # The offset keeps rounding from making a distance negative, or so small that it is flushed.
    squares = 1.001 * (x[queries] ** 2).sum(axis=1, keepdims=True) + 1e-3
    rows = jnp.hstack([x[queries], jnp.ones_like(squares), squares]).astype(jnp.float32)
    distances = jnp.matmul(rows, others, precision="highest").reshape(len(rows), -1, _BUCKETS)
    places = jnp.arange(distances.shape[1], dtype=jnp.int32)[None, :, None]
    marked = jax.lax.bitcast_convert_type(distances, jnp.int32) & ~jnp.int32(last) | places
    return jax.lax.bitcast_convert_type(marked, jnp.float32).min(axis=1)


def closest(rows: jax.typing.ArrayLike, centres: jax.typing.ArrayLike) -> jax.Array:
    """The place of each row's nearest among a few `centres`, as a pure function."""
    centres = jnp.asarray(centres)
    return jnp.argmax(rows @ centres.T - (centres**2).sum(axis=1)[None] / 2, axis=1)


def cluster(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Up to `count` centres, by k-means."""
    from sklearn.cluster import KMeans

    rows = rows[np.random.default_rng(seed).permutation(len(rows))[:_MAX_CLUSTERED]]
    count = min(count, len(np.unique(rows.round(3), axis=0)))
    with warnings.catch_warnings(action="ignore"):  # That some centres coincide does no harm.
        return KMeans(count, max_iter=20, random_state=seed).fit(rows).cluster_centers_
