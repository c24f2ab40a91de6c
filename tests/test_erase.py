"""Each claim is checked on rows that `fit` never saw, beside an attack on raw rows that works."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

import privjax
from privjax.methods import erase

TOY_ROWS = 7000
SEEN = np.arange(TOY_ROWS) < 4500


def fit_and_audit(x, y, private, known=None, **settings):
    known = {name: values[SEEN] for name, values in (known or private).items()}
    label = None if y is None else y[SEEN]
    model = privjax.fit(x[SEEN], label, known, method=erase(**settings), audit=False)
    z = model.transform(x)
    return z, privjax.audit(z, private, y, x=x, seen=SEEN)


def explained(z, value):
    return cross_val_score(LinearRegression(), z[~SEEN], value[~SEEN]).mean()


def assert_hidden(report, margin=0.04):
    for leak in report.private.values():
        assert leak.raw > leak.floor + 0.25
    assert max(leak.excess for leak in report.attacks.values()) < margin


@pytest.fixture(scope="module")
def default(toy):
    return fit_and_audit(toy.x, toy.y, toy.private)


def test_hides_two_attributes_and_keeps_the_task_and_a_side_factor(toy, default):
    z, report = default
    assert_hidden(report)
    assert report.task.accuracy > report.raw_task.accuracy - 0.01
    assert explained(z, toy.side) > 0.6


def test_a_larger_allowance_keeps_more(toy, default):
    loose = fit_and_audit(toy.x, toy.y, toy.private, allowance=0.3)[0]
    assert explained(loose, toy.side) > explained(default[0], toy.side) + 0.03


def test_works_without_a_label(toy):
    z, report = fit_and_audit(toy.x, None, toy.private)
    assert_hidden(report)
    assert explained(z, toy.y) > 0.7


def test_hides_a_continuous_attribute(toy):
    age = 40 + 12 * toy.side
    z, report = fit_and_audit(toy.x, toy.y, {"age": age})
    assert_hidden(report)
    assert explained(z, age) < 0.02


def test_hides_an_attribute_known_on_a_tenth_of_the_rows(toy):
    tenth = np.where(np.arange(TOY_ROWS) % 10 == 0, toy.sex, np.nan)
    assert_hidden(fit_and_audit(toy.x, toy.y, {"sex": toy.sex}, known={"sex": tenth})[1])


def test_hides_a_combination_that_neither_attribute_shows(toy):
    other = toy.sex ^ (toy.region == 0) ^ (np.arange(TOY_ROWS) % 2)
    private = {"a": np.arange(TOY_ROWS) % 2, "b": other}
    assert privjax.audit(toy.x, private).leaks == ["a × b"]
    _, report = fit_and_audit(toy.x, toy.y, private)
    assert report.combined["a × b"].excess < 0.04


def test_hides_from_neighbours_what_small_clusters_give_away():
    rng = np.random.default_rng(0)
    cluster = rng.integers(100, size=TOY_ROWS)
    x = rng.normal(size=(100, 16))[cluster] + 0.05 * rng.normal(size=(TOY_ROWS, 16))
    secret = (cluster % 2) ^ (rng.random(TOY_ROWS) < 0.1)
    assert_hidden(fit_and_audit(x, None, {"secret": secret})[1], margin=0.06)


@pytest.fixture(scope="module")
def tied(toy):
    """A label that agrees with sex on 80% of rows, and that only sex predicts."""
    return toy.sex ^ (np.random.default_rng(1).random(TOY_ROWS) < 0.2)


def test_a_predicted_label_may_not_reveal_more_than_the_true_one(toy, tied):
    leak = fit_and_audit(toy.x, tied, {"sex": toy.sex})[1].private["sex"]
    assert leak.raw > 0.98
    assert leak.excess < 0.06


def test_the_dial_goes_below_the_floor_at_a_cost_to_the_task(toy, tied):
    report = fit_and_audit(toy.x, tied, {"sex": toy.sex}, allowance=-0.2)[1]
    assert report.private["sex"].excess < -0.13
    assert report.task.accuracy < report.raw_task.accuracy - 0.1


@pytest.mark.parametrize("rows", [4, 30])
def test_tiny_data_fits_and_the_report_admits_it(toy, rows):
    label, sex = np.arange(rows) // 2 % 2, np.arange(rows) % 2
    model = privjax.fit(toy.x[:rows], label, {"sex": sex}, steps=50)
    assert "too few rows to tell" in str(model.report)
