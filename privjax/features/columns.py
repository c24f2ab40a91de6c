"""Columns of numbers, times and categories."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from privjax.data.cells import FLAGS, as_text, loose, plain, without_gaps
from privjax.data.kinds import Kind, kind_of
from privjax.data.rows import Lazy
from privjax.data.table import rows_of
from privjax.data.times import as_days, as_times, day_first
from privjax.data.vectors import stacked
from privjax.features.featurizer import Context, Features, Featurizer

_SAMPLED_ROWS, _SAMPLED_VALUES = 50_000, 2**22
_BITS = {1: 16, 2: 16, 3: 32, None: 128}  # By the length of a prefix.


def plain_column(name: str, values: Any, train: np.ndarray | None = None) -> Featurizer:
    """The featurizer for this kind of column. Gaps are filled from the rows `train`, if given."""
    match kind := kind_of(name, values):
        case Kind.NUMBERS | Kind.EMPTY:
            column = Numbers(name, math.prod(values.shape[1:]))
        case Kind.TIMES:
            column = Times(name, 1, None, day_first(pd.Series(values, name=name)))
        case Kind.CATEGORIES:
            categories = sorted(as_text(values).dropna().unique())
            return Categories(name, len(categories), categories)
        case Kind.MANY_CATEGORIES:
            return HashedCategories(name, sum(_BITS.values()))
        case _:
            raise ValueError(f"column {name!r} {kind.value}")
    return column if train is None else column.with_gaps(values, train)


@dataclasses.dataclass(frozen=True)
class Numbers(Featurizer):
    """A number or a vector for each row.

    Attributes:
      params: for each value, the "fill" that stands for a missing one, and whether training had
        such "gaps", in which case an indicator follows it. Without them a gap is an error.
    """

    KIND, KEYS = "numbers", (*Featurizer.KEYS, "params")

    params: Any = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def joined(cls, name: str, columns: Sequence[Any]) -> "Numbers":
        """One column that reads what these do, side by side."""
        parts = [column.params for column in columns]
        params = parts[0] and {key: np.concatenate([p[key] for p in parts]) for key in parts[0]}
        return cls(name, sum(column.width for column in columns), params)

    @property
    def inputs(self) -> int:
        return len(self.params["fill"]) if self.params else self.width

    @property
    def description(self) -> str:
        what = "numbers" if self.inputs == 1 else f"vectors of {self.inputs:,} numbers"
        return what + " with gaps" * (self.width > self.inputs)

    @property
    def indicators(self) -> np.ndarray:
        return self._places % 2 == 1

    def with_gaps(self, values: Any, train: np.ndarray) -> Self:
        """Each fill is a median of a sample: an input, and so the same on every machine."""
        size = min(_SAMPLED_ROWS, _SAMPLED_VALUES // self.width)
        sample = np.sort(self.numbers(rows_of(values, train[:: 1 + len(train) // size])), axis=0)
        known = (~np.isnan(sample)).sum(axis=0)
        fill = np.nan_to_num(sample[(known - 1) // 2, np.arange(self.width)].astype(float))
        params = {"fill": fill, "gaps": known < len(sample)}
        return dataclasses.replace(
            self, width=self.width + int(params["gaps"].sum()), params=params
        )

    def transform(self, values: Any, context: Context) -> Features:
        values = stacked(values, self.name)

        def read(rows: slice | np.ndarray) -> np.ndarray:
            array = self.numbers(rows_of(values, rows))
            if self.inputs != array.shape[1]:
                raise ValueError(
                    f"{self.name!r} has {array.shape[1]} features, "
                    f"but the model takes {self.inputs}"
                )
            if self.width == self.inputs and np.isfinite(array).all():
                return array
            self._check(array, getattr(rows, "start", 0))
            return self.completed(array)

        return Features.unhashed(Lazy(read, (len(values), self.width)))

    def numbers(self, values: Any) -> np.ndarray:
        """A matrix, with NaN for what is missing."""
        array = np.asarray(values)
        if array.dtype.kind != "f":
            try:
                array = _floats(array)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{self.name!r} must hold numbers: {error}") from None
        array = array.reshape(len(array), int(np.prod(array.shape[1:])))
        empty = array.shape[1] == 1 < self.inputs and np.isnan(array).all()
        return array.repeat(self.inputs, axis=1) if empty else array

    def completed(self, array: Any) -> Any:
        """A NumPy or JAX matrix, filled in and with its indicators."""
        if not self.params:
            return array
        xp = array.__array_namespace__()
        gaps = xp.isnan(array)
        filled = xp.where(gaps, self.params["fill"].astype(array.dtype)[None], array)
        if self.width == self.inputs:
            return filled
        both = xp.stack([filled, gaps.astype(array.dtype)], axis=2)
        return both.reshape(len(array), 2 * self.inputs)[:, self._places]

    def feature_names(self) -> list[str]:
        names = (self.name if self.inputs == 1 else f"{self.name}[{p // 2}]" for p in self._places)
        return [
            name + " is missing" * bool(gap)
            for name, gap in zip(names, self.indicators, strict=True)
        ]

    @property
    def _places(self) -> np.ndarray:
        """Of the features, where every value has an indicator after it."""
        gaps = self.params["gaps"] if self.params else np.zeros(self.width, bool)
        return np.flatnonzero(np.column_stack([np.ones_like(gaps), gaps]))

    def _check(self, array: np.ndarray, first_row: int) -> None:
        if (wrong := np.isinf(array) if self.params else ~np.isfinite(array)).any():
            row, column = np.argwhere(wrong)[0]
            place = f"row {first_row + row}" + (f", column {column}" if array.shape[1] > 1 else "")
            raise ValueError(
                f"{self.name!r} has {'' if self.params else 'missing (NaN) or '}infinite values, "
                f"the first at {place} (counting from 0). Replace them, or leave out those rows."
            )


@dataclasses.dataclass(frozen=True)
class Times(Numbers):
    """Dates, times or durations, as days.

    Attributes:
      dayfirst: how the training rows wrote dates such as 01/02/2024, if they had any.
    """

    KIND, KEYS = "times", (*Numbers.KEYS, "dayfirst")

    dayfirst: bool | None = None

    @property
    def description(self) -> str:
        order = {None: "", True: ", day first", False: ", month first"}[self.dayfirst]
        return super().description.replace("numbers", "dates") + order

    def transform(self, values: Any, context: Context) -> Features:
        column = pd.Series(values, name=self.name)
        dayfirst = self.dayfirst
        if context.unpacked:  # No row may decide how another is read.
            for cell in column.drop_duplicates() if dayfirst is None else ():
                day_first(pd.Series([cell], name=self.name))
        else:
            dayfirst = day_first(column, dayfirst)
        days = as_days(as_times(column, dayfirst))
        return Numbers(self.name, self.width, self.params).transform(days, context)

    def numbers(self, values: Any) -> np.ndarray:
        return as_days(as_times(pd.Series(values, name=self.name), self.dayfirst))[:, None]


@dataclasses.dataclass(frozen=True)
class Categories(Featurizer):
    """One-hot. A missing or unseen category is all zeros. Another case or spacing still matches."""

    KIND, KEYS = "categories", (*Featurizer.KEYS, "categories")

    categories: list[str]

    def transform(self, values: Any, context: Context) -> Features:
        forms = loose, plain, str  # The closer a match, the later it is written.
        known = {form(name): code for form in forms for code, name in enumerate(self.categories)}

        def read(rows: slice | np.ndarray) -> np.ndarray:
            index, found = pd.factorize(as_text(rows_of(values, rows)))
            matches = (known.get(v, known.get(plain(v), known.get(loose(v), -1))) for v in found)
            codes = np.array([*matches, -1])[index]
            return (codes[:, None] == np.arange(self.width)).astype(np.float32)

        return Features.unhashed(Lazy(read, (len(values), self.width)))

    def feature_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]


@dataclasses.dataclass(frozen=True)
class HashedCategories(Featurizer):
    """Too many for one-hot: signs from hashes of the value and of its first characters.

    Codes such as postcodes are alike if they begin alike, which carries over to unseen ones.
    A missing one is all zeros.
    """

    KIND = "hashed categories"

    def transform(self, values: Any, context: Context) -> Features:
        index, found = pd.factorize(as_text(values))
        hashes = b"".join(
            hashlib.blake2b(
                text[:length].encode(), digest_size=bits // 8, salt=b"%r" % length
            ).digest()
            for text in map(loose, found)
            for length, bits in _BITS.items()
        )
        table = np.frombuffer(hashes + bytes(self.width // 8), np.uint8).reshape(len(found) + 1, -1)

        def read(rows: slice | np.ndarray) -> np.ndarray:
            bits = np.unpackbits(table[index[rows]], axis=1).astype(np.float32)
            return (2 * bits - 1) * (index[rows, None] >= 0)

        return Features.unhashed(Lazy(read, (len(values), self.width)))


def _floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "OU":
        return array.astype(float)
    array = np.where(pd.isna(array), np.nan, array.astype(object))
    try:
        return array.astype(float)
    except ValueError:
        text = without_gaps(as_text(array.ravel()).str.strip()).str.lower().replace(FLAGS)
        return text.astype(float).reindex(range(array.size)).to_numpy().reshape(array.shape)
