"""Columns that copy a private attribute under another name or coding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import as_text
from privjax.data.kinds import Kind
from privjax.data.targets import Ordered, Target
from privjax.data.times import as_days, as_times, day_first

_SAMPLED, _LEAST_ROWS = 5000, 20
_AGREEMENT, _CORRELATION = 0.9, 0.995


def copied_attributes(
    table: Mapping[str, Any], kinds: Mapping[str, Kind], private: Mapping[str, Target], groups: Any
) -> dict[str, str]:
    """For each column of these `kinds` that follows from an attribute, that attribute's name.

    Such a column is a recoding, a coarser form or one indicator of it, and holds nothing else.
    """
    order = np.random.default_rng(0).permutation(len(groups))[: 20 * _SAMPLED]
    # One person's rows agree in much that is no copy.
    rows, copies = order[~pd.Series(groups[order]).duplicated()][:_SAMPLED], dict[str, str]()
    attributes = {
        name: (t.rank if isinstance(t, Ordered) else np.where(t.codes < 0, np.nan, t.codes))[rows]
        for name, t in private.items()
    }
    for name, kind in kinds.items():
        if np.prod(table[name].shape[1:]) > 1:
            continue
        values = _ranks(
            pd.Series(table[name].ravel() if table[name].ndim > 1 else table[name]), kind, rows
        )
        for attribute, truth in attributes.items():
            if _follows(values, truth, ordered=kind in (Kind.NUMBERS, Kind.TIMES)):
                copies.setdefault(name, attribute)
    return copies


def _ranks(column: pd.Series, kind: Kind, rows: np.ndarray) -> np.ndarray:
    some = column.iloc[rows]
    if kind is Kind.TIMES:
        some = pd.Series(as_days(as_times(some, day_first(column))))
    elif not pd.api.types.is_numeric_dtype(some):
        text = as_text(some)
        numbers = pd.to_numeric(text, errors="coerce")
        some = numbers if numbers.count() == text.count() else text
    return some.rank().to_numpy(float, na_value=np.nan)


def _follows(values: np.ndarray, truth: np.ndarray, ordered: bool) -> bool:
    """Rows that are next to each other by `truth` have one value, far more often than by chance."""
    known = ~(np.isnan(values) | np.isnan(truth))
    values, truth = values[known], truth[known]
    if len(values) < _LEAST_ROWS or values.min() == values.max() or truth.min() == truth.max():
        return False
    if ordered and abs(np.corrcoef(values, truth)[0, 1]) > _CORRELATION:
        return True
    order = np.argsort(truth, kind="stable")
    values, truth = values[order], truth[order]
    # Where most rows tie, only ties are evidence. Otherwise the cuts of ranges are few.
    pairs = ties if (ties := truth[1:] == truth[:-1]).mean() > 0.5 else np.ones_like(ties)
    shares = np.unique(values, return_counts=True)[1] / len(values)
    differ = (values[1:] != values[:-1])[pairs].mean()
    return differ < (1 - _AGREEMENT) * (1 - shares @ shares)
