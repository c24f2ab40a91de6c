"""What kind of feature a column of a table is, if it can be one."""

import enum
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import FLAGS, as_text, check_no_stray_text, inferred, without_gaps
from privjax.data.images import looks_like_images
from privjax.data.problems import Problems
from privjax.data.table import Table
from privjax.data.times import as_times, day_first, holds_times
from privjax.data.vectors import stacked

MAX_CATEGORIES, MAX_WIDTH = 1000, 100_000
_FEW, _SAMPLED = 20, 100
_DISTINCT_SHARE = 0.9
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid)$)|[a-z]I[dD]$")
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_KEEP = "To keep it, list it in --features, or pass x as a dictionary of columns"


class Kind(enum.Enum):
    """The value of one that is no feature says why."""

    NUMBERS, TIMES, CATEGORIES, MANY_CATEGORIES = range(4)
    EMPTY = "is empty"
    NESTED = "holds lists or records"
    IMAGES = "holds images. To read them, name it in --image (image=)"
    DISTINCT = "has mostly distinct text, as names have. To read it, name it in --text (text=)"
    ROW_NUMBERS = f"numbers the rows. {_KEEP}"
    IDENTIFIER = f"looks like an identifier. {_KEEP}"

    @property
    def is_feature(self) -> bool:
        return isinstance(self.value, int)


def surveyed(table: Table, raw: Collection[str], chosen: bool) -> tuple[Table, dict[str, Kind]]:
    """`table` with vectors as matrices, and the kind of each column but the `raw` ones."""
    table, kinds, problems = dict(table), {}, Problems()
    for name in (name for name in table if name not in raw):
        with problems.noted():
            table[name] = stacked(table[name], name)
            kinds[name] = kind_of(name, table[name], chosen)
    problems.check()
    check_width(sum(math.prod(table[name].shape[1:]) for name in kinds))
    return table, kinds


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise ValueError(f"a row has {width:,} features, and the limit is {MAX_WIDTH:,}")


def kind_of(name: str, values: Any, chosen: bool = True) -> Kind:
    """A column that the user has `chosen` is never taken for an identifier by its name or order."""
    if values.ndim > 1:
        return Kind.NUMBERS
    column = inferred(
        pd.Series(values, name=name, dtype=object if values.dtype == object else None)
    )
    if not chosen and _numbers_the_rows(column):
        return Kind.ROW_NUMBERS
    if not chosen and _IDENTIFIER.search(name):
        return Kind.IDENTIFIER
    if not column.notna().any():
        return Kind.EMPTY
    if pd.api.types.infer_dtype(column) in _NUMERIC:
        return Kind.NUMBERS
    some = column.dropna().iloc[:_SAMPLED]
    if looks_like_images(some):
        return Kind.IMAGES
    if any(isinstance(cell, list | dict | np.ndarray) for cell in some):
        return Kind.NESTED
    if holds_times(column):
        as_times(column, day_first(column))
        return Kind.TIMES
    check_no_stray_text(f"column {name!r}", column)
    return _kind_of_text(as_text(column).dropna(), isinstance(column.dtype, pd.CategoricalDtype))


def _kind_of_text(text: pd.Series, categorical: bool) -> Kind:
    distinct = pd.Series(text.unique())
    if len(distinct) <= _FEW:
        words = set(without_gaps(distinct.str.strip()).str.lower())
        flags = not categorical and words & FLAGS.keys() and words <= {*FLAGS, "0", "1"}
        return Kind.NUMBERS if flags else Kind.CATEGORIES
    if not categorical:
        digits = distinct.str.fullmatch(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")
        if digits.all() and distinct.str.contains(".", regex=False).any():
            return Kind.NUMBERS
        # Codes, such as postcodes, mostly have digits, and names and prose mostly have none.
        coded = distinct.str.contains(r"\d").mean() > 0.5
        if len(distinct) > (_DISTINCT_SHARE if coded else 0.5) * len(text):
            return Kind.DISTINCT
    few = len(distinct) <= min(MAX_CATEGORIES, len(text) // 2)
    return Kind.CATEGORIES if few else Kind.MANY_CATEGORIES


def _numbers_the_rows(column: pd.Series) -> bool:
    return (
        pd.api.types.is_integer_dtype(column)
        and len(column) >= _FEW
        and column.is_unique
        and column.notna().all()
        and (column.is_monotonic_increasing or column.max() - column.min() < 2 * len(column))
    )
