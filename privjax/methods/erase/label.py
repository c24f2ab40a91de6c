"""The released label: the likeliest one, randomised at the least cost if that reveals too much.

Rows are binned by their likeliest class and by what the probes say of them. A linear programme
chooses the chance of each label in each bin (compare Hardt, Price and Srebro 2016, NeurIPS):

    maximise   the expected accuracy
    such that  sum_r max_k P(r | k) / K <= the label floor + allowance
               P(r | k) / P(r) stays within the range that the true label has

for released labels r, and the K classes k of each attribute. The first bound is on balanced
accuracy. The second keeps any one label from singling out its people.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from privjax.data.dataset import Dataset
from privjax.data.targets import Target
from privjax.kernels.neighbours import closest, cluster
from privjax.methods.erase.probes import Chances
from privjax.methods.method import Constants

_ROWS_PER_BIN, _MAX_BINS = 100, 24  # For each class.
_ALTERNATIVES = 8  # A label may change to one of the commonest.
_NEAREST_TO_CHANCE = 0.01
_RATIO_PER_ACCURACY = 4  # A likelihood ratio of 1 + 4a gains about a of balanced accuracy.
_ERRORS = 3  # A ratio may pass its bound by so many standard errors.


@jax.jit
def released_label(rule: Constants, chances: Chances, uniform: jax.Array) -> jax.Array:
    """One-hot, by the `rule` and a column of `uniform` draws."""
    if not (classes := chances.label.shape[1]):
        return chances.label
    label = chances.label.argmax(axis=1)
    if rule:
        sums = rule["sums"][label, closest(_described(chances), rule["centres"])]
        label = rule["options"][label, (sums[:, :-1] <= uniform * 0.999999).sum(axis=1)]
    return jax.nn.one_hot(label, classes, dtype=chances.label.dtype)


def fit_rule(dataset: Dataset, chances: Chances, allowance: float, seed: int) -> Constants:
    """The `rule` of `released_label`. It is empty if the likeliest label will do."""
    from scipy.optimize import linprog

    if not dataset.label:
        return {}
    rows, classes = chances.label.shape
    described, likeliest = np.asarray(_described(chances)), np.argmax(chances.label, axis=1)
    centres = cluster(described, int(np.clip(rows / _ROWS_PER_BIN / classes, 2, _MAX_BINS)), seed)
    bins = likeliest * len(centres) + np.asarray(closest(described, centres))

    # There is a variable for each bin and option. The first option keeps the label.
    common = np.argsort(-chances.label.sum(axis=0))[:_ALTERNATIVES]
    options = np.column_stack([np.arange(classes), np.tile(common, (classes, 1))])
    shape = classes, len(centres), options.shape[1]
    own, centre, option = np.indices(shape).reshape(3, -1)
    in_bin = _indicator(own * len(centres) + centre, classes * len(centres))
    variables = _Variables(
        in_bin.T @ _indicator(bins, in_bin.shape[0]), options[own, option], classes
    )

    targets = *dataset.private.values(), *dataset.pairs().values()
    bounds = [variables.bounds(target, dataset.label, likeliest, allowance) for target in targets]
    chosen, maxima, limits = zip(*bounds, strict=True)
    below = sparse.hstack([sparse.vstack(chosen), sparse.block_diag(maxima)])
    # Of equally good choices, as in an empty bin, the label is kept.
    right = (variables.rows @ chances.label)[np.arange(len(own)), variables.labels]
    cost = -np.pad(right + 1e-3 * (option == 0), (0, classes * len(targets)))
    in_bin.resize(in_bin.shape[0], len(cost))
    found = linprog(cost, below, np.concatenate(limits), in_bin, np.ones(in_bin.shape[0]))
    table = found.x[: len(own)].reshape(shape).clip(0)
    if table[..., 0].min() > 1 - 1e-6:
        return {}
    sums = (table.cumsum(axis=2) / table.sum(axis=2, keepdims=True)).astype(np.float32)
    return {"centres": centres, "sums": sums, "options": options.astype(np.int32)}


class _Variables(NamedTuple):
    """For each variable, which `rows` are in its bin, and which of the `classes` it releases."""

    rows: sparse.csr_array
    labels: np.ndarray
    classes: int

    def bounds(
        self, target: Target, truth: Target, likeliest: np.ndarray, allowance: float
    ) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """`A x + B m <= c` for one attribute, where m holds each label's `max_k P(r | k)`."""
        known = target.codes >= 0
        members = target.soft_labels[0][:, np.unique(target.codes[known])].astype(float)
        shares, size = np.column_stack([members, known]), members.shape[1]
        shares /= shares.sum(axis=0)  # Of each class's rows, and last of all rows.

        true = truth.soft_labels[0].T @ shares
        true = true[true[:, -1] > 0] / np.maximum(true.sum(axis=0), 1e-30)
        ratios = np.vstack([true[:, :-1] / true[:, -1:], np.ones(size)])
        room = _RATIO_PER_ACCURACY * max(allowance, 0)
        goal = max(
            true[:, :-1].max(axis=1, initial=0).sum() + size * allowance,
            1 + size * _NEAREST_TO_CHANCE,
        )
        frequency = np.bincount(likeliest, shares[:, -1], self.classes)
        errors = _ERRORS * np.sqrt(np.outer(shares[:, :-1].max(axis=0), frequency)).ravel()

        released = _indicator(self.labels, self.classes)
        *given, anyone = (released * column for column in (self.rows @ shares).T)
        high = [g - anyone * r for g, r in zip(given, ratios.max(axis=0) + room, strict=True)]
        low = [anyone * r - g for g, r in zip(given, ratios.min(axis=0) - room, strict=True)]
        chosen = sparse.vstack([sparse.csr_array((1, len(self.labels))), *given, *high, *low])
        maxima = sparse.vstack(
            [np.ones((1, self.classes)), *[-sparse.eye_array(self.classes)] * size]
        )
        maxima.resize(chosen.shape[0], self.classes)
        return chosen, maxima, np.r_[goal, 0 * errors, errors, errors]


def _described(chances: Chances) -> jax.Array:
    """Rows are binned by how sure their label is, and by their attributes' probabilities."""
    return jnp.hstack([2 * chances.label.max(axis=1, keepdims=True), *chances.private])


def _indicator(index: np.ndarray, size: int) -> sparse.csr_array:
    """Column j has a one in row `index[j]`."""
    return sparse.csr_array(
        (np.ones(len(index)), (index, np.arange(len(index)))), (size, len(index))
    )
