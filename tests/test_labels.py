"""A numeric target, and several targets at once."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import privjax
from privjax import methods
from privjax.cli.main import main
from privjax.data.dataset import Dataset
from privjax.data.labels import Numeric
from privjax.losses import MixedLoss

STEPS = np.arange(600)


@pytest.mark.parametrize(
    "y,is_number",
    [
        (STEPS % 30, False),
        (pd.Series(1 + STEPS % 30, dtype="int64[pyarrow]"), False),
        (STEPS % 10 / 2, False),
        (pd.Categorical(1000 * (STEPS % 30)), False),
        (STEPS, True),
        (STEPS % 30 / 7, True),
        (30_000 + 1000 * (STEPS % 30), True),
        ([None, *(18 + STEPS[1:] % 60).tolist()], True),
        (privjax.numeric(STEPS % 5), True),
    ],
)
def test_amounts_are_numbers_and_codes_are_classes(y, is_number):
    assert isinstance(Dataset.of(np.eye(600, 2), y).label, Numeric) == is_number


def test_the_loss_is_the_mean_of_the_targets_and_skips_what_is_missing():
    truth = jnp.array([[1.0, 0, 3], [0, 0, jnp.nan]])
    assert MixedLoss((2, 1))(jnp.ones((2, 3)), truth) == pytest.approx((np.log(2) + 2) / 2)


def test_erase_keeps_a_number_whose_floor_counts(toy, tmp_path):
    price = 500 + 40 * (toy.side + toy.sex)
    privjax.fit(toy.x, price, {"sex": toy.sex}).save(tmp_path)
    model = privjax.load(tmp_path)
    report, leak = model.report, model.report.private["sex"]
    assert model.classes is None
    assert np.mean((model.predict(toy.x) - price) ** 2) < 0.25 * price.var()
    assert report.raw_task.r2 > 0.85
    assert report.task.r2 > 0.75
    assert "Task R²" in str(report)
    assert leak.raw > 0.95
    assert 0.62 < leak.floor < 0.75  # Two normals a deviation apart give .69.
    assert leak.excess < 0.05


@pytest.mark.parametrize("method", [methods.bottleneck(), methods.dp_bert(epsilon=200, width=4)])
def test_several_targets_with_gaps(toy, method):
    kind = np.array(["a", "b", "c"])[toy.y]
    y = pd.DataFrame({"kind": kind, "side": toy.side}).mask(np.c_[toy.side > 2, toy.side < -2])
    model = privjax.fit(toy.x, y, {"sex": toy.sex}, method=method, steps=600, audit=False)
    guess = model.predict(toy.x)
    assert (guess[:, 0] == kind).mean() > 0.9
    assert np.corrcoef(guess[:, 1].astype(float), toy.side)[0, 1] > 0.8


def test_the_command_line_reports_and_predicts_each_target(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stars = np.rint(toy.side).clip(-2, 2)
    table = pd.DataFrame(toy.x).assign(y=toy.y, stars=stars, sex=toy.sex)
    table.to_csv("t.csv", index=False)
    flags = "--label=y,stars --numeric=stars --private=sex --method=mt --width=8 --steps=600"
    main(f"fit --data=t.csv {flags} --out=model".split())
    main(["predict", "--model=model", "--data=t.csv", "--out=p.csv"])
    guess, tasks = pd.read_csv("p.csv"), privjax.load("model").report.tasks
    assert (guess.y == toy.y).mean() > 0.95
    assert (guess.stars - stars).abs().mean() < 0.5
    assert tasks["y"].accuracy > 0.95
    assert tasks["stars"].r2 > 0.7
