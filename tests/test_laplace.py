"""Laplace noise, its bound, and an attack on the release that must fail where it is private."""

import jax
import numpy as np
import pytest
from scipy import stats

import privjax
from privjax import methods
from privjax.layers import Laplace, Mlp, clip_l1, laplace_noise
from privjax.layers.laplace import laplace_quantile
from privjax.release.secure import GRID, to_grid

DRAWS, WIDTH, EPSILON = 3000, 8, 1.0
PAIRS = {
    "huge and opposite": (np.full(WIDTH, 1e30), np.full(WIDTH, -1e30)),
    "overflowing": (np.full(WIDTH, 1e300), np.full(WIDTH, -5.0)),
    "opposite along one axis": (1e6 * np.eye(WIDTH)[0], -1e6 * np.eye(WIDTH)[0]),
    "all zero": (np.zeros(WIDTH), np.full(WIDTH, 1e6)),
}


def least_epsilon(release, first, second):
    """A lower bound on epsilon from releases of two inputs. It is too high once in 10,000 times.

    Half of the releases choose a test, by likelihood ratio or by sum, and the rest measure it.
    """
    a, b = (release(np.tile(row, (2 * DRAWS, 1))).astype(float) for row in (first, second))
    centres = np.median(a[:DRAWS], axis=0), np.median(b[:DRAWS], axis=0)
    ratios = [(np.abs(z - centres[1]) - np.abs(z - centres[0])).sum(axis=1) for z in (a, b)]
    sums = [z @ np.resize(np.sign(first - second), z.shape[1]) for z in (a, b)]

    def bound(ours, theirs, cut):
        hits, false_hits, level = (ours >= cut).sum(), (theirs >= cut).sum(), 1e-4 / 8
        low = stats.beta.ppf(level, max(hits, 1), DRAWS - hits + 1)
        return np.log(low / stats.beta.ppf(1 - level, false_hits + 1, max(DRAWS - false_hits, 1)))

    def measured(ours, theirs):
        cuts = np.quantile(ours[:DRAWS], np.linspace(0.05, 0.95, 19)) - 1e-4
        best = max(cuts, key=lambda cut: bound(ours[:DRAWS], theirs[:DRAWS], cut))
        return bound(ours[DRAWS:], theirs[DRAWS:], best)

    return max(max(measured(s, t), measured(-t, -s)) for s, t in (ratios, sums))


@pytest.fixture(scope="module", params=[False, True], ids=["whole", "projected"])
def model(request):
    x = np.random.default_rng(0).normal(size=(2000, WIDTH))
    method = methods.dp_bert(epsilon=EPSILON, alpha=0, project=request.param)
    return privjax.fit(x, x.sum(axis=1) > 0, method=method, steps=300, audit=False)


def test_worst_case_pairs_stay_within_epsilon_and_come_near_it(model):
    found = [least_epsilon(model.transform, *pair) for pair in PAIRS.values()]
    assert 0.7 * EPSILON < max(found) <= model.epsilon <= EPSILON


def mechanism(clip, low):
    rng = np.random.default_rng(0)

    def release(x):
        r = rng.uniform(low, low + 1, x.shape)
        return clip(x) + 2 / EPSILON * np.asarray(laplace_quantile(r))

    return release


def by_norm(order):
    return lambda x: x / np.maximum(np.linalg.norm(x, order, axis=1, keepdims=True), 1)


def test_the_attack_catches_the_known_mistakes():
    spread, along = PAIRS["huge and opposite"], PAIRS["opposite along one axis"]
    assert least_epsilon(mechanism(by_norm(1), low=-0.5), *spread) <= EPSILON
    assert least_epsilon(mechanism(by_norm(1), low=-0.5), *along) <= EPSILON
    assert least_epsilon(mechanism(by_norm(2), low=-0.5), *spread) > EPSILON
    assert least_epsilon(mechanism(by_norm(1), low=0), *along) > EPSILON


def test_the_noise_is_never_repeated_and_lies_on_the_grid(model, tmp_path):
    model.save(tmp_path)
    releases = []
    for each in (model, privjax.load(tmp_path), privjax.load(tmp_path)):
        releases += list(each.transform(np.ones((20, WIDTH))))
    assert len(np.unique(releases, axis=0)) >= 58
    assert (np.array(releases) * GRID % 1 == 0).all()


def test_accuracy_is_near_the_best_that_the_noise_allows_and_reported_with_epsilon():
    x = np.random.default_rng(0).normal(size=(6000, 4))
    report = privjax.fit(
        x, x[:, 0] > 0, {"a": x[:, 1] > 0}, method=methods.dp_bert(epsilon=2)
    ).report
    assert 0.76 < report.task.balanced_accuracy < np.exp(2) / (np.exp(2) + 1)
    assert f"epsilon {report.epsilon:.3f}" in str(report)
    assert "training rows are not covered" in report.to_html()


def test_epsilon_falls_below_the_cap_when_the_adversaries_outweigh_the_task():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    method = methods.dp_bert(epsilon=20, alpha=10, project=False)
    assert privjax.fit(x, x[:, 0] > 0, {"a": x[:, 1] > 0}, method=method, audit=False).epsilon < 10


def test_the_noise_is_laplace_and_differentiable_in_its_scale():
    noise = laplace_noise(jax.random.key(0), (50_000,), 3.0)
    assert stats.kstest(noise, stats.laplace(scale=3).cdf).pvalue > 1e-3
    gradient = jax.grad(
        lambda scale: (laplace_noise(jax.random.key(0), (50_000,), scale) ** 2).mean()
    )
    assert gradient(3.0) == pytest.approx(4 * 3, rel=0.05)
    assert np.isfinite(laplace_quantile(np.array([-0.5, 0, 0.5]))).all()


def test_the_module_adds_noise_outside_training_too():
    module, x = Laplace(Mlp(), cap=1.0), np.zeros((1000, 2), np.float32)
    z = module.apply({"params": {"slack": 0.0}}, x, rngs={"noise": jax.random.key(0)})
    assert np.abs(z).mean() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_clipping_bounds_the_norm_and_keeps_the_direction(seed):
    rng = np.random.default_rng(seed)
    z = rng.standard_cauchy((50, rng.integers(1, 400))) * 10 ** rng.uniform(-8, 8, (50, 1))
    np.testing.assert_allclose(clip_l1(z), by_norm(1)(z), rtol=1e-4)
    z[:3, 0] = np.nan, np.inf, -np.inf
    assert (np.abs(to_grid(z)).sum(axis=1) <= GRID).all()
    inside = np.asarray(clip_l1(z[3:]))
    np.testing.assert_allclose(to_grid(inside) / GRID, inside, atol=3 / GRID)
