"""A row's lean: what the probes say of its attributes, beyond what its task label may tell."""

from typing import Any

import numpy as np

from privjax.data.targets import Target
from privjax.methods.erase.probes import Chances
from privjax.methods.method import Constants

_LEAST_SQUARE = 0.01  # A fainter lean is not scaled up.


def expected(constants: Constants, label: Any, chances: Chances) -> Any:
    """The attributes' probabilities that the encoding may give away."""
    return strata(label) @ constants["by label"] + chances.label @ constants["by chances"]


def strata(label: Any) -> Any:
    """The one-hot `label`, or without a task one class for all."""
    return label if label.shape[1] else label.sum(axis=1, keepdims=True) + 1


def fit_lean(
    label: np.ndarray, chances: Chances, truth: Target | None, truths: list[np.ndarray]
) -> Constants:
    """The constants of `expected`, each class's "prior", and the "weights" of a lean.

    A predicted `label` often tells less about an attribute than the `truth` does. What is left of
    the floor goes to the label's probabilities, which keeps the task's rare classes in sight.

    Each class counts by its relative change, so a rare one is hidden as well as a common one.
    """
    classes, scores = strata(label), np.asarray(chances.label)
    true = truth.soft_labels[0] if truth else classes
    within, slopes = scores - classes @ means(classes, scores), []
    for private, values in zip(chances.private, truths, strict=True):
        known, prior = values.any(axis=1), private.mean(axis=0) + 1e-4
        table = means(true[known], values[known])
        floor, told, more = (
            (part.var(axis=0) / prior).sum()
            for part in (
                true @ table,
                classes @ means(classes, private),
                within @ table[: scores.shape[1]],
            )
        )
        slopes.append(
            table[: scores.shape[1]] * np.sqrt(np.clip((floor - told) / (more + 1e-9), 0, 1))
        )
    private, by_chances = np.hstack(chances.private), np.hstack(slopes)
    constants = {
        "by chances": by_chances,
        "by label": means(classes, private - scores @ by_chances),
    }
    prior = private.mean(axis=0) + 1e-4
    sizes = np.concatenate([[each.shape[1]] * each.shape[1] for each in chances.private])
    weights = (prior + 1e-3) ** -0.5 / (sizes - 1) ** 0.25
    square = np.square((private - expected(constants, label, chances)) * weights).sum(axis=1).mean()
    constants |= {"prior": prior, "weights": weights / np.sqrt(max(square, _LEAST_SQUARE))}
    return {name: array.astype(np.float32) for name, array in constants.items()}


def means(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """By one-hot class, counting one more row with the mean of all."""
    return (classes.T @ values + values.mean(axis=0)) / (classes.sum(axis=0)[:, None] + 1)
