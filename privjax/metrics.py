"""Scores and their uncertainty. Targets and guesses are class indices, none of them missing."""

from collections.abc import Sequence
from statistics import NormalDist, harmonic_mean

import numpy as np


def balanced_accuracy(
    guess: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The mean recall of the classes that occur in `target`, with optional `weights` by row.

    >>> balanced_accuracy(np.array([0, 0, 0, 0]), np.array([0, 0, 0, 1]))
    0.5
    """
    return float(row_weights(target, weights) @ (guess == target))


def balanced_accuracy_error(
    guess: np.ndarray, target: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The standard error of `balanced_accuracy`.

    It is the larger of two estimates. One lets the rows of a group be dependent. The other
    (Agresti and Coull's) does not vanish when a small class is all right or all wrong.
    """
    index, right = np.unique(target, return_inverse=True)[1], guess == target
    weights, rows = row_weights(index, weights), np.bincount(index)
    hits = np.bincount(index, weights * right) * len(rows) * rows
    by_group = np.bincount(groups, weights * (right - (hits / rows)[index]))
    recall = (hits + 2) / (rows + 4)
    by_class = (recall * (1 - recall) / (rows + 4)).sum() / len(rows) ** 2
    return float(np.sqrt(max(by_group @ by_group, by_class)))


def interval_of_best(scores: Sequence[float], errors: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the best true score, which allows for picking the best measured one."""
    score, error = np.array(scores), np.array(errors)
    low = (score - NormalDist().inv_cdf(1 - 0.025 / len(score)) * error).max()
    high = (score + NormalDist().inv_cdf(1 - 0.025) * error).max()
    return max(float(low), 0.0), min(float(high), 1.0)


def certified_bound(value: np.ndarray, target: np.ndarray, groups: np.ndarray) -> float:
    """A 95% upper bound on the balanced accuracy of every function of a discrete `value`.

    The best possible attacker is one fixed function. On these rows it cannot score more than
    the table that is fitted to these very rows, and by Hoeffding's inequality its true score
    exceeds its score here by less than `sqrt(ln(20) / 2 * sum_g w_g ** 2)`, where w_g is the
    weight of group g in the score. Groups must be independent, and unseen by the encoder.
    """
    weights = row_weights(target)
    table = np.zeros((value.max() + 1, target.max() + 1))
    np.add.at(table, (value, target), weights)
    slack = np.sqrt(np.log(20) / 2 * (np.bincount(groups, weights) ** 2).sum())
    return min(float(table.max(axis=1).sum() + slack), 1.0)


def f_s(task_accuracy: float, attack_accuracies: Sequence[float]) -> float:
    """Biswas et al.'s Eq. 6: the harmonic mean of task accuracy and the attackers' error.

    The attackers' accuracies are combined by their harmonic mean too.

    >>> round(f_s(0.9596, [0.5291, 0.5420]), 4)
    0.626
    """
    return float(harmonic_mean([task_accuracy, 1 - harmonic_mean(attack_accuracies)]))


def row_weights(target: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """`weights`, scaled so that every class has an equal part of a total of 1."""
    totals = np.bincount(target, weights)
    return (1 if weights is None else weights) / (totals[target] * np.count_nonzero(totals))
