"""How training runs, as opposed to what it computes: devices, checkpoints, logs and a server."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from privjax import sharding
from privjax.checkpoints import Checkpoints
from privjax.data.dataset import Dataset
from privjax.game import Batch, Game, Losses, State, Weights
from privjax.progress import progress_bar
from privjax.split.client import Client
from privjax.split.messages import Design
from privjax.training import STEPS_PER_CALL, Trainer


class Traffic(NamedTuple):
    """What went to the server and came back, by step and place in the batch, and for which row."""

    row: np.ndarray
    z: np.ndarray
    gradient: np.ndarray


@dataclasses.dataclass(frozen=True)
class Runner:
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    client: Client | None = None
    logdir: str | Path | None = None
    dtype: str = "float32"
    progress: bool = False

    @contextlib.contextmanager
    def stage(self, name: str, targets: Dataset, steps: int) -> Iterator["Stage"]:
        """The training of one game, which is expected to take about `steps` steps."""
        with contextlib.ExitStack() as stack:
            bar, writer = stack.enter_context(progress_bar(name, steps, self.progress)), None
            if self.logdir and jax.process_index() == 0:
                from tensorboardX import SummaryWriter

                writer = stack.enter_context(SummaryWriter(str(self.logdir), flush_secs=5))
            yield Stage(name, self, targets, bar, writer)


class Stage:
    """Takes a game from its start, or its last checkpoint, to its end.

    Attributes:
      traffic: set by `conclude` if there is a server.
    """

    def __init__(self, name: str, runner: Runner, targets: Dataset, bar: Any, writer: Any) -> None:
        self.name, self.checkpoints = name, runner.checkpoints
        self.traffic: Traffic | None = None
        self._client, self._dtype = runner.client, runner.dtype
        self._targets, self._bar, self._writer = targets, bar, writer

    @property
    def mesh(self) -> Mesh:
        return sharding.single_device_mesh() if self._client else sharding.global_mesh()

    def trainer(self, game: Game, data: Batch, rows: np.ndarray, batch_size: int) -> Trainer:
        return Trainer(game, data, rows, batch_size, self.mesh, self._dtype)

    def start(self, trainer: Trainer, key: jax.Array) -> State:
        state = trainer.init(key)
        if self._client:
            assert self._targets.label
            players, classes = trainer.game.players, self._targets.label.classes
            design = Design.of(players, trainer.width(state), classes)
            if head := self._client.join(design, trainer.batch_size * players.draws):
                state = state._replace(head=sharding.place(head, self.mesh))
        return self.checkpoints.restore(self.name, state)

    def train(self, trainer: Trainer, state: State, weights: Weights, until: int) -> State:
        """Steps in which nothing leaves this side."""
        game = self._client.alone(trainer.game) if self._client else trainer.game
        return _playing(trainer, game).run(state, weights, until, self._observe)

    def local_steps(self, steps: int) -> int:
        """How many of `steps` to take before anything is sent."""
        local = int(steps * self._client.channel.server.local_share) if self._client else 0
        return local - local % STEPS_PER_CALL if local > 4 * STEPS_PER_CALL else local

    def conclude(
        self, trainer: Trainer, state: State, weights: Weights, first: int, until: int
    ) -> State:
        """The last steps. From step `first` on they go through the server, if there is one."""
        state = self.train(trainer, state, weights, first if self._client else until)
        if not (client := self._client):
            self.checkpoints.save_and_wait(self.name, until, state)
            return state
        with client.together(trainer.game, state.head, first, int(state.step), until) as game:
            state = _playing(trainer, game).run(state, weights, until, self._observe)
        self.checkpoints.save_and_wait(
            self.name, until, state
        )  # So that the turn is never taken twice.
        if until > first:
            rows = np.tile(trainer.draw(np.asarray(state.key), first, until), game.players.draws)
            self.traffic = Traffic(rows, client.traffic["z"], client.traffic["gradient"])
        return state._replace(head=client.finish())

    def _observe(self, step: int, state: State, losses: dict[int, Losses]) -> None:
        self._bar.update(step - self._bar.n)
        self.checkpoints.maybe_save(self.name, step, state)
        for at, means in jax.device_get(losses).items() if self._writer else ():
            for name, value in _scalars(means, list(self._targets.private)):
                self._writer.add_scalar(f"{self.name}/{name}", value, at)


def _playing(trainer: Trainer, game: Game) -> Trainer:
    trainer = copy.copy(trainer)
    trainer.game = game
    return trainer


def _scalars(losses: Losses, attributes: Sequence[str]) -> Iterator[tuple[str, Any]]:
    yield from (("task loss", losses.task), ("penalty", losses.penalty))
    for name, loss in zip(attributes, losses.private, strict=False):  # There may be no adversaries.
        yield f"adversary loss/{name}", loss
