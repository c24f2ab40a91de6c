"""How many components a person's rows can have before their mean gives the person away.

A linear erasure that is learned from n people errs by about 1/sqrt(n) in each direction, and new
people leak by that error. Those it was learned from leak as much, reversed: their classes' means
are closer than chance would have them, so one half of them predicts the opposite of the other.
Noise hides that in one row, but averages out over many. Fewer directions leak less.
"""

import numpy as np
import pandas as pd

_PERSONAL = 0.8  # The share of an attribute's variance that lies between groups, at least.


def safe_width(
    residual: np.ndarray, truths: list[np.ndarray], groups: np.ndarray, mirror: float
) -> int:
    """The most leading columns in which no attribute is mirrored by more than `mirror`.

    Regressed on d unrelated directions, a class has an `n R^2` of about d. What is missing from
    that, over `sqrt(n d)`, is in proportion to what an attacker gains.
    """
    width = residual.shape[1]
    for values in truths:
        known = values.any(axis=1)
        means, classes = (pd.DataFrame(a[known]).groupby(groups[known]) for a in (residual, values))
        if classes.transform("mean").var().sum() <= _PERSONAL * values[known].var(axis=0).sum():
            continue
        means, classes = ((a - a.mean()).to_numpy() for a in (means.mean(), classes.mean()))
        axes = np.linalg.qr(means[:, : len(means) // 2])[0]
        explained = np.square(axes.T @ classes).sum(axis=1).cumsum() / np.square(classes).sum()
        people, columns = len(means), np.arange(1, len(explained) + 1)
        safe = columns - people * explained <= mirror * np.sqrt(people * columns)
        width = min(width, columns[safe].max(initial=1))
    return int(width)
