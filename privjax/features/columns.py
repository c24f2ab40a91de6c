"""Columns of numbers and of categories."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import as_text, check_no_stray_text, loose, plain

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
            return cls(name, math.prod(np.shape(values)[1:]))
        check_no_stray_text(f"column {name!r}", pd.Series(values))
        text = as_text(values).dropna()
        categories = sorted(text.unique())
        if len(categories) > min(MAX_CATEGORIES, max(len(text) // 2, 20)):
            raise ValueError(
                f"column {name!r} has {len(categories):,} distinct values in {len(text):,} rows, "
                "too many for categories. Leave out identifiers, and name free text or image "
                "paths with --text or --image (text= or image=)."
            )
        return cls(name, len(categories), categories)

    def matrix(self, values: Any, first_row: int = 0) -> np.ndarray:
        """A missing or unseen category is a row of zeros. Another case or spacing still matches."""
        if self.categories is None:
            return _numbers(self.name, values, self.width, first_row)
        index, found = pd.factorize(as_text(values))
        forms = loose, plain, str  # The closer a match, the later it is written.
        known = {form(name): code for form in forms for code, name in enumerate(self.categories)}
        matches = (known.get(v, known.get(plain(v), known.get(loose(v), -1))) for v in found)
        codes = np.array([*matches, -1])[index]
        return (codes[:, None] == np.arange(self.width)).astype(np.float32)


def _is_categorical(values: Any) -> bool:
    if np.ndim(values) > 1:
        return False
    kind = pd.api.types.infer_dtype(values)
    return kind not in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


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
