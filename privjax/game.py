"""The one training step. Every method is this game with different players.

An encoder releases z. A head predicts the task label from z, and one adversary per private
attribute predicts that attribute. Each of those minimises its own cross-entropy, while the
encoder minimises

    w_task * L_task - sum_m w_m * L_m + its own penalties.

The papers write this as one signed objective, which taken literally would train the adversaries
to be bad. Here it is a minimax game.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from privjax.layers.modes import passing_mode
from privjax.layers.networks import Classifier, Mlp
from privjax.losses import Loss, cross_entropy
from privjax.optimizers import TrainState, Variables, adamw

Pullback = Callable[[jax.Array], tuple[Variables, Variables]]
"""From a gradient at z to the encoder's own gradient, and the statistics of its forward pass."""


class Batch(NamedTuple):
    """Rows of data. Labels and attributes are class indices, with -1 where one is missing.

    Under a `MixedLoss`, the label is a matrix.
    """

    x: Any
    label: Any = None
    private: tuple[Any, ...] = ()


class Weights(NamedTuple):
    """The encoder's loss weights. They are arrays, so changing them compiles nothing."""

    task: jax.Array
    private: jax.Array

    @classmethod
    def task_only(cls) -> "Weights":
        return cls(np.ones((), np.float32), np.zeros(0, np.float32))  # type: ignore[arg-type]


class Losses(NamedTuple):
    """Diagnostics of one step. The adversaries' losses are no evidence of privacy."""

    task: jax.Array
    private: jax.Array
    penalty: jax.Array


class State(NamedTuple):
    step: jax.Array
    key: jax.Array
    encoder: TrainState
    head: TrainState
    adversaries: TrainState


@dataclasses.dataclass(frozen=True)
class Players:
    """Who plays, and by what rules. Nothing here depends on the data.

    Attributes:
      encoder: maps a batch of rows to z. It may draw from the "noise" stream, and whatever it
        sows into the "penalties" collection is added to its loss. It may take a `train` argument,
        and keep statistics as BatchNorm does.
      head: the task head, without its last linear layer.
      adversary: each attribute's adversary, without its last linear layer.
      optimizer: any optax transformation, for the encoder and the head.
      adversary_steps: adversary updates per encoder update. With 0 there are no adversaries.
      balanced: adversaries weigh all classes equally, so that rare ones are hidden too.
      given_label: adversaries also see the task label, so the encoder is not charged for what
        the label itself reveals.
      chained: each adversary also sees the attributes before its own. By the chain rule their
        losses then add up to that of one adversary for all combinations of the attributes.
      warmup: steps over which the adversaries' weights rise from zero.
      draws: in training the encoder returns this many noisy copies of its batch, one after another.
      balanced_task: the head weighs all classes equally.
      window: a model keeps the average of about so many of the latest steps' parameters.
    """

    encoder: nn.Module
    head: nn.Module = dataclasses.field(default_factory=Mlp)
    adversary: nn.Module = dataclasses.field(default_factory=Mlp)
    optimizer: optax.GradientTransformation = dataclasses.field(default_factory=adamw)
    adversary_optimizer: optax.GradientTransformation = dataclasses.field(default_factory=adamw)
    adversary_steps: int = 1
    balanced: bool = False
    given_label: bool = False
    chained: bool = False
    warmup: int = 0
    draws: int = 1
    balanced_task: bool = False
    window: int = 100

    def __hash__(self) -> int:
        # `jit` needs a hash, and a module that holds a list, such as `nn.Sequential`, has none.
        return hash((type(self.encoder), self.optimizer, self.adversary_steps))


@dataclasses.dataclass(frozen=True)
class Game:
    """A pure `init` and `step` pair. Both can go under `jit`, `scan`, `vmap` and `pmap`.

    Attributes:
      classes: how many values the task label has; 0 if there is none.
      attributes: how many values each private attribute has.
      task_loss: the head's.
      attribute_losses: each adversary's, unless all are `cross_entropy`.
      axis_name: under `pmap`, the axis over which the batch is split. `jit` needs none.

    >>> game = Game(Players(encoder=nn.Dense(4)), classes=2, attributes=(3,))
    >>> batch = Batch(jnp.eye(3), jnp.array([0, 1, 0]), (jnp.array([2, -1, 0]),))
    >>> state = game.init(jax.random.key(0), batch)
    >>> state, losses = game.step(state, batch, Weights(jnp.array(0.8), jnp.array([0.2])))
    >>> int(state.step), losses.private.shape
    (1, (1,))
    """

    players: Players
    classes: int = 0
    attributes: tuple[int, ...] = ()
    axis_name: str | None = None
    task_loss: Loss = cross_entropy
    attribute_losses: tuple[Loss, ...] = ()

    @property
    def head(self) -> Classifier:
        return Classifier(self.players.head, max(self.classes, 1))

    @property
    def adversaries(self) -> tuple[Classifier, ...]:
        sizes = self.attributes if self.players.adversary_steps else ()
        return tuple(Classifier(self.players.adversary, size) for size in sizes)

    def init(self, key: jax.Array, batch: Batch) -> State:
        key, first, *keys = jax.random.split(key, 3 + len(self.adversaries))
        with passing_mode(train=True):
            streams = {"params": first, **_streams(first)}
            z, variables = self.players.encoder.init_with_output(streams, batch.x)
        encoder = TrainState.of(self.players.optimizer, {"params": variables.get("params", {})})
        stats = {n: v for n, v in variables.items() if n not in ("params", "penalties")}
        views = self._views(z, self._per_draw(batch))
        adversaries = [a.init(keys[m], views[m]) for m, a in enumerate(self.adversaries)]
        return State(
            step=jnp.zeros((), jnp.int32),
            key=key,
            encoder=encoder._replace(stats=stats),
            head=TrainState.of(self.players.optimizer, self.head.init(keys[-1], z)),
            adversaries=TrainState.of(self.players.adversary_optimizer, adversaries),
        )

    def step(self, state: State, batch: Batch, weights: Weights) -> tuple[State, Losses]:
        batch = self._per_draw(batch)
        z, penalty, pullback = self.encode(state, batch.x)
        head, z_gradient, task = self.serve(state.head, z, batch.label, state.step)
        state, private = self.absorb(state, batch, weights, z, z_gradient, pullback)
        return state._replace(head=head), self._mean(Losses(task, private, penalty))

    def encode(self, state: State, x: Any) -> tuple[jax.Array, jax.Array, Pullback]:
        """Return z, the encoder's penalty, and the pullback that `absorb` takes."""
        key = jax.random.fold_in(state.key, state.step)
        if self.axis_name:
            key = jax.random.fold_in(key, jax.lax.axis_index(self.axis_name))
        streams, stats = _streams(key), state.encoder.stats

        def forward(params: Variables) -> tuple[Any, Variables]:
            with passing_mode(train=True):
                z, updated = self.players.encoder.apply(
                    params | stats, x, rngs=streams, mutable=["penalties", *stats]
                )
            penalty = sum(jax.tree.leaves(updated.get("penalties")), jnp.zeros(()))
            return (z, penalty), {name: updated[name] for name in stats}

        (z, penalty), vjp, updated = jax.vjp(forward, state.encoder.params, has_aux=True)
        chex.assert_rank(z, 2)
        return (
            z,
            penalty,
            lambda z_gradient: (vjp((z_gradient, jnp.ones_like(penalty)))[0], updated),
        )

    def serve(
        self, head: TrainState, z: jax.Array, label: Any, step: Any = jnp.inf
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        """From z and the label alone: the updated head, the gradient at z, and the loss.

        `step` lets the average of the head's parameters forget their start sooner.
        """
        if label is None:
            return head, jnp.zeros_like(z), jnp.zeros(())

        def loss(params: Variables, z: jax.Array) -> jax.Array:
            logits = self.head.apply(params, z)
            return self.task_loss(logits, label, self.players.balanced_task, self._mean)

        value, (gradient, z_gradient) = jax.value_and_grad(loss, (0, 1))(head.params, z)
        return self._update(self.players.optimizer, head, gradient, step), z_gradient, value

    def absorb(
        self,
        state: State,
        batch: Batch,
        weights: Weights,
        z: jax.Array,
        z_gradient: jax.Array,
        pullback: Pullback,
    ) -> tuple[State, jax.Array]:
        """Update the adversaries, then the encoder against them; also return their losses."""
        adversaries, z_gradient = state.adversaries, weights.task * z_gradient
        losses = jnp.zeros(0)
        for _ in range(self.players.adversary_steps):
            gradient = jax.grad(lambda p: self._attack(p, z, batch).sum())(adversaries.params)
            optimizer = self.players.adversary_optimizer
            adversaries = self._update(optimizer, adversaries, gradient, state.step)
        if self.adversaries:
            losses, vjp = jax.vjp(lambda z: self._attack(adversaries.params, z, batch), z)
            ramp = jnp.minimum(1, (state.step + 1) / (self.players.warmup + 1))
            z_gradient -= vjp(ramp * weights.private)[0]
        gradient, stats = pullback(z_gradient)
        encoder = state.encoder._replace(stats=stats)
        encoder = self._update(self.players.optimizer, encoder, gradient, state.step)
        return state._replace(step=state.step + 1, encoder=encoder, adversaries=adversaries), losses

    def _update(
        self, optimizer: optax.GradientTransformation, old: TrainState, gradient: Any, step: Any
    ) -> TrainState:
        # Early on the average's window is a quarter of the steps taken.
        rate = jnp.maximum(1 / self.players.window, 4 / (step + 4.0))
        return old.update(optimizer, self._mean(gradient), rate)

    def _attack(self, params: Variables, z: jax.Array, batch: Batch) -> jax.Array:
        """Each adversary's loss."""
        views, balanced = self._views(z, batch), self.players.balanced
        losses = self.attribute_losses or [cross_entropy] * len(views)
        return jnp.array(
            [
                losses[m](
                    network.apply(params[m], views[m]), batch.private[m], balanced, self._mean
                )
                for m, network in enumerate(self.adversaries)
            ]
        )

    def _mean(self, tree: Any) -> Any:
        return jax.lax.pmean(tree, self.axis_name) if self.axis_name else tree

    def _per_draw(self, batch: Batch) -> Batch:
        targets = jax.tree.map(lambda a: jnp.concatenate([a] * self.players.draws), batch[1:])
        return Batch(batch.x, *targets)

    def _views(self, z: jax.Array, batch: Batch) -> list[jax.Array]:
        """What each adversary sees."""
        seen, views = [z], []
        if self.players.given_label and batch.label is not None:
            label, mixed = batch.label, batch.label.ndim > 1
            seen.append(jnp.nan_to_num(label) if mixed else jax.nn.one_hot(label, self.classes))
        for values, size in zip(batch.private, self.attributes, strict=True):
            views.append(jnp.concatenate(seen, axis=1))
            if self.players.chained:
                seen.append(jax.nn.one_hot(values, size))
        return views


@functools.partial(jax.jit, static_argnums=0)
def logits(game: Game, head: Variables, z: jax.Array) -> jax.Array:
    """What a head with these parameters makes of z."""
    return jnp.asarray(game.head.apply(head, z))


@functools.partial(jax.jit, static_argnums=0)
def probabilities(game: Game, head: Variables, z: jax.Array) -> jax.Array:
    return jax.nn.softmax(logits(game, head, z))


def _streams(key: jax.Array) -> dict[str, jax.Array]:
    noise, dropout = jax.random.split(key)
    return {"noise": noise, "dropout": dropout}
