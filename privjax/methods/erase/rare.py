"""Rare classes, of which too few rows were seen to learn how to move them.

Noise takes the place of a likely member's residual. Members that the probes miss are mostly unusual
in other ways, so where a rare class shows, the longest residuals are replaced too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from privjax.methods.method import Constants

# For a class of this share or less, half of a residual's variance is replaced at this likelihood
# ratio. For a commoner class it takes a much higher one.
_SHARE, _RATIO = 0.02, 2.5
_MAX_SHARE = 0.03
_USUAL = 0.95  # The share of residuals that are not long.
_DAMPING = 10


def exposure(private: np.ndarray) -> np.float32:
    """From 0 if the probes' probabilities pick out no rare class, to 1 if they pick out many."""
    prior = private.mean(axis=0)
    picked = (private > _RATIO * prior)[:, prior < _MAX_SHARE].any(axis=1)
    return np.float32(min(picked.mean() / _SHARE, 1))


def lean_scale(exposed: float) -> float:
    """A shorter lean acts as more damping, without which the critics overfit the few rows."""
    return (1 + _DAMPING * exposed) ** -0.5


def long_residual(lengths: np.ndarray) -> np.float32:
    return np.float32(np.quantile(lengths, _USUAL) + 1e-3)


def share_kept(constants: Constants, private: jax.Array, square: jax.Array) -> jax.Array:
    """Of the variance of residuals whose squared lengths are the column `square`."""
    prior = constants["prior"][None]
    suspect = private / prior / (_RATIO * jnp.maximum(prior / _SHARE, 1) ** 2.5)
    unusual = constants["exposed"] * jnp.minimum(square / constants["long"] ** 2, 10) ** 12
    return 1 / (1 + suspect.max(axis=1, keepdims=True) ** 4 + unusual)
