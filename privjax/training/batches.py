"""Random batches that are a function of a key and a step, so that a run can go on anywhere."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from privjax import sharding
from privjax.data.rows import Lazy
from privjax.data.sequences import Sequences
from privjax.game import Batch
from privjax.kernels.search import gather

STEPS_PER_CALL = 50
_STREAMED_VALUES_PER_CALL = 2**24


class Drawn(NamedTuple):
    """One call's batches, as `places` in `rows`, which number rows of `data` on the devices."""

    data: Batch
    rows: jax.Array
    places: jax.Array

    def by_step(self) -> jax.Array:
        return gather(self.rows, self.places)

    def batch(self, index: jax.Array) -> Batch:
        return jax.tree.map(lambda a: gather(a, index), self.data)


class Streamed(NamedTuple):
    """One call's batches from the host. With `tokens` on the devices, they hold token numbers."""

    batches: Batch
    tokens: jax.Array | None

    def by_step(self) -> Batch:
        return self.batches

    def batch(self, batch: Batch) -> Batch:
        if self.tokens is None:
            return batch
        return batch._replace(x=batch.x._replace(values=gather(self.tokens, batch.x.values)))


Feed = Drawn | Streamed


class Batches:
    """Batches of `size` that are drawn, with replacement, from some `rows` of `data`.

    Arrays are copied to every device, where batches are drawn and each device takes its part. Lazy
    rows are read, and sequences packed, on the host while the devices work.
    """

    def __init__(self, data: Batch, rows: np.ndarray, size: int, mesh: Mesh) -> None:
        self.rows, self.size, self.mesh, self._tokens = rows, size, mesh, None
        self._streams = isinstance(x := data.x, Lazy | Sequences)
        self.data = data if self._streams else sharding.place(data, mesh)
        if isinstance(x, Sequences) and sharding.have_room(x.values.nbytes, x.on_disk):
            self.data = data._replace(x=x.numbered())
            self._tokens = sharding.place(np.asarray(x.values), mesh)

    @functools.cached_property
    def example(self) -> Batch:
        """A batch of one blank row."""
        if not self._streams:
            return jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), self.data)
        batch = jax.tree.map(lambda a: a[0], self._read(np.zeros((1, 1), int)))
        shapes = jax.eval_shape(Streamed(batch, self._tokens).batch, batch)
        return jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes)

    def of_size(self, size: int) -> "Batches":
        """Other batches from the same copy of the data."""
        other = copy.copy(self)
        other.size = size
        return other

    def feeds(self, key: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, Feed]]:
        """For each call of the loop, the step at which it ends and its batches."""
        stride = self._steps_per_call(math.prod(key.shape[:-1]))
        calls = [(at, min(at + stride, stop)) for at in range(start, stop, stride)]
        if self._streams:
            yield from sharding.prefetch(lambda c: (c[1], self._stream(self.draw(key, *c))), calls)
            return
        placed = sharding.place(key, self.mesh)
        for first, last in calls:
            places = _draw(self.size, placed, first, len(self.rows))
            places = places if last - first == stride else places[: last - first]
            yield last, Drawn(self.data, self._padded_rows, places)

    def draw(self, key: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The row numbers of these steps' batches, of shape (steps, [runs,] size)."""
        starts = range(start, stop, STEPS_PER_CALL)
        places = np.concatenate([_draw(self.size, key, at, len(self.rows)) for at in starts])
        return self.rows[places[: stop - start]].astype(np.int32)

    @functools.cached_property
    def _padded_rows(self) -> jax.Array:
        """Of one shape however many they are, so that all parts of the data share a program."""
        padded = np.zeros(len(jax.tree.leaves(self.data)[0]), "i4")
        padded[: len(self.rows)] = self.rows
        return sharding.place(padded, self.mesh)

    def _steps_per_call(self, runs: int) -> int:
        values = runs * self.size * math.prod(self.data.x.shape[1:]) if self._streams else 0
        fitting = (
            n for n in (STEPS_PER_CALL, 25, 10, 5) if n * values <= _STREAMED_VALUES_PER_CALL
        )
        return next(fitting, 1)

    def _stream(self, index: np.ndarray) -> Streamed:
        if isinstance(self.data.x, Sequences) or index.shape[1] % self.mesh.size:
            return Streamed(sharding.place(self._read(index), self.mesh), self._tokens)
        return Streamed(sharding.place_share(self._read, index, self.mesh, axis=1), None)

    def _read(self, index: np.ndarray) -> Batch:
        flat: Any
        if isinstance(x := self.data.x, Sequences):
            flat, lead = x.batches(index.reshape(-1, index.shape[-1])), index.shape[:-1]
        else:
            flat, lead = x[index.ravel()], index.shape
        batches = jax.tree.map(lambda a: np.asarray(a).reshape(*lead, *a.shape[1:]), flat)
        return Batch(batches, *jax.tree.map(lambda a: a[index], self.data[1:]))


@functools.partial(jax.jit, static_argnums=0)
def _draw(size: int, key: jax.Array, start: int, count: int) -> jax.Array:
    def draw(step: jax.Array, key: jax.Array) -> jax.Array:
        if key.ndim > 1:
            return jax.vmap(draw, (None, 0))(step, key)
        key = jax.random.fold_in(key, np.uint32(2**32 - 1))  # No step's noise uses this one.
        return jax.random.randint(jax.random.fold_in(key, step), (size,), 0, count)

    return jax.vmap(draw, (0, None))(start + jnp.arange(STEPS_PER_CALL), key)
