"""What is known about each row: its task label, its private attributes and its group."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import check_no_stray_text
from privjax.data.containers import as_column, columns_of, is_table

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20
BINS = 5
MAX_COMBINATIONS = 64


@dataclasses.dataclass(frozen=True)
class Target:
    """A column of classes.

    Attributes:
      codes: each row's index into `classes`, or -1 where the value is missing.
      classes: the user's own values, or the ranges that a continuous attribute was cut into.
    """

    codes: np.ndarray
    classes: np.ndarray

    @property
    def size(self) -> int:
        return len(self.classes)

    def known(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have a value."""
        return rows[self.codes[rows] >= 0]

    def prior(self, rows: np.ndarray) -> np.ndarray:
        """Each class's share of `rows`. It is infinite for an absent class, to rule that out."""
        counts = np.bincount(self.codes[self.known(rows)], minlength=self.size)
        return np.where(counts > 0, counts / max(counts.sum(), 1), np.inf)

    def evidence_from(self, label: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For every row and class, log P(the row's `label` | class), as counted on `rows`."""
        rows, counts = self.known(rows), np.zeros((label.max() + 2, self.size))
        np.add.at(counts, (label[rows], self.codes[rows]), 1)  # A label of -1 counts last.
        counts += (counts.sum(axis=1, keepdims=True) + 1) / (len(rows) + 1)
        return np.log(counts / counts.sum(axis=0))[label]

    def take(self, rows: np.ndarray) -> "Target":
        return dataclasses.replace(self, codes=self.codes[rows])


@dataclasses.dataclass(frozen=True)
class Targets:
    """The label, attributes and group indices of the same rows. A lone row is its own group."""

    label: Target | None
    private: dict[str, Target]
    groups: np.ndarray

    @classmethod
    def of(cls, rows: int, y: Any, private: Mapping[str, Any] | None, groups: Any) -> "Targets":
        """Check and encode what the user passed. Everything is matched by position."""
        if not (private is None or is_table(private)):
            raise ValueError(
                f'private must map names to values, as in {{"sex": sex}}; got a '
                f"{type(private).__name__}"
            )
        attributes = {
            name: _attribute(_column(values, f"private attribute {name!r}", rows))
            for name, values in columns_of({} if private is None else private).items()
        }
        label = None if y is None else _label(_column(y, "the label", rows))
        return cls(label, attributes, _groups(groups, rows))

    def take(self, rows: np.ndarray) -> "Targets":
        private = {name: target.take(rows) for name, target in self.private.items()}
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Targets(self.label and self.label.take(rows), private, groups)

    def pairs(self) -> dict[tuple[str, str], Target]:
        """The combination of every two attributes that have few enough values together."""
        pairs = {}
        for (first, a), (second, b) in itertools.combinations(self.private.items(), 2):
            both = (a.codes >= 0) & (b.codes >= 0)
            codes, cells = pd.factorize(np.where(both, a.codes * b.size + b.codes, np.nan), True)
            if 2 <= len(cells) <= MAX_COMBINATIONS:
                pairs[first, second] = Target(codes.astype(np.int32), cells)
        return pairs


def _column(values: Any, name: str, rows: int) -> pd.Series:
    """`values` as a series called `name`. Lists go in as objects, so NaN stays NaN among text."""
    if not isinstance(values := as_column(values), pd.Series | pd.Categorical):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if values.ndim == 0 or values.size != len(values):
            raise ValueError(f"{name} must have one value per row; got shape {values.shape}")
        values = values.ravel().astype(float) if values.dtype.kind == "f" else values.ravel()
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values):,} values, but there are {rows:,} rows")
    return pd.Series(values, name=name).infer_objects()


def _label(column: pd.Series) -> Target:
    if _is_continuous(column) and (column.dropna() % 1 != 0).any():
        raise ValueError("the label holds continuous numbers; cut it into classes first")
    return _classes(column)


def _attribute(column: pd.Series) -> Target:
    check_no_stray_text(str(column.name), column)
    if not _is_continuous(column):
        return _classes(column)
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"{column.name} has infinite values")
    # Each cut closes a range. A value that fills more than one range gets a range of its own,
    # so that a mostly zero attribute is still split into zero and the rest.
    cuts = np.nanquantile(values, np.arange(1, BINS) / BINS, method="lower")
    common = cuts[1:][cuts[1:] == cuts[:-1]]
    index = np.searchsorted(np.union1d(cuts, np.nextafter(common, -np.inf)), values)
    codes = pd.factorize(np.where(np.isnan(values), np.nan, index), sort=True)[0].astype(np.int32)
    ranges = (values[codes == code] for code in range(codes.max() + 1))
    return Target(codes, np.array([f"{r.min():g} to {r.max():g}" for r in ranges]))


def _is_continuous(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_NUMERIC_CLASSES


def _classes(column: pd.Series) -> Target:
    codes, classes = pd.factorize(column, sort=True)
    if len(classes) < 2:
        found = f"only the value {classes.tolist()[0]!r}" if len(classes) else "no values"
        raise ValueError(f"{column.name} has {found}; it needs at least two classes")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{column.name} has {len(classes):,} distinct values, and the limit is "
            f"{MAX_CLASSES:,}. Merge them into broader classes; an identifier belongs in groups."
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
