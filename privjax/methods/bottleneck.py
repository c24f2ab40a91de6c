"""A narrow code that keeps the task and little else."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.game import Players
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw


@recipe
def bottleneck(
    *,
    gamma: Gamma = 1.0,
    width: int = 8,
    noise: float = 0.5,
    levels: int | None = None,
    learning_rate: float = 2e-3,
) -> Method:
    """A bounded, noisy code against class-balanced MLP adversaries that also see the label.

        z = tanh(MLP(x)) + noise
        the encoder minimises L_task - sum_a gamma_a L_a

    Args:
      gamma: each adversary's weight, as one number or by attribute name.
      width: of z.
      noise: its standard deviation.
      levels: round each unit to so many values, and release no noise. The report then certifies a
        bound on every possible attacker, which is the tighter the smaller `levels ** width` is.
      learning_rate: of AdamW. The adversaries take twice that.
    """
    players = Players(
        Bottleneck(width, noise, levels),
        adversary=Mlp((64, 64)),
        optimizer=adamw(learning_rate, weight_decay=0.1),
        adversary_optimizer=adamw(2 * learning_rate, momentum=0.5),
        balanced=True,
        given_label=True,
        chained=True,
        warmup=300,
    )
    return Method(players, gamma)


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
        z = jnp.tanh(Mlp((128,), self.width, name="Mlp_0")(x))
        if self.levels:
            step = 2 / (self.levels - 1)
            rounded = jnp.round((z + 1) / step) * step - 1
            if not is_training(self):
                return rounded
            z += jax.lax.stop_gradient(rounded - z)
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)
