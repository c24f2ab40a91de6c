"""All that crosses the wire. A message is a safetensors blob: typed arrays and a JSON header."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from privjax.game import Game, Players
from privjax.layers.networks import Mlp
from privjax.optimizers import Described, TrainState, adamw, sgd

Message = dict[str, Any]

# Each request's fields. "head" stands for the arrays head/0, head/1 and so on.
REQUESTS = {
    "ping": set(),
    "join": {"run", "design", "rows"},
    "stay": {"run"},
    "begin": {"run", "step", "head"},
    "step": {"run", "step", "z", "label"},
    "finish": {"run", "step"},
    "predict": {"classes", "z"},
}
# The fields that each reply may have.
_REPLIES: dict[str, list[set[str]]] = {
    "ping": [set()],
    "join": [{"wait"}, {"founder"}, {"founder", "head"}],
    "stay": [set()],
    "begin": [set(), {"resume"}],
    "step": [{"gradient", "loss"}, {"resume"}],
    "finish": [{"head"}, {"resume"}],
    "predict": [{"probabilities"}],
}
LARGEST = 1e4  # Of an activation, a gradient or a weight.
MAX_BYTES = 2**26
MAX_PARAMETERS = 2**21
MAX_VALUES = 2**23  # In one layer's activations for one request.
_OPTIMIZERS: dict[str, Callable[..., Described]] = {"Adam": adamw, "Sgd": sgd}


def encode(message: Message) -> bytes:
    """Arrays and lists of arrays become tensors, and the rest becomes the header."""
    tensors, header = {}, {}
    for name, value in message.items():
        if isinstance(value, np.ndarray):
            tensors[name] = value
        elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            tensors |= {f"{name}/{index}": array for index, array in enumerate(value)}
        else:
            header[name] = value
    tensors["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({k: np.asarray(a, order="C") for k, a in tensors.items()})


def decode(blob: bytes) -> Message:
    try:
        tensors = safetensors.numpy.load(blob)
        message = dict(json.loads(tensors.pop("header").tobytes()))
        for name in sorted(tensors, key=lambda name: (len(name), name)):
            if "/" in name:
                message.setdefault(name.split("/")[0], []).append(tensors[name])
            else:
                message[name] = tensors[name]
    except Exception as error:
        raise ValueError(f"the message cannot be read: {error}") from None
    return message


def checked_reply(name: str, reply: Message) -> Message:
    """`reply`, if it has the fields of an answer to the request `name`."""
    founder, resume = reply.get("founder", ""), reply.get("resume")
    sound = type(founder) is str and len(founder) <= 64 and type(resume) in (int, type(None))
    if not (sound and set(reply) in _REPLIES[name]):
        raise ValueError(f"the server's reply to {name} is malformed")
    return reply


@dataclasses.dataclass(frozen=True)
class Design:
    """The server's half of the network. Clients that share a server must agree on it."""

    width: int
    hidden: list[int]
    classes: list[str]
    balanced: bool
    optimizer: str
    settings: dict[str, float]

    @classmethod
    def of(cls, players: Players, width: int, classes: np.ndarray) -> "Design":
        head, optimizer, names = players.head, players.optimizer, list(map(str, classes))
        if type(head) is not Mlp or head.outputs or not isinstance(optimizer, Described):
            raise ValueError(
                "a server runs only a head of the form Mlp(hidden), by the default optimizer or "
                "one from privjax.optimizers"
            )
        name, settings = optimizer.name, optimizer.settings | {"window": players.window}
        return cls(width, list(head.hidden), names, players.balanced_task, name, settings)

    @classmethod
    def checked(cls, fields: Any, rows: Any) -> "Design":
        """A peer's design, if it is well formed and small enough for batches of `rows`."""
        try:
            design = cls(**fields)
            sizes = [design.width, *design.hidden, len(design.classes)]
            sound = (
                all(type(size) is int and size > 0 for size in (*sizes, rows))
                and all(type(name) is str for name in design.classes)
                and all(0 <= value <= 1e6 for value in design.settings.values())
                and design.game.players.window >= 1
            )
        except (TypeError, KeyError, AttributeError):
            sound = False
        if not sound:
            raise ValueError("the head's design is malformed")
        parameters = sum(map(math.prod, itertools.pairwise(sizes)))
        if len(sizes) > 18 or parameters > MAX_PARAMETERS or rows * max(sizes) > MAX_VALUES:
            raise ValueError(
                f"the head or the batch is too large: the limits are 16 hidden layers, "
                f"{MAX_PARAMETERS:,} weights, and {MAX_VALUES:,} values per layer and batch"
            )
        return design

    @property
    def game(self) -> Game:
        settings, head = dict(self.settings), Mlp(tuple(self.hidden))
        options: Any = {"window": settings.pop("window"), "balanced_task": bool(self.balanced)}
        players = Players(Mlp(), head, optimizer=_OPTIMIZERS[self.optimizer](**settings), **options)
        return Game(players, len(self.classes))

    def head(self, arrays: Any) -> TrainState:
        """`arrays` as a head of this design, if they are its arrays and of a sound size."""
        game, z = self.game, np.zeros((1, self.width), np.float32)
        shapes = jax.eval_shape(
            lambda: TrainState.of(game.players.optimizer, game.head.init(jax.random.key(0), z))
        )
        wanted, tree = jax.tree.flatten(shapes)
        if not isinstance(arrays, list) or len(arrays) != len(wanted):
            raise ValueError(f"the head must consist of {len(wanted)} arrays")
        pairs = zip(arrays, wanted, strict=True)
        leaves = [checked_array("head", a, w.dtype, w.shape) for a, w in pairs]
        head = jax.tree.unflatten(tree, leaves)
        for weights in jax.tree.leaves((head.params, head.average)):
            check_size("head", weights)
        for path, leaf in jax.tree.leaves_with_path(head.opt_state):
            if re.search(r"\.(nu|count)\b", jax.tree_util.keystr(path)) and (leaf < 0).any():
                raise ValueError("the head's optimizer has a negative count or second moment")
        return head


def head_arrays(head: TrainState) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(head)]


def checked_array(name: str, array: Any, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape):
        raise ValueError(f"{name} must be {np.dtype(dtype)} of shape {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def check_size(name: str, array: np.ndarray) -> np.ndarray:
    if np.abs(array).max(initial=0) > LARGEST:
        raise ValueError(f"{name} has values beyond {LARGEST:g}")
    return array
