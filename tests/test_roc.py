import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from privjax.audits.roc import Roc


@pytest.mark.parametrize("seed", range(4))
def test_the_curve_is_scikit_learns_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    positive, weights = rng.random(500) < 0.3, rng.random(500)
    score = (rng.normal(size=500) + positive).round(seed)
    roc = Roc(score, positive, weights, np.arange(500))
    expected = roc_curve(positive, score, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose([roc.fpr, roc.tpr], expected[:2], atol=1e-12)
    assert roc.auc == pytest.approx(roc_auc_score(positive, score, sample_weight=weights))


@pytest.mark.parametrize("copies", [1, 6])
def test_the_error_of_the_auc_is_its_spread_over_populations(copies):
    rng, groups, curves = np.random.default_rng(0), np.arange(300).repeat(copies), []
    for _ in range(400):
        positive, score = rng.random(300) < 0.3, rng.normal(size=300)
        curves.append(
            Roc((score + 0.3 * positive)[groups], positive[groups], 1 + 0 * groups, groups)
        )
    spread = np.std([curve.auc for curve in curves])
    assert np.mean([curve.auc_error() for curve in curves]) == pytest.approx(spread, rel=0.12)


@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize("fpr", [0.01, 0.0001])
def test_the_lower_bound_rarely_exceeds_chance_and_does_for_the_exposed(copies, fpr):
    rng, groups = np.random.default_rng(0), np.arange(1000).repeat(copies)

    def found(exposed):
        positive, score = np.arange(1000) < 300, rng.normal(size=1000)
        score[:exposed] += 9
        roc = Roc(score[groups], positive[groups], 1 + 0 * groups, groups)
        return roc.least_tpr(fpr, alpha=0.05, inflation=1) > fpr

    assert np.mean([found(0) for _ in range(300)]) <= 0.05
    assert np.mean([found(20) for _ in range(50)]) > 0.9
