"""Refusing rows in which a column no longer means what it did in training."""

import numpy as np

from privjax.features.featurizer import Features
from privjax.features.pipeline import Pipeline

_ROWS_CHECKED = 2048
_MARGIN = 0.1  # Of the range, on either side.
_LEAST_ROWS, _LEAST_SHARE = 10, 0.05


def check_ranges(pipeline: Pipeline, features: Features, low: np.ndarray, high: np.ndarray) -> None:
    """Raise a `ValueError` if a column is often beyond its scaled range, from `low` to `high`.

    A method can tell that one row is far from the training rows. After a change of units most rows
    are wrong without being far, which only shows in many rows together.
    """
    count = len(features.x)
    if count < _LEAST_ROWS:
        return
    rows = np.linspace(0, count - 1, min(count, _ROWS_CHECKED)).astype(int)
    x, margin = pipeline.scale(features.x[rows]), _MARGIN * (high - low)
    outside = ((x < low - margin) | (x > high + margin)).sum(axis=0)
    if outside.max() < max(_LEAST_ROWS, _LEAST_SHARE * len(rows)):
        return
    assert pipeline.scaler
    worst = outside.argmax()
    name = [name for column in pipeline.columns for name in column.feature_names()][worst]
    least, most = pipeline.scaler.invert(np.stack([low, high]))[:, worst]
    raise ValueError(
        f"{outside[worst] / len(rows):.0%} of the values of {name!r} lie outside its range in "
        f"training, {least:.4g} to {most:.4g}. Is it in other units? The attributes would not stay "
        "hidden. Convert it, fit again on rows like these, or pass allow_leak=True (--allow_leak)."
    )
