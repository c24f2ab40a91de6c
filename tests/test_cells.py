"""How a model reads a cell depends on that cell alone, for every kind of column and container."""

import datetime
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from privjax.cli.inputs import read_features
from privjax.data.images import decode
from privjax.data.table import as_table
from privjax.features.columns import Categories, Numbers
from privjax.features.featurizer import Context
from privjax.features.pipeline import Pipeline
from privjax.features.text import Reading, Words

DAYS = [datetime.datetime(2024, 5, day) for day in (1, 2)]
SPANS = [datetime.timedelta(days) for days in (1, 2)]
# A column as a model has it, cells that it knows, and cells that can change the column's type.
KINDS = {
    "number": (Numbers("c", 1), [1, -3, 2**40 + 1], [2.5, 1e300]),
    "code": (Categories("c", 2, ["1", "2"]), [1, 2], [2.5, None, 1e300, "other", True]),
    "code of 0.1.0": (Categories("c", 2, ["1.0", "2.5"]), [1], [2.5, None]),
    "flag": (Categories("c", 2, ["False", "True"]), [True, False], [None, 1, 0.0]),
    "word": (Categories("c", 2, ["Red", "blue"]), ["Red", "BLUE"], ["red", None, 7, "'a,\n\"b"]),
    "date": (
        Categories("c", 2, ["2024-05-01", "2024-05-02"]),
        DAYS,
        [DAYS[0].replace(hour=9), None],
    ),
    "span": (Categories("c", 2, ["1 days", "2 days"]), SPANS, [SPANS[0] / 7, None]),
    "text": (Words("c", 1, ["1", "2", "0"]), [1, 2], [2.5, None, "good dress"]),
    "long code": (Categories("c", 1, [str(2**60 + 1)]), [2**60 + 1], [None]),
}


def from_file(path, column):
    options = SimpleNamespace(
        data=str(path), decimal=None, date_order=None, columns=[], vectors=None
    )
    return read_features(options, SimpleNamespace(columns=[column]))


def write_json_lines(cells, path):
    path.write_text("\n".join(json.dumps({"c": cell}) for cell in cells))


def frame(cells, dtype=None):
    return pd.DataFrame({"c": pd.Series(cells, dtype=dtype), "n": 0})


CONTAINERS = {
    "list": lambda cells: {"c": cells},
    "objects": lambda cells: {"c": np.array(cells, object)},
    "pandas": frame,
    "nullable": lambda cells: frame(cells).convert_dtypes(),
    "categorical": lambda cells: frame(cells).astype("category"),
    "polars": lambda cells: pl.from_arrow(pa.table({"c": cells})),
    "arrow": lambda cells: pa.table({"c": cells}),
}
FILES = {
    "a.csv": lambda cells, path: frame(cells).to_csv(path, index=False),
    "a.xlsx": lambda cells, path: frame(cells).to_excel(path, index=False),
    "a.jsonl": write_json_lines,
    "a.parquet": lambda cells, path: pq.write_table(pa.table({"c": cells}), path),
}
# These have lost what a cell was before privjax sees it, or cannot hold it.
LOSSY = {
    "long code": {"pandas", "nullable", "categorical", "a.csv", "a.xlsx"},
    "flag": {"categorical"},
    "text": {"a.csv"},
    "date": {"a.jsonl"},
    "span": {"a.jsonl", "a.xlsx"},
}


@pytest.mark.parametrize(
    "kind,container",
    [(k, c) for k in KINDS for c in CONTAINERS | FILES if c not in LOSSY.get(k, ())],
)
def test_no_row_changes_how_another_is_read(kind, container, tmp_path):
    (column, known, odd), rng = KINDS[kind], np.random.default_rng(0)

    def rows(table):
        features = Pipeline([column]).read(table)
        return np.c_[features.vectors(), features.row_hash]

    def held(cells):
        if container in CONTAINERS:
            return CONTAINERS[container](cells)
        FILES[container](cells, tmp_path / container)
        return from_file(tmp_path / container, column)

    cells = [known[index] for index in rng.permutation(6) % len(known)]
    alone = np.concatenate([rows({"c": [cell]}) for cell in cells])
    assert alone.any(axis=1).all()
    for cell in odd:
        at = rng.integers(len(cells))
        edited = [*cells[:at], cell, *cells[at:]]
        try:
            table = held(edited)
        except (pa.ArrowException, OverflowError):  # A typed column does not take this cell.
            continue
        np.testing.assert_array_equal(np.delete(rows(table), at, axis=0), alone)


def test_no_image_changes_how_another_is_read():
    rng = np.random.default_rng(0)
    grey = rng.integers(256, size=(28, 28), dtype=np.uint8)
    for other in (rng.random((28, 28)), rng.integers(256, size=(9, 9, 3)), grey.astype("u2")):
        for channels in (1, 3):
            pixels = decode(as_table({"c": [other, grey]})["c"], channels)
            np.testing.assert_array_equal(pixels[1:], decode(grey[None], channels))


def test_no_text_changes_the_tokens_of_another(tiny_bert):
    column = Reading("token").column("c", [], str(tiny_bert))
    first, second = (column.transform(pd.Series([1, other]), Context()).x for other in (2, 2.5))
    assert first.lengths[0] == second.lengths[0] == 3
