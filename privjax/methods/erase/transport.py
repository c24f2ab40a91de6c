"""The encoder of `erase`: noise, and steps that carry rows to where their leans cancel."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.modes import is_training

_DAMPING = 0.1
_NOISE_BEFORE = 0.6  # The share of its variance.
_SQUARES_SCALE = 0.3


class Row(NamedTuple):
    """What `Transport` takes for each row.

    Attributes:
      label: the released task label, one-hot; no columns without a task.
      lean: the attributes' probabilities, less what the label explains. Never released.
      residual: the coordinates to keep, of unit mean square.
      filling: the standard deviation of noise that stands in for a part of the residual.
      noise: the standard deviation of the noise that all rows get, as one column.
      rate: the share of each step that is taken, as one column.
    """

    label: jax.Array
    lean: jax.Array
    residual: jax.Array
    filling: jax.Array
    noise: jax.Array
    rate: jax.Array


class Transport(nn.Module):
    """Moves z as little as it can, until no function of z predicts the lean f.

        z <- z - grad_z (f . g(z)),    where the critic g minimises
        E[ |grad_z (f . g(z))|^2 / 2 - f . g(z) + damping |g(z)|^2 / 2 ]

    Without damping, g is optimal when `E[f . h(z)] = E[grad (f . h) . grad (f . g)]` for every h.
    To first order the step takes just the right side off the left, so afterwards no h correlates
    with f. This is Sobolev descent (Mroueh, Sercu and Raj 2019, AISTATS) for soft classes.

    Each step has a critic of its own, and mends what the steps before it left. A critic minimises
    its own loss and plays against nobody, which keeps training steady. The damping bounds it where
    classes do not overlap.
    """

    steps: int = 3
    width: int = 96

    @nn.compact
    def __call__(self, row: Row, draws: jax.Array | None = None) -> jax.Array:
        """The `draws` are two of unit variance for each value of the residual, or else fresh."""
        if draws is None:
            draws = jax.random.normal(self.make_rng("noise"), (2, *row.residual.shape))
        # Noise before the steps makes the classes overlap. Noise after them blurs what they miss.
        z = row.residual + jnp.sqrt(row.filling**2 + _NOISE_BEFORE * row.noise**2) * draws[0]
        for _ in range(self.steps):
            critic = _Critic(self.width, row.lean.shape[1])
            values, pullback = nn.vjp(lambda g, z: g(z, row.label), critic, z, vjp_variables=())
            move = pullback(row.lean)[1]
            if is_training(self):
                gain = (row.lean * values).sum() - _DAMPING / 2 * (values**2).mean(axis=1).sum()
                self.sow("penalties", "critic", ((move**2).sum() / 2 - gain) / len(z))
                move = jax.lax.stop_gradient(move)
            z -= row.rate * move
        z += (1 - _NOISE_BEFORE) ** 0.5 * row.noise * draws[1]
        return jnp.hstack([row.label, z / jnp.maximum(row.noise, 1)])


class _Critic(nn.Module):
    """A smooth MLP, a quadratic form and a linear map. At first it is zero, and moves nothing.

    Classes with one mean differ mostly in their spread, which an MLP is slow to learn.
    """

    width: int
    outputs: int

    @nn.compact
    def __call__(self, z: jax.Array, label: jax.Array) -> jax.Array:
        first, roots = jnp.split(nn.Dense(2 * self.width)(z), 2, axis=1)
        if label.shape[1]:
            first += nn.Dense(self.width, use_bias=False)(label)
        hidden = nn.silu(nn.Dense(self.width)(nn.silu(first)))
        last = nn.Dense(self.outputs, use_bias=False, kernel_init=nn.initializers.zeros)
        return last(jnp.hstack([hidden, _SQUARES_SCALE * (roots**2 - 1), z]))
