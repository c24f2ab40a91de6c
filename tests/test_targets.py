import numpy as np
import pandas as pd
import pytest

from privjax.data.dataset import Dataset
from privjax.data.splits import folds, split


def attribute(values):
    return Dataset.of(np.zeros((len(values), 1)), None, {"a": values}, None).private["a"]


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        pd.Categorical,
        lambda v: np.array(v, object),
        lambda v: np.array(v, object)[:, None],
        lambda v: pd.Series(v, index=[3, 1, 0, 2]),
        lambda v: pd.Series(v, dtype="string"),
    ],
)
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_gap_is_missing_in_every_container(wrap, gap):
    target = attribute(wrap(["b", "b", "a", gap]))
    assert target.codes.tolist() == [1, 1, 0, -1]
    assert target.classes.tolist() == ["a", "b"]


def test_a_continuous_attribute_is_cut_into_equal_ranges():
    target = attribute([*range(100), None])
    assert target.classes.tolist() == ["0 to 19", "20 to 39", "40 to 59", "60 to 79", "80 to 99"]
    assert target.codes.tolist() == [*np.arange(100) // 20, -1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mostly_zero_attribute_still_has_two_classes(sign):
    assert sorted(np.bincount(attribute([0] * 900 + [sign * v for v in range(1, 51)]).codes)) == [
        50,
        900,
    ]


def test_numbers_given_as_categories_are_not_cut():
    assert attribute(pd.Categorical(np.arange(100) % 50)).size == 50


def test_a_pair_is_missing_where_either_part_is():
    targets = Dataset.of(np.zeros((4, 1)), None, {"a": [0, 0, 1, None], "b": [0, 1, 1, 1]}, None)
    assert targets.pairs()["a", "b"].codes.tolist() == [0, 1, 2, -1]


def test_rows_without_a_group_stand_alone():
    assert Dataset.of(np.zeros((4, 1)), None, None, ["p", None, "p", None]).groups.tolist() == [
        0,
        1,
        0,
        2,
    ]


@pytest.mark.parametrize("seed", range(5))
def test_splits_cover_the_rows_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    groups, rows = rng.integers(40, size=300), np.arange(50, 300)
    for parts in (split(rng, rows, groups, 50), folds(rng, rows, groups, 50)):
        assert sorted(np.concatenate(parts)) == rows.tolist()
        assert sum(len(set(groups[part])) for part in parts) == len(set(groups[rows]))
        assert 35 <= len(parts[1]) <= 65
