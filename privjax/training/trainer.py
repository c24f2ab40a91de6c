"""The loop: many steps of a game per call, on one device or many."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from privjax import sharding
from privjax.data.paths import local_path
from privjax.game import Batch, Game, Losses, State, Weights
from privjax.layers.modes import computing_in
from privjax.progress import progress_bar
from privjax.settings import COUNT, SEED, checked, checked_dtype
from privjax.training.batches import Batches, Feed
from privjax.training.checkpoints import Checkpoints

_SECONDS_BETWEEN_WAITS = 0.1


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Runs any game, with devices, checkpoints, logs and progress. `privjax.fit` has the details.

    Attributes:
      seed: with a tuple of them, as many runs go at once. Their states and weights are stacked,
        and the devices share the runs.
      steps: the user's choice, or None for the method's own. So is `batch_size`.
      name: of this game's checkpoints, logs and progress bar.
      attributes: their names, for the logs.
    """

    seed: int | tuple[int, ...] = 0
    steps: int | None = None
    batch_size: int | None = None
    dtype: str = "float32"
    progress: bool = False
    logdir: str | Path | None = None
    attributes: Sequence[str] = ()
    name: str = "fit"
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    mesh: Mesh = dataclasses.field(default_factory=sharding.global_mesh)

    @classmethod
    def of(cls, seed: Any, steps: Any, batch_size: Any, dtype: Any, **options: Any) -> "Trainer":
        """From what a user passed, checked."""
        counts = {"steps": steps, "batch_size": batch_size}
        options |= {n: checked(n, count, COUNT) for n, count in counts.items() if count is not None}
        options["logdir"] = options.get("logdir") and local_path(options["logdir"])
        return cls(checked("seed", seed, SEED), dtype=checked_dtype(dtype), **options)

    @property
    def key(self) -> jax.Array:
        seed = np.asarray(self.seed, np.uint32)
        return (jax.vmap(jax.random.key) if seed.ndim else jax.random.key)(seed)

    def init(self, game: Game, batches: Batches) -> State:
        """A fresh state."""
        return sharding.place(_init(game, self.key, batches.example), self.mesh)

    def train(
        self,
        game: Game,
        weights: Weights,
        batches: Batches,
        steps: range,
        state: State | None = None,
        last: bool = True,
    ) -> State:
        """Take those of the `steps` that the state has not taken yet.

        Args:
          state: is consumed. By default it is the last checkpoint's, or else a fresh one.
          last: no further steps follow, so the result is saved at once.

        Raises:
          FloatingPointError: if training diverged.
        """
        state = state or self.checkpoints.restore(self.name, self.init(game, batches))
        key, step = jax.device_get((state.key, state.step))
        start, weights = int(step.max()), sharding.place(weights, self.mesh)
        losses, queued, began = {}, 1, time.monotonic()
        with self._reporting(start, steps.stop) as report:
            for stop, feed in batches.feeds(key, start, steps.stop):
                state, losses[stop], finite = _scan(
                    game, self.mesh, self.dtype, state, feed, weights
                )
                # A wait leaves the devices idle, so as many calls are queued as fill a set time.
                if len(losses) < queued and stop < steps.stop:
                    continue
                if not finite:
                    raise FloatingPointError(
                        f"training diverged by step {stop}: a loss or parameter is no longer "
                        "finite. Lower the learning rate or the adversaries' weights."
                    )
                rate = len(losses) / (time.monotonic() - began + 1e-6)
                queued = sharding.broadcast(int(min(rate * _SECONDS_BETWEEN_WAITS, steps.stop)))
                report(losses)
                self.checkpoints.maybe_save(self.name, stop, state)
                losses, began = {}, time.monotonic()
        if last:
            self.checkpoints.save_and_wait(self.name, steps.stop, state)
        return state

    @contextlib.contextmanager
    def _reporting(self, start: int, stop: int) -> Iterator[Callable[[dict[int, Losses]], None]]:
        """A function that takes the mean losses of some calls, by the step at which each ended."""
        with contextlib.ExitStack() as stack:
            bar, writer = stack.enter_context(progress_bar(self.name, stop, self.progress)), None
            if self.logdir and start < stop and jax.process_index() == 0:
                from tensorboardX import SummaryWriter

                options = {"flush_secs": 5, "filename_suffix": f".{self.name}.{start}"}
                writer = stack.enter_context(SummaryWriter(str(self.logdir), **options))

            def report(losses: dict[int, Losses]) -> None:
                bar.update(max(losses) - bar.n)
                if writer is None:
                    return
                for step, means in jax.device_get(losses).items():
                    scalars = {"task loss": means.task, "penalty": means.penalty}
                    # There may be no adversaries.
                    for name, loss in zip(self.attributes, means.private, strict=False):
                        scalars[f"adversary loss/{name}"] = loss
                    for name, value in scalars.items():
                        writer.add_scalar(f"{self.name}/{name}", value, step)

            yield report


# This runs once, so optimising it would cost more than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _init(game: Game, key: jax.Array, batch: Batch) -> State:
    state = (jax.vmap(game.init, (0, None)) if key.ndim else game.init)(key, batch)
    return state._replace(key=jax.random.key_data(state.key))  # Plain arrays can be saved.


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _scan(
    game: Game, mesh: Mesh, dtype: str, state: State, feed: Feed, weights: Weights
) -> tuple[State, Losses, jax.Array]:
    """The state after the feed's steps, their mean losses, and whether all is finite."""
    stacked = state.step.ndim > 0

    def lay_out(tree: Any, axis: int | None) -> Any:
        placement = sharding.along(mesh, axis)
        return jax.lax.with_sharding_constraint(tree, placement) if mesh.size > 1 else tree

    def step(state: State, fed: Any) -> tuple[State, Losses]:
        state, batch = lay_out(state, 0 if stacked else None), feed.batch(lay_out(fed, 0))
        return (jax.vmap(game.step) if stacked else game.step)(state, batch, weights)

    with computing_in(dtype):
        state, losses = jax.lax.scan(step, state, feed.by_step())
    watched = jax.tree.leaves((losses, state.encoder.variables, state.head.average))
    finite = jnp.isfinite(sum(leaf.sum() for leaf in watched))
    return lay_out((state, jax.tree.map(lambda a: a.mean(axis=0), losses), finite), None)
