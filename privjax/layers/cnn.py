"""The image network of Biswas et al. (2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.networks import is_training


class Cnn(nn.Module):
    """3 x 3 convolutions of 32 and 64 channels, a 2 x 2 max-pool, and a dense ReLU layer.

    It takes bytes of shape (images, height, width, channels).
    """

    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images.astype(jnp.float32) / 127.5 - 1
        x = nn.Conv(64, (3, 3), padding="VALID")(nn.relu(nn.Conv(32, (3, 3), padding="VALID")(x)))
        x = nn.relu(nn.max_pool(x, (2, 2), (2, 2))).reshape(len(x), -1)
        x = nn.Dropout(0.2, deterministic=not is_training(self))(x)
        return nn.relu(nn.Dense(self.width)(x))
