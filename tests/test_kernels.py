"""Every backend's form of a kernel, run on this backend against a plain reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from privjax.kernels import attention, gram, logistic, neighbours, search
from privjax.kernels.gram import ridge_regression
from privjax.losses import SoftLabels


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("width", [1, 2, 7, 100])
def test_search_is_numpys_even_on_ties(width, unroll):
    rng = np.random.default_rng(width)
    edges, values = np.sort(rng.integers(20, size=(5, width))), rng.integers(-1, 22, size=(5, 30))
    expected = [np.searchsorted(e[:-1], v, "right") for e, v in zip(edges, values, strict=True)]
    np.testing.assert_array_equal(
        jax.jit(search._bisect, static_argnums=2)(edges, values, unroll), expected
    )


@pytest.mark.parametrize("form", [search._kth_by_bits, search._kth_by_sort])
@pytest.mark.parametrize("k", [1, 13, 40])
def test_the_kth_largest_is_that_of_a_sort(form, k):
    values = np.random.default_rng(k).normal(size=(6, 40)).round(1).astype(np.float32) + 0.0
    expected = search.ordinals(np.sort(values)[:, -k, None])
    np.testing.assert_array_equal(form(search.ordinals(values), k), expected)


@pytest.mark.parametrize("dtype,tolerance", [("float32", 1e-5), ("bfloat16", 0.03)])
def test_attention_stays_within_each_segment(dtype, tolerance):
    """On a GPU, bfloat16 goes through cuDNN."""
    rng = np.random.default_rng(0)
    qkv, segment = rng.normal(size=(3, 32, 3, 2, 16)), np.sort(rng.integers(-1, 3, (3, 32)))
    expected = np.zeros((3, 32, 2, 16))
    for row, token, head in np.ndindex(3, 32, 2):
        _, keys, values = qkv[row, segment[row] == segment[row, token], :, head].swapaxes(0, 1)
        expected[row, token, head] = softmax(keys @ qkv[row, token, 0, head] / 4) @ values
    with jax.default_matmul_precision("highest"):
        attended = attention.attend(jnp.asarray(qkv), jnp.asarray(segment), dtype)
    np.testing.assert_allclose(attended.astype(np.float32), expected, atol=tolerance)


@pytest.mark.parametrize("form", [gram._by_numpy, gram._by_xla])
def test_a_direction_without_variance_has_none_in_the_gram_matrix(form):
    rows = np.random.default_rng(0).integers(-4000, 4000, size=(500, 3))
    rows = np.column_stack([rows, rows[:, 0] - rows[:, 1]])
    np.testing.assert_array_equal(form(jnp.asarray(rows, jnp.float32)), rows.T @ rows)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_nearest_row_is_found(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    x, (queries, pool) = rng.integers(-99, 99, (2600, 5)), np.split(rng.permutation(2600), [70])
    found = neighbours.nearest(jnp.asarray(x, jnp.float32), queries, pool, 20)
    distances = cdist(x[queries], x[pool], "sqeuclidean")
    own = np.take_along_axis(distances, found.places, axis=1)
    np.testing.assert_array_equal(own[:, 0], distances.min(axis=1))
    np.testing.assert_allclose(found.distances, own, atol=0.002 * (x**2).sum(axis=1).max())
    assert (own <= np.sort(distances)[:, 19:20]).mean() > 0.95
    assert all(len(set(row)) == 20 for row in found.places)


@pytest.mark.parametrize("exact_width", [2048, 8])
def test_logistic_regression_is_scikit_learns(exact_width, monkeypatch):
    """With so few rows the penalty matters. Each target has training rows of its own."""
    monkeypatch.setattr(gram, "_MAX_EXACT_WIDTH", exact_width)
    monkeypatch.setattr(gram, "_LEADING", 4)
    rng = np.random.default_rng(0)
    codes = [rng.integers(classes, size=400) for classes in (3, 17)]
    x = rng.normal(size=(17, 9))[codes[1]] + codes[0][:, None] + rng.normal(size=(400, 9))
    x, trains = (x - x.mean(axis=0)).astype(np.float32), rng.random((2, 400)) < 0.5
    hot = [np.eye(c.max() + 1)[c] * train[:, None] for c, train in zip(codes, trains, strict=True)]
    labels = SoftLabels.of(hot)
    found = logistic.logistic_regression(x, labels, np.zeros(20, "f4"), gram.spectrum(x), 1000)
    for target, train, classes in zip(codes, trains, labels.columns, strict=True):
        expected = LogisticRegression(tol=1e-7, max_iter=999).fit(x[train], target[train])
        np.testing.assert_allclose(found[:, classes], expected.predict_proba(x), atol=5e-3)


def test_ridge_regression_is_least_squares_with_rows_of_the_ridge():
    rng = np.random.default_rng(2)
    given, values, ridge = rng.normal(size=(50, 3)), rng.normal(size=(50, 4)), np.array([0, 0.1, 2])
    slopes, covariance = ridge_regression(given, values, ridge)
    more = np.vstack([given, np.diag(np.sqrt(50 * ridge))]), np.vstack([values, np.zeros((3, 4))])
    np.testing.assert_allclose(slopes, np.linalg.lstsq(*more)[0], atol=1e-9)
    left = values - given @ slopes
    np.testing.assert_allclose(covariance, left.T @ left / 50, atol=1e-9)
