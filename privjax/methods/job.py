"""One fit as a method's plan sees it, and the plain plan."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np

from privjax import sharding
from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy
from privjax.data.sequences import Sequences
from privjax.game import Batch, Game, State, Weights
from privjax.optimizers import Variables
from privjax.running import Stage
from privjax.training import Trainer

Constants = dict[str, Any]
Front = Callable[[Constants, Any, jax.Array], Any]
_CPU_STACK = 2


class Fitted(NamedTuple):
    """Every array that training produces."""

    constants: Constants
    encoder: Variables
    head: Variables

    @classmethod
    def of(cls, constants: Constants, state: State) -> "Fitted":
        return cls(*jax.device_get((constants, state.encoder.variables, state.head.average)))


def unchanged(constants: Constants, x: Any, key: jax.Array) -> Any:
    """The front of a method that has none."""
    return x


@dataclasses.dataclass(frozen=True)
class Job:
    """A game, and the data to play it on.

    Attributes:
      x: the scaled features, as an array, lazy rows or sequences.
      steps: how many to take.
      exact: the user asked for exactly `steps`, so a plan may not add any.
    """

    game: Game
    weights: Weights
    front: Front
    x: Any
    targets: Dataset
    seed: int
    steps: int
    exact: bool
    batch_size: int
    stage: Stage

    @property
    def key(self) -> jax.Array:
        return jax.random.key(np.uint32(self.seed))

    def on_device(self, rows: np.ndarray) -> "Job":
        """This job for some of its `rows`, in order, which are copied to one device."""
        x = self.x if isinstance(self.x, np.ndarray) and len(rows) == len(self.x) else self.x[rows]
        targets = self.targets if len(rows) == len(self.x) else self.targets.take(rows)
        return dataclasses.replace(self, x=(x := jax.device_put(x)), targets=targets.with_rows(x))

    def inputs(self, constants: Constants) -> Any:
        """What the encoder takes. The front runs here, once, unless the rows are lazy."""
        if self.front is unchanged or isinstance(self.x, Sequences):
            return self.x
        key = jax.random.fold_in(self.key, 1)
        if isinstance(x := self.x, Lazy):
            return Lazy(lambda rows: _by_row(self.front, constants, x[rows], key, rows), x.shape)
        return _by_row(self.front, constants, x, key, np.arange(len(x)))

    def trainer(self, constants: Constants, rows: np.ndarray) -> Trainer:
        label, private = self.targets.label, self.targets.private.values()
        data = Batch(self.inputs(constants), label and label.codes, tuple(t.codes for t in private))
        return self.stage.trainer(self.game, data, rows, self.batch_size)


def play(job: Job, constants: Constants | None = None) -> Fitted:
    """The plain plan: a fixed number of steps on all rows."""
    trainer, stage = job.trainer(constants or {}, np.arange(len(job.x))), job.stage
    state, first = stage.start(trainer, job.key), stage.local_steps(job.steps)
    return Fitted.of(constants or {}, stage.conclude(trainer, state, job.weights, first, job.steps))


def play_together(jobs: Sequence[Job]) -> list[Fitted]:
    """`play` for jobs that differ only in their seeds and weights, under one compilation.

    An accelerator takes them as one vectorised run. A CPU is faster with small stacks, which stay
    in its cache, and with one of them on each core.
    """
    trainer, size, threads = jobs[0].trainer({}, np.arange(len(jobs[0].x))), len(jobs), 1
    if jax.default_backend() == "cpu" and trainer.mesh.size == 1:
        size, threads = math.gcd(len(jobs), _CPU_STACK), joblib.cpu_count()

    def run(start: int) -> list[Fitted]:
        stack = jobs[start : start + size]
        weights = jax.tree.map(lambda *arrays: np.stack(arrays), *(job.weights for job in stack))
        state = trainer.init(jnp.stack([job.key for job in stack]))
        fitted = Fitted.of({}, trainer.run(state, weights, stack[0].steps))
        return [jax.tree.map(operator.itemgetter(index), fitted) for index in range(size)]

    return list(itertools.chain(*sharding.prefetch(run, range(0, len(jobs), size), threads)))


@functools.partial(jax.jit, static_argnums=0)
def _by_row(front: Front, constants: Constants, x: Any, key: jax.Array, rows: jax.Array) -> Any:
    """With a key for each row, so that the result does not depend on how rows are batched."""

    def one(row: jax.Array, number: jax.Array) -> Any:
        given = front(constants, row[None], jax.random.fold_in(key, number))
        return jax.tree.map(lambda a: a[0], given)

    return jax.vmap(one)(x, rows)
