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
        return {name: table[name] for name in table.dtype.names or ()}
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
    """A polars or Arrow column as a series, with its name, and anything else as it is."""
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


def _is_arrow(x: Any) -> bool:
    exports = isinstance(x, pa.Array) or hasattr(x, "__arrow_c_stream__")
    return exports and not isinstance(x, pd.DataFrame | pd.Series)
