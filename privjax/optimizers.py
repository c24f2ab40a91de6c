"""How a player updates its parameters."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

Params = Any


class Player(NamedTuple):
    """One network's parameters, their running average, and its optimiser's state."""

    params: Params
    average: Params
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(abc.ABC):
    """An update rule that also averages its iterates, which circle an equilibrium.

    Attributes:
      window: about how many of the latest steps the average covers.
      l2: the weight of the term `|params|^2 / 2` in the player's loss.
    """

    window: int = 100
    l2: float = 0.0

    def init(self, params: Params) -> Player:
        return Player(params, jax.tree.map(jnp.copy, params), self.rule().init(params))

    def update(self, player: Player, gradient: Params) -> Player:
        if self.l2:
            gradient = optax.tree.add_scale(gradient, self.l2, player.params)
        updates, optimizer = self.rule().update(gradient, player.optimizer, player.params)
        params = optax.apply_updates(player.params, updates)
        # Early on the window is a quarter of the steps taken, so the start is soon forgotten.
        count = optax.tree.get(optimizer, "count")
        rate = jnp.maximum(1 / self.window, 4 / (count + 3))
        return Player(params, optax.incremental_update(params, player.average, rate), optimizer)

    @abc.abstractmethod
    def rule(self) -> optax.GradientTransformation:
        """A transformation whose state has one step count."""


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    """AdamW."""

    learning_rate: float = 2e-3
    momentum: float = 0.9
    weight_decay: float = 1e-2

    def rule(self) -> optax.GradientTransformation:
        return optax.adamw(self.learning_rate, self.momentum, weight_decay=self.weight_decay)


@dataclasses.dataclass(frozen=True)
class Sgd(Optimizer):
    """Plain gradient descent."""

    learning_rate: float = 0.1

    def rule(self) -> optax.GradientTransformation:
        return optax.sgd(optax.constant_schedule(self.learning_rate))
