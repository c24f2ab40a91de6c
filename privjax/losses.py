"""What heads and adversaries minimise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Loss = Callable[..., jax.Array]
"""A function with the arguments of `cross_entropy`."""


def cross_entropy(
    logits: Any,
    target: jax.Array,
    balanced: bool = False,
    mean: Callable[[jax.Array], jax.Array] = lambda count: count,
) -> jax.Array:
    """Mean cross-entropy over the rows whose target is not -1; zero if there are none.

    `mean` averages over the devices that share a batch, whose results then average to its loss.
    """
    weights = jax.nn.one_hot(target, logits.shape[1])
    if balanced:
        weights /= jnp.maximum(mean(weights.sum(axis=0, keepdims=True)), 1e-6)
    return -(weights * jax.nn.log_softmax(logits)).sum() / jnp.maximum(mean(weights.sum()), 1e-6)
