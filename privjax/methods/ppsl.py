"""PPSL, privacy-preserving split learning.

Alnasser (2022), "Measuring and Enhancing Users' Privacy in Machine Learning", dissertation,
Arizona State University, chapter 4.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.features.text import Reading
from privjax.game import Players
from privjax.layers.gru import BiGru
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp
from privjax.methods.method import Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw
from privjax.optimizers import sgd as plain_sgd


@recipe
def ppsl(
    *,
    alpha: float = 0.5,
    l2: float = 1e-4,
    layers: int = 2,
    width: int = 8,
    noise: float = 0.5,
    sgd: bool = False,
    learning_rate: float = 1e-3,
) -> Method:
    """A client's encoder of frozen token features, whose head can be on a server.

        z = tanh(MLP(BiGRU(tokens))) + noise
        the encoder minimises L_task - alpha mean_a L_a + l2 |params|^2 / 2         Eq. 4.1-4.7

    Args:
      alpha: the adversaries' total weight. 0 gives the baseline "Original".
      l2: lambda.
      layers: the client's dense layers.
      width: of z.
      noise: its standard deviation.
      sgd: train by plain gradient descent, and not by AdamW.
      learning_rate: the step size.

    Departures: the dissertation has `l2=0.01, sgd=True, noise=0`, and batches of 32. Here the cut
    is narrow, bounded and noisy, and the adversaries weigh all classes equally and see the label.
    """
    optimizer = (plain_sgd if sgd else adamw)(learning_rate, l2=l2)
    players = Players(
        Code(BiGru(64), layers, width, noise),
        head=Mlp((64,)),
        adversary=Mlp((64, 64)),
        optimizer=optimizer,
        adversary_optimizer=optimizer if sgd else adamw(2 * learning_rate, momentum=0.5),
        adversary_steps=int(alpha > 0),
        balanced=True,
        given_label=True,
    )
    reading = Reading("token")
    return Method(players, alpha, steps=1200, batch_size=64, averaged=True, reading=reading)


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
        z = jnp.tanh(Mlp((self.hidden,) * (self.layers - 1), self.width, name="Mlp_0")(x))
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)
