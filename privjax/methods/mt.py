"""MT, the adversarial baseline of Biswas et al. (2022). `l2x` has the reference."""

import flax.linen as nn

from privjax.game import Players
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw


@recipe
def mt(*, gamma: Gamma = 0.1, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """A linear encoder against linear adversaries.

        z = W x
        the encoder minimises (1 - sum_a gamma_a) L_task - sum_a gamma_a L_a        Eq. 2

    Args:
      gamma: each adversary's weight, as one number or by attribute name. Their sum is below 1.
      width: of z.
      learning_rate: of AdamW. The adversaries take five times that.

    Departures: the adversaries minimise their own losses, where Eq. 2 would have them maximise.
    """
    players = linear_players(nn.Dense(width), learning_rate, adversary_steps=1)
    return Method(players, gamma, task_weight=None)


def linear_players(encoder: nn.Module, learning_rate: float, adversary_steps: int) -> Players:
    """With a linear head and linear adversaries, as Biswas et al. have."""
    return Players(
        encoder,
        optimizer=adamw(learning_rate),
        adversary_optimizer=adamw(5 * learning_rate, momentum=0.5),
        adversary_steps=adversary_steps,
    )
