"""From the label, attributes and groups that a user passes to their `Target`s."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import check_no_stray_text, inferred, loose
from privjax.data.containers import as_column, columns_of, is_table
from privjax.data.labels import Numeric, Several
from privjax.data.problems import Problems
from privjax.data.targets import Ordered, Target
from privjax.data.times import as_days, as_times, day_first, holds_times

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20
BINS = 5
TAIL_SHARE = 0.02
_ROWS_PER_CLASS = 2
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")  # Among objects.


def numeric(values: Any) -> pd.Series:
    """Mark a label or an attribute as amounts, although its whole numbers could name classes."""
    column = pd.to_numeric(pd.Series(as_column(values))).astype(float)
    column.attrs["numeric"] = True
    return column


def encode(
    rows: int, y: Any, private: Any, groups: Any
) -> tuple[Target | None, dict[str, Target], np.ndarray]:
    """The label, attributes and groups that the user passed for so many `rows`, checked."""
    if not (private is None or is_table(private)):
        raise ValueError(
            f'private must map names to values, as in {{"sex": sex}}; got a '
            f"{type(private).__name__}"
        )
    problems, attributes, labels = Problems(), {}, {}
    for name, values in columns_of({} if private is None else private).items():
        with problems.noted():
            attributes[name] = _attribute(_column(values, f"private attribute {name!r}", rows))
    for name, values in (columns := _targets(y)).items():
        with problems.noted():
            what = f"target {name!r}" if len(columns) > 1 else "the label"
            labels[name] = _label(_column(values, what, rows), name)
    with problems.noted():
        groups = _groups(groups, rows)
    problems.check()
    label = Several.of(labels) if len(labels) > 1 else next(iter(labels.values()), None)
    return label, attributes, groups


def _targets(y: Any) -> dict[str, Any]:
    if y is None or is_table(y):
        return columns_of({} if y is None else y)
    if not hasattr(y := as_column(y), "ndim"):
        y = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if y.ndim == 2 and y.shape[1] > 1:
        return {str(index): column for index, column in enumerate(np.asarray(y).T)}
    return {str(getattr(y, "name", None) or "label"): y}


def _column(values: Any, name: str, rows: int) -> pd.Series:
    """`values` as a series called `name`. Lists go in as objects, so NaN stays NaN among text."""
    if not isinstance(values := as_column(values), pd.Series | pd.Categorical):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if values.ndim == 0 or values.size != len(values):
            raise ValueError(f"{name} must have one value per row; got shape {values.shape}")
        values = values.ravel().astype(float) if values.dtype.kind == "f" else values.ravel()
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values):,} values, but there are {rows:,} rows")
    column = inferred(pd.Series(values, name=name))
    column.attrs = getattr(values, "attrs", {})
    return column


def _label(column: pd.Series, name: str) -> Target:
    check_no_stray_text(str(column.name), column, least=MAX_NUMERIC_CLASSES)
    if _is_continuous(column) and (column.attrs.get("numeric") or not _counts_classes(column)):
        return Numeric.of(name, column.to_numpy(float, na_value=np.nan))
    return _classes(column)


def _counts_classes(column: pd.Series) -> bool:
    """Whether these are whole numbers from about 0 up, with few gaps and several rows each."""
    values = np.unique(column.dropna().to_numpy(float))
    dense = values[0] >= -1 and values[-1] < 1.1 * len(values) and not (values % 1).any()
    return dense and len(values) <= min(MAX_CLASSES, column.count() / _ROWS_PER_CLASS)


def _attribute(column: pd.Series) -> Target:
    check_no_stray_text(str(column.name), column)
    if _is_continuous(column):
        return _ordered(column.to_numpy(float, na_value=np.nan), "{:g}".format, str(column.name))
    if column.nunique() <= MAX_NUMERIC_CLASSES or not holds_times(column):
        return _classes(column)

    def spelled(days: float) -> str:
        return loose(str(np.datetime64(round(days * 86400), "s")).replace("T", " "))

    return _ordered(as_days(as_times(column, day_first(column))), spelled, str(column.name))


def _ordered(values: np.ndarray, spelled: Callable[[float], str], name: str) -> Ordered:
    if np.isinf(values).any():
        raise ValueError(f"{name} has infinite values")
    # Each cut closes a range. A value that fills more than one range gets a range of its own,
    # so that a mostly zero attribute is still split into zero and the rest.
    cuts = np.nanquantile(values, np.arange(1, BINS) / BINS, method="lower")
    common = cuts[1:][cuts[1:] == cuts[:-1]]
    index = np.searchsorted(np.union1d(cuts, np.nextafter(common, -np.inf)), values)
    codes = pd.factorize(np.where(np.isnan(values), np.nan, index), sort=True)[0].astype(np.int32)
    ranges = (values[codes == code] for code in range(codes.max() + 1))
    classes = np.array([f"{spelled(r.min())} to {spelled(r.max())}" for r in ranges])

    rank = (pd.Series(values).rank().to_numpy() - 0.5) / (codes >= 0).sum()
    low, high = rank < TAIL_SHARE, rank > 1 - TAIL_SHARE
    edges = values[low].max(initial=np.nanmin(values)), values[high].min(initial=np.nanmax(values))
    ends = np.array([f"{spelled(edges[0])} or less", "between", f"{spelled(edges[1])} or more"])
    tails = Target(np.select([codes < 0, low, high], [-1, 0, 2], 1).astype(np.int32), ends)
    return Ordered(codes, classes, rank, tails)


def _is_continuous(column: pd.Series) -> bool:
    least = 1 if column.attrs.get("numeric") else MAX_NUMERIC_CLASSES
    numbers = pd.api.types.is_numeric_dtype(column) or pd.api.types.infer_dtype(column) in _NUMBERS
    return numbers and column.nunique() > least


def _classes(column: pd.Series) -> Target:
    codes, classes = pd.factorize(column, sort=True)
    if len(classes) < 2:
        found = f"only the value {classes.tolist()[0]!r}" if len(classes) else "no values"
        raise ValueError(f"{column.name} has {found}; it needs at least two classes")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{column.name} has {len(classes):,} distinct values, and the limit is "
            f"{MAX_CLASSES:,}. Merge them into broader classes. An "
            "identifier belongs in --group (groups=)."
        )
    return Target(codes.astype(np.int32), class_array(classes.tolist()))


def class_array(values: list[Any]) -> np.ndarray:
    """Class names as an array that keeps each one's type."""
    return np.array(values, dtype=None if len(set(map(type, values))) == 1 else object)


def _groups(groups: Any, rows: int) -> np.ndarray:
    if groups is None:
        return np.arange(rows)
    codes = pd.factorize(_column(groups, "groups", rows))[0]
    missing = codes < 0
    codes[missing] = codes.max() + 1 + np.arange(missing.sum())
    return codes
