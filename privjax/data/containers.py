"""Tables and columns from pandas, polars, Arrow and NumPy, in one form."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def is_frame(x: Any) -> bool:
    """Whether `x` is a data frame, an Arrow table or a record array."""
    if isinstance(x, np.ndarray):
        return x.dtype.names is not None
    return isinstance(x, pd.DataFrame) or (_is_arrow(x) and hasattr(x, "columns"))


def is_table(x: Any) -> bool:
    return isinstance(x, Mapping) or is_frame(x)


def columns_of(table: Any) -> dict[str, Any]:
    """A frame's or mapping's columns by name."""
    if isinstance(table, np.ndarray):
        return {name: as_column(table[name]) for name in table.dtype.names or ()}
    if _is_arrow(table):
        table = pa.table(table)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        pairs = [
            p for p in zip(table.column_names, table.columns, strict=True) if p[0] not in index
        ]
    else:
        pairs = [(str(name), values) for name, values in table.items()]
    check_distinct(name for name, _ in pairs)
    return {name: as_column(values) for name, values in pairs}


def as_column(values: Any) -> Any:
    """Arrow data as a series with its name, and a tensor or masked array as a plain array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().to_dense()
        short = values.is_floating_point() and values.element_size() < 4
        return (values.float() if short else values).numpy()
    if isinstance(values, np.ma.MaskedArray) and not values.dtype.names:
        if values.dtype.kind in "fmM":
            return values.filled(np.nan if values.dtype.kind == "f" else "NaT")
        return np.ma.filled(values.astype(float if values.ndim > 1 else object), np.nan)
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
        return as_column(pa.array(values)).set_axis(values.index).rename(values.name)
    if getattr(getattr(values, "dtype", None), "kind", "") == "V" and not is_frame(values):
        return np.asarray(values, np.float32)  # bfloat16, and floats of 8 bits.
    if not _is_arrow(values) or is_frame(values):
        return values
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.chunked_array(values)
    series = array.to_pandas()
    if pa.types.is_integer(array.type) and series.abs().max() >= 2**53:
        series = array.to_pandas(integer_object_nulls=True)  # A null would round them to floats.
    return series.rename(getattr(values, "name", None) or series.name)


def check_distinct(names: Iterable[str]) -> None:
    index = pd.Index(list(names))
    if index.has_duplicates:
        raise ValueError(f"two columns are called {index[index.duplicated()][0]!r}; rename one")


def check_row_order(**arguments: Any) -> None:
    """Refuse pandas objects whose indexes show that they hold the same rows in different orders."""
    indexes: dict[str, pd.Index] = {}
    for argument, value in arguments.items():
        named = value.items() if isinstance(value, Mapping) else [(None, value)]
        for key, values in named:
            if not isinstance(values, pd.Series | pd.DataFrame):
                continue
            name, index = argument if key is None else f"{argument}[{key!r}]", values.index
            if any(index.equals(other) for other in indexes.values()):
                continue
            if clash := [n for n, other in indexes.items() if _is_reordered(index, other)]:
                raise ValueError(
                    f"{clash[0]} and {name} have the same index in different orders, and rows are "
                    "matched by position. Call .sort_index() on both to match them by index, or "
                    ".reset_index(drop=True) on both if their positions are right."
                )
            indexes[name] = index


def _is_reordered(first: pd.Index, second: pd.Index) -> bool:
    if len(first) != len(second):
        return False
    codes = pd.factorize(first.to_flat_index().append(second.to_flat_index()))[0].reshape(2, -1)
    return not np.array_equal(*codes) and np.array_equal(*np.sort(codes))


def _is_arrow(x: Any) -> bool:
    exports = isinstance(x, pa.Array) or hasattr(x, "__arrow_c_stream__")
    return exports and not isinstance(x, pd.DataFrame | pd.Series)
