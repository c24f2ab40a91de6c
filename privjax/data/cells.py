"""What the cells of a table mean, as people type them."""

import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

_MISSING = ("", "?")
_MISSING_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_MOSTLY = 0.9
_NUMBER_LIKE = r"[-+−(]?[$€£]?\s?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?[%$€£)]?"
_DATE_LIKE = r"(?i)\d{4}-\d\d\b|\d+([-/.])\d\d?\1\d\d|\d*[-\s]*[a-z]{3,9}[-.\s]+\d"
_SHORTEST_WORD = 3
_MAX_SPELLINGS = 5000
_MIN_ROWS_TO_SPOT_AN_INDEX = 20
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid)$)|[a-z]I[dD]$")


def plain(text: str) -> str:
    """Without differences of case and spacing."""
    return " ".join(text.casefold().split())


def loose(text: str) -> str:
    """`plain`, and without the zeros that a number or a time gets from the rest of its column.

    >>> loose("2.0"), loose("2024-05-01 00:00:00"), loose("12:30:01.500"), loose("1.10")
    ('2', '2024-05-01', '12:30:01.5', '1.10')
    """
    text = re.sub(r"^(-?\d+)\.0$", r"\1", plain(text))
    return re.sub(r"(:\d\d)(?:\.0+|(\.\d*[1-9])0*)$", r"\1\2", text).removesuffix(" 00:00:00")


def as_text(values: Any) -> pd.Series:
    """Each cell's text, which is the same whatever type the other cells have given the column.

    >>> as_text(np.array([1, 2.5])).tolist()
    ['1', '2.5']
    """
    series = pd.Series(values)
    if pd.api.types.infer_dtype(series) == "string":
        return series.astype("string")
    if series.dtype == object:  # Its cells cannot be grouped, since True equals 1.
        cells = np.fromiter(map(_cell, series), object, len(series))
        return pd.Series(cells, series.index, "string", series.name)
    codes, distinct = pd.factorize(series)
    texts = pd.array([*(str(_cell(cell)) for cell in distinct), None], "string")
    return pd.Series(texts[codes], series.index, name=series.name)


def respelled(table: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """`table`, with a column that is one of `names` but for case and spacing under that name."""
    lacking = {plain(name): name for name in names if name not in table}
    return {(n if n in names else lacking.pop(plain(n), n)): values for n, values in table.items()}


def typed(column: pd.Series, verbatim: bool, decimal: str) -> pd.Series:
    """Trim text and mark what is missing. Unless `verbatim`, find numbers and unify spellings."""
    if not (pd.api.types.is_string_dtype(column) or column.dtype == object):
        return column
    column = as_text(column).str.replace("\N{NO-BREAK SPACE}", " ").str.strip()
    column = column.mask(column.isin(_MISSING)).str.normalize("NFC")
    if verbatim:
        return column
    present = column[column.notna() & ~column.str.lower().isin(_MISSING_NUMBER)]
    if not _mostly(present.str.fullmatch(_NUMBER_LIKE).sum(), len(present)):
        return _one_spelling(column)
    digits = present.str.translate(str.maketrans({decimal: ".", ".": decimal}))
    numbers = pd.to_numeric(digits, errors="coerce", dtype_backend="numpy_nullable")
    if numbers.isna().any():
        row = numbers.isna().idxmax()
        raise ValueError(
            f"column {column.name!r} looks numeric, but data row {row + 1} has {present[row]!r}. "
            "Correct it, pass --decimal=, for decimal commas, or name the column in --categorical."
        )
    return numbers.reindex(column.index).rename(column.name)


def as_times(column: pd.Series) -> pd.Series | None:
    """Dates, times or durations as pandas' own type, or None if any cell is something else.

    Text is month first, unless it starts with a number that can only be a day in some row.

    >>> as_times(pd.Series(["02/03/1990", "13/03/1990"])).dt.month.tolist()
    [3, 3]
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if pd.api.types.infer_dtype(column.dropna()) in ("timedelta", "timedelta64", "time"):
        return pd.to_timedelta(as_text(column))
    text = as_text(column).str.strip()
    if not text.dropna().str.match(_DATE_LIKE).all():
        return None
    dayfirst = bool(text.str.match(r"(1[3-9]|2\d|3[01])\D").any())
    times = pd.to_datetime(text, errors="coerce", dayfirst=dayfirst, utc=True, format="mixed")
    return times.dt.tz_localize(None) if times.isna().equals(text.isna()) else None


def identifies(name: str, values: Any) -> str | None:
    """Why a column seems to be an identifier and not a feature, if it does."""
    if (
        isinstance(values, pd.Series)
        and pd.api.types.is_integer_dtype(values)
        and len(values) >= _MIN_ROWS_TO_SPOT_AN_INDEX
        and values.is_unique
        and values.notna().all()
        and (values.is_monotonic_increasing or values.max() - values.min() < 2 * len(values))
    ):
        return "numbers the rows"
    return "looks like an identifier" if _IDENTIFIER.search(name) else None


def check_no_stray_text(what: str, values: pd.Series) -> None:
    """Refuse numbers with a little text among them, which would all become categories."""
    if pd.api.types.infer_dtype(values) not in ("string", "mixed", "mixed-integer"):
        return
    counts = values.value_counts()
    numeric = pd.to_numeric(counts.index, errors="coerce").notna()
    if 2 < numeric.sum() < len(counts) and _mostly(counts[numeric].sum(), counts.sum()):
        raise ValueError(
            f"{what} holds numbers, and also {counts[~numeric].index[0]!r}. Make it numeric, or a "
            "pandas.Categorical if the numbers are codes."
        )


def _cell(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        value = float(value)
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value)
    return pd.Timestamp(value) if isinstance(value, np.datetime64) else value


def _mostly(count: int, total: int) -> bool:
    return count > _MOSTLY * total or count == total - 1 > 2


def _one_spelling(column: pd.Series) -> pd.Series:
    """Words that differ only in case and spacing take their commonest spelling."""
    spellings, commonest = column.value_counts().index, dict[str, str]()
    if len(spellings) > _MAX_SPELLINGS:
        return column
    for word in spellings:
        if commonest.setdefault(plain(word), word) != word and len(word) < _SHORTEST_WORD:
            raise ValueError(
                f"column {column.name!r} has both {commonest[plain(word)]!r} and {word!r}. Spell "
                "them alike, or name the column in --categorical if they are different values."
            )
    if len(commonest) == len(spellings):
        return column
    return column.map({word: commonest[plain(word)] for word in spellings}).astype("string")


FLAGS = {"false": "0", "true": "1"}


def without_gaps(text: pd.Series) -> pd.Series:
    """The cells that are not missing, nor a word for that among numbers or dates."""
    return text[text.notna() & ~text.str.lower().isin((*_MISSING, *_MISSING_NUMBER))]


def trimmed(column: pd.Series) -> pd.Series:
    """As text, without surrounding spaces and with what is missing marked."""
    column = as_text(column).str.replace("\N{NO-BREAK SPACE}", " ").str.strip()
    return column.mask(column.isin(_MISSING)).str.normalize("NFC")


def inferred(column: pd.Series) -> pd.Series:
    """Objects as their common type, unless that would round long whole numbers."""
    if column.dtype != object:
        return column
    if (kind := pd.api.types.infer_dtype(column)) == "string":
        return as_text(column)
    exact = kind in ("integer", "integer-na") and column.dropna().abs().max() >= 2**53
    return column if exact else column.infer_objects()


def mostly(count: int, total: int) -> bool:
    return count > _MOSTLY * total or count == total - 1 > 2
