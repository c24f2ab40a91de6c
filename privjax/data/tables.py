"""Reading tables from files, and writing encodings to them."""

import glob
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError

from privjax.data.cells import plain, respelled, typed
from privjax.data.output import staged
from privjax.data.rows import MEMORY_BYTES, blocks, on_disk

Table = dict[str, Any]
"""Columns by name: a `pandas.Series`, or an array with a number or a vector per row."""

_MAX_TITLE_ROWS = 20
_MAX_LINE_BYTES = 2**24
_UNREADABLE = (duckdb.Error, zipfile.BadZipFile, EOFError, ValueError, CalamineError)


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
    path, names = Path(path), [*names, *verbatim]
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
                frame = _read_json_lines(path)
            case ".xlsx" | ".xls" | ".ods":
                frame, decimal = _read_sheet(path), "."
            case _:
                frame = _read_csv(path, verbatim, decimal)
        table = respelled(_below_header(frame, names), names)
    except _UNREADABLE as error:
        raise ValueError(f"cannot read {path}: {_first_paragraph(error)}") from None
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


def _read_csv(path: Path, verbatim: Collection[str], decimal: str) -> pd.DataFrame:
    def read(**options: Any) -> duckdb.DuckDBPyRelation:
        return connection.read_csv(
            glob.escape(str(path)),
            header=True,
            comment="",
            decimal=decimal,
            hive_partitioning=False,
            auto_type_candidates=["BIGINT", "DOUBLE", "VARCHAR"],
            sample_size=-1,
            max_line_size=_MAX_LINE_BYTES,
            **options,
        )

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        rows, kept = read(), set(map(plain, verbatim))
        if as_text := {name: "VARCHAR" for name in rows.columns if plain(name) in kept}:
            rows = read(dtype=as_text)
        return rows.df()


def _read_json_lines(path: Path) -> pd.DataFrame:
    exact = {"dtype": False, "convert_dates": False, "convert_axes": False, "precise_float": True}
    return pd.read_json(path, lines=True, encoding="utf-8-sig", **exact)


def _read_sheet(path: Path) -> pd.DataFrame:
    return pd.read_excel(path, engine="calamine", dtype=object, keep_default_na=False, na_values="")


def _read_parquet(path: Path) -> Table:
    file = pyarrow.parquet.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    spilled = _spill(file) if 4 * values > MEMORY_BYTES else {}
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in file.schema_arrow.names if name not in index]
    rest = file.read([name for name in names if name not in spilled])
    return {n: spilled[n] if n in spilled else _column(n, rest[n].to_pandas()) for n in names}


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


def _below_header(frame: pd.DataFrame, names: Collection[str]) -> dict[str, pd.Series]:
    """The rows that are not blank, under the first row that holds the most of `names`."""
    wanted = set(map(plain, names))
    rows = [frame.columns, *frame.head(_MAX_TITLE_ROWS).itertuples(index=False)]
    found = [len(wanted & {plain(str(cell)) for cell in row}) for row in rows]
    top = int(np.argmax(found))
    header = ["" if pd.isna(cell) else str(cell).strip() for cell in rows[top]]
    header = [name or f"column{index}" for index, name in enumerate(header)]
    if len(header) == 1 and len(wanted) > 1 and all(name in plain(header[0]) for name in wanted):
        raise ValueError("its lines differ in their number of fields, so no delimiter was found")
    if len(set(header)) < len(header):
        raise ValueError(f"two columns are called {max(header, key=header.count)!r}")
    frame = frame.iloc[top:].set_axis(header, axis="columns")
    filled = frame.notna().any(axis="columns")
    # In a lone column, a blank line before the last value is a row with a missing value.
    kept = filled if len(header) > 1 else filled[::-1].cummax()[::-1]
    return dict(frame[kept].reset_index(drop=True).items())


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


def _first_paragraph(error: Exception) -> str:
    if "when sniffing" in str(error):
        return "it must be UTF-8, and all lines must have the same fields and the same line ending"
    return " ".join(str(error).split("\n\n")[0].split("Possible")[0].split())
