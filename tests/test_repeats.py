import numpy as np
import pandas as pd
import pytest

from privjax.data.dataset import Dataset

RNG = np.random.default_rng(0)
VECTORS, SEX = RNG.normal(size=(800, 16)), RNG.integers(2, size=800)
WORDS = RNG.choice(["red", "dress", "was", "too", "long", "fine", "for", "me"], (800, 12))
FORMS = {
    "vectors": VECTORS,
    "two columns": VECTORS[:, :2],
    "bits": RNG.integers(2, size=(800, 64)),
    "texts": np.array([" ".join(words) for words in WORDS]),
    "images": RNG.integers(256, size=(800, 28, 28), dtype=np.uint8),
    "table": pd.DataFrame({"town": WORDS[:, 0], "height": VECTORS[:, 0], "pay": VECTORS[:, 1]}),
}


def joined(x, sex, groups=None):
    return Dataset.of(x, np.arange(len(x)) % 2, {"sex": sex}, groups).for_audit().groups


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("extra", [[7], np.arange(3200) % 800])
def test_repeats_and_nothing_else_share_a_group(form, extra):
    rows = np.random.default_rng(1).permutation(np.r_[:800, extra])
    x = FORMS[form].take(rows, axis=0)
    np.testing.assert_array_equal(joined(x, SEX[rows]), pd.factorize(rows)[0])


def test_a_repeat_joins_the_groups_that_hold_it():
    rows = np.r_[:100, 0, 1]
    groups = joined(VECTORS[rows], SEX[rows], np.arange(102) // 2)
    assert groups.tolist() == [*np.arange(100) // 2, 0, 0]


CELL = RNG.integers(256, size=5000)
BITS = CELL[:, None] >> np.arange(8) & 1


@pytest.mark.parametrize(
    "x,attribute",
    [
        pytest.param(BITS, BITS.sum(axis=1) % 2, id="a quantised code"),
        pytest.param(CELL[:, None], CELL % 2, id="one whole number"),
        pytest.param(VECTORS[CELL % 2], CELL % 2, id="two centroids"),
        pytest.param(VECTORS[CELL], CELL.astype(str).astype(object) + "x", id="a code per class"),
        pytest.param(VECTORS[CELL], RNG.integers(2, size=5000), id="people who differ"),
    ],
)
def test_people_who_coincide_stay_apart(x, attribute):
    np.testing.assert_array_equal(joined(x, attribute), np.arange(5000))


@pytest.mark.parametrize("values_per_group", [1, 2])
def test_an_attribute_that_names_the_groups_is_refused(values_per_group):
    who = np.arange(800) // 80
    with pytest.raises(ValueError, match="each value of 'sex' belongs to one group"):
        joined(VECTORS, who, who // values_per_group)
