"""The encoders of the built-in methods."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.mask import GumbelTopK
from privjax.layers.networks import Mlp, is_training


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


class Summary(NamedTuple):
    """What `Transport` takes for each row.

    Attributes:
      label: the predicted task label, one-hot; no columns without a task.
      suspicion: the predicted probabilities of the private classes. Never released.
      rest: the coordinates to keep, of about unit size.
      noise: the standard deviation of the release's noise, as one column.
    """

    label: jax.Array
    suspicion: jax.Array
    rest: jax.Array
    noise: jax.Array


class Transport(nn.Module):
    """Releases the predicted label, and the rest moved as little as the adversaries allow.

    The penalty is the mean squared move. The least move that makes the rest independent of an
    attribute carries each of its classes to their Wasserstein barycentre. The penalty also makes
    the encoder's side of the game strongly convex in z, which keeps training steady.
    """

    hidden: tuple[int, ...] = (128, 128, 128)

    @nn.compact
    def __call__(self, row: Summary) -> jax.Array:
        features = Mlp(self.hidden)(jnp.hstack([row.rest, row.label, 2 * row.suspicion]))
        move = nn.Dense(row.rest.shape[1], kernel_init=nn.initializers.zeros)(features)
        self.sow("penalties", "move", jnp.mean(move**2))
        noise = row.noise * jax.random.normal(self.make_rng("noise"), move.shape)
        return jnp.hstack([row.label, row.rest + move + noise])
