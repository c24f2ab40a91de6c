"""The encoders of the built-in methods."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.mask import GumbelTopK
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp

_GAIN = 8.0  # Under heavy noise only saturated values get through.


class Selective(nn.Module):
    """L2X: a selector network picks each row's features, and a dense layer encodes those."""

    mask: GumbelTopK
    width: int
    selector_width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mask = self.mask(Mlp((self.selector_width,), x.shape[1], name="selector")(x))
        self.sow("intermediates", "selection", mask)
        return jnp.tanh(nn.Dense(self.width, name="code")(x * mask))


class Bottleneck(nn.Module):
    """An MLP into `width` units in [-1, 1], under Gaussian noise.

    With `levels`, each unit is rounded to that many values and the release has no noise.
    """

    width: int
    noise: float
    levels: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dropout(0.2, deterministic=not is_training(self))(x)
        z = jnp.tanh(Mlp((128,), self.width)(x))
        if self.levels:
            step = 2 / (self.levels - 1)
            rounded = jnp.round((z + 1) / step) * step - 1
            if not is_training(self):
                return rounded
            z += jax.lax.stop_gradient(rounded - z)
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)


class Projection(nn.Module):
    """A linear map, under dropout, to `width` values that saturate smoothly at L1 norm 1."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dropout(0.1, deterministic=not is_training(self))(x)
        z = nn.Dense(self.width, kernel_init=nn.initializers.normal(0.01))(x) * _GAIN
        norm = jnp.abs(z).sum(axis=1, keepdims=True) + 1e-6
        return z * (jnp.tanh(norm) / norm)


class Code(nn.Module):
    """`reader`, then `layers` dense layers, the last of `width` units in [-1, 1] under noise."""

    reader: nn.Module
    layers: int
    width: int
    noise: float
    hidden: int = 128
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: Any) -> jax.Array:
        x = nn.Dropout(self.dropout, deterministic=not is_training(self))(self.reader(x))
        z = jnp.tanh(Mlp((self.hidden,) * (self.layers - 1), self.width)(x))
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)
