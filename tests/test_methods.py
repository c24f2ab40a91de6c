"""The contract that every recipe keeps, and what is particular to the simpler ones."""

import dataclasses
import functools
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import privjax
from privjax import methods
from privjax.data.sequences import Sequences
from privjax.features.text import Reading
from privjax.game import Batch, Players
from privjax.methods.erase.transport import Row
from privjax.methods.recipes import RECIPES
from tests.conftest import finish


@pytest.fixture(scope="module", params=sorted(RECIPES))
def case(request, toy, reviews, tiny_bert):
    """A recipe's model on vectors, or on texts if it needs them."""
    settings = {"dp_bert": {"epsilon": 50}, "lr_tfidf": {"tau": 1.0}}.get(request.param, {})
    method = RECIPES[request.param](**settings)
    data = toy if method.reading == Reading() else reviews
    options = {"method": method, "steps": 500 if data is toy else 250, "audit": False}
    fit = functools.partial(
        privjax.fit, data.x, data.y, data.private, text_model=tiny_bert, **options
    )
    return SimpleNamespace(model=fit(), fit=fit, x=np.array(data.x), y=data.y)


@pytest.fixture
def steady(case, monkeypatch):
    """The case, with any secure noise left out so that releases can be compared."""
    monkeypatch.setattr("privjax.model.model.laplace_release", lambda z, epsilon: z)
    return case


def test_the_task_is_kept(case):
    assert (case.model.predict(case.x) == case.y).mean() > 0.9
    np.testing.assert_allclose(case.model.predict_proba(case.x).sum(axis=1), 1, rtol=1e-5)


def test_a_row_has_one_encoding_whatever_its_company(steady):
    z = steady.model.transform(steady.x)
    assert isinstance(z, np.ndarray)
    assert z.dtype == np.float32
    np.testing.assert_array_equal(steady.model.transform(steady.x), z)
    for rows in ([5], [9, 5, 5, 2], []):
        # A text's embedding is rounded to bfloat16, in a way that depends on its place in a batch.
        tolerance = 0.1 if steady.x.dtype.kind == "U" else 1e-4
        np.testing.assert_allclose(steady.model.transform(steady.x[rows]), z[rows], atol=tolerance)


def test_a_trifling_change_in_a_row_does_not_draw_new_noise(steady):
    x = steady.x
    other = np.char.add(np.char.upper(x), " ") if x.dtype.kind == "U" else x * (1 + 1e-6)
    moved = np.abs(steady.model.transform(other) - steady.model.transform(x)).max(axis=1)
    assert (moved < 1e-3).mean() > 0.99


def test_apply_is_transform_as_a_pure_function_or_says_why_not(case):
    if case.model.epsilon or case.x.dtype.kind == "U":
        with pytest.raises(ValueError, match=r"secure noise|only numbers"):
            case.model.apply(np.zeros((1, 12)))
        return
    z, pullback = jax.vjp(jax.jit(case.model.apply), case.x)
    # A row at the very edge of a level of the hash may fall on its other side.
    assert (np.abs(z - case.model.transform(case.x)).max(axis=1) < 1e-4).mean() > 0.998
    assert 0 < np.abs(pullback(z)[0]).max() < np.inf


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="it needs an accelerator")
def test_a_cpu_gives_the_release_of_the_accelerator(steady, launch, tmp_path):
    steady.model.save(tmp_path / "model")
    np.save(tmp_path / "x.npy", steady.x)
    script = """
import numpy as np, privjax, privjax.model.model
privjax.model.model.laplace_release = lambda z, epsilon: z
np.save("z.npy", privjax.load("model").transform(np.load("x.npy")))
"""
    finish(launch("-c", script))
    apart = np.abs(np.load(tmp_path / "z.npy") - steady.model.transform(steady.x)).max(axis=1)
    print(steady.model.method.name, "differs by", np.quantile(apart, [0.5, 0.999, 1]))
    assert (apart < (0.1 if steady.x.dtype.kind == "U" else 1e-3)).mean() > 0.998


def test_save_and_load_round_trip(steady, tmp_path):
    model, x = steady.model, steady.x
    model.save(tmp_path / "model")
    loaded = privjax.load(tmp_path / "model")
    assert (loaded.method.settings, loaded.epsilon) == (model.method.settings, model.epsilon)
    np.testing.assert_array_equal(loaded.transform(x), model.transform(x))
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))


def test_the_same_seed_gives_the_same_model_and_another_does_not(steady):
    same, other, first = (
        m.predict_proba(steady.x) for m in (steady.fit(), steady.fit(seed=1), steady.model)
    )
    np.testing.assert_array_equal(same, first)
    assert not np.allclose(other, first)


@pytest.mark.parametrize("name", sorted(RECIPES))
def test_the_step_lowers_for_accelerators(name):
    """This checks lowering, not compilation or speed. On a GPU only a GRU needs a loop."""
    method, zeros = RECIPES[name](), np.zeros(64, np.int32)
    x = np.zeros((64, 128), np.float32)
    if name == "erase":
        x = Row(x[:, :3], x[:, :2], x[:, :32], x[:, :32], x[:, :1], x[:, :1])
    elif (unit := method.reading.unit) != "sentence":
        tokens = Sequences(zeros if unit == "word" else x, np.arange(64), zeros + 1)
        x = jax.tree.map(lambda a: a[0], tokens.batches(np.arange(64)[None]))
    game, batch = method.game(3, [2]), Batch(x, zeros, (zeros,))
    state = jax.eval_shape(game.init, jax.random.key(0), batch)
    traced = jax.jit(game.step).trace(state, batch, method.weights(["a"]))
    tpu, cuda = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("tpu", "cuda"))
    assert "dot_general" in tpu
    assert ("stablehlo.while" in cuda) == (name == "ppsl")


def linear_attack(z, secret):
    attacker = make_pipeline(StandardScaler(), LogisticRegression())
    return attacker.fit(z[::2].astype(float), secret[::2]).score(z[1::2], secret[1::2])


def test_l2x_mt_tells_a_linear_attacker_less_than_l2x(toy):
    def attack(method):
        model = privjax.fit(toy.x, toy.side + toy.sex > 0.5, {"sex": toy.sex}, method=method)
        return model.report.private["sex"].linear_accuracy

    assert attack(methods.l2x_mt(tau=1.0, gamma=0.8)) < attack(methods.l2x(tau=1.0)) - 0.1


def test_l2x_reports_the_features_that_it_selects():
    x = np.random.default_rng(0).normal(size=(3000, 12))
    report = privjax.fit(x, x[:, 7] > 0, method=methods.l2x(tau=0.1), steps=500).report
    assert next(iter(report.selection)) == "x[7]"
    assert "x[7]" in report.to_html()


def test_a_quantised_bottleneck_is_certified_near_the_floor(toy):
    method = methods.bottleneck(width=3, levels=2)
    model = privjax.fit(toy.x, toy.y, {"sex": toy.sex}, method=method)
    leak = model.report.private["sex"]
    assert set(np.unique(model.transform(toy.x))) == {-1, 1}
    assert leak.balanced_accuracy < leak.certificate < 0.62 < 0.95 < leak.raw
    assert "no attacker on one row can exceed" in str(model.report)


def test_leace_is_the_least_squares_oblique_projection(toy):
    x = toy.x * np.geomspace(0.1, 10, 12) + 5
    model = privjax.fit(x, private={"region": toy.region}, method=methods.leace(), audit=False)
    # The same map by another route: regress x on its own best linear predictions of the classes.
    centred = x - x.mean(axis=0)
    scores = centred @ np.linalg.lstsq(centred, np.eye(3)[toy.region][:, :2])[0]
    expected = x - scores @ np.linalg.lstsq(scores, centred)[0]
    np.testing.assert_allclose(model.transform(x), expected, atol=1e-3)


def test_leace_agrees_with_concept_erasure(toy):
    torch, reference = pytest.importorskip("torch"), pytest.importorskip("concept_erasure")
    x, z = torch.tensor(toy.x).double(), np.hstack([np.eye(2)[toy.sex], np.eye(3)[toy.region]])
    options = {"shrinkage": False, "constrain_cov_trace": False}
    eraser = reference.LeaceEraser.fit(x, torch.tensor(z), **options)
    model = privjax.fit(toy.x, private=toy.private, method=methods.leace(), audit=False)
    np.testing.assert_allclose(model.transform(toy.x), eraser(x), atol=1e-4)


def test_leace_leaves_no_trace_in_constant_duplicate_or_telltale_columns(toy):
    x = np.column_stack([toy.x, toy.x[:, :2], np.full(3000, 0.1), np.zeros(3000), toy.sex])
    model = privjax.fit(x, private={"sex": toy.sex}, method=methods.leace(), audit=False)
    z = model.transform(x).astype(float)
    assert linear_attack(np.hstack([z, z[:, :2] - z[:, 12:14]]), toy.sex) < 0.53
    assert linear_attack(x, toy.sex) == 1


def test_a_method_built_by_hand_fits_saves_and_loads(toy, tmp_path):
    method = methods.Method(Players(nn.Sequential([nn.Dense(5), nn.tanh])), gamma=0.5)
    model = privjax.fit(toy.x, toy.y, toy.private, method=method, steps=50, audit=False)
    model.save(tmp_path)
    with pytest.raises(ValueError, match="built by hand"):
        privjax.load(tmp_path)
    np.testing.assert_array_equal(
        privjax.load(tmp_path, method=method).transform(toy.x), model.transform(toy.x)
    )


def test_a_changed_recipe_does_not_pass_for_the_recipe():
    assert dataclasses.replace(methods.lr(), players=Players(nn.Dense(2))).name is None


@pytest.mark.parametrize(
    "settings,message",
    [
        ({"tau": 0}, r"tau must be a number in \(0, 1\]; got 0"),
        ({"width": 2.5}, "width must be a whole number"),
        ({"gamma": {"a": 0.7, "b": 0.3}}, "the gammas sum to 1"),
        ({"gamma": {"a": -0.1}}, r"gamma\['a'\] must be a number at least 0"),
        ({"temperature": float("nan")}, "temperature must be"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        methods.l2x_mt(**settings)
