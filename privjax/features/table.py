"""Whatever users pass as `x`: first as named columns, then as the rows that an encoder takes."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privjax.data import rows as lazy
from privjax.data.cells import respelled
from privjax.data.containers import as_column, check_row_order, columns_of, is_frame, is_table
from privjax.data.roles import feature_columns
from privjax.data.rows import MEMORY_BYTES, Lazy, Matrix, allocate, blocks
from privjax.features.columns import Column
from privjax.features.images import Images, looks_like_images
from privjax.features.sequences import Sequences
from privjax.features.text import Sentences, Tokens, Words, text_marks
from privjax.progress import progress_bar

Table = dict[str, Any]
Vectors = Column | Sentences | Images
AnyColumn = Vectors | Tokens | Words
Cache = Callable[[str, Callable[[], Any]], Any]

MAX_WIDTH = 100_000
_COSTLY_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Features:
    """Rows of features.

    Attributes:
      marks: two words per row that stand for its texts. An embedding's last digits depend on its
        batch, so the release's noise is fixed by these instead.
    """

    x: Matrix | Sequences
    marks: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> "Features":
        return Features(lazy.take(self.x, rows), self.marks[rows])

    def vectors(self) -> np.ndarray:
        """In memory, as the audit's control."""
        return self.x.pooled() if isinstance(self.x, Sequences) else self.x[:]


def as_table(x: Any, roles: Collection[str] = (), name: str = "x") -> Table:
    """A table's features, given the names of other `roles`, or anything else as one column."""
    if not is_table(x):
        return {str(getattr(x, "name", None) or name): _lone_column(x, name)}
    table = {key: _indexable(values) for key, values in columns_of(x).items()}
    if not (table := feature_columns(table, roles)):
        raise ValueError("no feature columns are left besides the label, attributes and groups")
    return table


def count_rows(table: Table) -> int:
    if len(lengths := set(map(len, table.values()))) > 1:
        raise ValueError(f"the feature columns differ in length: {sorted(lengths)}")
    return lengths.pop()


def select(columns: Sequence[AnyColumn], x: Any) -> tuple[Sequence[AnyColumn], Table]:
    """The part of `x` that a model with `columns` reads, and the columns to read it by."""
    check_row_order(x=x)
    if is_table(x):
        table = respelled(as_table(x), [column.name for column in columns])
        if not (missing := [column.name for column in columns if column.name not in table]):
            return columns, {column.name: table[column.name] for column in columns}
        if missing != ["x"] or len(columns) > 1 or not is_frame(x):
            raise ValueError(f"the data lacks the feature columns {', '.join(map(repr, missing))}")
        x = x if isinstance(x, pd.DataFrame) else pd.DataFrame(columns_of(x))
        x = x.to_numpy() if isinstance(columns[0], Column) else x.squeeze(axis="columns")
    if len(columns) == 1 and not isinstance(columns[0], Column):
        return columns, {columns[0].name: _indexable(x)}
    numeric = [c for c in columns if isinstance(c, Column) and c.categories is None]
    if len(numeric) < len(columns):
        raise ValueError("the model has categorical columns, so x must be a table, not an array")
    whole = Column(numeric[0].name if len(numeric) == 1 else "x", sum(c.width for c in numeric))
    return [whole], {whole.name: _matrix(x, whole.name)}


def read(
    columns: Sequence[AnyColumn],
    table: Table,
    progress: bool = False,
    cached: Cache = lambda name, compute: compute(),
) -> Features:
    """Run text and image models over all rows, once. The rest is read when rows are indexed."""
    count = count_rows(table)
    marks = np.broadcast_to(np.uint32(0), (count, 2))
    for column in columns:
        if isinstance(column, Sentences | Tokens | Words):
            marks = 31 * marks + text_marks(table[column.name])
        if isinstance(column, Tokens | Words):
            return Features(column.sequences(table[column.name], progress), marks)

    plain: list[tuple[Column, Any]] = []
    for index, column in enumerate(columns):
        assert isinstance(column, Vectors)
        values = table[column.name]
        if not isinstance(column, Column):
            values = _costly(column, values, progress, f"column {index}", cached)
            column = Column(column.name, column.width)
        plain.append((column, values))
    if (width := sum(column.width for column, _ in plain)) > MAX_WIDTH:
        raise ValueError(f"a row has {width:,} features, and the limit is {MAX_WIDTH:,}")

    def gather(rows: np.ndarray) -> np.ndarray:
        start = int(rows[0]) if len(rows) else 0
        run = len(rows) > 0 and rows[-1] - start == len(rows) - 1 and (np.diff(rows) == 1).all()
        which = slice(start, start + len(rows)) if run else rows
        parts = [column.matrix(rows_of(values, which), start) for column, values in plain]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    return Features(Lazy(gather, (count, width)), marks)


def settle(features: Features, table: Table) -> Features:
    """Checked, and in memory for training unless the rows are many and would have to be copied."""
    if not isinstance(x := features.x, Lazy):
        return features
    held = all(type(values) is np.ndarray and values.ndim == 2 for values in table.values())
    if held or 4 * np.prod(x.shape) <= MEMORY_BYTES:
        return Features(x[:], features.marks)
    for _ in blocks(x):  # A bad value is found now, and under its own row number.
        pass
    return features


def to_matrix(x: Any, roles: Collection[str] = (), name: str = "x") -> np.ndarray:
    """An array, or a table of numbers and categories, as a checked matrix."""
    table = as_table(x if is_table(x) else _matrix(x, name), roles, name)
    return read([Column.of(*item) for item in table.items()], table).vectors()


def feature_names(column: Vectors) -> list[str]:
    if isinstance(column, Column) and column.categories is not None:
        return [f"{column.name}={category}" for category in column.categories]
    names = [f"{column.name}[{i}]" for i in range(column.width)]
    return [column.name] if column.width == 1 else names


def rows_of(values: Any, rows: slice | np.ndarray) -> Any:
    return values.iloc[rows] if isinstance(values, pd.Series) else values[rows]


def _costly(
    column: Sentences | Images, values: Any, progress: bool, name: str, cached: Cache
) -> np.ndarray:
    matrix = allocate((len(values), column.width), np.float32)
    with progress_bar(f"read {column.name}", len(values), progress) as bar:
        for start in range(0, len(values), _COSTLY_ROWS):
            part = rows_of(values, rows := slice(start, start + _COSTLY_ROWS))
            matrix[rows] = cached(f"{name} {start}", lambda p=part, s=start: column.matrix(p, s))  # type: ignore[misc]
            bar.update(len(part))
    return matrix


def _lone_column(x: Any, name: str) -> Any:
    x = _indexable(x)
    is_text = x.ndim == 1 and pd.api.types.infer_dtype(x, skipna=True) == "string"
    return x if is_text or looks_like_images(x) else _matrix(x, name)


def _indexable(values: Any) -> Any:
    """A series or an array. The cells of a flat list keep their own types."""
    if isinstance(values, str | bytes) or np.isscalar(values) or values is None:
        raise ValueError(f"x must have one entry per row; got a single {type(values).__name__}")
    if isinstance(values := as_column(values), pd.Series | np.ndarray):
        return values
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, list | tuple):
        nested = len(values) and isinstance(values[0], list | tuple | np.ndarray)
        if not nested or np.ndim(values[0]) > 1:
            return pd.Series(np.fromiter(values, object, len(values)))
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def _matrix(x: Any, name: str) -> np.ndarray:
    x = x.toarray() if hasattr(x, "toarray") else np.asanyarray(x)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}")
    return x
