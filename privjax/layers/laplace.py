"""The Laplace mechanism as a layer (Alnasser 2022, Eq. 3.2-3.3), with the bound that it needs."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.modes import is_training

SENSITIVITY = 2  # Two points of the unit L1 ball are at most this far apart.


def laplace_noise(key: jax.Array, shape: tuple[int, ...], scale: jax.typing.ArrayLike) -> jax.Array:
    """Eq. 3.3: `-scale * sign(r) * log(1 - 2|r|)`, differentiable in `scale`.

    This is Laplace noise for r uniform on (-1/2, 1/2), and for no other range. It is for training:
    its generator is not secret, its tails end, and its rounding tells what it was added to.
    """
    return laplace_quantile(jax.random.uniform(key, shape) - 0.5) * scale


def laplace_quantile(r: jax.Array) -> jax.Array:
    """The standard Laplace value for r in [-1/2, 1/2]. The ends give large finite values."""
    return -jnp.sign(r) * jnp.log(jnp.maximum(1 - 2 * jnp.abs(r), 2.0**-24))


def clip_l1(z: jax.Array) -> jax.Array:
    """Scale each row down, if need be, to L1 norm 1. An L2 clip would not bound the sensitivity.

    >>> clip_l1(jnp.array([[3.0, -1.0], [0.25, 0.0]])).tolist()
    [[0.75, -0.25], [0.25, 0.0]]
    """
    z = z.astype(jnp.float32)
    return z / jnp.maximum(jnp.abs(z).sum(axis=-1, keepdims=True), 1)


class Laplace(nn.Module):
    """`clip_l1(inner(x))` plus Laplace noise of scale 2 / epsilon, in training and out of it.

    Epsilon is learned, starting at `cap` and never above it. When this module is a method's whole
    encoder, `Model.transform` takes `bounded` and adds secure noise, and each release of a row is
    epsilon-differentially private. Calling the module itself promises nothing.

    Attributes:
      draws: in training, return this many noisy copies of the batch. `Players.draws` must match.
    """

    inner: nn.Module
    cap: float
    draws: int = 1

    def setup(self) -> None:
        self.slack = self.param("slack", nn.initializers.zeros, ())

    def epsilon(self) -> jax.Array:
        # Reflected at the cap, not clipped, so that the gradient never vanishes there.
        return self.cap * jnp.exp(-jnp.abs(self.slack))

    def bounded(self, x: jax.Array) -> jax.Array:
        return clip_l1(self.inner(x))

    def __call__(self, x: jax.Array) -> jax.Array:
        z = jnp.tile(self.bounded(x), (self.draws if is_training(self) else 1, 1))
        return z + laplace_noise(self.make_rng("noise"), z.shape, SENSITIVITY / self.epsilon())
