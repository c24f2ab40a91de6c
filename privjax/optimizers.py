"""A network's training state, and the recipes' choices of optax transformation."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

Variables = Any


class TrainState(NamedTuple):
    """One network in training.

    Attributes:
      average: of the latest `params`. A game's iterates circle its equilibrium, so this is what a
        model keeps.
      stats: the collections that the forward pass updates, such as BatchNorm's.
    """

    params: Variables
    average: Variables
    opt_state: optax.OptState
    stats: Variables = None

    @classmethod
    def of(cls, optimizer: optax.GradientTransformation, params: Variables) -> "TrainState":
        return cls(params, jax.tree.map(jnp.copy, params), optimizer.init(params))

    @property
    def variables(self) -> Variables:
        """For inference."""
        return self.average | (self.stats or {})

    def update(
        self, optimizer: optax.GradientTransformation, gradient: Variables, rate: Any
    ) -> "TrainState":
        """Take a step, and move the average towards its result by the share `rate`."""
        updates, opt_state = optimizer.update(gradient, self.opt_state, self.params)
        params = optax.apply_updates(self.params, updates)
        average = optax.incremental_update(params, self.average, rate)
        return TrainState(params, average, opt_state, self.stats)


class Described(optax.GradientTransformationExtraArgs):
    """One of optax's transformations, with what a server or `pickle` needs to make it again."""

    name: str
    settings: dict[str, float]

    def __reduce__(self) -> Any:
        return functools.partial(described, self.name, **self.settings), ()


def adamw(
    learning_rate: float = 2e-3, momentum: float = 0.9, weight_decay: float = 1e-2, l2: float = 0.0
) -> Described:
    settings = {"learning_rate": learning_rate, "momentum": momentum, "weight_decay": weight_decay}
    return described("Adam", l2=l2, **settings)


def sgd(learning_rate: float, l2: float = 0.0) -> Described:
    return described("Sgd", l2=l2, learning_rate=learning_rate)


@functools.cache  # Transformations compare by identity, and equal recipes should share their steps.
def described(name: str, **settings: float) -> Described:
    """`optax.adamw` or `optax.sgd`, on the loss plus `l2 * |params|^2 / 2`."""
    if name == "Adam":
        rate, momentum = settings["learning_rate"], settings["momentum"]
        rule = optax.adamw(rate, momentum, weight_decay=settings["weight_decay"])
    else:
        rule = optax.sgd(optax.constant_schedule(settings["learning_rate"]))
    rule = optax.chain(optax.add_decayed_weights(settings["l2"]), rule) if settings["l2"] else rule
    result = Described(*rule)
    result.name, result.settings = name, settings
    return result
