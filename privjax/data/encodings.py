"""Writing an encoding to a file, with any columns that are carried beside it."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from privjax.data.containers import check_distinct
from privjax.data.output import inert, staged
from privjax.data.rows import blocks

_WRITERS = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}


def encoding_writer(
    path: Path, carries: bool
) -> Callable[[np.ndarray, Mapping[str, pd.Series]], None]:
    """A function that writes to `path`, in the format that its suffix names."""
    if path.suffix not in (suffixes := (*[".npy"] * (not carries), *_WRITERS)):
        raise ValueError(f"{path} must end in one of {', '.join(suffixes)}")

    def write(z: np.ndarray, carried: Mapping[str, pd.Series]) -> None:
        if path.suffix == ".csv":
            carried = {inert(name): column.map(inert) for name, column in carried.items()}
        beside = pa.table({name: pa.array(column) for name, column in carried.items()})
        schema = pa.schema([*beside.schema, *((name, pa.float32()) for name in column_names(z))])
        check_distinct(schema.names)
        with staged(path) as place:
            if path.suffix == ".npy":
                return np.save(place, z)
            with _WRITERS[path.suffix](str(place), schema) as writer:
                start = 0
                for block in blocks(z):
                    columns = [*beside.slice(start, len(block)).columns, *block.T]
                    writer.write_table(pa.table(columns, schema=schema))
                    start += len(block)

    return write


def column_names(z: np.ndarray) -> list[str]:
    return [f"z{index}" for index in range(z.shape[1])]
