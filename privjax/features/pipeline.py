"""From a user's rows to what an encoder takes: each column's features, side by side and scaled."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privjax import sharding
from privjax.data import rows
from privjax.data.cells import respelled
from privjax.data.containers import check_row_order, columns_of, is_frame, is_table
from privjax.data.dataset import Dataset
from privjax.data.kinds import check_width, surveyed
from privjax.data.rows import MEMORY_BYTES
from privjax.data.scaling import Scaler
from privjax.data.sequences import Sequences
from privjax.data.table import (
    AllColumns,
    Table,
    as_matrix,
    as_table,
    count_rows,
    indexable,
    rows_of,
)
from privjax.data.vectors import stacked
from privjax.features.columns import (
    Categories,
    HashedCategories,
    Numbers,
    Times,
    plain_column,
)
from privjax.features.featurizer import Context, Features, Featurizer
from privjax.features.images import Images
from privjax.features.text import Reading, Sentences, Tokens, Words
from privjax.training.trainer import Trainer

_PLAIN = Numbers, Times, Categories, HashedCategories
KINDS = {kind.KIND: kind for kind in (*_PLAIN, Sentences, Tokens, Words, Images)}
_DEFAULT = Context()


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """A featurizer for each column, and the scaling of their features unless they are sequences."""

    columns: list[Featurizer]
    scaler: Scaler | None = None

    @classmethod
    def of(
        cls, dataset: Dataset, train: np.ndarray, reading: Reading, text_model: str
    ) -> "Pipeline":
        """How each column is to be read. Word statistics come from the rows `train` alone."""

        def column(name: str, values: Any) -> Featurizer:
            if name in dataset.text:
                return reading.column(name, rows_of(values, train), text_model)
            return (
                Images.of(name, values, train)
                if name in dataset.image
                else plain_column(name, values, train)
            )

        columns = [column(*item) for item in dataset.x.items()]
        check_width(sum(each.width for each in columns))
        return cls(columns)

    def fit(
        self, dataset: Dataset, train: np.ndarray, trainer: Trainer
    ) -> tuple["Pipeline", Dataset, Dataset]:
        """The fitted pipeline, all rows' features, and the scaled features of the rows `train`."""
        columns = [column.fit(dataset, train, trainer) for column in self.columns]
        features = read(columns, dataset.x, Context(trainer.progress, trainer.checkpoints.cached))
        if isinstance(x := features.x, Sequences):
            return Pipeline(columns), dataset.with_rows(features), dataset.with_rows(x).take(train)
        if 4 * math.prod(x.shape) <= MEMORY_BYTES:
            features = Features(x[:], features.row_hash)
        pipeline, training = Pipeline(columns).fit_scaler(features, dataset, train)
        return pipeline, dataset.with_rows(features), training

    def fit_scaler(
        self, features: Features, dataset: Dataset, train: np.ndarray
    ) -> tuple["Pipeline", Dataset]:
        """The pipeline with its scaling, and the scaled features of the rows `train`."""
        # Rows stream if they are many and are not in memory already, or if a device lacks room.
        x, size = features.x, 4 * math.prod(features.x.shape)
        held = all(type(v) is np.ndarray and v.ndim == 2 for v in dataset.x.values())
        streams = (size > MEMORY_BYTES and not held) or not sharding.have_room(size)
        training = dataset.with_rows(rows.Lazy(x.__getitem__, x.shape))
        training = training if len(train) == len(dataset) else training.take(train)
        scaler = Scaler.tempered(training.x)
        if not scaler.spread.any():
            raise ValueError("every feature is constant, so there is nothing to encode")
        scaled = rows.mapped(scaler.apply, training.x)
        training = training.with_rows(scaled if streams else rows.in_memory(scaled))
        training = dataclasses.replace(training, scaler=scaler if len(self.columns) == 1 else None)
        return Pipeline(self.columns, scaler), training

    def read(self, x: Any, context: Context = _DEFAULT) -> Features:
        """The unscaled features of new rows, in any container."""
        return read(*self._select(x), context)

    def scale(self, x: Any) -> Any:
        assert self.scaler
        with np.errstate(over="ignore"):
            return self.scaler.apply(x)

    def restore(self, scaled: Any) -> Any:
        """In the user's units, and without the indicators of what is missing."""
        assert self.scaler
        indicators = np.concatenate([column.indicators for column in self.columns])
        x = self.scaler.invert(scaled)
        return x[:, np.flatnonzero(~indicators)] if indicators.any() else x

    @property
    def hashed(self) -> np.ndarray | None:
        """Which features help to fix a row's noise, beside its `row_hash`, if any do."""
        hashed = [not column.hashes_cells for column in self.columns]
        return np.repeat(hashed, [c.width for c in self.columns]) if any(hashed) else None

    def _select(self, x: Any) -> tuple[Sequence[Featurizer], Table]:
        """The part of `x` that is read, and the featurizers to read it by."""
        check_row_order(x=x)
        columns, kinds = self.columns, {type(column) for column in self.columns}
        if is_table(x):
            table = respelled(as_table(x), [column.name for column in columns])
            if not (missing := [column.name for column in columns if column.name not in table]):
                return columns, {column.name: table[column.name] for column in columns}
            if missing != ["x"] or len(columns) > 1 or not is_frame(x):
                names = ", ".join(map(repr, missing))
                raise ValueError(f"the data lacks the feature columns {names}")
            x = x if isinstance(x, pd.DataFrame) else pd.DataFrame(columns_of(x))
            x = x.squeeze(axis="columns")
            if x.ndim > 1:
                x = x.to_numpy()
            elif kinds == {Numbers} and (x := stacked(x)).ndim == 1:
                x = x.to_numpy()[:, None]
        if kinds == {Numbers}:
            name = columns[0].name if len(columns) == 1 else "x"
            return [Numbers.joined(name, columns)], {name: as_matrix(x, name)}
        if len(columns) > 1 or kinds <= set(_PLAIN):
            raise ValueError(
                "the model has categorical columns or dates, so x must be a table, not an array"
            )
        return columns, {columns[0].name: indexable(x)}


def read(columns: Sequence[Featurizer], table: Table, context: Context = _DEFAULT) -> Features:
    """Networks run over all rows, once. The rest is read when rows are indexed."""
    count, parts = count_rows(table), list[Any]()
    check_width(width := sum(column.width for column in columns))
    row_hash = np.broadcast_to(np.uint32(0), (count, 2))
    for index, column in enumerate(columns):

        def cached(start: int, compute: Any, index: int = index) -> Any:
            return context.cached(f"column {index} {start}", compute)

        features = column.transform(table[column.name], context._replace(cached=cached))
        row_hash = 31 * row_hash + features.row_hash if column.hashes_cells else row_hash
        parts.append(features.x)
    joined = rows.Lazy(lambda which: np.hstack([part[which] for part in parts]), (count, width))
    return Features(parts[0] if len(parts) == 1 else joined, row_hash)


def to_matrix(
    x: Any, roles: Collection[str] = (), name: str = "x", lenient: bool = False
) -> np.ndarray:
    """An array or a table as a checked matrix. If `lenient`, it is read as `fit` would read it."""
    table = as_table(x if is_table(x) else as_matrix(x, name), roles, name)
    table, kinds = surveyed(table, (), chosen=not (lenient and isinstance(x, AllColumns)))
    train = np.arange(count_rows(table)) if lenient else None
    usable = [key for key in table if kinds[key].is_feature or not lenient] or list(table)
    return read([plain_column(key, table[key], train) for key in usable], table).vectors()
