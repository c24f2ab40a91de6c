"""The loop: many steps of a game per call, over data that lives on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax.game import Batch, Game, Losses, State, Weights

STEPS_PER_CALL = 50


class Trainer:
    """Plays `game` on batches drawn, with replacement, from some rows of `data`.

    Batches are a function of the state's key and step, so a run can stop and go on anywhere.
    Which rows are used is data too: trainers that differ only in that share one compilation.
    """

    def __init__(self, game: Game, data: Batch, rows: np.ndarray, batch_size: int) -> None:
        self.game, self.data, self.batch_size = game, jax.device_put(data), batch_size
        size = len(jax.tree.leaves(data.x)[0])
        self._pool = jax.device_put((np.resize(rows, size).astype(np.int32), np.int32(len(rows))))

    def init(self, key: jax.Array) -> State:
        shapes = jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), self.data)
        return _init(self.game, key, shapes)

    def run(
        self,
        state: State,
        weights: Weights,
        steps: int,
        on_steps: Callable[[int], object] = lambda steps: None,
    ) -> State:
        """Take exactly `steps` steps. `state` is consumed.

        Raises:
          FloatingPointError: if training diverged.
        """
        for start in range(0, steps, STEPS_PER_CALL):
            count = min(STEPS_PER_CALL, steps - start)
            state, finite = _scan(
                self.game, self.batch_size, count, state, self.data, self._pool, weights
            )
            if not finite:
                raise FloatingPointError(
                    f"training diverged by step {state.step}: a loss or parameter is no longer "
                    "finite. Lower the learning rate or the adversaries' weights."
                )
            on_steps(count)
        return state

    def encode(self, state: State) -> jax.Array:
        """Every row's z, as the averaged encoder would release it."""
        return _encode(self.game, state, self.data)


# This runs once, so optimising it would cost more than it saves.
_init = jax.jit(Game.init, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})


@functools.partial(jax.jit, static_argnums=0)
def _encode(game: Game, state: State, data: Batch) -> Any:
    return game.players.encoder.apply(state.encoder.average, data.x, rngs={"noise": state.key})


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _scan(
    game: Game,
    batch_size: int,
    steps: int,
    state: State,
    data: Batch,
    pool: tuple[jax.Array, jax.Array],
    weights: Weights,
) -> tuple[State, jax.Array]:
    rows, count = pool
    key = jax.random.fold_in(state.key, np.uint32(2**32 - 1))  # No step's noise uses this one.

    def draw(step: jax.Array) -> jax.Array:
        return rows[jax.random.randint(jax.random.fold_in(key, step), (batch_size,), 0, count)]

    def step(state: State, index: jax.Array) -> tuple[State, Losses]:
        return game.step(state, jax.tree.map(lambda a: a[index], data), weights)

    state, losses = jax.lax.scan(step, state, jax.vmap(draw)(state.step + jnp.arange(steps)))
    watched = jax.tree.leaves((losses, state.encoder.average, state.head.average))
    return state, jnp.isfinite(sum(leaf.sum() for leaf in watched))
