"""Training in which the last steps go through a server."""

import dataclasses
from typing import Any

import jax
import numpy as np

from privjax import sharding
from privjax.data.dataset import Dataset
from privjax.game import Game, State, Weights
from privjax.split.client import Client
from privjax.split.messages import Design
from privjax.training.batches import STEPS_PER_CALL, Batches
from privjax.training.trainer import Trainer


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitTrainer(Trainer):
    """An untrained encoder gives the attributes away, so the first steps are taken alone.

    Those are all steps that others follow. Of a game in one piece, they are the server's
    `local_share`.
    """

    client: Client
    classes: np.ndarray

    @classmethod
    def around(cls, trainer: Trainer, client: Client, dataset: Dataset) -> "SplitTrainer":
        assert dataset.label
        fields: dict[str, Any] = vars(trainer) | {"mesh": sharding.single_device_mesh()}
        return cls(**fields, client=client, classes=dataset.label.classes)

    def init(self, game: Game, batches: Batches) -> State:
        """Wait for the turn, and start from the server's head if it has one."""
        state = super().init(game, batches)
        width = jax.eval_shape(lambda: game.encode(state, batches.example.x)[0]).shape[1]
        design = Design.of(game.players, width, self.classes)
        head = self.client.join(design, batches.size * game.players.draws)
        return state._replace(head=sharding.place(head, self.mesh)) if head else state

    def train(
        self,
        game: Game,
        weights: Weights,
        batches: Batches,
        steps: range,
        state: State | None = None,
        last: bool = True,
    ) -> State:
        client, stop = self.client, steps.stop
        state = state or self.checkpoints.restore(self.name, self.init(game, batches))
        first = (steps.start or self._local_steps(stop)) if last else stop
        state = super().train(client.alone(game), weights, batches, range(first), state, last=False)
        if not last:
            return state
        # The last state is saved before the turn ends, so that the turn is never taken twice.
        with client.together(game, state.head, first, int(state.step), stop) as remote:
            state = super().train(remote, weights, batches, range(first, stop), state)
        if stop > first:
            rows = batches.draw(np.asarray(state.key), first, stop)
            client.rows_sent = np.tile(rows, game.players.draws)
        return state._replace(head=client.finish())

    def _local_steps(self, steps: int) -> int:
        local = int(steps * self.client.channel.server.local_share)
        return local - local % STEPS_PER_CALL if local > 4 * STEPS_PER_CALL else local
