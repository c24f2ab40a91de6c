"""Every backend's form of a kernel, run on this backend against a plain reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import privjax
from privjax.attacks.attackers import LINEAR
from privjax.kernels import attention, gram, logistic, neighbours, search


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
    monkeypatch.setattr(neighbours, "_QUERIES_AT_ONCE", 16)
    rng = np.random.default_rng(0)
    x, (queries, pool) = rng.integers(-99, 99, (300, 5)), np.split(rng.permutation(300), [50])
    found = neighbours.nearest(jnp.asarray(x, jnp.float32), queries, pool)
    distances = cdist(x[queries], x[pool])
    np.testing.assert_array_equal(distances[np.arange(50), found], distances.min(axis=1))


@pytest.mark.parametrize("classes", [[0, 1], [0, 2, 3], range(17)])
def test_logistic_regression_is_scikit_learns(classes):
    """With so few rows the penalty matters. Rows that are not for training have wild values."""
    rng = np.random.default_rng(0)
    codes, (train, test) = rng.choice(classes, 400), np.split(rng.permutation(400), [120])
    x = (rng.normal(size=(17, 9))[codes] + rng.normal(size=(400, 9))).astype(np.float32)
    expected = LogisticRegression(max_iter=200).fit(x[train], codes[train]).predict_proba(x[test])
    codes[test] = 50
    found = logistic.logistic_regression(jnp.asarray(x), codes, train, test, iterations=200)
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_the_audit_finds_the_same_by_an_accelerators_forms(toy, monkeypatch):
    monkeypatch.setattr("privjax.audits.audit._ALL", (LINEAR,))
    leaks = []
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        report = privjax.audit(toy.x[:, :4], {"region": toy.region})
        leaks.append(report.private["region"].balanced_accuracy)
    assert leaks[0] > 0.4
    assert leaks[1] == pytest.approx(leaks[0], abs=0.005)
