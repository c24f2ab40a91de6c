"""Every container of a table gives the same features and targets."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import privjax
from privjax.data.dataset import Dataset
from privjax.features.columns import Numbers
from privjax.features.pipeline import Pipeline
from privjax.features.text import Reading
from privjax.fitting.identity import identify_features

RNG = np.random.default_rng(0)
A, (Y, SEX) = RNG.normal(size=30), RNG.integers(2, size=(2, 30))
CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


@pytest.mark.parametrize(
    "names",
    [["at birth"], ["At  Birth "], ["AtBirth"], ["\ufeffat_birth"], ["at birth", "at birth.1"]],
)
def test_a_private_column_is_no_feature_however_it_is_spelled(container, names):
    table = container({"a": A} | dict.fromkeys(names, SEX))
    assert list(Dataset.of(table, Y, {"at birth": SEX}, None).x) == ["a"]


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_columns_that_are_passed_in_another_role_are_no_features(kind):
    make = CONTAINERS[kind]
    table = make({"a": A, "y": Y, "gender": SEX, "person": np.arange(30) // 2})
    for y, private in [
        (table["y"], {"sex": table["gender"]}),
        (make({"y": Y}), make({"gender": SEX})),
    ]:
        dataset = Dataset.of(table, y, private, table["person"])
        assert list(dataset.x) == ["a"]
        arrays = Dataset.of(A[:, None], Y, dict.fromkeys(dataset.private, SEX), np.arange(30) // 2)
        first, second = (
            identify_features(d, np.arange(30), Pipeline.of(d, np.arange(30), Reading(), ""), 0)
            for d in (dataset, arrays)
        )
        assert first == second


def test_two_different_columns_that_go_by_one_role_are_refused(container):
    with pytest.raises(ValueError, match="'sex' and 'Sex' differ"):
        Dataset.of(container({"a": A, "sex": SEX, "Sex": Y}), Y, {"sex": SEX}, None)


def test_the_transformer_gives_no_private_column_to_the_encoder():
    table = pl.DataFrame({"a": A, "sex": SEX})
    encoder = privjax.PrivacyEncoder("original_bert", steps=1).fit(table, Y, private=table["sex"])
    assert [column.name for column in encoder.model_.columns] == ["a"]


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_a_model_of_an_array_reads_a_frame_by_position(kind):
    features = Pipeline([Numbers("x", 2)]).read(CONTAINERS[kind]({"b": A, "a": Y}))
    np.testing.assert_array_equal(features.vectors(), np.c_[A, Y])


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_a_header_with_one_name_twice_is_refused(tmp_path, name):
    frame, path = pd.DataFrame(np.c_[A, SEX, SEX], columns=["a", "sex", "sex"]), tmp_path / name
    if name == "a.parquet":
        pq.write_table(pa.table([A, SEX, SEX], names=list(frame)), path)
    else:
        (frame.to_csv if name == "a.csv" else frame.to_excel)(path, index=False)
    with pytest.raises(ValueError, match="two columns are called 'sex'"):
        privjax.read_table(path, names=["sex"])


@pytest.mark.parametrize(
    "private,name",
    [
        (pd.DataFrame(np.c_[SEX, Y], columns=["status", "status"]), "status"),
        (pa.table([SEX, Y], names=["status", "status"]), "status"),
        ({1: SEX, "1": Y}, "1"),
    ],
)
def test_two_attributes_of_one_name_are_refused(private, name):
    x = A[:, None]
    for call in (
        lambda: privjax.audit(x, private),
        lambda: privjax.fit(x, Y, private),
        lambda: privjax.PrivacyEncoder().fit(x, Y, private=private),
    ):
        with pytest.raises(ValueError, match=f"two columns are called '{name}'"):
            call()


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(30),
        pd.Index([*"abcdefghij", *range(20)]),
        pd.Index(np.arange(30) % 15),
        pd.MultiIndex.from_product([range(10), range(3)]),
    ],
)
def test_the_same_index_in_another_order_is_refused(index):
    table = pd.DataFrame({"a": A, "y": Y, "sex": SEX}, index)
    x, other = table[["a"]], table.sort_values("a")
    for call in (
        lambda: privjax.fit(x, other.y, {"sex": SEX}),
        lambda: privjax.fit(A[:, None], table.y, other[["sex"]]),
        lambda: privjax.fit({"a": table.a}, Y, {"sex": SEX}, groups=other.y),
        lambda: privjax.PrivacyEncoder().fit(x, Y, private=other.sex),
        lambda: privjax.audit(x, {"sex": other.sex}),
        lambda: privjax.audit(x, {"sex": SEX}, x=other),
        lambda: privjax.audit(x, {"sex": SEX}, seen=other.y > 0),
        lambda: Pipeline([Numbers("a", 1), Numbers("y", 1)]).read({"a": table.a, "y": other.y}),
    ):
        with pytest.raises(ValueError, match=r"same index in different orders.*sort_index"):
            call()


def test_rows_go_by_position_if_the_indexes_agree_or_are_unrelated():
    table = pd.DataFrame({"a": A, "y": Y, "sex": SEX}).sort_values("a")
    for sex in (table.sex, table.sex.set_axis(range(100, 130)), pl.Series(table.sex.to_numpy())):
        targets = Dataset.of(table, table.y, {"sex": sex}, None)
        assert targets.private["sex"].codes.tolist() == table.sex.tolist()
