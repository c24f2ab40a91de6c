"""Freshly trained MLP classifiers: the game with a head and nobody else."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from privjax import sharding
from privjax.data.targets import Target
from privjax.game import Batch, Game, Players, Weights
from privjax.layers.networks import Classifier, Mlp
from privjax.optimizers import Variables, adamw
from privjax.training.batches import STEPS_PER_CALL, Batches
from privjax.training.trainer import Trainer

_CLASS_PADDING = 16  # Targets with about as many classes share one compilation.
_ROWS_AT_ONCE = 2048  # As many rows decide when to stop.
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
        seed: int,
        x: jax.Array | np.ndarray,
        target: Target,
        train: np.ndarray,
        check: np.ndarray,
    ) -> Variables:
        """Fit on `train`, and stop by the `check` rows, or by `train` if none has a value.

        A stack of encodings of the same rows gives a stack of classifiers, trained at once.
        """
        train, check, classes = target.known(train), target.known(check), target.size
        check = np.resize(check if len(check) else train, _ROWS_AT_ONCE)
        optimizer = adamw(weight_decay=self.weight_decay)
        players = Players(
            _Jitter(self.jitter), Mlp(self.hidden), optimizer=optimizer, window=STEPS_PER_CALL
        )
        game = Game(players, classes + -classes % _CLASS_PADDING)
        (flat, first), stack = _flattened(x), x.shape[:-2]
        data = Batch(flat, np.tile(target.codes, first.size))
        trainer = Trainer((seed,) * stack[0] if stack else seed, mesh=sharding.single_device_mesh())
        batches = Batches(data, first + train, 256, trainer.mesh)

        state, best, weights = None, None, Weights.task_only(*stack)
        least, idle = np.full(stack, np.inf), np.zeros(stack, int)
        for rounds in range(1, _MAX_ROUNDS + 1):
            state = trainer.train(game, weights, batches, range(rounds * STEPS_PER_CALL), state)
            logits = _logits(game.head, state.head.average, batches.data.x, first + check)
            logits, now = jax.device_get((logits, state.head.average))
            truth = logits[..., np.arange(len(check)), target.codes[check]]
            loss = (np.logaddexp.reduce(logits, axis=-1) - truth).mean(axis=-1)
            better = loss <= least
            best = jax.tree.map(functools.partial(_where, better), now, best or now)
            least, idle = np.minimum(loss, least), np.where(loss < least, 0, idle + 1)
            if np.mean((idle >= self.patience) | (loss < 1e-3)) >= _SETTLED_SHARE:
                break
        assert best is not None
        last = best["params"]
        last |= {"rows": last["rows"][..., :classes, :], "bias": last["bias"][..., :classes]}
        return best

    def logits(self, params: Variables, x: jax.Array) -> jax.Array:
        """As a pure function."""
        network = Classifier(Mlp(self.hidden), len(params["params"]["bias"]))
        return jnp.asarray(network.apply(params, x))

    def predict(self, params: Variables, x: jax.Array | np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The logits of some `rows`, by the program that `fit` compiled for such an `x`."""
        last = params["params"]
        *stack, classes = last["bias"].shape
        more = [(0, 0)] * len(stack) + [(0, -classes % _CLASS_PADDING)]
        last = last | {
            "rows": np.pad(last["rows"], [*more, (0, 0)]),
            "bias": np.pad(last["bias"], more),
        }
        network, (flat, first) = Classifier(Mlp(self.hidden), last["bias"].shape[-1]), _flattened(x)
        placed = sharding.place(({"params": last}, flat), sharding.single_device_mesh())
        parts = np.resize(rows, (1 + len(rows) // _ROWS_AT_ONCE, _ROWS_AT_ONCE))
        logits = jax.device_get([_logits(network, *placed, first + part) for part in parts])
        return np.concatenate(logits, axis=-2)[..., : len(rows), :classes]


def _flattened(x: Any) -> tuple[Any, np.ndarray]:
    """A stack of matrices as one, and the row at which each starts."""
    *stack, rows, width = x.shape
    return x.reshape(-1, width), rows * np.arange(math.prod(stack)).reshape(*stack, 1)


def _where(chosen: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(chosen, new.T, old.T).T.copy()


@functools.partial(jax.jit, static_argnums=0)
def _logits(network: Classifier, params: Variables, x: jax.Array, rows: jax.Array) -> jax.Array:
    apply = jax.vmap(network.apply) if rows.ndim > 1 else network.apply
    return jnp.asarray(apply(params, x[rows]))
