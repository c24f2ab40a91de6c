"""The server's side: one head, trained by one client at a time.

A client's turn works on a copy, which replaces the head only when the client finishes. A step is
applied only if it is the turn's next one; for any other, the client is told where to go on from.
"""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax.data.output import check_free, staged
from privjax.data.paths import local_path
from privjax.game import Game, probabilities
from privjax.optimizers import TrainState
from privjax.split import messages, transport
from privjax.split.messages import REQUESTS, Design, Message, checked_array, head_arrays

PREDICTED_ROWS = 256
_FORMAT = 1
_SECONDS_BETWEEN_SAVES = 1.0


@contextlib.contextmanager
def serve(
    out: str | Path,
    port: int = 0,
    *,
    host: str = "127.0.0.1",
    token: str | None = None,
    certificate: str | Path | None = None,
    key: str | Path | None = None,
    patience: float = 30.0,
) -> Iterator[str]:
    """Serve in the background until the block ends, and give the address as "HOST:PORT".

    Args:
      out: the folder for the head. A server that is started on it again goes on from there.
      port: 0 takes a free one.
      host: anything but loopback needs `token`, `certificate` and `key`, the last two PEM files.
      patience: seconds of silence after which a client can lose its turn to another.
    """
    if bool(certificate) != bool(key):
        raise ValueError("TLS needs both a certificate and its key")
    tls = (
        (local_path(key).read_bytes(), local_path(certificate).read_bytes())
        if key and certificate
        else None
    )
    service = Service(local_path(out) / "server.safetensors", patience)
    server, address = transport.listen(service.answer, host, port, token, tls)
    try:
        yield address
    finally:
        server.stop(grace=1).wait()


@dataclasses.dataclass
class _Turn:
    """`start` is the head before step `first`, and `head` is the one before step `step`."""

    run: str
    design: Design
    rows: int
    first: int = -1
    step: int = -1
    start: TrainState | None = None
    head: TrainState | None = None
    last: tuple[bytes, Message] | None = None
    heard: float = dataclasses.field(default_factory=time.monotonic)

    @functools.cached_property
    def game(self) -> Game:
        return self.design.game


class Service:
    """Answers requests. One that is refused changes nothing."""

    def __init__(self, file: Path, patience: float) -> None:
        self.file, self.patience, self._lock = file, patience, threading.Lock()
        self.design: Design | None = None
        self.head: TrainState | None = None
        self.finished: list[str] = []
        self.turn: _Turn | None = None
        self._saved_at = 0.0
        check_free([file], overwrite=True)
        if file.exists():
            self._load()

    def answer(self, name: str, request: Message) -> Message:
        if set(request) != REQUESTS[name]:
            raise ValueError(f"{name} takes exactly the fields {sorted(REQUESTS[name])}")
        run, step = request.get("run", ""), request.get("step", 0)
        if not (type(run) is str and len(run) <= 64 and type(step) is int and 0 <= step < 2**31):
            raise ValueError("the run or the step is malformed")
        with self._lock:
            if self.turn and self.turn.run == run:
                self.turn.heard = time.monotonic()
            return getattr(self, f"_{name}")(**request)

    def _ping(self) -> Message:
        return {}

    def _stay(self, run: str) -> Message:
        return {}

    def _join(self, run: str, design: Any, rows: Any) -> Message:
        """Take the turn. The reply names the run that made the head, and holds the head."""
        design = Design.checked(design, rows)
        if self.design not in (None, design):
            raise ValueError(f"its head is {self.design}, but this client needs {design}")
        if run not in self.finished and not (self.turn and self.turn.run == run):
            if self.turn and time.monotonic() - self.turn.heard < self.patience:
                return {"wait": True}
            self.turn = _Turn(run, design, rows)
            self._save()
        if self.head is None:
            return {"founder": run}
        return {"founder": self.finished[0], "head": head_arrays(self.head)}

    def _begin(self, run: str, step: int, head: Any) -> Message:
        """Only the first client's head is taken. Later ones go on from the server's."""
        if not (turn := self.turn) or turn.run != run:
            return {"resume": None}
        if turn.start is None:
            turn.start = turn.head = self.head or turn.design.head(head)
            turn.first = turn.step = step
            self._save()
        return {}

    def _step(self, run: str, step: int, z: Any, label: Any) -> Message:
        if not (turn := self.turn) or turn.run != run or turn.head is None:
            return {"resume": None}
        _check_z(z, (turn.rows, turn.design.width))
        checked_array("label", label, np.int32, (turn.rows,))
        if not ((label >= -1) & (label < len(turn.design.classes))).all():
            raise ValueError("a label is not one of the classes")
        content = z.tobytes() + label.tobytes()
        if step == turn.step - 1 and turn.last and turn.last[0] == content:
            return turn.last[1]
        if elsewhere := self._seek(turn, step):
            return elsewhere
        head, gradient, loss, finite = _serve(turn.game, turn.head, z, label, step)
        if not np.asarray(finite):
            raise ValueError("this step would leave the head no longer finite")
        reply = {"gradient": np.asarray(gradient), "loss": np.asarray(loss)}
        turn.head, turn.step, turn.last = head, step + 1, (content, reply)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()
        return reply

    def _finish(self, run: str, step: int) -> Message:
        if run not in self.finished:
            if not (turn := self.turn) or turn.run != run or turn.head is None:
                return {"resume": None}
            if elsewhere := self._seek(turn, step):
                return elsewhere
            self.design, self.head, self.turn = turn.design, turn.head, None
            self.finished.append(run)
            self._save()
        assert self.head
        return {"head": head_arrays(self.head)}

    def _predict(self, classes: Any, z: Any) -> Message:
        if not (self.design and self.head):
            raise ValueError("no client has finished training it yet")
        if not isinstance(classes, list) or list(map(str, classes)) != self.design.classes:
            raise ValueError(f"its classes are {self.design.classes}, and not this model's")
        _check_z(z, (PREDICTED_ROWS, self.design.width))
        return {"probabilities": np.asarray(probabilities(self.design.game, self.head.average, z))}

    def _seek(self, turn: _Turn, step: int) -> Message | None:
        """Where the client has to go on from, unless that is `step`. Going back starts afresh."""
        if turn.first <= step < turn.step:
            turn.head, turn.step, turn.last = turn.start, turn.first, None
        return None if step == turn.step else {"resume": turn.step}

    def _save(self) -> None:
        saved: Message = {"format": _FORMAT, "finished": self.finished}
        if self.design and self.head:
            saved |= {"design": dataclasses.asdict(self.design), "head": head_arrays(self.head)}
        if turn := self.turn:
            saved["turn"] = [turn.run, dataclasses.asdict(turn.design), turn.rows]
            if turn.start and turn.head:
                saved["steps"] = [turn.first, turn.step]
                saved |= {"start": head_arrays(turn.start), "working": head_arrays(turn.head)}
        with staged(self.file, private=True) as place:
            place.write_bytes(messages.encode(saved))
        self._saved_at = time.monotonic()

    def _load(self) -> None:
        try:
            saved = messages.decode(self.file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.file} is damaged: {error}") from None
        if saved.get("format") != _FORMAT:
            raise ValueError(f"{self.file} has a format that this privjax cannot read; upgrade it")
        self.finished = saved["finished"]
        if "design" in saved:
            self.design = Design(**saved["design"])
            self.head = self.design.head(saved["head"])
        if "turn" in saved:
            run, design, rows = saved["turn"]
            self.turn = turn = _Turn(run, Design(**design), rows)
            if "steps" in saved:
                turn.first, turn.step = saved["steps"]
                turn.start, turn.head = (turn.design.head(saved[k]) for k in ("start", "working"))


def _check_z(z: Any, shape: tuple[int, int]) -> None:
    messages.check_size("z", checked_array("z", z, np.float32, shape))


@functools.partial(jax.jit, static_argnums=0)
def _serve(
    game: Game, head: TrainState, z: jax.Array, label: jax.Array, step: int
) -> tuple[Any, ...]:
    result = game.serve(head, z, label, step)
    return *result, jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(result)))
