"""Freshly trained MLP classifiers: the game's head, with nobody else playing."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax.game import Game, Players
from privjax.kernels.search import gather
from privjax.layers.networks import Classifier, Mlp
from privjax.losses import SoftLabels
from privjax.optimizers import TrainState, Variables, adamw

_PADDING = 16  # Of classes and targets, so that most share one compilation.
_BATCH_SIZE, _STEPS_PER_ROUND = 256, 25
_ROWS_AT_ONCE = 2048  # As many rows decide when to stop.


@dataclasses.dataclass(frozen=True)
class Probe:
    """An MLP with one trunk for several targets, each of which keeps its own best round.

    Attributes:
      jitter: adds this multiple of another row, which is noise with the data's own covariance.
      patience: training ends when no target's loss on other rows has fallen for so many rounds.
      tolerance: a smaller fall than this share of the loss does not count.
    """

    hidden: tuple[int, ...] = (128, 128)
    jitter: float = 0.0
    weight_decay: float = 1e-2
    patience: int = 8
    tolerance: float = 0.0
    max_rounds: int = 240

    def fit(
        self,
        seed: int,
        x: jax.Array,
        labels: SoftLabels,
        splits: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> list[list[Variables]]:
        """For each split and target, a classifier. The splits are trained at once.

        Each has rows to train on and rows to stop by. Without the latter it stops by the former.
        """
        rng, data = np.random.default_rng(seed), jax.device_put((x, _padded(labels.values, 1)))
        owner, stack = _padded(_padded(labels.owner, 0), 1), len(splits)
        checks = [
            np.resize(check if len(check) else train, _ROWS_AT_ONCE) for train, check in splits
        ]
        check = _take(data, np.stack(checks))
        optimizer = adamw(weight_decay=self.weight_decay)
        players = Players(Mlp(), Mlp(self.hidden), optimizer=optimizer, window=50)
        game = Game(players, len(owner), task_loss=_loss)

        head, shape = _init(rng, game, stack, x.shape[1]), (stack, labels.owner.shape[1])
        least, idle, best = np.full(shape, np.inf), np.zeros(shape, int), np.empty(shape, object)
        for done in range(0, self.max_rounds * _STEPS_PER_ROUND, _STEPS_PER_ROUND):
            drawn = [rng.choice(train, (_STEPS_PER_ROUND, _BATCH_SIZE)) for train, _ in splits]
            batches = _take(data, np.stack(drawn, axis=1))
            head, losses = _round(game, self.jitter, head, done, batches, check, owner)
            loss = np.nan_to_num(np.asarray(losses)[:, : shape[1]])
            best[loss <= least] = head.average
            fell = loss < (1 - self.tolerance) * least - 1e-4
            least, idle = np.minimum(loss, least), np.where(fell, 0, idle + 1)
            if idle.min() >= self.patience:
                break
        return [
            [
                _select(params, split, classes)
                for params, classes in zip(row, labels.columns, strict=True)
            ]
            for split, row in enumerate(best)
        ]

    def logits(self, params: Variables, x: jax.Array) -> jax.Array:
        """As a pure function."""
        network = Classifier(Mlp(self.hidden), len(params["params"]["bias"]))
        return jnp.asarray(network.apply(params, x))

    def predict(self, params: Variables, x: jax.Array | np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The logits of some `rows`, by a program that serves any number of them."""
        last, probe = params["params"], Probe(self.hidden)
        padded = last | {name: _padded(last[name], 0) for name in ("rows", "bias")}
        padded, x = jax.device_put(({"params": padded}, x))
        parts = np.resize(rows, (1 + len(rows) // _ROWS_AT_ONCE, _ROWS_AT_ONCE))
        logits = jax.device_get([_logits(probe, padded, _take(x, part)) for part in parts])
        return np.concatenate(logits)[: len(rows), : len(last["bias"])]


def _padded(array: np.ndarray, axis: int) -> np.ndarray:
    widths = [(0, -size % _PADDING * (at == axis)) for at, size in enumerate(array.shape)]
    return np.pad(array, widths)


def _loss(logits: jax.Array, labels: SoftLabels, *_: Any) -> jax.Array:
    return labels.cross_entropies(logits).sum()


def _init(rng: np.random.Generator, game: Game, stack: int, width: int) -> TrainState:
    """Drawn on the host, since compiling `init` would take longer than most probes train."""

    def draw(path: tuple, like: jax.ShapeDtypeStruct) -> np.ndarray:
        fan_in = {"kernel": like.shape[0], "rows": like.shape[-1], "bias": np.inf}[path[-1].key]
        return rng.standard_normal((stack, *like.shape), np.float32) * fan_in**-0.5

    shapes = _shapes(game, width)
    params = jax.tree.map_with_path(draw, shapes.params)
    zeros = jax.tree.map(lambda a: np.zeros((stack, *a.shape), a.dtype), shapes.opt_state)
    return jax.device_put(TrainState(params, params, zeros))


@functools.cache
def _shapes(game: Game, width: int) -> TrainState:
    def init() -> TrainState:
        params = game.head.init(jax.random.key(0), jnp.zeros((1, width), jnp.float32))
        return TrainState.of(game.players.optimizer, params)

    return jax.eval_shape(init)


def _select(stacked: Variables, split: int, classes: np.ndarray) -> Variables:
    last = jax.tree.map(lambda a: np.asarray(a)[split], stacked)["params"]
    return {"params": last | {name: last[name][classes] for name in ("rows", "bias")}}


_logits = jax.jit(Probe.logits, static_argnums=0)


@jax.jit
def _take(data: Any, rows: jax.Array) -> Any:
    """Apart from training, whose program then does not depend on how many rows there are."""
    return jax.tree.map(lambda a: gather(a, rows), data)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _round(
    game: Game, jitter: float, head: TrainState, done: int, batches: Any, check: Any, owner: Any
) -> tuple[TrainState, jax.Array]:
    """A stack of heads after more steps, and each one's loss for each target on `check`."""

    def step(head: TrainState, number: jax.Array, x: jax.Array, values: jax.Array) -> TrainState:
        x = x + jitter * jnp.roll(x, 1, axis=0) if jitter else x
        return game.serve(head, x, SoftLabels(values, owner), number)[0]

    def losses(params: Variables, x: jax.Array, values: jax.Array) -> jax.Array:
        return SoftLabels(values, owner).cross_entropies(jnp.asarray(game.head.apply(params, x)))

    steps, numbers = jax.vmap(step, (0, None, 0, 0)), done + jnp.arange(_STEPS_PER_ROUND)
    head = jax.lax.scan(lambda h, fed: (steps(h, *fed), None), head, (numbers, *batches))[0]
    return head, jax.vmap(losses)(head.average, *check)
