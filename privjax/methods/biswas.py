"""L2X-MT and its baselines (Biswas et al. 2022). Head and adversaries are linear, as there."""

import flax.linen as nn

from privjax.features.text import Reading
from privjax.game import Players
from privjax.layers.encoders import Selective
from privjax.layers.mask import GumbelTopK
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw


@recipe
def lr(*, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """Eq. 1: `z = theta x`, trained for the task alone. It hides nothing."""
    return Method(_players(nn.Dense(width), learning_rate, adversary_steps=0))


@recipe
def lr_tfidf(*, tau: float = 0.2, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """Section 5.3: `lr` on texts that keep only the share `tau` of their terms, by tf-idf."""
    players = _players(nn.Dense(width), learning_rate, adversary_steps=0)
    return Method(players, reading=Reading(keep=tau))


@recipe
def mt(*, gamma: Gamma = 0.1, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """Eq. 2: `lr`, with the encoder minimising `(1 - sum(gamma)) L_task - sum_m gamma_m L_m`."""
    players = _players(nn.Dense(width), learning_rate, adversary_steps=1)
    return Method(players, gamma, task_weight=None)


@recipe
def l2x(
    *,
    tau: float = 0.4,
    width: int = 8,
    temperature: float = 0.1,
    hard: bool = False,
    learning_rate: float = 2e-3,
) -> Method:
    """Eq. 3-4 with gamma = 0: `z = tanh(theta (x * mask))`, keeping a share `tau` of x."""
    encoder = Selective(GumbelTopK(tau, temperature, hard), width)
    return Method(_players(encoder, learning_rate, adversary_steps=0), steps=3000)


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
    """Eq. 4: the encoder of `l2x` under the loss of `mt`.

    The defaults follow the authors' code, not their text, in a narrow code and a mask that is
    sampled at release too: those two are what hides the attributes from a linear attacker.

    >>> l2x_mt(gamma={"sex": 0.25, "age": 0.5}).weights(["age", "sex"]).task.item()
    0.25
    """
    encoder = Selective(GumbelTopK(tau, temperature, hard), width)
    players = _players(encoder, learning_rate, adversary_steps=3)
    return Method(players, gamma, task_weight=None, steps=3000)


def _players(encoder: nn.Module, learning_rate: float, adversary_steps: int) -> Players:
    return Players(
        encoder,
        optimizer=adamw(learning_rate),
        adversary_optimizer=adamw(5 * learning_rate, momentum=0.5),
        adversary_steps=adversary_steps,
    )
