"""Reading tables from files, and writing encodings to them."""

import csv
import gzip
import json
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from privjax.data.cells import plain, respelled, typed
from privjax.data.containers import as_column, check_distinct
from privjax.data.delimited import as_series, open_text, read_delimited
from privjax.data.headers import find_header, split_header
from privjax.data.output import staged
from privjax.data.paths import local_path
from privjax.data.rows import MEMORY_BYTES, blocks, on_disk
from privjax.data.table import Table

_Columns = list[tuple[str, pd.Series]]
_UNREADABLE = (
    ValueError,
    EOFError,
    CalamineError,
    csv.Error,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
)


def read_table(
    path: str | Path,
    *,
    names: Collection[str] = (),
    verbatim: Collection[str] = (),
    wanted: Callable[[str], bool] = lambda name: True,
    decimal: str = ".",
) -> Table:
    """Read CSV or TSV, JSON Lines (all three gzipped or not), xlsx, Parquet, .npz or .npy.

    The numbers of a .npy file or a large Parquet file are memory-mapped, so that they stream.

    Args:
      names: columns that should be there. They are found whatever their case and spacing, and
        under a title.
      verbatim: columns to keep as text, even if it looks like numbers or differs only in case.
      wanted: which columns will be used. What the others hold is never an error.
      decimal: the decimal separator of numbers that are written as text.
    """
    path, names = local_path(path), [*names, *verbatim]
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    try:
        match Path(path.name.lower().removesuffix(".gz")).suffix:
            case ".npy":
                return {"x": np.load(path, mmap_mode="r")}
            case ".npz":
                return respelled({n: _column(n, a) for n, a in np.load(path).items()}, names)
            case ".parquet":
                return respelled(_read_parquet(path), names)
            case ".jsonl" | ".ndjson":
                columns = _read_json_lines(path, verbatim)
            case ".xlsx" | ".xls" | ".ods":
                columns, decimal = _read_sheet(path, names), "."
            case _:
                columns = _read_csv(path, names, verbatim, decimal)
        check_distinct(name for name, _ in columns)
        table = respelled(dict(columns), names)
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it must be UTF-8") from None
    except _UNREADABLE as error:
        raise ValueError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    table = {name: _column(name, column) for name, column in table.items()}
    return {
        name: typed(column, name in verbatim, decimal)
        if wanted(name) and column.ndim == 1
        else column
        for name, column in table.items()
    }


def array_writer(path: Path) -> Callable[[np.ndarray], None]:
    """A function that writes an encoding to `path`, in the format that its suffix names."""
    writers = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}
    if path.suffix not in (".npy", *writers):
        raise ValueError(f"{path} must end in one of .npy, {', '.join(writers)}")

    def write(z: np.ndarray) -> None:
        with staged(path) as place:
            if path.suffix == ".npy":
                return np.save(place, z)
            schema = pa.schema((f"z{index}", pa.float32()) for index in range(z.shape[1]))
            with writers[path.suffix](str(place), schema) as writer:
                for block in blocks(z):
                    writer.write_table(pa.table(list(block.T), schema=schema))

    return write


def _read_csv(
    path: Path, names: Collection[str], verbatim: Collection[str], decimal: str
) -> _Columns:
    kept, columns = set(map(plain, verbatim)), read_delimited(path, names)
    return [(name, as_series(text, plain(name) in kept, decimal)) for name, text in columns]


def _read_json_lines(path: Path, verbatim: Collection[str]) -> _Columns:
    def record(number: int, line: str) -> Any:
        try:
            return json.loads(line.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON: {error.msg}") from None

    with open_text(path) as file:
        records = [record(n, line) for n, line in enumerate(file, start=1) if line.strip()]
    frame, kept = pd.DataFrame(records, dtype=object), set(map(plain, verbatim))
    columns = [(str(name).strip(), column) for name, column in frame.items()]
    return [(n, column if plain(n) in kept else column.infer_objects()) for n, column in columns]


def _read_sheet(path: Path, names: Collection[str]) -> _Columns:
    # Not through pandas, which before 3.1 reads FALSE as 0 if another cell holds that number.
    with path.open("rb") as file:
        rows = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0).to_python(False)
    header, data = split_header(enumerate(rows, start=1), find_header(rows, names)[0])
    return list(pd.DataFrame(list(data), columns=header, dtype=object).items())


def _read_parquet(path: Path) -> Table:
    file = pyarrow.parquet.ParquetFile(path)
    check_distinct(file.schema_arrow.names)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    spilled = _spill(file) if 4 * values > MEMORY_BYTES else {}
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in file.schema_arrow.names if name not in index]
    rest = file.read([name for name in names if name not in spilled])
    return {n: spilled[n] if n in spilled else _column(n, as_column(rest[n])) for n in names}


def _spill(file: pyarrow.parquet.ParquetFile) -> Table:
    """The columns of floats and of vectors, copied batch by batch into temporary files."""
    schema, count, start = file.schema_arrow, file.metadata.num_rows, 0
    floats = [field for field in schema if pa.types.is_floating(field.type)]
    vectors = [field.name for field in schema if field.type.num_fields == 1]
    table = {}
    if floats:
        dtype = np.result_type(*(field.type.to_pandas_dtype() for field in floats))
        table = dict(
            zip((f.name for f in floats), on_disk((len(floats), count), dtype), strict=True)
        )
    for batch in file.iter_batches(8192, columns=[*table, *vectors]):
        for name in batch.column_names:
            values = batch[name].to_numpy(zero_copy_only=False)
            values = np.stack(values) if name in vectors else values
            if name not in table:
                table[name] = on_disk((count, *values.shape[1:]), values.dtype)
            table[name][start : start + len(batch)] = values
        start += len(batch)
    return table


def _column(name: str, values: Any) -> Any:
    if np.ndim(values) > 1:
        return values
    values = pd.Series(
        np.atleast_1d(values) if isinstance(values, np.ndarray) else values, name=name
    )
    if len(values) and isinstance(values.iloc[0], np.ndarray | list):
        try:
            return np.stack(values.to_list())
        except ValueError:
            return values  # Not vectors of one length, and an error only if the column is used.
    return values
