"""A network's training state, and the recipes' choices of optax transformation."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

Variables = Any

DESCRIPTIONS: dict[optax.GradientTransformation, tuple[str, dict[str, float]]] = {}
"""The arguments behind each result of `adamw` and `sgd`, from which a server can make its own."""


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


# Transformations compare by identity. Cached, equal recipes share their compiled steps.
@functools.cache
def adamw(
    learning_rate: float = 2e-3, momentum: float = 0.9, weight_decay: float = 1e-2, l2: float = 0.0
) -> optax.GradientTransformation:
    """`optax.adamw`, on the loss plus `l2 * |params|^2 / 2`."""
    rule = optax.adamw(learning_rate, momentum, weight_decay=weight_decay)
    settings = {"learning_rate": learning_rate, "momentum": momentum, "weight_decay": weight_decay}
    return _described(rule, "Adam", l2=l2, **settings)


@functools.cache
def sgd(learning_rate: float, l2: float = 0.0) -> optax.GradientTransformation:
    """`optax.sgd`, on the loss plus `l2 * |params|^2 / 2`."""
    rule = optax.sgd(optax.constant_schedule(learning_rate))
    return _described(rule, "Sgd", l2=l2, learning_rate=learning_rate)


def _described(
    rule: optax.GradientTransformation, name: str, **settings: float
) -> optax.GradientTransformation:
    rule = optax.chain(optax.add_decayed_weights(settings["l2"]), rule) if settings["l2"] else rule
    DESCRIPTIONS[rule] = name, settings
    return rule
