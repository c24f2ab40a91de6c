"""DP-BERT, and the plain sentence vector as its baseline.

Alnasser (2022), "Measuring and Enhancing Users' Privacy in Machine Learning", dissertation,
Arizona State University, chapter 3.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.game import Players
from privjax.layers.laplace import Laplace
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp
from privjax.methods.method import Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw

_GAIN = 8.0  # Under heavy noise only saturated values get through.


@recipe
def dp_bert(
    *,
    epsilon: float = 3.0,
    alpha: float = 1.0,
    l2: float = 1e-3,
    draws: int = 4,
    project: bool = True,
    width: int | None = None,
    learning_rate: float = 2e-3,
) -> Method:
    """A sentence vector under Laplace noise, which makes each release differentially private.

        z = clip_l1(W x) + Laplace(2 / eps),  with eps learned and at most `epsilon`   Eq. 3.2-3.3
        the encoder minimises L_task - alpha mean_a L_a + l2 |params|^2 / 2            Eq. 3.4-3.8

    Args:
      epsilon: the cap on one release's privacy budget.
      alpha: the adversaries' total weight. With 0 there are none.
      l2: lambda.
      draws: noise draws per row in training.
      project: with False there is no W, as in the dissertation.
      width: of z. By default it has one value per two task classes.
      learning_rate: of AdamW. The adversaries take twice that.

    Departures: the dissertation never bounds the vector, so its noise guarantees nothing. The
    budget is shared among the values released, and over a whole vector it leaves only noise, hence
    W. The release uses integers and a secure source. The head and the adversaries weigh all classes
    equally, and the adversaries also see the label.
    """
    if width and not project:
        raise ValueError("width does not apply with project=False, which keeps the whole vector")

    players = Players(
        Laplace(Mlp(), epsilon, draws),
        adversary=Mlp((32,)),
        optimizer=adamw(learning_rate, l2=l2),
        adversary_optimizer=adamw(2 * learning_rate, momentum=0.5),
        adversary_steps=int(alpha > 0),
        balanced=True,
        given_label=True,
        draws=draws,
        balanced_task=True,
    )
    if not project:
        return Method(players, alpha, steps=1500, averaged=True)
    return DpBert(players, alpha, steps=1500, averaged=True, width=width)


@dataclasses.dataclass(frozen=True)
class DpBert(Method):
    width: int | None = None

    def configure(self, classes: int) -> Players:
        encoder = self.players.encoder.clone(
            inner=Projection(self.width or (classes + 1) // 2 or 1)
        )
        return dataclasses.replace(self.players, encoder=encoder)


class Projection(nn.Module):
    """A linear map, under dropout, to `width` values that saturate smoothly at L1 norm 1."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dropout(0.1, deterministic=not is_training(self))(x)
        z = nn.Dense(self.width, kernel_init=nn.initializers.normal(0.01))(x) * _GAIN
        norm = jnp.abs(z).sum(axis=1, keepdims=True) + 1e-6
        return z * (jnp.tanh(norm) / norm)


@recipe
def original_bert(*, l2: float = 1e-3, learning_rate: float = 2e-3) -> Method:
    """`dp_bert` without noise or adversaries: the vector as it is. It hides nothing."""
    players = Players(Mlp(), optimizer=adamw(learning_rate, l2=l2), adversary_steps=0)
    return Method(players, steps=1500, keeps_space=True)
