"""What heads and adversaries minimise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Loss = Callable[..., jax.Array]
"""A function with the arguments of `cross_entropy`."""

_MAX_LOGIT = 40.0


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


@dataclasses.dataclass(frozen=True)
class MixedLoss:
    """The mean loss of targets that take so many of the logits each. A size of 1 is a number.

    A row of the target has each class one-hot, or zeros if it is missing, and each number scaled,
    or NaN. A number's loss is half of its squared error.
    """

    sizes: tuple[int, ...]

    def __call__(
        self,
        logits: Any,
        target: jax.Array,
        balanced: bool = False,
        mean: Callable[[jax.Array], jax.Array] = lambda count: count,
    ) -> jax.Array:
        ends, losses = np.cumsum(self.sizes)[:-1], []
        for guess, truth in zip(*(jnp.split(a, ends, 1) for a in (logits, target)), strict=True):
            if truth.shape[1] > 1:
                codes = jnp.where(truth.any(axis=1), truth.argmax(axis=1), -1)
                losses.append(cross_entropy(guess, codes, balanced, mean))
            else:
                known = ~jnp.isnan(truth)
                squares = (known * (guess - jnp.nan_to_num(truth)) ** 2).sum()
                losses.append(squares / 2 / jnp.maximum(mean(known.sum(dtype=float)), 1e-6))
        return jnp.stack(losses).mean()


class SoftLabels(NamedTuple):
    """Several targets side by side, so that one network or one matrix product learns them all.

    Attributes:
      values: by row and class. A target's part of a row sums to 1, or to 0 if it is missing.
      owner: by class and target, 1 where the class is the target's.

    >>> labels = SoftLabels.of([np.eye(2), np.eye(3)[:2]])
    >>> jnp.exp(labels.log_softmax(jnp.zeros((1, 5)))).round(2).tolist()[0][:2]
    [0.5, 0.5]
    """

    values: Any
    owner: Any

    @classmethod
    def of(cls, targets: Sequence[np.ndarray]) -> "SoftLabels":
        owner = np.eye(len(targets), dtype=np.float32).repeat([t.shape[1] for t in targets], 0)
        return cls(np.hstack(targets, dtype=np.float32), owner)

    @property
    def columns(self) -> list[np.ndarray]:
        """Each target's classes."""
        return [np.flatnonzero(owned) for owned in self.owner.T]

    def log_softmax(self, logits: jax.Array) -> jax.Array:
        """Within each target. Logits are bounded, since a maximum by target would cost more."""
        logits += jax.lax.stop_gradient(logits.clip(-_MAX_LOGIT, _MAX_LOGIT) - logits)
        return logits - self.spread(jnp.log(self.total(jnp.exp(logits)) + 1e-30))

    def total(self, by_class: jax.Array) -> jax.Array:
        return jnp.matmul(by_class, self.owner, precision="highest")

    def spread(self, by_target: jax.Array) -> jax.Array:
        return jnp.matmul(by_target, self.owner.T, precision="highest")

    def cross_entropies(self, logits: jax.Array) -> jax.Array:
        """Each target's mean over the rows that have it."""
        losses = -(self.values * self.log_softmax(logits)).sum(axis=0)
        return self.total(losses) / jnp.maximum(self.total(self.values.sum(axis=0)), 1)
