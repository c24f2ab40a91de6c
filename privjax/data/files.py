"""Reading tables from files."""

import csv
import gzip
import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook

from privjax.data.cells import inferred, one_spelling, plain, respelled, trimmed
from privjax.data.containers import check_distinct
from privjax.data.delimited import as_series, open_text, read_delimited
from privjax.data.headers import find_header, split_header
from privjax.data.margins import Columns, without_margins
from privjax.data.numerals import as_numbers, decimal_mark
from privjax.data.parquet import read_parquet
from privjax.data.paths import any_path, files_at, is_remote
from privjax.data.problems import Problems
from privjax.data.table import Table
from privjax.data.times import holds_times, year_first
from privjax.data.vectors import stacked

_UNREADABLE = (
    ValueError,
    EOFError,
    CalamineError,
    csv.Error,
    gzip.BadGzipFile,
    pa.ArrowTypeError,
    zipfile.BadZipFile,
    zlib.error,
)
_SAMPLED = 1000


def read_table(
    path: str | Path,
    *,
    names: Collection[str] = (),
    verbatim: Collection[str] = (),
    wanted: Callable[[str], bool] = lambda name: True,
    decimal: str | None = None,
    date_order: str | None = None,
    columns: Sequence[str] = (),
    problems: Problems | None = None,
) -> Table:
    """Read CSV or TSV, JSON Lines (all three gzipped or not), xlsx, Parquet, .npz or .npy.

    `path` may be an address in a bucket, and for Parquet a folder or a pattern of parts. The
    numbers of a local .npy file or of large Parquet data are memory-mapped, so that they stream.

    Args:
      names: columns that should be there. They are found whatever their case and spacing, and
        under a title.
      verbatim: columns to keep as text, even if it looks like numbers or differs only in case.
      wanted: which columns will be used. What the others hold is never an error.
      decimal: "." or ",", for numbers written as text that do not show their decimal mark.
      date_order: "dmy" or "mdy", for dates such as 01/02/2024 that do not show it.
      columns: the names of all columns of a CSV file that has no header.
      problems: a list that takes the errors of single columns, which then come back as None.
    """
    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy"):
        raise ValueError('--decimal must be "." or ",", and --date_order "dmy" or "mdy"')
    place, names, kept = any_path(path), [*names, *verbatim], set(map(plain, verbatim))
    files = files_at(place)
    if not files[0].stat().st_size:
        raise ValueError(f"{files[0]} is empty")
    suffix, usual = Path(files[0].name.lower().removesuffix(".gz")).suffix, decimal
    has_types = suffix in (".parquet", ".pq", ".npz")
    try:
        if suffix in (".parquet", ".pq"):
            root = (
                None
                if place == files[0]
                else next(p for p in (place, *place.parents) if p.is_dir())
            )
            found = list(read_parquet(files, root).items())
        elif len(files) > 1:
            raise ValueError(f"it matches {len(files)} files, and only Parquet can come in parts")
        elif suffix == ".npy":
            return {"x": _load(files[0])}
        elif suffix == ".npz":
            found = list(_load(files[0]).items())
        elif suffix in (".jsonl", ".ndjson"):
            found = _read_json_lines(files[0], kept)
        elif suffix in (".xlsx", ".xls", ".ods"):
            found, decimal, usual = without_margins(_read_sheet(files[0], names), "."), None, "."
        else:
            texts = read_delimited(files[0], names, columns)
            usual = usual or _usual_mark([t[:_SAMPLED] for n, t in texts if plain(n) not in kept])
            found = [(n, as_series(t, plain(n) in kept, usual or ".")) for n, t in texts]
            found = without_margins(found, usual)
        check_distinct(name for name, _ in found)
    except _UNREADABLE as error:
        raise ValueError(f"cannot read {place}: {' '.join(str(error).split())}") from None

    table, noted = respelled(dict(found), names), Problems() if problems is None else problems
    for name, values in table.items():
        table[name] = None
        with noted.noted():
            values = _column(name, values, name in verbatim or not wanted(name))
            if wanted(name) and values.ndim == 1:
                values = values if has_types else _typed(values, name in verbatim, decimal, usual)
                values = _dated(values, date_order) if name not in verbatim else values
            table[name] = values
    if problems is None:
        noted.check()
    return table


def _load(path: Path) -> Any:
    return np.load(path.open("rb")) if is_remote(path) else np.load(path, mmap_mode="r")


def _usual_mark(texts: list[pa.ChunkedArray]) -> str | None:
    """None at once if no cell has a comma, which spares numeric files the search."""
    if not any(pc.any(pc.match_substring(text, ",")).as_py() for text in texts):
        return None
    return decimal_mark(trimmed(text.to_pandas()) for text in texts)


def _typed(column: pd.Series, verbatim: bool, decimal: str | None, usual: str | None) -> pd.Series:
    """Trim text and mark what is missing. Unless `verbatim`, find numbers and unify spellings."""
    if not (pd.api.types.is_string_dtype(column) or column.dtype == object):
        return column
    if any(isinstance(cell, list | dict) for cell in column[:_SAMPLED]):
        return column
    column = trimmed(column)
    if verbatim:
        return column
    return one_spelling(column) if (n := as_numbers(column, decimal, usual)) is None else n


def _dated(column: pd.Series, order: str | None) -> pd.Series:
    text = order and pd.api.types.is_string_dtype(column) and holds_times(column)
    return year_first(column, order == "dmy") if text else column


def _read_json_lines(path: Path, kept: Collection[str]) -> Columns:
    def record(number: int, line: str) -> Any:
        try:
            fields = json.loads(line.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON: {error.msg}") from None
        if not isinstance(fields, dict):
            raise ValueError(f"line {number} is not a JSON object")
        return fields

    lines = enumerate(open_text(path), start=1)
    records = [record(number, line) for number, line in lines if line.strip()]
    frame = pd.DataFrame(records, dtype=object)
    columns = [(str(name).strip(), column) for name, column in frame.items()]
    return [(n, column if plain(n) in kept else inferred(column)) for n, column in columns]


def _read_sheet(path: Path, names: Collection[str]) -> Columns:
    # Not through pandas, which before 3.1 reads FALSE as 0 if another cell holds that number.
    with path.open("rb") as file:
        sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False)
        rows = sheet.to_python(False)
    header, data = split_header(enumerate(rows, start=1), find_header(rows, names)[0])
    return list(pd.DataFrame(list(data), columns=header, dtype=object).items())


def _column(name: str, values: Any, as_is: bool) -> Any:
    if np.ndim(values) > 1 or isinstance(values, np.memmap):
        return values
    values = np.atleast_1d(values) if isinstance(values, np.ndarray) else values
    values = pd.Series(values, name=name, copy=False)
    return values if as_is else stacked(values, name)
