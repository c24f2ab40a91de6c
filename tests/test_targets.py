import numpy as np
import pandas as pd
import pytest

from privjax.data.dataset import Dataset
from privjax.data.splits import split, thin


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


def test_a_number_keeps_its_rank_and_both_tails():
    target = attribute([*range(100), None]).take(np.arange(1, 101))
    assert target.tails.classes.tolist() == ["1 or less", "between", "98 or more"]
    assert target.tails.codes.tolist() == [0, *[1] * 96, 2, 2, -1]
    np.testing.assert_allclose(target.soft_labels[-1][:, 1], [*np.arange(1.5, 100) / 100, 0])


DAYS = pd.Series(pd.date_range("1950-01-20", periods=1200, freq="9D")).sample(
    frac=1, random_state=0
)


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days,
        lambda days: days.to_numpy("datetime64[D]"),
        lambda days: days.dt.date.tolist(),
        lambda days: days.dt.tz_localize("Etc/GMT+3"),
        lambda days: days.dt.to_period("D"),
        lambda days: days.astype("date32[pyarrow]"),
        lambda days: days - days.min(),
        *(
            lambda days, form=form: days.dt.strftime(form)
            for form in (
                "%F",
                "%FT%TZ",
                "%d/%m/%Y",
                "%m/%d/%Y",
                "%d.%m.%Y",
                "%d %b %Y",
                "%B %d, %Y",
            )
        ),
    ],
)
def test_dates_are_ordered_however_they_are_written(spell):
    target = attribute(spell(DAYS))
    np.testing.assert_allclose(target.rank, (DAYS.rank() - 0.5) / len(DAYS))
    assert target.size == 5


def test_a_range_of_dates_is_named_by_them_and_a_gap_is_missing():
    target = attribute([*DAYS.dt.strftime("%F"), None])
    assert target.classes[0] == "1950-01-20 to 1955-12-11"
    assert target.codes[-1] == -1


@pytest.mark.parametrize("form", ["ward {}", "{0}-{0}", "1.2.{}", "May {}x"])
def test_codes_that_resemble_dates_stay_classes(form):
    assert attribute([form.format(number) for number in range(30)]).size == 30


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
    parts = split(rng, rows, groups, 50)
    assert sorted(np.concatenate(parts)) == rows.tolist()
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups[rows]))
    assert 35 <= len(parts[1]) <= 65


@pytest.mark.parametrize(
    "size,people,each", [(500, 4, 125), (20, 50, 10), (4, 125, 4), (1, 500, 1)]
)
def test_thinning_keeps_people_before_it_keeps_more_than_ten_of_their_rows(size, people, each):
    groups = np.arange(2000) // size
    counts = np.bincount(groups[thin(np.random.default_rng(0), np.arange(2000), groups, 500)])
    assert counts[counts > 0].tolist() == [each] * people
