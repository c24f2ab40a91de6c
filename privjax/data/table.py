"""Whatever users pass as `x`, as columns by name."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.containers import as_column, columns_of, is_table
from privjax.data.images import looks_like_images
from privjax.data.roles import feature_columns
from privjax.data.rows import Lazy
from privjax.data.vectors import stacked

Table = dict[str, Any]
"""Columns by name: a `pandas.Series`, or an array with a number or a vector per row."""


class AllColumns(dict[str, Any]):
    """A table whose columns, like a data frame's, nobody has picked as features."""


def as_table(x: Any, roles: Collection[str] = (), name: str = "x") -> Table:
    """A table's features, given the names of other `roles`, or anything else as one column."""
    if not is_table(x):
        return {str(getattr(x, "name", None) or name): _lone_column(x, name)}
    table = {key: indexable(values) for key, values in columns_of(x).items()}
    if not (table := feature_columns(table, roles)):
        raise ValueError("no feature columns are left besides the label, attributes and groups")
    return table


def count_rows(table: Table) -> int:
    if len(lengths := set(map(len, table.values()))) > 1:
        raise ValueError(f"the feature columns differ in length: {sorted(lengths)}")
    return lengths.pop()


def rows_of(values: Any, rows: slice | np.ndarray) -> Any:
    return values.iloc[rows] if isinstance(values, pd.Series) else values[rows]


def _lone_column(x: Any, name: str) -> Any:
    x = indexable(x)
    if isinstance(x, pd.Series) and not isinstance(next(iter(x), ""), str):
        x = stacked(x)
    is_text = x.ndim == 1 and pd.api.types.infer_dtype(x, skipna=True) == "string"
    return x if is_text or looks_like_images(x) else as_matrix(x, name)


def indexable(values: Any) -> Any:
    """A series or an array. The cells of a flat list keep their own types."""
    if isinstance(values, str | bytes) or np.isscalar(values) or values is None:
        raise ValueError(f"x must have one entry per row; got a single {type(values).__name__}")
    if isinstance(values := as_column(values), pd.Series | np.ndarray | Lazy):
        return values
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, list | tuple):
        nested = len(values) and isinstance(values[0], list | tuple | np.ndarray)
        if not nested or np.ndim(values[0]) > 1:
            return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
        if any(np.ndim(cell) == 0 or len(cell) != len(values[0]) for cell in values):
            return pd.Series(np.fromiter(values, object, len(values)))
    return _rows_on_demand(values) if hasattr(values, "tocsr") else np.asarray(values)


def _rows_on_demand(sparse: Any) -> Lazy:
    matrix = sparse.tocsr()
    return Lazy(lambda rows: matrix[rows].toarray(), matrix.shape)


def as_matrix(x: Any, name: str) -> Any:
    x = _rows_on_demand(x) if hasattr(x, "tocsr") else as_column(x)
    x = stacked(x) if isinstance(x, pd.Series) else x
    x = x if isinstance(x, Lazy) else np.asanyarray(x)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}")
    return x
