"""Building blocks of encoders and heads."""

from privjax.layers.mask import GumbelTopK, gumbel_top_k, hard_top_k
from privjax.layers.networks import Mlp, is_training

__all__ = ["GumbelTopK", "Mlp", "gumbel_top_k", "hard_top_k", "is_training"]
