"""What identifies a fit decides its noise key, and which checkpoints it may resume."""

import functools
import os
import shutil
from pathlib import Path
from unittest import mock

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
import pytest
import safetensors.numpy
from flax import serialization

import privjax
from privjax import methods
from privjax.data.dataset import Dataset
from privjax.data.digests import digest
from privjax.features.pipeline import Pipeline
from privjax.fitting.old_checkpoints import OldRun, as_it_was_read
from privjax.game import Players
from privjax.methods.method import Params
from privjax.training.checkpoints import RUN
from privjax.training.trainer import Trainer
from tests.conftest import finish, write_bert

X = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)
Y, SEX = X[:, 0] > 0, X[:, 1] > 0
TEXTS = ["good dress", "bad fit"] * 10


def key(x=X, y=Y, private=None, method=None, audit=False, **options):
    """The key of a fit that skips training, on which no key may depend."""
    method = method or methods.bottleneck()
    untrained = mock.patch.object(methods.Method, "fit", return_value=Params({}, {}, {}))
    with untrained, mock.patch("privjax.fitting.fit.audit_model"):
        model = privjax.fit(x, y, private or {"sex": SEX}, method=method, audit=audit, **options)
    return model.noise_key.tobytes()


def changed(values, row, value):
    values = values.copy()
    values[row] = value
    return values


def test_any_difference_gives_another_key():
    changes = [
        {},
        {"method": methods.l2x_mt()},
        {"method": methods.bottleneck(noise=0.6)},
        {"seed": 1},
        {"steps": 7},
        {"batch_size": 7},
        {"dtype": "bfloat16"},
        {"audit": True},
        {"y": changed(Y, 1, not Y[1])},
        {"private": {"sex": changed(SEX, 1, not SEX[1])}},
        {"private": {"sex": SEX, "other": Y}},
        {"groups": np.arange(len(X)) // 2},
        {"x": X[:, ::-1]},
        {"x": 2 * X},
        *({"x": changed(X, (row, 2), 9)} for row in (0, 1, 8191, 8192, -1)),
        {"x": changed(X.astype(float), (1, 2), float(X[1, 2]) + 1e-12)},
    ]
    assert len({key(**change) for change in changes}) == len(changes)


def test_the_same_rows_give_the_same_key_from_any_container(tmp_path, monkeypatch):
    expected = key()
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setattr("privjax.features.pipeline.MEMORY_BYTES", 1000)
    monkeypatch.setattr("privjax.data.rows._VALUES_PER_BLOCK", 1200)
    on_disk = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (on_disk, np.asfortranarray(X), X.astype(float), pd.DataFrame(X)):
        assert key(x) == expected


def test_beside_text_the_other_columns_and_the_text_model_count(tiny_bert, tmp_path):
    def text_key(texts=TEXTS, number=X[:20, 0], model=tiny_bert):
        x = {"review": texts, "number": number}
        return key(x, Y[:20], {"sex": SEX[:20]}, text="review", text_model=model)

    first, other = text_key(), write_bert(tmp_path / "other", seed=1)
    assert text_key(model=write_bert(tmp_path / "copy")) == first
    others = text_key(changed(TEXTS, 1, "bad")), text_key(number=X[:20, 1]), text_key(model=other)
    assert first not in others


def test_models_fitted_together_have_their_own_noise_and_that_of_fit():
    options, rows = {"steps": 1, "batch_size": 8}, (X, Y, {"sex": SEX})
    both = [methods.bottleneck(noise=2.0, gamma=gamma) for gamma in (0.5, 1.0)]
    models = privjax.fit_many(*rows, methods=both, **options)
    first, second = (model.transform(X)[:, 0] for model in models)
    alone = privjax.fit(*rows, method=both[1], audit=False, **options)
    assert np.corrcoef(alone.transform(X)[:, 0], second)[0, 1] > 0.99
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.3


BY_HAND = """
import flax.linen as nn, jax, numpy as np
from privjax.data.digests import digest
from privjax.game import Players
from privjax.methods import Method
SCALE = 1.0
class Noisy(nn.Module):
    width: int = 4
    @nn.compact
    def __call__(self, x):
        z = nn.relu(nn.Dense(self.width)(x))
        return z + SCALE * jax.random.normal(self.make_rng("noise"), z.shape)
def shift(by):
    return lambda z: z + by
layers = [Noisy(), shift(np.zeros(2000)), lambda z: 2 * z, jax.jit(lambda z: z - 3)]
method = Method(Players(nn.Sequential(layers)))
"""


def test_a_method_built_by_hand_counts_by_its_code_and_what_that_refers_to():
    def built(old="", new=""):
        exec(BY_HAND.replace(old, new), names := {"__name__": "__main__"})
        return digest(names["method"])

    edits = [
        ("", ""),
        ("SCALE = 1.0", "SCALE = 2.0"),
        ("z + SCALE", "z - SCALE"),
        ("Noisy()", "Noisy(5)"),
        ("nn.relu", "nn.gelu"),
        ("np.zeros(2000)", "np.eye(2000)[900]"),
        ("2 * z", "4 * z"),
        ("z - 3", "z - 4"),
    ]
    assert built() == built()
    assert len({built(*edit) for edit in edits}) == len(edits)
    optimizers = optax.adam(0.1), optax.adam(0.2), optax.sgd(0.1)
    assert len({digest(methods.Method(Players(nn.Dense(4), optimizer=o))) for o in optimizers}) == 3


def test_a_method_built_by_hand_is_the_same_in_another_process_and_after_use(launch):
    use = "method.players.encoder.layers[0].init(jax.random.key(0), np.ones((1, 2)))"
    processes = [launch("-c", f"{BY_HAND}{line}\nprint(digest(method))") for line in ("", use)]
    assert finish(processes[0]) == finish(processes[1])


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """The fit whose checkpoints version 0.1.0 wrote. Never regenerate them."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parent / "saved/format2/bert", "bert")
    shutil.copytree(Path(__file__).parent / "saved/checkpoints1", "kept")
    rows = np.arange(20)
    table = pd.DataFrame({"review": TEXTS, "number": rows % 7 / 4, "kind": [*"abcd"] * 5})
    options = {"method": methods.mt(width=2), "steps": 50, "batch_size": 8, "audit": False}
    options |= {"text": "review", "text_model": "bert", "checkpoints": "kept"}
    return functools.partial(privjax.fit, table, rows % 2, {"sex": rows // 10}, **options)


def test_an_old_run_of_erase_keeps_its_features_and_trains_the_new_encoder(resume, monkeypatch):
    """The state in the folder is another network's, as that of the old encoder is."""
    run = serialization.msgpack_restore(Path("kept/run.msgpack").read_bytes())
    run["method"] = repr(("erase", {"allowance": 0.005, "width": 32}))
    Path("kept/run.msgpack").write_bytes(serialization.msgpack_serialize(run))
    with pytest.raises(ValueError, match=r"differ from it: method\."):
        resume(method=methods.erase(width=8))
    features = Path("kept/column 0 0.msgpack").stat().st_mtime_ns
    first = resume(method="erase")
    assert Path("kept/column 0 0.msgpack").stat().st_mtime_ns == features
    monkeypatch.setattr("privjax.training.trainer._scan", lambda *_: pytest.fail("it trained anew"))
    np.testing.assert_array_equal(
        resume(method="erase").params.constants["slopes"], first.params.constants["slopes"]
    )


def retrain(factor):
    weights = safetensors.numpy.load_file("bert/model.safetensors")
    weights["embeddings.word_embeddings.weight"] *= factor
    safetensors.numpy.save_file(weights, "bert/model.safetensors")


def test_old_checkpoints_resume_and_then_notice_any_change_of_the_text_model(resume, monkeypatch):
    monkeypatch.setattr("privjax.training.trainer._scan", lambda *_: pytest.fail("it trained anew"))
    with pytest.raises(ValueError, match=r"differ from it: seed\."):
        resume(seed=1)
    first = resume()
    Path("bert").rename("moved")
    np.testing.assert_array_equal(resume(text_model="moved").noise_key, first.noise_key)
    Path("moved").rename("bert")
    retrain(1.0001)
    with pytest.raises(ValueError, match=r"differ from it: text model\."):
        resume()


def test_an_old_run_keeps_a_class_for_each_date():
    days = pd.Series(pd.date_range("2000-01-01", periods=40))[::-1]
    private = {"day": days, "written": days.astype(str), "number": np.arange(40)}
    dataset = as_it_was_read({"copy": days}, 7 * np.arange(40), private, None, (), ())
    day, written, number = dataset.private.values()
    assert (dataset.label.size, dataset.x["copy"].dtype) == (40, "category")
    assert day.codes.tolist() == written.codes.tolist() == list(range(40))[::-1]
    assert number.size == 5


def test_old_checkpoints_of_another_text_model_are_refused(resume):
    retrain(-1)
    with pytest.raises(ValueError, match=r"differ from it: text model\."):
        resume()


def test_old_checkpoints_of_token_features_go_by_the_date_of_the_weights(resume):
    dataset, began = Dataset.of(TEXTS, Y[:20]), Path("kept", RUN).stat().st_mtime
    pipeline = Pipeline.of(dataset, np.arange(20), methods.ppsl().reading, "bert")
    for seconds in (-10, 10):
        os.utime("bert/model.safetensors", (began + seconds,) * 2)
        run = OldRun(dataset, pipeline, methods.ppsl(), Trainer(), "bert", False, None)
        assert ("text model" in run.differences(Path("kept"), {})) == (seconds > 0)
