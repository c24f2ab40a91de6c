"""Encodings whose true leak is known, and what the audit must say of them."""

import numpy as np
import pandas as pd
import pytest

import privjax
from experiments.calibration import population
from privjax.audits.leak import Measure

ROWS = 5000


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def noise(rng, rows=ROWS):
    return rng.normal(size=(rows, 4))


def test_a_few_people_who_are_exposed_count_though_the_average_is_safe(rng):
    z, sex = noise(rng), rng.choice(["f", "m"], ROWS)
    z[np.flatnonzero(sex == "f")[:50]] += 4
    report = privjax.audit(z, {"sex": sex})
    leak = report.private["sex"]
    assert leak.excess < 0.03
    assert (leak.finding.measure, leak.curve.subgroup) == (Measure.TPR, "f")
    assert leak.classes["f"].tpr == pytest.approx(0.03, abs=0.01)
    assert [each.verdict == "leaks" for each in leak.classes.values()] == [True, False]
    assert report.summary.startswith("Leaks:")
    assert "of people whose sex is f" in report.summary


def test_those_whom_the_label_exposes_are_the_floor(rng):
    z, sex = noise(rng), rng.integers(2, size=ROWS)
    pregnant = (sex == 1) & (rng.random(ROWS) < 0.2)
    z[:, 0] += 12 * pregnant
    assert privjax.audit(z, {"sex": sex}).verdict == "leaks"
    leak = privjax.audit(z, {"sex": sex}, pregnant).private["sex"]
    assert leak.classes["1"].tpr_floor == pytest.approx(0.21, abs=0.02)
    assert leak.verdict == "hidden"


@pytest.mark.parametrize("sign,words", [(1, "or more"), (-1, "or less")])
def test_either_tail_of_a_number_counts(rng, sign, words):
    z, age = noise(rng), rng.normal(48, 16, ROWS).round()
    z[:, 0] += 4 * (sign * (age - 48) > 35)
    leak = privjax.audit(z, {"age": age}).private["age"]
    assert leak.excess < 0.03
    assert leak.verdict == "leaks"
    assert leak.finding.subgroup.endswith(words)


def test_a_date_is_attacked_as_a_number(rng):
    z, days = noise(rng), rng.integers(20_000, size=ROWS)
    z[:, 0] += 0.15 * days / days.std()
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(days, "D")
    leak = privjax.audit(z, {"born": born}).private["born"]
    assert leak.correlation.value == pytest.approx(0.15, abs=0.04)
    assert leak.verdict == "leaks"


def test_a_number_that_is_not_there_is_hidden(rng):
    assert privjax.audit(noise(rng), {"age": rng.normal(size=ROWS)}).verdict == "hidden"


def test_training_rows_that_mirror_each_other_leak(rng):
    x, sex, seen = rng.normal(size=(2000, 300)), np.arange(2000) % 2, np.arange(2000) < 1000
    gap = (x[seen] - x[seen].mean(axis=0)).T @ (sex[seen] - 0.5)
    read = np.linalg.solve(np.cov(x[seen].T), gap)
    z = x - np.outer(x @ read, gap) / (gap @ read)
    report = privjax.audit(z, {"sex": sex}, seen=seen)
    assert report.leaks == ["sex, on training rows"]
    assert report.training["sex, on training rows"].attacker.endswith("reversed")
    assert "Do not hand those rows over" in report.summary


def test_mirrored_rows_leak_also_where_nobody_says_that_they_are_training_rows(rng):
    x, sex = rng.normal(size=(600, 300)), np.arange(600) % 2
    z = x - np.array([x[sex == value].mean(axis=0) for value in (0, 1)])[sex]
    assert privjax.audit(z, {"sex": sex}).private["sex"].attacker == "linear, reversed"


def test_every_person_is_scored_and_counts_once(rng):
    person = np.arange(ROWS) // 100
    z, sex = noise(rng), person % 2
    report = privjax.audit(z + 0.2 * sex[:, None], {"sex": sex}, groups=person)
    together = report.combined["sex, a group's rows together"]
    assert (together.rows, together.verdict) == (50, "leaks")

    report = privjax.audit(z, {"sex": sex}, groups=person)
    assert report.verdict == "too few rows"
    assert np.ptp(report.combined["sex, a group's rows together"].interval) > 0.2


def test_noise_in_large_unequal_groups_reads_as_chance(rng):
    person = rng.choice(24, ROWS, p=rng.dirichlet(np.ones(24)))
    report = privjax.audit(noise(rng), {"class": person % 3}, groups=person)
    assert report.private["class"].excess < 0.04
    assert not report.leaks


def test_a_few_people_who_are_all_guessed_right_prove_nothing(rng):
    person = np.arange(ROWS) * 8 // ROWS
    z = noise(rng) + 9 * (person % 2)[:, None]
    report = privjax.audit(z, {"sex": person % 2}, groups=person)
    assert report.private["sex"].balanced_accuracy > 0.99
    assert report.verdict == "too few rows"


@pytest.mark.parametrize("blur", [0, 0.01])
def test_repeated_rows_do_not_pass_for_a_leak(rng, blur):
    """With a blur, only the raw features show which rows are repeats."""
    rows = np.arange(ROWS) % 500
    x, (y, sex) = noise(rng)[rows], rng.integers(2, size=(2, 500))[:, rows]
    report = privjax.audit(x + blur * noise(rng), {"sex": sex}, y, x=x if blur else None)
    assert report.task.accuracy < 0.6
    assert (report.private["sex"].people, report.leaks) == (500, [])


def test_people_who_coincide_are_looked_up(rng):
    cell = rng.integers(1000, size=ROWS)
    sex = (cell % 2) ^ (rng.random(ROWS) < 0.2)
    leak = privjax.audit(noise(rng)[cell], {"sex": sex}).private["sex"]
    assert (leak.verdict, leak.attacker) == ("leaks", "neighbours")


def test_leaking_more_than_the_input_is_called_so_and_as_much_is_not(rng):
    x = noise(rng)
    private = {"secret": np.floor(3 * x[:, 0]) % 2}
    assert not privjax.audit(x, private, x=x).private["secret"].exceeds_input
    report = privjax.audit(x, private, x=noise(rng))
    assert "leaks more than its input" in str(report)
    assert "either" not in str(report)


def test_a_total_leak_needs_few_rows(rng):
    sex = np.arange(48) % 2
    assert privjax.audit(noise(rng, 48) + 9 * sex[:, None], {"sex": sex}).verdict == "leaks"


def test_as_many_people_as_are_asked_for_decide_it(rng):
    z, sex = noise(rng, 20_000), rng.integers(2, size=20_000)
    report = privjax.audit(z[:600], {"sex": sex[:600]})
    assert f"about {report.people_needed:,} more people" in report.summary
    assert 1000 < (rows := 600 + report.people_needed) < 20_000
    assert privjax.audit(z[:rows], {"sex": sex[:rows]}).verdict == "hidden"


def test_a_class_of_few_people_keeps_the_verdict_open(rng):
    sex = np.where(np.arange(ROWS) < 8, "x", rng.choice(["f", "m"], ROWS))
    report = privjax.audit(noise(rng), {"sex": sex})
    assert report.verdict == "too few rows"
    assert "whose sex is x are scarcest" in report.summary


@pytest.mark.parametrize("classes,seed", [(2, 0), (3, 1)])
def test_the_calibrations_average_leak_is_five_points(classes, seed, monkeypatch):
    monkeypatch.setattr("experiments.calibration.PEOPLE", [400_000])
    monkeypatch.setattr("experiments.calibration.WIDTHS", [2])
    monkeypatch.setattr("experiments.calibration.SHARES", [np.ones(classes) / classes])
    drawn = population("average", False, seed)
    z, secret = drawn["z"], drawn["private"]["secret"]
    last = secret == classes - 1
    near, far = z[last].mean(axis=0), z[~last].mean(axis=0)
    guess = np.where((z - (near + far) / 2) @ (near - far) > 0, classes - 1, 0)
    gain = privjax.metrics.balanced_accuracy(guess, secret) - 1 / classes
    assert gain == pytest.approx(0.05, abs=0.004)
