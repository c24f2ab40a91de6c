"""What the cells of a table mean, as people type them."""

import contextlib
import re
import unicodedata
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

_MISSING = ("", "?")
_MISSING_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "nat", "-", ".")
_MOSTLY = 0.9
FLAGS = {"false": "0", "true": "1"}
_SHORTEST_WORD = 3
_MAX_SPELLINGS = 5000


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
    series = pd.Series(
        values, dtype=object if getattr(values, "dtype", None) in ("O", None) else None
    )
    if pd.api.types.infer_dtype(series) == "string":
        with contextlib.suppress(UnicodeEncodeError):
            return series.astype("string")
        series = series.astype(object)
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


def check_no_stray_text(what: str, values: pd.Series, least: int = 2) -> None:
    """Refuse numbers with a little text among them, which would all become categories."""
    if pd.api.types.infer_dtype(values) not in ("string", "mixed", "mixed-integer"):
        return
    counts = values.value_counts()
    numeric = pd.to_numeric(counts.index, errors="coerce").notna()
    if least < numeric.sum() < len(counts) and mostly(counts[numeric].sum(), counts.sum()):
        raise ValueError(
            f"{what} holds numbers, and also {counts[~numeric].index[0]!r}. Make it numeric, or a "
            "pandas.Categorical if the numbers are codes."
        )


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # Half of a surrogate pair cannot be stored or tokenised.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        value = float(value)
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value)
    return pd.Timestamp(value) if isinstance(value, np.datetime64) else value


def one_spelling(column: pd.Series) -> pd.Series:
    """Words that differ only in case, spacing, width or a full stop take the commonest spelling."""
    spellings, commonest = column.value_counts().index, dict[str, str]()
    if len(spellings) > _MAX_SPELLINGS:
        return column
    forms = {
        w: re.sub(r"(?<=\w)\.$", "", plain(unicodedata.normalize("NFKC", w))) for w in spellings
    }
    for word, form in forms.items():
        if commonest.setdefault(form, word) != word and len(word) < _SHORTEST_WORD:
            raise ValueError(
                f"column {column.name!r} has both {commonest[form]!r} and {word!r}. Spell "
                "them alike, or name the column in --categorical if they are different values."
            )
    if len(commonest) == len(spellings):
        return column
    return column.map({word: commonest[form] for word, form in forms.items()}).astype("string")
