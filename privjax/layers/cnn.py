"""The image network of Biswas et al. (2022)."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.modes import is_training


class Cnn(nn.Module):
    """3 x 3 convolutions of 32 and 64 channels, a 2 x 2 max-pool, and a dense ReLU layer.

    It takes bytes of shape (images, height, width, channels).

    Attributes:
      centre: each channel's mean, from 0 to 1. Off-centre input leaves half of the units dead.
    """

    width: int
    centre: tuple[float, ...]

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        training = is_training(self)
        convolve = _by_patches if training and jax.default_backend() == "cpu" else None
        conv = functools.partial(
            nn.Conv, kernel_size=(3, 3), padding="VALID", conv_general_dilated=convolve
        )
        x = conv(64, name="second")(
            nn.relu(conv(32, name="first")(images / 255 - jnp.array([[[self.centre]]])))
        )
        # Not `max_pool`, whose gradient is slow on a CPU.
        count, height, width, channels = x.shape
        x = x.reshape(count, height // 2, 2, width // 2, 2, channels)
        x = jnp.maximum(x[:, :, 0], x[:, :, 1])
        x = nn.relu(jnp.maximum(x[:, :, :, 0], x[:, :, :, 1])).reshape(count, -1)
        return nn.relu(nn.Dense(self.width)(nn.Dropout(0.2, deterministic=not training)(x)))


def _by_patches(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """A convolution as one matrix product. In a loop on a CPU, XLA's own trains 40 times slower."""
    height, width = x.shape[1] - 2, x.shape[2] - 2
    patches = [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    return jnp.concatenate(patches, axis=3) @ kernel.reshape(-1, kernel.shape[3])
