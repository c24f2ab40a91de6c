"""What is to be predicted or hidden: the task label and the private attributes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from privjax import metrics
from privjax.data.cells import as_times, check_no_stray_text, loose
from privjax.data.containers import as_column, columns_of, is_table
from privjax.losses import cross_entropy

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20
BINS = 5
TAIL_SHARE = 0.02


@dataclasses.dataclass(frozen=True)
class Target:
    """A column of classes, with its loss, its score and its baselines. Other kinds subclass it.

    Attributes:
      codes: each row's index into `classes`, or -1 where the value is missing.
      classes: the user's own values.
    """

    codes: np.ndarray
    classes: np.ndarray

    loss = staticmethod(cross_entropy)

    @property
    def size(self) -> int:
        return len(self.classes)

    @property
    def soft_labels(self) -> tuple[np.ndarray, ...]:
        """What attackers learn: in each matrix a row sums to 1, or to 0 if its value is missing."""
        return ((self.codes[:, None] == np.arange(self.size)).astype(np.float32),)

    def known(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have a value."""
        return rows[self.codes[rows] >= 0]

    def prior(self, rows: np.ndarray) -> np.ndarray:
        """Each class's share of `rows`. It is infinite for an absent class, to rule that out."""
        counts = np.bincount(self.codes[self.known(rows)], minlength=self.size)
        return np.where(counts > 0, counts / max(counts.sum(), 1), np.inf)

    def evidence_from(self, label: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """For each `test` row and class, log P(the row's `label` | class), counted on `train`."""
        rows, counts = self.known(train), np.zeros((label.max() + 2, self.size))
        np.add.at(counts, (label[rows], self.codes[rows]), 1)  # A label of -1 counts last.
        counts += (counts.sum(axis=1, keepdims=True) + 1) / (len(rows) + 1)
        return np.log(counts / counts.sum(axis=0))[label[test]]

    def score(self, evidence: np.ndarray, rows: np.ndarray) -> float:
        """The balanced accuracy of each class's `evidence` for `rows`, which all have a value."""
        return metrics.balanced_accuracy(evidence.argmax(axis=1), self.codes[rows])

    def likeliest(self, evidence: np.ndarray, train: np.ndarray) -> np.ndarray:
        """The best guesses for plain accuracy, with the class prior of the rows `train`."""
        return (evidence + np.log(np.nan_to_num(self.prior(train), posinf=1e-30))).argmax(axis=1)

    def error(self, evidence: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> float:
        """The standard error of `score`, given every row's group."""
        guess = evidence.argmax(axis=1)
        return metrics.balanced_accuracy_error(guess, self.codes[rows], groups[rows])

    def chance(self, rows: np.ndarray) -> float:
        """The score of guessing. It is 1 where `rows` leave nothing to guess."""
        return 1 / max(len(np.unique(self.codes[rows])), 1)

    def majority(self, rows: np.ndarray) -> float:
        """The plain accuracy of guessing."""
        return float(np.bincount(self.codes[rows]).max() / len(rows))

    def floor(self, label: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
        """The score on `test` of an attacker who sees only each row's `label`, or else chance."""
        return max(self.score(self.evidence_from(label, train, test), test), self.chance(test))

    def names_groups(self, groups: np.ndarray) -> bool:
        """Whether most rows have a class that their own group has in several rows, and no other."""
        known = self.codes >= 0
        spans = pd.Series(groups[known]).groupby(self.codes[known]).agg(["min", "max", "size"])
        confined = (spans["min"] == spans["max"]) & (spans["size"] > 1)
        return bool(spans["size"][confined].sum() > known.sum() / 2)

    def take(self, rows: np.ndarray) -> "Target":
        return dataclasses.replace(self, codes=self.codes[rows])


@dataclasses.dataclass(frozen=True)
class Ordered(Target):
    """Numbers or dates. Its classes are ranges of them.

    Attributes:
      rank: each row's quantile, or NaN where the value is missing.
      tails: the lowest values, the middle and the highest. Where many rows tie, a tail is empty.
    """

    rank: np.ndarray
    tails: Target

    @property
    def soft_labels(self) -> tuple[np.ndarray, ...]:
        """The ranges, the tails, and the rank, which as a soft label is learned by regression."""
        rank = np.nan_to_num(np.column_stack([1 - self.rank, self.rank])).astype(np.float32)
        return *super().soft_labels, *self.tails.soft_labels, rank

    def take(self, rows: np.ndarray) -> "Ordered":
        return Ordered(self.codes[rows], self.classes, self.rank[rows], self.tails.take(rows))


def encode(
    rows: int, y: Any, private: Any, groups: Any
) -> tuple[Target | None, dict[str, Target], np.ndarray]:
    """The label, attributes and groups that the user passed for so many `rows`, checked."""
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
    return label, attributes, _groups(groups, rows)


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
    if _is_continuous(column):
        return _ordered(column.to_numpy(float, na_value=np.nan), "{:g}".format, str(column.name))
    if column.nunique() <= MAX_NUMERIC_CLASSES or (times := as_times(column)) is None:
        return _classes(column)
    start, day = times.min(), pd.Timedelta(days=1)

    def spelled(days: float) -> str:
        return loose(str((start + days * day).round("s")))

    return _ordered(((times - start) / day).to_numpy(float), spelled, str(column.name))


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
