"""Searching and selecting within each row of a matrix.

A CPU is fastest with short loops over the whole matrix. On a GPU every turn of a loop launches
kernels of its own, so those forms have none.
"""

import functools

import jax
import jax.numpy as jnp


def search_sorted(edges: jax.Array, values: jax.Array) -> jax.Array:
    """Per row, how many `edges` before the last one are at most each of the `values`.

    >>> search_sorted(jnp.array([[0.1, 0.5, 1.0]]), jnp.array([[0.0, 0.5, 2.0]])).tolist()
    [[0, 2, 2]]
    """
    looped, unrolled = (functools.partial(_bisect, unroll=unroll) for unroll in (False, True))
    return jax.lax.platform_dependent(edges, values, cuda=unrolled, default=looped)


def kth_largest(order: jax.Array, k: int) -> jax.Array:
    """Each row's k-th largest entry, as a column. The entries are uint32, as from `ordinals`."""
    by_sort, by_bits = (functools.partial(form, k=k) for form in (_kth_by_sort, _kth_by_bits))
    return jax.lax.platform_dependent(order, cuda=by_sort, default=by_bits)


def ordinals(values: jax.Array) -> jax.Array:
    """Unsigned integers in the same order as the float `values`."""
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.uint32)
    return jnp.where(bits >> 31 == 1, ~bits, bits | jnp.uint32(1 << 31))


def gather(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[index]`, without the cost of checking the bounds."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _bisect(edges: jax.Array, values: jax.Array, unroll: bool) -> jax.Array:
    """A branch-free binary search with one gather per level: twice `jnp.searchsorted`'s speed."""
    rows, span = edges.shape
    start, halves = span * jnp.arange(rows)[:, None], []
    while span > 1:
        halves.append(span // 2)
        span -= halves[-1]

    def descend(cell: jax.Array, half: jax.Array) -> tuple[jax.Array, None]:
        return cell + half * (gather(edges.ravel(), cell + half - 1) <= values.ravel()), None

    cell = jnp.repeat(start, values.shape[1])
    cell = jax.lax.scan(descend, cell, jnp.array(halves, jnp.int32), unroll=unroll)[0]
    # Otherwise XLA fuses the unrolled levels into each consumer, and computes them many times.
    return jax.lax.optimization_barrier(cell).reshape(rows, -1) - start


def _kth_by_sort(order: jax.Array, k: int) -> jax.Array:
    return jax.lax.sort(order, is_stable=False)[:, -k, None]


def _kth_by_bits(order: jax.Array, k: int) -> jax.Array:
    """Found bit by bit, which on a CPU is 25 times as fast as `top_k`."""

    def refine(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        count = (order >= found | bit).astype(jnp.float32).sum(axis=1, keepdims=True)
        return jnp.where(count >= k, found | bit, found), None

    bits = jnp.uint32(1) << jnp.arange(32, dtype=jnp.uint32)[::-1]
    return jax.lax.scan(refine, jnp.zeros_like(order[:, :1]), bits)[0]
