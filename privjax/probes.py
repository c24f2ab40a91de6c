"""Freshly trained MLP classifiers: the game with a head and nobody else."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from privjax.data.targets import Target
from privjax.game import Adam, Batch, Game, Params, Players, Weights, cross_entropy
from privjax.layers.networks import Classifier, Mlp
from privjax.training import STEPS_PER_CALL, Trainer

_CLASS_PADDING = 16  # Targets with about as many classes share one compilation.
_CHECK_ROWS = 2048
_MAX_ROUNDS = 120
_TASK_ONLY = Weights(np.float32(1), np.zeros(0, np.float32))  # type: ignore[arg-type]


class _Jitter(nn.Module):
    """Adds a multiple of another row: noise with the data's own covariance, at no cost."""

    amount: float

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.amount * jnp.roll(x, 1, axis=0) if self.amount else x


@dataclasses.dataclass(frozen=True)
class Probe:
    """An MLP that trains until its loss on other rows has not fallen for `patience` rounds."""

    hidden: tuple[int, ...] = (128, 128)
    jitter: float = 0.0
    weight_decay: float = 1e-2
    patience: int = 4

    def fit(
        self, key: jax.Array, x: jax.Array, target: Target, train: np.ndarray, check: np.ndarray
    ) -> Params:
        """Fit on `train`, and stop by the `check` rows, or by `train` if none has a value."""
        train, check, classes = target.known(train), target.known(check), target.size
        check = np.resize(check if len(check) else train, _CHECK_ROWS)
        optimizer = Adam(weight_decay=self.weight_decay, window=STEPS_PER_CALL)
        players = Players(_Jitter(self.jitter), Mlp(self.hidden), optimizer=optimizer)
        game = Game(players, classes + -classes % _CLASS_PADDING)
        trainer = Trainer(game, Batch(x, target.codes), train, batch_size=256)

        state, losses, best = trainer.init(key), [np.inf], None
        while len(losses) <= min(_MAX_ROUNDS, int(np.argmin(losses)) + self.patience):
            state = trainer.run(state, _TASK_ONLY, STEPS_PER_CALL)
            losses.append(float(_loss(game.head, state.head.average, trainer.data, check)))
            if losses[-1] <= min(losses):
                best = jax.tree.map(np.array, state.head.average)
            if losses[-1] < 1e-3:
                break
        assert best is not None
        best["params"] |= {name: best["params"][name][:classes] for name in ("rows", "bias")}
        return best

    def logits(self, params: Params, x: jax.typing.ArrayLike) -> jax.Array:
        classes = len(params["params"]["bias"])
        return _apply(Classifier(Mlp(self.hidden), classes), params, x)


@functools.partial(jax.jit, static_argnums=0)
def _apply(network: Classifier, params: Params, x: jax.Array) -> jax.Array:
    return jnp.asarray(network.apply(params, x))


@functools.partial(jax.jit, static_argnums=0)
def _loss(network: Classifier, params: Params, data: Batch, rows: jax.Array) -> jax.Array:
    batch = jax.tree.map(lambda a: a[rows], data)
    return cross_entropy(network.apply(params, batch.x), batch.label)
