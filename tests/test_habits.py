"""Input at the edges, as users of similar libraries report it, and the scikit-learn interface."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import privjax
from privjax import methods
from privjax.layers import gumbel_top_k


def quick(x, y, sex, method=None, **options):
    options = {"method": method or methods.mt(width=4), "steps": 100, "audit": False} | options
    return privjax.fit(x, y, {"sex": sex}, **options)


def test_every_kind_of_label_gives_the_same_model(toy):
    y, expected = toy.y > 0, None
    shuffled = pd.Series(
        np.where(y, "yes", "no"), index=np.random.default_rng(0).permutation(len(y))
    )
    for label in (y, y.tolist(), y + 1, 2 * y - 1, y[:, None], shuffled, shuffled.to_frame()):
        model = quick(toy.x, label, toy.sex, steps=800)
        expected = model.transform(toy.x) if expected is None else expected
        np.testing.assert_array_equal(model.transform(toy.x), expected)
        assert (model.predict(toy.x) == np.ravel(label)).mean() > 0.95


def test_every_type_of_number_gives_the_same_model(toy):
    x = np.rint(4 * toy.x)
    expected = quick(x, toy.y, toy.sex).transform(x)
    for given in (
        x.astype("f2"),
        x.astype("f8"),
        x.astype("i1"),
        x.tolist(),
        jnp.asarray(x, "bfloat16"),
    ):
        np.testing.assert_allclose(
            quick(given, toy.y, toy.sex).transform(given), expected, atol=1e-4
        )


@pytest.mark.parametrize("rows,batch_size", [(129, 128), (30, 128)])
def test_few_rows_a_class_of_one_and_batches_of_one_group(toy, rows, batch_size):
    y, sex = np.append(toy.y[: rows - 1], 3), np.arange(rows) == 0
    model = quick(toy.x[:rows], y, sex, methods.bottleneck(), batch_size=batch_size, steps=300)
    assert (model.predict(toy.x[:rows]) == y).mean() > 0.9
    assert model.classes.tolist() == [0, 1, 2, 3]


def test_the_default_method_on_more_features_than_rows_and_degenerate_columns(toy):
    noise = np.random.default_rng(0).normal(size=(60, 70))
    x = np.column_stack([np.tile(toy.x[:60], 8), noise, np.ones(60), 1e9 * toy.x[:60, 0]])
    model = quick(
        x, toy.y[:60], toy.sex[:60], methods.erase(), audit=True, steps=400, batch_size=32
    )
    assert (model.predict(x) == toy.y[:60]).mean() > 0.8
    assert model.report.private["sex"].verdict == "too few rows"


def test_an_adversary_weight_of_100_stays_finite(toy):
    model = quick(toy.x, toy.y, toy.sex, methods.bottleneck(gamma=100), batch_size=128, steps=300)
    assert np.abs(model.transform(toy.x)).max() < 5


@pytest.mark.parametrize("draw", [0.0, 1.0])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_mask_is_finite_at_the_ends_of_the_uniform(monkeypatch, draw, dtype):
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: jnp.full(shape, draw))
    logits = jnp.linspace(-50, 50, 200, dtype=dtype).reshape(2, 100)
    mask, pullback = jax.vjp(jax.jit(lambda a: gumbel_top_k(jax.random.key(0), a, 10)), logits)
    assert np.isfinite(mask).all()
    assert mask.max() == pytest.approx(1)
    assert np.isfinite(pullback(jnp.ones_like(mask))[0].astype("f4")).all()


def test_a_category_matches_in_another_case_and_as_a_float(toy):
    table = pd.DataFrame(
        {"Colour": np.array(["Red", "Blue"])[toy.region % 2], "code": pd.Categorical(toy.y)}
    )
    model = quick(table, toy.y, toy.sex)
    same = model.transform({"colour ": [" RED", None], "code": [2.0, np.nan]})[0]
    np.testing.assert_array_equal(same, model.transform({"Colour": ["Red"], "code": [2]})[0])


def test_limits_are_refused_with_a_reason():
    x = np.random.default_rng(0).normal(size=(50_000, 2))
    with pytest.raises(ValueError, match="50,000 distinct values, and the limit is 1,000"):
        quick(x, x[:, 0] > 0, [f"person {n}" for n in range(50_000)])
    with pytest.raises(ValueError, match="100,001 features, and the limit is 100,000"):
        quick(np.eye(2, 100_001), [0, 1], [0, 1])


def test_a_report_exports_and_shows_in_a_notebook(toy):
    report = privjax.audit(toy.x[:500], {"<b>sex": toy.sex[:500]})
    assert report.to_frame().loc["<b>sex", "verdict"] == "leaks"
    assert json.loads(report.to_json()) == report.to_dict()
    assert report._repr_html_().startswith("<iframe sandbox")
    assert "<b>" not in report._repr_html_() + report.to_html()


def test_the_transformer_is_searched_in_a_pipeline_with_routed_attributes(toy):
    encoder = privjax.PrivacyEncoder("leace", steps=50)
    search = GridSearchCV(
        make_pipeline(encoder, LogisticRegression()), {"privacyencoder__random_state": [0, 1]}, cv=2
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(toy.x, toy.y, private=pd.DataFrame({"sex": toy.sex}))
    assert search.best_score_ > 0.95
    z = search.best_estimator_[0].transform(toy.x)
    assert LogisticRegression().fit(z, toy.sex).score(z, toy.sex) < 0.55
    assert LogisticRegression().fit(toy.x, toy.sex).score(toy.x, toy.sex) > 0.95


def test_the_transformer_passes_the_estimator_checks():
    results = check_estimator(privjax.PrivacyEncoder("original_bert", steps=1), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_transformer_takes_sparse_rows_pickles_and_sets_its_output(toy):
    encoder = privjax.PrivacyEncoder("mt", {"width": 4}, steps=100, random_state=None)
    encoder.set_output(transform="pandas").fit(toy.x, toy.y, private={"sex": toy.sex})
    z = encoder.transform(toy.x)
    again = pickle.loads(pickle.dumps(encoder))
    pd.testing.assert_frame_equal(again.transform(csr_array(toy.x)), z)
