"""L2X-MT, and L2X as its baseline.

Biswas, Ganguly, Mukherjee, Bhattacharya and Hou (2022), "Privacy-aware supervised classification:
An informative subspace based multi-objective approach", Pattern Recognition 122, 108301.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.mask import GumbelTopK
from privjax.layers.networks import Mlp
from privjax.methods.method import Gamma, Method
from privjax.methods.mt import linear_players
from privjax.methods.recipes import recipe


@recipe
def l2x_mt(
    *,
    tau: float = 0.4,
    gamma: Gamma = 0.1,
    width: int = 8,
    temperature: float = 0.1,
    hard: bool = False,
    learning_rate: float = 2e-3,
) -> Method:
    """A learned mask over each row's features, then a narrow code, against linear adversaries.

        m = top_k(max_{i <= k} softmax((s(x) + G_i) / rho)),  k = floor(tau d)      Eq. 3
        z = tanh(W (x * m))
        the encoder minimises (1 - sum_a gamma_a) L_task - sum_a gamma_a L_a        Eq. 4

    Args:
      tau: the share of the d features to keep.
      gamma: each adversary's weight, as one number or by attribute name. Their sum is below 1.
      width: of z.
      temperature: rho.
      hard: release the top k of `s(x)`, and not a sampled mask.
      learning_rate: of AdamW. The adversaries take five times that, and three steps to one.

    Departures: `s` is a selector network, as in Chen et al. (2018), where Eq. 3 writes `log w`.
    The narrow code and the mask that is sampled at release too follow the authors' code, not their
    text; those two are what hides the attributes from a linear attacker. Unlike in that code, the
    mask and the adversaries train together, on the true attributes.

    >>> l2x_mt(gamma={"sex": 0.25, "age": 0.5}).weights(["age", "sex"]).task.item()
    0.25
    """
    encoder = Selective(GumbelTopK(tau, temperature, hard), width)
    players = linear_players(encoder, learning_rate, adversary_steps=3)
    return Method(players, gamma, task_weight=None, steps=3000)


@recipe
def l2x(
    *,
    tau: float = 0.4,
    width: int = 8,
    temperature: float = 0.1,
    hard: bool = False,
    learning_rate: float = 2e-3,
) -> Method:
    """`l2x_mt` with gamma = 0, and so without adversaries."""
    encoder = Selective(GumbelTopK(tau, temperature, hard), width)
    return Method(linear_players(encoder, learning_rate, adversary_steps=0), steps=3000)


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
