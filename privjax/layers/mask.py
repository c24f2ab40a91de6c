"""The Gumbel top-k feature mask of L2X (Chen et al. 2018; Biswas et al. 2022, Eq. 3)."""

import itertools
import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.networks import is_training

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
    order = _ordinals(relaxed)
    return jnp.where(order >= _kth_largest(order, k), relaxed, 0)


def hard_top_k(logits: jax.Array, k: int) -> jax.Array:
    """Ones at exactly the k largest logits of each row. Ties go to the earlier feature.

    >>> hard_top_k(jnp.array([[1.0, 3.0, 1.0, 1.0]]), k=2).tolist()
    [[1.0, 1.0, 0.0, 0.0]]
    """
    _check(logits, k)
    order = _ordinals(logits)
    threshold = _kth_largest(order, k)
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
    noise = jax.random.gumbel(key, (rows, k, features))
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

    frozen = jax.lax.stop_gradient(logits)
    feature = _inverse_cdf(jax.nn.softmax(frozen), spots - jnp.floor(spots))
    # Zero in value; its derivative is that of the perturbed logit by the logit.
    nudge = _take(logits - frozen, feature).reshape(rows, arrivals, k)
    scores = ((times[:1] / times) ** (1 / temperature))[None] * jnp.exp(nudge / temperature)
    scores = jnp.where(_is_first(feature.reshape(rows, arrivals, k)), scores, 0)
    weights = (scores / scores.sum(axis=1, keepdims=True)).reshape(rows, -1)
    return _max_per_feature(weights, feature, logits.shape[1])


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


def _inverse_cdf(probabilities: jax.Array, spots: jax.Array) -> jax.Array:
    """Per row, the feature whose stretch of [0, 1) holds each spot.

    A branch-free binary search with one gather per level, twice as fast as `jnp.searchsorted`.
    Unrolled, XLA would fuse the levels into their consumers and compute each many times.
    """
    rows, span = probabilities.shape
    start, halves = span * jnp.arange(rows)[:, None], []
    while span > 1:
        halves.append(span // 2)
        span -= halves[-1]
    cdf = jnp.cumsum(probabilities, axis=1)
    flat, spots = cdf.ravel(), (spots * cdf[:, -1:]).ravel()

    def descend(cell: jax.Array, half: jax.Array) -> tuple[jax.Array, None]:
        return cell + half * (_gather(flat, cell + half - 1) <= spots), None

    cell = jnp.repeat(start, len(spots) // rows)
    return jax.lax.scan(descend, cell, jnp.array(halves, jnp.int32))[0].reshape(rows, -1) - start


def _is_first(feature: jax.Array) -> jax.Array:
    """Which arrivals (axis 1) bring a feature that no earlier one of their draw has brought."""
    arrival = jnp.arange(feature.shape[1])[None, :, None]
    first = jnp.ones(feature.shape, bool)
    for earlier in range(feature.shape[1] - 1):
        first &= (arrival <= earlier) | (feature != feature[:, earlier, None])
    return first


def _max_per_feature(weights: jax.Array, feature: jax.Array, features: int) -> jax.Array:
    """Each feature's largest weight in its row, or zero. The gradient goes to one winner."""
    rows, slots = weights.shape
    cell = (feature + features * jnp.arange(rows)[:, None]).ravel()

    def scatter_max(values: jax.Array) -> jax.Array:
        start = jnp.full(rows * features, -1, values.dtype)
        top = start.at[cell].max(values.ravel(), mode="promise_in_bounds")
        return top.reshape(rows, features)

    frozen = jax.lax.stop_gradient(weights)
    wins = frozen >= _take(scatter_max(frozen), feature) * (1 - 1e-6)
    winner = scatter_max(jnp.where(wins, jnp.arange(slots)[None], -1))
    return jnp.where(winner >= 0, _take(weights, jnp.maximum(winner, 0)), 0)


def _ordinals(values: jax.Array) -> jax.Array:
    """Unsigned integers in the same order as the float `values`."""
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.uint32)
    return jnp.where(bits >> 31 == 1, ~bits, bits | jnp.uint32(1 << 31))


def _kth_largest(order: jax.Array, k: int) -> jax.Array:
    """Each row's k-th largest entry, found bit by bit: 25 times as fast as `top_k` on a CPU."""

    def refine(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        count = (order >= found | bit).astype(jnp.float32).sum(axis=1, keepdims=True)
        return jnp.where(count >= k, found | bit, found), None

    bits = jnp.uint32(1) << jnp.arange(32, dtype=jnp.uint32)[::-1]
    return jax.lax.scan(refine, jnp.zeros_like(order[:, :1]), bits)[0]


def _take(values: jax.Array, index: jax.Array) -> jax.Array:
    rows, width = values.shape
    return _gather(values.ravel(), index + width * jnp.arange(rows)[:, None])


def _gather(values: jax.Array, index: jax.Array) -> jax.Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _check(logits: jax.Array, k: int) -> None:
    chex.assert_rank(logits, 2)
    if not 1 <= k <= logits.shape[1]:
        raise ValueError(f"k must be between 1 and the {logits.shape[1]} features; got {k}")
