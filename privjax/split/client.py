"""The client's side: the same game, whose `serve` is answered by another process."""

import contextlib
import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from privjax.data.paths import is_remote
from privjax.data.rows import allocate, mapped_onto
from privjax.game import Game
from privjax.optimizers import TrainState
from privjax.split.messages import Design, Message, check_size, checked_array, head_arrays
from privjax.split.server import PREDICTED_ROWS
from privjax.split.transport import Channel, Server
from privjax.training.checkpoints import Checkpoints

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 1.0


class Client(contextlib.ExitStack):
    """One run's turn with a server.

    Attributes:
      traffic: what was exchanged in each step from `first` on. It brings a server that has lost
        steps up to date, and is what the audit of the wire attacks.
      rows_sent: whose each row of that was, by step and place in the batch, once all is sent.
      follows: whether the server already had a head, which the encoder must then suit.
    """

    def __init__(self, server: Server | str, checkpoints: Checkpoints) -> None:
        super().__init__()
        if checkpoints.folder and is_remote(checkpoints.folder):
            raise ValueError("training with a server needs a local folder for its checkpoints")
        self.channel, self._checkpoints = Channel(server), checkpoints
        self.callback(self.channel.close)
        self.channel.call("ping")
        self._error: BaseException | None = None
        self.rows_sent: np.ndarray | None = None

    def join(self, design: Design, rows: int) -> TrainState | None:
        """Wait for the turn, and keep it. Return the server's head if it has one."""
        self.design, self.rows = design, rows
        self.run = self._checkpoints.cached("name", lambda: secrets.token_hex(16))
        reply = self._wait_for_turn()
        self._founder = self._checkpoints.cached("founder", lambda: reply["founder"])
        self._check_founder(reply)
        self.follows = self._founder != self.run
        stop = threading.Event()
        self.callback(stop.set)
        threading.Thread(target=self._stay, args=(stop,), daemon=True).start()
        return design.head(reply.get("head")) if self.follows else None

    def alone(self, game: Game) -> Game:
        """The game for the steps before anything is sent."""
        return _Following(**vars(game)) if self.follows else game

    @contextlib.contextmanager
    def together(
        self, game: Game, head: TrainState, first: int, now: int, until: int
    ) -> Iterator[Game]:
        """The game for steps `first` to `until`, of which those before `now` are done."""
        self.first, self._step, self._start = first, now, head_arrays(head)
        self.traffic = self._open_traffic(until - first)
        try:
            yield _Remote(**vars(game), client=self)
        except FloatingPointError as error:
            raise self._error or error from None

    def finish(self) -> TrainState:
        """Make the turn count, and return the trained head."""
        return self.design.head(self._request("finish", self.first + len(self.traffic))["head"])

    def exchange(self, z: Any, label: Any) -> tuple[np.ndarray, np.ndarray]:
        """One step. Exceptions cannot cross XLA, so a failure gives NaN, which stops training."""
        try:
            z, sent = np.asarray(z), self.traffic[self._step - self.first]
            if self._error is None and np.isfinite(z).all():
                sent["z"], sent["label"] = z, np.asarray(label)
                reply = self._request("step", self._step)
                gradient = checked_array("gradient", reply["gradient"], z.dtype, z.shape)
                sent["gradient"] = check_size("gradient", gradient)
                self._step += 1
                return reply["gradient"], checked_array("loss", reply["loss"], np.float32, ())
        except BaseException as error:
            self._error = error
        return np.full(z.shape, np.nan, np.float32), np.full((), np.nan, np.float32)

    def _request(self, name: str, step: int) -> Message:
        """Send a request, after whichever earlier steps the server lacks."""
        at = step
        while True:
            reply = self._send(name if at == step else "step", at)
            if "resume" not in reply:
                if at == step:
                    return reply
                at += 1
            elif reply["resume"] is None:
                self._check_founder(self._wait_for_turn())
                self.channel.call("begin", run=self.run, step=self.first, head=self._start)
                at = self.first
            elif (at := reply["resume"]) not in range(self.first, step + 1):
                raise ValueError(f"the server asks for step {at}, which is not one of this run's")

    def _send(self, name: str, step: int) -> Message:
        sent = self.traffic[step - self.first] if name == "step" else None
        arrays = {} if sent is None else {"z": sent["z"], "label": sent["label"]}
        return self.channel.call(name, run=self.run, step=step, **arrays)

    def _wait_for_turn(self) -> Message:
        request = {"run": self.run, "design": dataclasses.asdict(self.design), "rows": self.rows}
        if "wait" in (reply := self.channel.call("join", **request)):
            logging.getLogger("privjax").warning("Waiting for another client's turn to end.")
        while "wait" in reply:
            time.sleep(0.5)
            reply = self.channel.call("join", **request)
        return reply

    def _check_founder(self, reply: Message) -> None:
        if reply["founder"] != self._founder:
            raise ValueError(
                "the server's head is no longer the one that this run began with. Delete the run's "
                "checkpoints and start anew."
            )

    def _stay(self, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
            with contextlib.suppress(OSError, ValueError):  # The next step will report it.
                self.channel.call("stay", run=self.run)

    def _open_traffic(self, steps: int) -> np.ndarray:
        matrix = ("f4", (self.rows, self.design.width))
        record = np.dtype([("z", *matrix), ("label", "i4", (self.rows,)), ("gradient", *matrix)])
        if not (self._checkpoints.folder and steps):
            return allocate((steps,), record)
        (path := self._checkpoints.path("traffic")).touch(0o600)
        with path.open("r+b") as file:
            return mapped_onto(file, (steps,), record, str(path))


def predict(server: Server | str, classes: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The probabilities that the server's head gives to each row of z."""
    names, result = list(map(str, classes)), np.empty((len(z), len(classes)), np.float32)
    with contextlib.closing(Channel(server)) as channel:
        for start in range(0, len(z), PREDICTED_ROWS):
            part = z[start : start + PREDICTED_ROWS]
            padded = np.pad(part, ((0, PREDICTED_ROWS - len(part)), (0, 0)))
            reply = channel.call("predict", classes=names, z=padded)["probabilities"]
            shape = (PREDICTED_ROWS, len(names))
            result[start:][: len(part)] = checked_array("reply", reply, "f4", shape)[: len(part)]
    if (result < 0).any() or not np.allclose(result.sum(axis=1), 1, atol=1e-3):
        raise ValueError("the server's reply does not hold probabilities")
    return result


@dataclasses.dataclass(frozen=True)
class _Following(Game):
    """The head stays as the server has it, so the encoder learns the code that it reads."""

    def serve(
        self, head: TrainState, z: jax.Array, label: Any, step: Any = None
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        return head, *super().serve(head, z, label)[1:]


@dataclasses.dataclass(frozen=True)
class _Remote(Game):
    client: Client = dataclasses.field(kw_only=True)

    def serve(
        self, head: TrainState, z: jax.Array, label: Any, step: Any = None
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        shapes = jax.ShapeDtypeStruct(z.shape, np.float32), jax.ShapeDtypeStruct((), np.float32)
        gradient, loss = io_callback(self.client.exchange, shapes, z, label, ordered=True)
        return head, gradient, loss
