"""Reading tables from files, and writing encodings to them."""

import glob
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from privjax.data.output import staged

Table = dict[str, Any]
"""Columns by name: a `pandas.Series`, or a two-dimensional array with a vector per row."""

_MISSING = ("", "?")
_MISSING_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_MOSTLY = 0.9
_NUMBER_LIKE = r"[-+−(]?[$€£]?\s?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?[%$€£)]?"


def read_table(
    path: Path,
    wanted: Callable[[str], bool] = lambda name: True,
    text: Collection[str] = (),
    decimal: str = ".",
) -> Table:
    """Read CSV (of any delimiter, gzipped or not), Parquet, .npz or .npy.

    Args:
      wanted: which columns will be used. What a CSV file's others hold is never an error.
      text: columns to keep as text even if they look like numbers.
      decimal: the decimal separator of a CSV file.
    """
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        match path.suffix.lower():
            case ".npy":
                return {"x": np.load(path, mmap_mode="r")}
            case ".npz":
                return {name: _column(name, array) for name, array in np.load(path).items()}
            case ".parquet":
                return {name: _column(name, s) for name, s in pd.read_parquet(path).items()}
        frame = _read_csv(path, text, decimal)
    except (duckdb.Error, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {_first_paragraph(error)}") from None
    return {
        name: _typed(column, name in text, decimal) if wanted(name) else column
        for name, column in frame.items()
    }


def array_writer(path: Path) -> Callable[[np.ndarray], None]:
    """A function that writes an encoding to `path`, in the format that its suffix names."""

    def frame(z: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(z).add_prefix("z")

    formats: dict[str, Callable[[Path, np.ndarray], object]] = {
        ".npy": np.save,
        ".csv": lambda place, z: duckdb.from_df(frame(z)).write_csv(str(place)),
        ".parquet": lambda place, z: frame(z).to_parquet(place),
    }
    if path.suffix not in formats:
        raise ValueError(f"{path} must end in one of {', '.join(formats)}")

    def write(z: np.ndarray) -> None:
        with staged(path) as place:
            formats[path.suffix](place, z)

    return write


def _read_csv(path: Path, text: Collection[str], decimal: str) -> pd.DataFrame:
    def read(**options: Any) -> duckdb.DuckDBPyRelation:
        return connection.read_csv(
            glob.escape(str(path)),
            header=True,
            comment="",
            decimal=decimal,
            hive_partitioning=False,
            auto_type_candidates=["BIGINT", "DOUBLE", "VARCHAR"],
            sample_size=-1,
            **options,
        )

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        rows = read()
        if as_text := {name: "VARCHAR" for name in rows.columns if name.strip() in text}:
            rows = read(dtype=as_text)
        return rows.df().rename(columns=str.strip).dropna(how="all").reset_index(drop=True)


def _typed(column: pd.Series, keep_text: bool, decimal: str) -> pd.Series:
    """Trim text and mark what is missing. Numbers with a few gaps in words are still numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    column = column.astype("string").str.replace("\N{NO-BREAK SPACE}", " ").str.strip()
    column = column.mask(column.isin(_MISSING))
    present = column[column.notna() & ~column.str.lower().isin(_MISSING_NUMBER)]
    if keep_text or not present.str.fullmatch(_NUMBER_LIKE).sum() > _MOSTLY * len(present):
        return column
    plain = present.str.translate(str.maketrans({decimal: ".", ".": decimal}))
    numbers = pd.to_numeric(plain, errors="coerce", dtype_backend="numpy_nullable")
    if numbers.isna().any():
        row = numbers.isna().idxmax()
        raise ValueError(
            f"column {column.name!r} looks numeric, but data row {row + 1} has {present[row]!r}. "
            "Correct it, pass --decimal=, for decimal commas, or name the column in --categorical."
        )
    return numbers.reindex(column.index).rename(column.name)


def _column(name: str, values: Any) -> Any:
    if np.ndim(values) > 1:
        return values
    if isinstance(values, pd.Series) and len(values) and isinstance(values.iloc[0], np.ndarray):
        return np.stack(values.to_list())
    values = np.atleast_1d(values) if isinstance(values, np.ndarray) else values
    return pd.Series(values, name=name)


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).split("\n\n")[0].split("Possible")[0].split())
