"""Tables and arrays as one numeric matrix."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

MAX_CATEGORIES = 1000


@dataclasses.dataclass(frozen=True)
class Column:
    """One input: a number, a vector of `width` numbers, or one of `categories`."""

    name: str
    width: int
    categories: list[str] | None = None

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        if not _is_categorical(values):
            return cls(name, _numbers(name, values).shape[1])
        text = _text(values).dropna()
        categories = sorted(text.unique())
        if len(categories) > min(MAX_CATEGORIES, max(len(text) // 2, 20)):
            raise ValueError(
                f"column {name!r} has {len(categories):,} distinct values in {len(text):,} rows, "
                "too many for categories. Leave out identifiers and free text."
            )
        return cls(name, len(categories), categories)

    @property
    def feature_names(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        return [self.name] if self.width == 1 else [f"{self.name}[{i}]" for i in range(self.width)]

    def matrix(self, values: Any) -> np.ndarray:
        """A missing or unseen category is a row of zeros."""
        if self.categories is None:
            return _numbers(self.name, values, self.width)
        codes = pd.Index(self.categories).get_indexer(_text(values))
        return (codes[:, None] == np.arange(self.width)).astype(np.float32)


def describe(x: Any, exclude: Collection[Any] = (), name: str = "x") -> list[Column]:
    """The feature columns of an array, a data frame or a mapping from names to arrays."""
    if not _is_table(x):
        return [Column(name, _as_matrix(name, x).shape[1])]
    excluded = {str(name) for name in exclude}
    columns = [Column.of(n, values) for n, values in _named(x).items() if n not in excluded]
    if not sum(column.width for column in columns):
        raise ValueError("no feature columns are left besides the label, attributes and groups")
    return columns


def to_matrix(columns: list[Column], x: Any) -> np.ndarray:
    """The features of `x`, checked to be finite. A table's other columns are ignored."""
    if _is_table(x):
        table = _named(x)
        if missing := [column.name for column in columns if column.name not in table]:
            if len(columns) == 1 and isinstance(x, pd.DataFrame) and missing == ["x"]:
                return to_matrix(columns, x.to_numpy())
            raise ValueError(f"the data lacks the feature columns {', '.join(map(repr, missing))}")
        blocks = [column.matrix(table[column.name]) for column in columns]
        if len(lengths := {len(block) for block in blocks}) > 1:
            raise ValueError(f"the feature columns differ in length: {sorted(lengths)}")
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    if any(column.categories is not None for column in columns):
        raise ValueError("the model has categorical columns, so x must be a table, not an array")
    name = columns[0].name if len(columns) == 1 else "x"
    return _numbers(name, _as_matrix(name, x), sum(column.width for column in columns))


def _is_table(x: Any) -> bool:
    return isinstance(x, pd.DataFrame | Mapping)


def _named(table: Any) -> dict[str, Any]:
    named = {str(name): values for name, values in table.items()}
    if len(named) < len(table.keys()):
        raise ValueError("the table has two columns of the same name")
    return named


def _as_matrix(name: str, x: Any) -> np.ndarray:
    x = np.asarray(x)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}")
    return x


def _is_categorical(values: Any) -> bool:
    if np.ndim(values) > 1:
        return False
    kind = pd.api.types.infer_dtype(values)
    return kind not in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def _text(values: Any) -> pd.Series:
    return pd.Series(values).astype("string")


def _numbers(name: str, values: Any, width: int | None = None) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind != "f":
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(float, casting="unsafe")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name!r} must hold numbers: {error}") from None
    array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    if width not in (None, array.shape[1]):
        raise ValueError(f"{name!r} has {array.shape[1]} features, but the model takes {width}")
    if not (finite := np.isfinite(array)).all():
        row, column = np.argwhere(~finite)[0]
        place = f"row {row}" + (f", column {column}" if array.shape[1] > 1 else "")
        raise ValueError(
            f"{name!r} has {(~finite).sum():,} missing (NaN) or infinite values, the first at "
            f"{place} (counting from 0). Fill them in, or leave out those rows."
        )
    return array
