import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from privjax import metrics


@pytest.mark.parametrize("seed", range(3))
def test_balanced_accuracy_agrees_with_scikit_learn(seed):
    guess, target = np.random.default_rng(seed).choice([0, 1, 3], (2, 200), p=[0.7, 0.2, 0.1])
    expected = balanced_accuracy_score(target, guess)
    assert metrics.balanced_accuracy(guess, target) == pytest.approx(expected)


@pytest.mark.parametrize("copies", [1, 5])
def test_interval_covers_the_best_true_score_also_when_groups_repeat_rows(copies):
    rng, covered, trials = np.random.default_rng(0), 0, 500
    groups = np.arange(200).repeat(copies)
    for _ in range(trials):
        target = (rng.random(200) < 0.3).astype(int)[groups]
        guesses = [target ^ (rng.random(200) < 0.4)[groups] for _ in range(4)]
        low, high = metrics.interval_of_best(
            [metrics.balanced_accuracy(guess, target) for guess in guesses],
            [metrics.balanced_accuracy_error(guess, target, groups) for guess in guesses],
        )
        covered += low <= 0.6 <= high
    assert covered / trials >= 0.94


@pytest.mark.parametrize(
    "values,rows,copies", [(2, 200, 1), (8, 2000, 1), (200, 300, 1), (2, 100, 20)]
)
def test_certificate_covers_the_best_possible_attacker(values, rows, copies):
    rng, bounds, trials = np.random.default_rng(values), [], 400
    given_class = rng.dirichlet(np.ones(values), size=3)
    best_possible = given_class.max(axis=0).sum() / 3
    groups = np.arange(rows).repeat(copies)
    for _ in range(trials):
        target = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
        value = (rng.random((rows, 1)) > given_class.cumsum(axis=1)[target]).sum(axis=1)
        bounds.append(metrics.certified_bound(value[groups], target[groups], groups))
    assert np.mean(np.array(bounds) >= best_possible) >= 0.95
    if rows >= 2000:
        assert np.mean(bounds) < best_possible + 0.04
