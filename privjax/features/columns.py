"""Columns of numbers and of categories."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import as_text, check_no_stray_text, loose, plain
from privjax.data.rows import Lazy
from privjax.data.table import rows_of
from privjax.features.featurizer import Context, Features, Featurizer

MAX_CATEGORIES = 1000


def plain_column(name: str, values: Any) -> Featurizer:
    """Numbers if all the values are, and otherwise categories."""
    numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    if np.ndim(values) > 1 or pd.api.types.infer_dtype(values) in numeric:
        return Numbers(name, math.prod(np.shape(values)[1:]))
    check_no_stray_text(f"column {name!r}", pd.Series(values))
    text = as_text(values).dropna()
    categories = sorted(text.unique())
    if len(categories) > min(MAX_CATEGORIES, max(len(text) // 2, 20)):
        raise ValueError(
            f"column {name!r} has {len(categories):,} distinct values in {len(text):,} rows, "
            "too many for categories. Leave out identifiers, and name free text or image "
            "paths with --text or --image (text= or image=)."
        )
    return Categories(name, len(categories), categories)


@dataclasses.dataclass(frozen=True)
class Numbers(Featurizer):
    """A number or a vector for each row."""

    KIND = "numbers"

    def transform(self, values: Any, context: Context) -> Features:
        def read(rows: slice | np.ndarray) -> np.ndarray:
            return _numbers(self.name, rows_of(values, rows), self.width, getattr(rows, "start", 0))

        return Features.unhashed(Lazy(read, (len(values), self.width)))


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


def _numbers(name: str, values: Any, width: int, first_row: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind != "f":
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(float, casting="unsafe")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name!r} must hold numbers: {error}") from None
    array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    if width != array.shape[1]:
        raise ValueError(f"{name!r} has {array.shape[1]} features, but the model takes {width}")
    if not (finite := np.isfinite(array)).all():
        row, column = np.argwhere(~finite)[0]
        place = f"row {first_row + row}" + (f", column {column}" if array.shape[1] > 1 else "")
        raise ValueError(
            f"{name!r} has missing (NaN) or infinite values, the first at {place} (counting from "
            "0). Fill them in, or leave out those rows."
        )
    return array
