"""What holds for every person and every release of the default method. Each has a control."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize, scale

import privjax
from privjax.methods import erase
from privjax.methods.erase.pooling import safe_width

FIT, LEARN, SCORE = slice(10_000), slice(10_000, 110_000), slice(110_000, None)


def best_auc(z, secret, learn=LEARN, score=SCORE):
    """The attackers know the method. It matches means first, so they get squares and lengths."""
    z = scale(z.astype(float))
    z = np.column_stack([z, z**2, np.linalg.norm(z, axis=1)])
    models = LogisticRegression(max_iter=60), HistGradientBoostingClassifier(max_iter=30)
    guesses = (m.fit(z[learn], secret[learn]).predict_proba(z[score])[:, 1] for m in models)
    return max(roc_auc_score(secret[score], guess) for guess in guesses)


@pytest.fixture(scope="module")
def people():
    rng, rows = np.random.default_rng(3), 134_000
    y, x = rng.integers(2, size=rows), rng.normal(size=(rows, 12)).astype("f4")
    sex, ill, age = rng.integers(2, size=rows), rng.random(rows) < 0.02, rng.normal(48, 16, rows)
    x[:, 0] += 3 * y
    x[:, 1] += 1.5 * sex
    x[:, 2:4] += 2.5 * ill[:, None]
    x[:, 4:6] *= 1 + ill[:, None]
    x[:, 6] += (age - 48) / 8
    x[:, 7] += 5 * (age > 81)
    table = pd.DataFrame(x).add_prefix("c")
    private = {"sex": sex[FIT], "ill": ill[FIT], "age": age[FIT]}
    model = privjax.fit(table[FIT], y[FIT], private, audit=False)
    secrets = {"sex": sex, "ill": ill, "oldest": age > 81}
    return SimpleNamespace(x=x, table=table, model=model, z=model.transform(table), **secrets)


@pytest.mark.parametrize("name", ["ill", "oldest"])
def test_two_percent_of_the_people_stay_hidden(people, name):
    secret, few = getattr(people, name), slice(10_000, 18_000)
    assert best_auc(people.x, secret, learn=few) > 0.9
    assert best_auc(people.z, secret, learn=few) < 0.58


@pytest.mark.parametrize("name,bound", [("sex", 0.55), ("oldest", 0.58), ("ill", 0.58)])
def test_ten_times_as_many_labelled_releases_gain_little(people, name, bound):
    """These attackers have 2,000 of the ill, and the fit had 200."""
    secret = getattr(people, name)
    assert best_auc(people.x, secret, learn=FIT) > 0.8
    assert best_auc(people.z, secret) < bound


def test_a_column_in_other_units_is_refused_by_name(people):
    with pytest.raises(ValueError, match=r"of the values of 'c1' lie outside.*other units"):
        people.model.transform(people.table[SCORE].assign(c1=lambda t: 10 * t.c1))


def test_rows_far_from_the_training_rows_are_not_passed_through(people):
    far = people.table[SCORE].assign(c8=lambda t: t.c8 + 40 + 20 * people.sex[SCORE])
    far["c9"] += 2 * people.sex[SCORE]
    halves = {"learn": slice(12_000), "score": slice(12_000, None)}
    assert best_auc(far.to_numpy(), people.sex[SCORE], **halves) > 0.99
    assert (
        best_auc(people.model.transform(far, allow_leak=True), people.sex[SCORE], **halves) < 0.53
    )
    assert people.model.transform(far[:1]).shape == (1, people.z.shape[1])


@pytest.fixture(scope="module")
def authors():
    """Ten vectors by each author, with topics that lean to one sex and a mean that is not zero."""
    rng, count = np.random.default_rng(4), 2400
    sex, author = rng.integers(2, size=count), np.arange(10 * count) // 10
    topic = (
        2 * rng.integers(20, size=len(author)) + sex[author] + (rng.random(len(author)) < 0.2)
    ) % 40
    x = (
        rng.normal(size=(40, 96))[topic]
        + rng.normal(size=(len(author), 96)) / np.arange(1, 97) ** 0.2
    )
    x = (0.05 * (x + 0.3 * rng.normal(size=(count, 96))[author] + 0.5)).astype("f4")
    seen, method = author < 1000, erase(keep_space=True)
    known = {"sex": sex[author][seen]}
    model = privjax.fit(x[seen], None, known, groups=author[seen], method=method, audit=False)
    z = model.transform(x)
    return SimpleNamespace(x=x, z=z, sex=sex, author=author, topic=topic, seen=seen, model=model)


def test_a_persons_rows_together_stay_hidden(authors):
    new, sex = ~authors.seen, authors.sex[authors.author]

    def pooled(z):
        report = privjax.audit(z[new], {"sex": sex[new]}, groups=authors.author[new])
        [leak] = report.combined.values()
        return leak.balanced_accuracy

    assert pooled(authors.x) > 0.65
    assert pooled(authors.z) < 0.57


def test_keep_space_serves_raw_queries_and_models_that_were_fitted_on_raw_rows(authors):
    x, topic = authors.x[~authors.seen], authors.topic[~authors.seen]
    # Without groups, whose extra noise depends on how many checks fail.
    known, method = {"sex": authors.sex[authors.author[authors.seen]]}, erase(keep_space=True)
    z = privjax.fit(authors.x[authors.seen], None, known, method=method, audit=False).transform(x)
    assert z.shape == x.shape
    # Each of the 40 topics leans, so it has to pass for another about half of the time.
    nearest = (normalize(x[:500]) @ normalize(z[500:]).T).argmax(axis=1)
    assert (topic[500:][nearest] == topic[:500]).mean() > 0.3
    downstream = LogisticRegression(C=100).fit(authors.x[:3000], authors.topic[:3000])
    assert downstream.score(z, topic) > 0.3


@pytest.mark.parametrize("rounded", [lambda x: x.astype("f2"), lambda x: x.round(4)])
def test_rounding_draws_no_new_noise(authors, rounded):
    def moved(x):
        apart = np.linalg.norm(authors.model.transform(x) - authors.z, axis=1)
        return (apart > 0.2 * np.linalg.norm(authors.z - authors.z.mean(axis=0), axis=1)).mean()

    assert moved(rounded(authors.x)) < 0.001
    assert moved(authors.x + np.random.default_rng(0).normal(0, 0.005, authors.x.shape)) > 0.9


def test_releases_do_not_show_who_was_in_the_training_rows(authors):
    """Candidates are scored by the releases most like them, against the raw rows of those."""
    x, z = (a - a.mean(axis=0) for a in (authors.x, authors.z))
    released, candidates = authors.author >= 1400, np.arange(9000, 11_000, 2)

    def auc(z):
        parts = (rows[released] for rows in (z, x))
        own, raw = (
            np.sort(normalize(x[candidates]) @ normalize(p).T)[:, -5:].mean(1) for p in parts
        )
        return roc_auc_score(authors.seen[candidates], own - np.polyfit(raw, own, 1)[0] * raw)

    partners = np.random.default_rng(0).integers(9000, 10_000, len(x))
    assert auc(x / 2 + x[partners]) > 0.7
    assert abs(auc(z) - 0.5) < 0.05


def test_people_with_equal_rows_cannot_be_looked_up():
    rng, rows = np.random.default_rng(5), 12_000
    kind = rng.integers(3000, size=rows)
    x = rng.normal(size=(3000, 6))[kind]
    sex = x[:, 1] + 0.5 * rng.normal(size=rows) > 0
    z = privjax.fit(x[:6000], x[:6000, 0] > 0, {"sex": sex[:6000]}, audit=False).transform(x)

    def looked_up(rows):
        entry = np.unique(rows.round(3), axis=0, return_inverse=True)[1]
        votes = np.bincount(entry[:9000], sex[:9000] - sex.mean(), entry.max() + 1)
        return ((votes[entry[9000:]] > 0) == sex[9000:]).mean()

    assert looked_up(x) > 0.75
    assert looked_up(z) < 0.54
    assert (z[:, 1] == (x[:, 0] > 0)).mean() > 0.97


def test_the_width_stops_before_a_persons_mean_is_mirrored():
    """The attribute is cleared exactly from every column after the fortieth."""
    rng, people = np.random.default_rng(6), 2000
    groups, sex = np.arange(4 * people) // 4, rng.permutation(people) % 2
    means, sign = rng.normal(size=(people, 400)), 2.0 * sex - 1
    cleared = means - np.outer(sign, sign @ means / people) * (np.arange(400) >= 40)
    personal, by_row = np.eye(2)[sex[groups]], np.eye(2)[rng.integers(2, size=len(groups))]

    assert safe_width(means[groups], [personal], groups, 0.2) == 400
    assert 100 < safe_width(cleared[groups], [personal], groups, 0.2) < 200
    assert safe_width(cleared[groups], [by_row], groups, 0.2) == 400
