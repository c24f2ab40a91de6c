"""The Gumbel top-k feature mask of L2X (Chen et al. 2018; Biswas et al. 2022, Eq. 3)."""

import functools
import itertools
import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.kernels.search import gather, kth_largest, ordinals, search_sorted
from privjax.layers.modes import is_training

_NEGLIGIBLE_WEIGHT = 1e-3


def gumbel_top_k(key: jax.Array, logits: jax.Array, k: int, temperature: float = 0.1) -> jax.Array:
    """Sample a relaxed k-hot mask for each row, differentiably in `logits`.

    With independent Gumbel noise G, `m_j = max_{i <= k} softmax((logits + G_i) / temperature)_j`,
    and all but the k largest entries of m are set to zero. The paper's Eq. 3 writes `log w_i`;
    as in Chen et al., those are a selector's logits, not the input values.

    Each row's mask has this distribution, but the rows of one call need not be independent of
    each other. Use `jax.vmap` over keys where they have to be.

    >>> mask = gumbel_top_k(jax.random.key(0), jnp.zeros((2, 100)), k=10)
    >>> (mask > 0).sum(axis=1).tolist()
    [10, 10]
    """
    _check(logits, k)
    if not temperature > 0:
        raise ValueError(f"temperature must be positive; got {temperature}")
    sample = sample_race if _race_wins(logits.shape[1], temperature) else sample_direct
    relaxed = sample(key, logits.astype(jnp.float32), k, temperature)
    order = ordinals(relaxed)
    return jnp.where(order >= kth_largest(order, k), relaxed, 0)


def hard_top_k(logits: jax.Array, k: int) -> jax.Array:
    """Ones at exactly the k largest logits of each row. Ties go to the earlier feature.

    >>> hard_top_k(jnp.array([[1.0, 3.0, 1.0, 1.0]]), k=2).tolist()
    [[1.0, 1.0, 0.0, 0.0]]
    """
    _check(logits, k)
    order = ordinals(logits)
    threshold = kth_largest(order, k)
    above, tied = order > threshold, order == threshold
    places_left = k - above.sum(axis=1, keepdims=True)
    return (above | (tied & (tied.cumsum(axis=1) <= places_left))).astype(jnp.float32)


class GumbelTopK(nn.Module):
    """Turns selector logits into a mask over `floor(tau * d)` of the d features, at least one.

    Attributes:
      tau: the share of features to keep.
      temperature: of the Gumbel-softmax.
      hard: release `hard_top_k` of the logits in place of a sample. Training always samples.
    """

    tau: float
    temperature: float = 0.1
    hard: bool = False

    def __call__(self, logits: jax.Array) -> jax.Array:
        # Rounded first, because 0.29 * 100 is 28.999... in binary.
        k = max(1, math.floor(round(self.tau * logits.shape[-1], 6)))
        if self.hard and not is_training(self):
            return hard_top_k(logits, k)
        return gumbel_top_k(self.make_rng("noise"), logits, k, self.temperature)


def sample_direct(key: jax.Array, logits: jax.Array, k: int, temperature: float) -> jax.Array:
    """The maximum of k Gumbel-softmax samples, as defined. Takes B * k * d time and memory."""
    rows, features = logits.shape
    noise = jax.random.gumbel(key, (rows, k, features), mode="low")
    return jax.nn.softmax((logits[:, None] + noise) / temperature).max(axis=1)


def sample_race(key: jax.Array, logits: jax.Array, k: int, temperature: float) -> jax.Array:
    """The distribution of `sample_direct`, in B * (d + k * m * log d) time for m arrivals.

    Perturbing logits with Gumbel noise is a race. Let a unit-rate Poisson process arrive at
    times T_1 < T_2 < ... and give each arrival a feature drawn from `softmax(logits)`. A feature's
    perturbed logit is then `-log T` at its first arrival, so its softmax weight is proportional
    to `T ** (-1 / temperature)`, and only the first few arrivals carry any weight.

    Rows share their arrival times, and rotate one set of uniform draws by an offset of their
    own. That leaves each row's distribution as it is and needs almost no random bits.
    """
    rows, arrivals = len(logits), _arrivals(temperature)
    uniform = jax.random.uniform(key, (2 * arrivals * k + rows,))
    gaps, spots = uniform[:-rows].reshape(2, arrivals, k)
    times = jnp.cumsum(jnp.clip(-jnp.log1p(-gaps), 1e-12, 100), axis=0)
    spots = spots.reshape(1, -1) + uniform[-rows:, None]

    cdf = jnp.cumsum(jax.nn.softmax(jax.lax.stop_gradient(logits)), axis=1)
    feature = search_sorted(cdf, (spots - jnp.floor(spots)) * cdf[:, -1:])
    feature = feature.reshape(rows, arrivals, k)
    scores = jnp.where(_is_first(feature), (times[:1] / times)[None] ** (1 / temperature), 0)
    cell = feature + logits.shape[1] * jnp.arange(rows)[:, None, None]
    return _largest_weight(logits, cell, scores / scores.sum(axis=1, keepdims=True), temperature)


def _arrivals(temperature: float) -> int:
    """How many arrivals to draw, so that the first one left out has negligible weight.

    Arrival m + 1 has expected weight `prod_{i <= m} i / (i + 1 / temperature)` against the first.
    """
    weight = 1.0
    for m in itertools.count(1):
        weight *= m / (m + 1 / temperature)
        if m >= 2 and (weight <= _NEGLIGIBLE_WEIGHT or m > 1000):
            break
    return m


def _race_wins(features: int, temperature: float) -> bool:
    """Whether the race is the faster form. The crossover was measured on a CPU."""
    arrivals = _arrivals(temperature)
    return features > arrivals * max(3, arrivals / 16)


def _is_first(feature: jax.Array) -> jax.Array:
    """Which arrivals (axis 1) bring a feature that no earlier one of their draw has brought."""
    arrival = jnp.arange(feature.shape[1])[None, :, None]
    first = jnp.ones(feature.shape, bool)
    for earlier in range(feature.shape[1] - 1):
        first &= (arrival <= earlier) | (feature != feature[:, earlier, None])
    return first


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _largest_weight(
    logits: jax.Array, cell: jax.Array, weights: jax.Array, temperature: float
) -> jax.Array:
    """Each feature's largest weight in any draw of its row, or zero.

    `cell` is each arrival's place in the flattened logits. The `weights` of a draw are a softmax of
    its arrivals' perturbed logits, and are differentiated as such.
    """
    largest = jnp.zeros(logits.size, weights.dtype).at[cell].max(weights, mode="promise_in_bounds")
    return largest.reshape(logits.shape)


@_largest_weight.defjvp
def _largest_weight_jvp(
    temperature: float, primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    (logits, cell, weights), moves = primals, gather(tangents[0].ravel(), primals[1])
    largest = _largest_weight(logits, cell, weights, temperature)
    # Draws tie only at weights of about 0 or 1, where a softmax is flat, so ties may all count.
    wins = weights >= gather(largest.ravel(), cell) * (1 - 1e-6)
    slopes = jnp.where(wins, weights / temperature, 0)
    changes = slopes * (moves - (weights * moves).sum(axis=1, keepdims=True))
    total = jnp.zeros(logits.size, changes.dtype).at[cell].add(changes, mode="promise_in_bounds")
    return largest, total.reshape(logits.shape)


def _check(logits: jax.Array, k: int) -> None:
    chex.assert_rank(logits, 2)
    if not 1 <= k <= logits.shape[1]:
        raise ValueError(f"k must be between 1 and the {logits.shape[1]} features; got {k}")
