"""Building blocks of encoders and heads."""

from privjax.layers.laplace import Laplace, clip_l1, laplace_noise
from privjax.layers.mask import GumbelTopK, gumbel_top_k, hard_top_k
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp

__all__ = [
    "GumbelTopK",
    "Laplace",
    "Mlp",
    "clip_l1",
    "gumbel_top_k",
    "hard_top_k",
    "is_training",
    "laplace_noise",
]
