"""The label that `erase` releases."""

import jax
import numpy as np
import pytest

from privjax.data.dataset import Dataset
from privjax.methods.erase.label import fit_rule, released_label
from privjax.methods.erase.probes import Chances


def released(chance, sex, allowance=0.0):
    """The true label, drawn with this `chance`, and the label that would be released."""
    rng = np.random.default_rng(3)
    y, pair = rng.random(len(sex)) < chance, lambda p: np.column_stack([1 - p, p]).astype("f4")
    chances = Chances(pair(chance), [pair(sex)])
    rule = fit_rule(Dataset.of(chance[:, None], y, {"sex": sex}), chances, allowance, seed=0)
    draws = rng.random((len(sex), 1), np.float32)
    return y, np.asarray(released_label(jax.device_put(rule), chances, draws))[:, 1] > 0


def test_a_label_is_randomised_where_that_costs_least():
    """Half of the rows are sure cases, and half are barely decided. Both follow sex."""
    sex, sure = np.arange(40_000) % 2, np.arange(40_000) // 2 % 2
    chance = 0.5 + (2 * sex - 1) * np.where(sure, 0.45, 0.05)
    y, label = released(chance, sex)
    assert (label == sex).mean() == pytest.approx((y == sex).mean(), abs=0.01)
    assert (label == sex)[sure == 1].mean() > 0.999
    # Sampling the label reaches the same floor, and is right for .705 of the rows.
    assert (label == y).mean() == pytest.approx(0.725, abs=0.01)


def test_a_label_that_tells_no_more_than_the_true_one_is_left_alone():
    sex, chance = np.arange(5000) % 2, np.random.default_rng(4).random(5000)
    np.testing.assert_array_equal(released(chance, sex)[1], chance > 0.5)
