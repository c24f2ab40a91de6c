"""LEACE (Belrose et al. 2023), the closed-form linear baseline."""

import jax
import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.rows import blocks
from privjax.data.targets import Target
from privjax.game import Players
from privjax.layers.networks import Mlp
from privjax.methods.method import Constants, Method
from privjax.methods.recipes import recipe

_RANK_TOLERANCE = 1e-8


@recipe
def leace() -> Method:
    """The least change to x after which no linear function of it tells an attribute.

    With W the whitening of x and P the projection off the span of `W cov(x, attributes)`,
    `z = W^+ P W (x - mean) + mean`. Non-linear attackers are hardly slowed.

    The map is applied as two products, through coordinates that leave the erased directions out.
    As one matrix it would write them into constant and duplicate columns as rounding error,
    where an attacker who standardises reads them back.
    """
    players = Players(Mlp(), adversary_steps=0)
    return Leace(players, task_weight=0.0, steps=1000, keeps_space=True)


class Leace(Method):
    """All of it is preprocessing. The game only trains the head."""

    def preprocess(self, constants: Constants, x: jax.Array, key: jax.Array) -> jax.Array:
        return (x @ constants["reduce"]) @ constants["restore"]

    def fit_constants(self, dataset: Dataset) -> Constants:
        return _eraser(*_covariances(dataset))


def _eraser(covariance: np.ndarray, cross: np.ndarray) -> Constants:
    variance, axes = np.linalg.eigh(covariance)
    varies = variance > _RANK_TOLERANCE * variance[-1]
    scale, axes = np.sqrt(variance[varies]), axes[:, varies]

    directions, strength, _ = np.linalg.svd((axes / scale).T @ cross)
    kept = directions[:, (strength > 1e-6).sum() :]
    constants = {"reduce": (axes / scale) @ kept, "restore": kept.T @ (axes * scale).T}
    return {name: matrix.astype(np.float32) for name, matrix in constants.items()}


def _covariances(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Of x, and of x with the attributes' classes, in one pass over the rows."""
    classes = np.hstack([_centred_one_hot(target) for target in dataset.private.values()])
    width, start = dataset.x.shape[1], 0
    mean, products = np.zeros(width), np.zeros((width, width + classes.shape[1]))
    for block in blocks(dataset.x):
        both = np.hstack([block, classes[start : (start := start + len(block))]], dtype=float)
        mean += both[:, :width].sum(axis=0) / len(dataset.x)
        products += both[:, :width].T @ both / len(dataset.x)
    return products[:, :width] - np.outer(mean, mean), products[:, width:]


def _centred_one_hot(target: Target) -> np.ndarray:
    """Rows with no value are zero, so they add nothing to a covariance."""
    known = target.codes[:, None] >= 0
    one_hot = target.codes[:, None] == np.arange(target.size)
    return known * (one_hot - one_hot.sum(axis=0) / max(known.sum(), 1))
