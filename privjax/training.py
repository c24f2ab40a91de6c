"""The loop: many steps of a game per call, on one device or many."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from privjax import sharding
from privjax.data.rows import Lazy
from privjax.data.sequences import Sequences
from privjax.game import Batch, Game, Losses, State, Weights
from privjax.kernels.search import gather
from privjax.layers.modes import computing_in

STEPS_PER_CALL = 50
_SECONDS_BETWEEN_WAITS = 0.1
_STREAMED_VALUES_PER_CALL = 2**24

Observer = Callable[[int, State, dict[int, Losses]], object]
"""Takes a step, the finite state there, and the mean losses of the calls that ended since."""


class Trainer:
    """Plays `game` on batches drawn, with replacement, from some rows of `data`.

    Batches are a function of the state's key and step, so a run can stop and go on anywhere, on
    any devices. Arrays are copied to every device, where batches are drawn and each device takes
    its part. Lazy rows are read, and sequences packed, on the host while the devices work.

    Many runs of one game go at once if the state and weights are stacked, and the devices then
    share the runs. `rows` may be stacked too.
    """

    def __init__(
        self,
        game: Game,
        data: Batch,
        rows: np.ndarray,
        batch_size: int,
        mesh: Mesh | None = None,
        dtype: str = "float32",
    ) -> None:
        self.game, self.rows, self.batch_size, self.dtype = game, rows, batch_size, dtype
        self.mesh = mesh or sharding.single_device_mesh()
        self.streams = isinstance(data.x, Lazy | Sequences)
        self.data, self._tokens = data if self.streams else sharding.place(data, self.mesh), None
        if isinstance(x := data.x, Sequences) and sharding.have_room(
            x.values.nbytes, isinstance(x.values, np.memmap)
        ):
            self.data = data._replace(x=x.numbered())
            self._tokens = sharding.place(np.asarray(x.values), self.mesh)

    def init(self, key: jax.Array) -> State:
        """A fresh state, or a stack of them for a stack of keys."""
        return sharding.place(_init(self.game, key, self._example), self.mesh)

    def width(self, state: State) -> int:
        """How many values the encoder releases for a row."""
        return jax.eval_shape(lambda: self.game.encode(state, self._example.x)[0]).shape[1]

    def run(
        self, state: State, weights: Weights, until: int, observe: Observer = lambda *_: None
    ) -> State:
        """Step until the state has taken `until` steps in all. `state` is consumed.

        Raises:
          FloatingPointError: if training diverged.
        """
        key, step = jax.device_get((state.key, state.step))
        stride, weights = self._steps_per_call(key), sharding.place(weights, self.mesh)
        calls = [(at, min(at + stride, until)) for at in range(int(step.max()), until, stride)]
        losses, queued, began = {}, 1, time.monotonic()
        for (_, stop), feed in zip(calls, self._feeds(key, calls), strict=True):
            state, losses[stop], finite = _scan(
                self.game, self.mesh, self.dtype, state, feed, weights
            )
            # A wait leaves the devices idle, so as many calls are queued as fill a set time.
            if len(losses) < queued and stop < until:
                continue
            if not finite:
                raise FloatingPointError(
                    f"training diverged by step {stop}: a loss or parameter is no longer finite. "
                    "Lower the learning rate or the adversaries' weights."
                )
            rate = len(losses) / (time.monotonic() - began + 1e-6)
            queued = sharding.broadcast(int(min(rate * _SECONDS_BETWEEN_WAITS, len(calls))))
            observe(stop, state, losses)
            losses, began = {}, time.monotonic()
        return state

    def draw(self, key: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The row numbers of these steps' batches, of shape (steps, [runs,] batch size)."""
        size, count = self.batch_size, self.rows.shape[-1]
        starts = range(start, stop, STEPS_PER_CALL)
        places = np.concatenate([_draw(size, key, at, count) for at in starts])[: stop - start]
        if self.rows.ndim == 1:
            return self.rows[places].astype(np.int32)
        return np.take_along_axis(self.rows[None], places, axis=2).astype(np.int32)

    @functools.cached_property
    def _example(self) -> Batch:
        if self.streams:
            batch = jax.tree.map(lambda a: a[0], self._read(np.zeros((1, 1), int)))
            shapes = jax.eval_shape(_Read(batch, self._tokens).batch, batch)
            return jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes)
        return jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), self.data)

    @functools.cached_property
    def _padded_rows(self) -> jax.Array:
        """Of one shape however many they are, so that all parts of the data share a program."""
        *stack, count = self.rows.shape
        padded = np.zeros((*stack, len(jax.tree.leaves(self.data)[0]) // math.prod(stack)), "i4")
        padded[..., :count] = self.rows
        return sharding.place(padded, self.mesh)

    def _steps_per_call(self, key: np.ndarray) -> int:
        if not self.streams:
            return STEPS_PER_CALL
        values = self.batch_size * math.prod((*key.shape[:-1], *self.data.x.shape[1:]))
        return next(
            n for n in (50, 25, 10, 5, 1) if n * values <= _STREAMED_VALUES_PER_CALL or n < 2
        )

    def _feeds(self, key: np.ndarray, calls: list[tuple[int, int]]) -> Iterator["_Feed"]:
        if self.streams:
            yield from sharding.prefetch(lambda call: self._stream(self.draw(key, *call)), calls)
            return
        placed = sharding.place(key, self.mesh)
        for start, stop in calls:
            places = _draw(self.batch_size, placed, start, self.rows.shape[-1])
            places = places if stop - start == len(places) else places[: stop - start]
            yield _Drawn(self.data, self._padded_rows, places)

    def _stream(self, index: np.ndarray) -> "_Read":
        if isinstance(self.data.x, Sequences) or index.shape[1] % self.mesh.size:
            return _Read(sharding.place(self._read(index), self.mesh), self._tokens)
        return _Read(sharding.place_share(self._read, index, self.mesh, axis=1), None)

    def _read(self, index: np.ndarray) -> Batch:
        if isinstance(x := self.data.x, Sequences):
            flat, lead = x.batches(index.reshape(-1, index.shape[-1])), index.shape[:-1]
        else:
            flat, lead = x[index.ravel()], index.shape
        batches = jax.tree.map(lambda a: np.asarray(a).reshape(*lead, *a.shape[1:]), flat)
        return Batch(batches, *jax.tree.map(lambda a: a[index], self.data[1:]))


class _Drawn(NamedTuple):
    """The batches of one call, as places in `rows`, which number rows of `data` on the devices."""

    data: Batch
    rows: jax.Array
    places: jax.Array

    def steps(self) -> jax.Array:
        look_up = jax.vmap(gather, (0, 1), 1) if self.rows.ndim > 1 else gather
        return look_up(self.rows, self.places)

    def batch(self, index: jax.Array) -> Batch:
        return jax.tree.map(lambda a: gather(a, index), self.data)


class _Read(NamedTuple):
    """The batches of one call. With `tokens` on the devices, sequences hold their numbers."""

    batches: Batch
    tokens: jax.Array | None

    def steps(self) -> Batch:
        return self.batches

    def batch(self, batch: Batch) -> Batch:
        if self.tokens is None:
            return batch
        return batch._replace(x=batch.x._replace(values=gather(self.tokens, batch.x.values)))


_Feed = _Drawn | _Read


# This runs once, so optimising it would cost more than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _init(game: Game, key: jax.Array, batch: Batch) -> State:
    state = (jax.vmap(game.init, (0, None)) if key.ndim else game.init)(key, batch)
    return state._replace(key=jax.random.key_data(state.key))  # Plain arrays can be saved.


@functools.partial(jax.jit, static_argnums=0)
def _draw(batch_size: int, key: jax.Array, start: int, count: int) -> jax.Array:
    def draw(step: jax.Array, key: jax.Array) -> jax.Array:
        if key.ndim > 1:
            return jax.vmap(draw, (None, 0))(step, key)
        key = jax.random.fold_in(key, np.uint32(2**32 - 1))  # No step's noise uses this one.
        return jax.random.randint(jax.random.fold_in(key, step), (batch_size,), 0, count)

    return jax.vmap(draw, (0, None))(start + jnp.arange(STEPS_PER_CALL), key)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _scan(
    game: Game, mesh: Mesh, dtype: str, state: State, feed: _Feed, weights: Weights
) -> tuple[State, Losses, jax.Array]:
    """The state after the steps, their mean losses, and whether all is finite."""
    play = jax.vmap(game.step) if state.step.ndim else game.step

    def lay_out(tree: Any, axis: int | None) -> Any:
        placement = sharding.along(mesh, axis)
        return jax.lax.with_sharding_constraint(tree, placement) if mesh.size > 1 else tree

    def step(state: State, fed: Any) -> tuple[State, Losses]:
        batch = feed.batch(lay_out(fed, 0))
        return play(lay_out(state, 0 if state.step.ndim else None), batch, weights)

    with computing_in(dtype):
        state, losses = jax.lax.scan(step, state, feed.steps())
    watched = jax.tree.leaves((losses, state.encoder.variables, state.head.average))
    finite = jnp.isfinite(sum(leaf.sum() for leaf in watched))
    return lay_out((state, jax.tree.map(lambda a: a.mean(axis=0), losses), finite), None)
