"""Columns with a vector in each cell: an array, a list, or text such as [0.1, 0.2]."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_CONSTRUCTOR = r"[A-Za-z_][\w.]*\("  # As in array(...) and np.float32(...).
_WRITTEN = re.compile(
    rf"(?s)\s*(?:{_CONSTRUCTOR})?(?:\[\[?|\{{|\((?=[^,]*, ))\s*(?:{_CONSTRUCTOR})?"
    r"(?:[-+.]*\d|nan\b|NaN\b).*[])}]\s*"
)
_INTERVAL = re.compile(r"\[[^][]*\)|\([^][]*\]")
_SEPARATORS = rf"{_CONSTRUCTOR}|dtype=[\w.]+|[][(){{}},;]"


def stacked(values: Any, name: str = "x") -> Any:
    """A matrix if the cells of a series hold vectors, with NaN for a missing one. Else `values`."""
    if not isinstance(values, pd.Series) or values.dtype.kind in "biufmM":
        return values
    first: Any = next((cell for cell in values if not _is_missing(cell)), None)
    try:
        if isinstance(first, str):
            if not _is_written(first) or isinstance(values.dtype, pd.CategoricalDtype):
                return values
            if not all(_is_written(cell) for cell in values.dropna()[:100]):
                return values
            return from_lists(_split(pa.array(values, pa.large_string(), from_pandas=True)))
        if np.ndim(first) != 1 or np.asarray(first).dtype.kind in "SU":
            return values
        gap = np.full(len(first), np.nan, np.float32)
        cells = [gap if _is_missing(cell) else cell for cell in values]
        _check_lengths(np.array([len(cell) for cell in cells]))
        matrix = np.stack(cells)
        return matrix if matrix.dtype.kind in "biuf" else matrix.astype(float)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"cannot read the vectors in column {name!r}: {error}. Correct that, or name "
            "the column in --drop."
        ) from None


def is_vectors(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(kind, lists) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def from_lists(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    known = lists.is_valid().to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(lists).drop_null().to_numpy(zero_copy_only=False)
    _check_lengths(lengths)
    rows = pc.list_flatten(lists).to_numpy(zero_copy_only=False)
    rows = rows.reshape(len(lengths), lengths.max(initial=0))
    if known.all():
        return rows
    matrix = np.full((len(known), rows.shape[1]), np.nan, np.promote_types(rows.dtype, "f4"))
    matrix[known] = rows
    return matrix


def _split(text: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring(text, "...")).as_py():
        raise ValueError("they were cut short with ... when they were saved as text")
    text = pc.replace_substring_regex(text, _SEPARATORS, " ")
    text = pc.replace_substring_regex(text, r"\b(None|null)\b", "nan")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text)).cast(pa.list_(pa.float64()))


def _check_lengths(lengths: np.ndarray) -> None:
    if len(found := np.unique(lengths)) > 1:
        raise ValueError(f"they have from {found[0]} to {found[-1]} values")


def _is_written(cell: Any) -> bool:
    return (
        isinstance(cell, str) and bool(_WRITTEN.fullmatch(cell)) and not _INTERVAL.fullmatch(cell)
    )


def _is_missing(cell: Any) -> bool:
    return pd.isna(cell) is True
