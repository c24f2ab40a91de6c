"""Freshly trained MLP classifiers: the game with a head and nobody else."""

import dataclasses
import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from privjax.data.targets import Target
from privjax.game import Batch, Game, Players, Weights, cross_entropy
from privjax.layers.networks import Classifier, Mlp
from privjax.optimizers import Adam, Params
from privjax.training import STEPS_PER_CALL, Trainer

_CLASS_PADDING = 16  # Targets with about as many classes share one compilation.
_CHECK_ROWS = 2048
_MAX_ROUNDS = 120
_SETTLED_SHARE = 0.9  # Of a stack. One straggler does not keep all the others training.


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
        self,
        key: jax.Array,
        x: jax.Array | np.ndarray,
        target: Target,
        train: np.ndarray,
        check: np.ndarray,
    ) -> Params:
        """Fit on `train`, and stop by the `check` rows, or by `train` if none has a value.

        A stack of encodings of the same rows gives a stack of classifiers, trained at once.
        """
        train, check, classes = target.known(train), target.known(check), target.size
        check = np.resize(check if len(check) else train, _CHECK_ROWS)
        optimizer = Adam(weight_decay=self.weight_decay, window=STEPS_PER_CALL)
        players = Players(_Jitter(self.jitter), Mlp(self.hidden), optimizer=optimizer)
        game = Game(players, classes + -classes % _CLASS_PADDING)
        *stack, rows, width = x.shape
        first = rows * np.arange(math.prod(stack)).reshape(*stack, 1)
        data = Batch(x.reshape(-1, width), np.tile(target.codes, first.size))
        trainer = Trainer(game, data, first + train, batch_size=256)
        weights = Weights(np.ones(stack, np.float32), np.zeros((*stack, 0), np.float32))  # type: ignore[arg-type]

        state, best = trainer.init(jnp.broadcast_to(key, stack)), None
        least, idle = np.full(stack, np.inf), np.zeros(stack, int)
        for rounds in range(1, _MAX_ROUNDS + 1):
            state = trainer.run(state, weights, rounds * STEPS_PER_CALL)
            loss = np.asarray(_loss(game.head, state.head.average, trainer.data, first + check))
            better, now = loss <= least, jax.tree.map(np.array, state.head.average)
            best = jax.tree.map(functools.partial(_where, better), now, best or now)
            least, idle = np.minimum(loss, least), np.where(loss < least, 0, idle + 1)
            if np.mean((idle >= self.patience) | (loss < 1e-3)) >= _SETTLED_SHARE:
                break
        assert best is not None
        last = best["params"]
        last |= {"rows": last["rows"][..., :classes, :], "bias": last["bias"][..., :classes]}
        return best

    def logits(self, params: Params, x: jax.typing.ArrayLike) -> jax.Array:
        classes = params["params"]["bias"].shape[-1]
        return _apply(Classifier(Mlp(self.hidden), classes), params, x)


def _where(chosen: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(chosen, new.T, old.T).T.copy()


@functools.partial(jax.jit, static_argnums=0)
def _apply(network: Classifier, params: Params, x: jax.Array) -> jax.Array:
    return jnp.asarray((jax.vmap(network.apply) if x.ndim > 2 else network.apply)(params, x))


@functools.partial(jax.jit, static_argnums=0)
def _loss(network: Classifier, params: Params, data: Batch, rows: jax.Array) -> jax.Array:
    batch = jax.tree.map(lambda a: a[rows], data)
    loss = jax.vmap(cross_entropy) if rows.ndim > 1 else cross_entropy
    return loss(_apply(network, params, batch.x), batch.label)
