"""Rows of a sheet that are no data: units under the header, and totals at the end."""

import contextlib

import numpy as np
import pandas as pd

from privjax.data.cells import trimmed, without_gaps
from privjax.data.numerals import as_numbers

Columns = list[tuple[str, pd.Series]]

_TOTAL = r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal)\W*"
_LEAST_ROWS, _SAMPLED = 4, 200


def without_margins(columns: Columns, mark: str | None) -> Columns:
    """`mark` is the file's usual decimal one."""
    if len(columns) < 2 or len(columns[0][1]) < _LEAST_ROWS:
        return columns
    series = [column for _, column in columns]
    start, stop = int(_holds_units(series, mark)), -1 if _holds_totals(series, mark) else None
    if not (start or stop):
        return columns
    return [(name, column.iloc[start:stop].reset_index(drop=True)) for name, column in columns]


def _holds_units(columns: list[pd.Series], mark: str | None) -> bool:
    """The first row has only words or dashes, and those only above numbers."""
    cells = _row(columns, 0)
    if cells.empty or cells.str.match(r"\W*\d").any():
        return False
    if not (cells.index.isin(without_gaps(cells).index) | (cells == "-")).all():
        return False
    return all(_numbers(columns[at].iloc[1:_SAMPLED], mark) is not None for at in cells.index)


def _holds_totals(columns: list[pd.Series], mark: str | None) -> bool:
    """The last row says so, and has the sum of some column."""
    cells = _row(columns, -1)
    for at in cells.index if cells.str.fullmatch(_TOTAL).any() else ():
        if (numbers := _numbers(columns[at], mark)) is not None:
            *rest, last = numbers.to_numpy(float, na_value=0)
            if last and np.isclose(last, sum(rest), rtol=1e-3):
                return True
    return False


def _row(columns: list[pd.Series], row: int) -> pd.Series:
    return trimmed(pd.Series([column.iloc[row] for column in columns], dtype=object)).dropna()


def _numbers(column: pd.Series, mark: str | None) -> pd.Series | None:
    if pd.api.types.is_numeric_dtype(column):
        return column
    with contextlib.suppress(ValueError):
        return as_numbers(trimmed(column), None, mark or ".")
    return None
