"""The baselines of Biswas et al. (2022) that have no adversaries. `l2x` has the reference."""

import flax.linen as nn

from privjax.features.text import Reading
from privjax.methods.method import Method
from privjax.methods.mt import linear_players
from privjax.methods.recipes import recipe


@recipe
def lr(*, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """Eq. 1: `z = W x`, trained for the task alone. It hides nothing.

    Args:
      width: of z.
      learning_rate: of AdamW.
    """
    return Method(linear_players(nn.Dense(width), learning_rate, adversary_steps=0))


@recipe
def lr_tfidf(*, tau: float = 0.2, width: int = 300, learning_rate: float = 2e-3) -> Method:
    """Section 5.3: `lr` on texts that keep only the share `tau` of their terms, by tf-idf.

    Departures: what is left of a text goes through the sentence model, as for every other recipe.
    """
    players = linear_players(nn.Dense(width), learning_rate, adversary_steps=0)
    return Method(players, reading=Reading(keep=tau))
