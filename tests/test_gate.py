"""What a verdict does: a second try, a refusal to encode, and the exit status."""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import privjax
from privjax import methods
from privjax.cli.main import main
from privjax.fitting import checking
from privjax.methods import Method
from privjax.methods.erase.strength import Strength

TOY_ROWS = 8000
LEAKY = {"method": methods.erase(allowance=0.45), "steps": 50}


def run(line):
    """The exit status, or the message of an error."""
    try:
        main(shlex.split(line))
    except SystemExit as exit:
        return exit.code
    return 0


@pytest.fixture(scope="module")
def leaky(toy):
    """The encoder is hardly trained, and its allowance rules out a second try."""
    return privjax.fit(toy.x, toy.y, {"sex": toy.x[:, 0] ** 2 > 1}, **LEAKY)


def test_a_default_model_that_leaks_is_saved_and_encodes_only_if_told_to(leaky, toy, tmp_path):
    leaky.save(tmp_path)
    model = privjax.load(tmp_path)
    assert model.report.verdict == "leaks"
    for release in (model.transform, model.apply, lambda x: model.predict(x, server="127.0.0.1:1")):
        with pytest.raises(ValueError, match=r"found a leak \(sex.*allow_leak=True"):
            release(toy.x)
    z = model.transform(toy.x[:9], allow_leak=True)
    np.testing.assert_allclose(model.apply(toy.x[:9], allow_leak=True), z, atol=1e-4)
    assert set(model.predict(toy.x)) <= {0, 1, 2}


def test_a_model_from_before_the_gate_encodes_whatever_its_report_says(leaky, toy, tmp_path):
    files = privjax.model.formats
    leaky.save(tmp_path)
    manifest, arrays = files.read(tmp_path)
    del manifest["gated"], manifest["sha256"]
    for name, content in files.write(files.Saved(manifest, arrays)).items():
        (tmp_path / name).write_bytes(content)
    model = privjax.load(tmp_path)
    assert model.report.verdict == "leaks"
    assert len(model.transform(toy.x)) == len(toy.x)


def test_the_command_says_so_and_exits_by_the_verdict(toy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(toy.x).add_prefix("x").assign(y=toy.y, sex=toy.x[:, 0] ** 2 > 1)
    table.to_parquet("t.parquet")
    fit = "fit --data=t.parquet --label=y --private=sex --steps=50 --nocheckpoints --fail_on_leak"
    assert run(f"{fit} --allowance=0.45 --out=m") == 3
    output = capsys.readouterr().out
    assert output.startswith("Leaks:")
    assert output.endswith("transform will refuse to use it unless you pass --allow_leak.\n")
    assert json.loads(Path("m/report.json").read_bytes())["verdict"] == "leaks"

    assert "--allow_leak" in run("transform --model=m --data=t.parquet --out=z.npy")
    assert not Path("z.npy").exists()
    assert run("transform --model=m --data=t.parquet --out=z.npy --allow_leak") == 0
    assert "leave out --noaudit" in run(f"{fit} --noaudit --out=other")


@pytest.mark.parametrize("rows,status", [(60, 4), (5000, 0)])
def test_an_undecided_audit_fails_the_gate(rows, status, tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame({"sex": rng.integers(2, size=rows)}).to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "z.npy", rng.normal(size=(rows, 4)))
    line = f"audit --data={tmp_path}/t.csv --encoding={tmp_path}/z.npy --private=sex"
    assert (run(line), run(f"{line} --fail_on_leak")) == (0, status)


def test_a_baseline_that_leaks_is_neither_fitted_again_nor_refused(toy):
    model = privjax.fit(toy.x, toy.y, {"sex": toy.sex}, method=methods.lr(width=12), steps=50)
    assert (model.report.verdict, model.report.second_try) == ("leaks", "")
    assert len(model.transform(toy.x)) == len(toy.x)


@pytest.fixture
def audited(monkeypatch):
    """The training rows and the held-out rows of each audit."""
    splits, audit = [], checking.audit_model

    def record(model, features, seen, held, *rest):
        splits.append((set(seen), set(held)))
        return audit(model, features, seen, held, *rest)

    for module in ("checking", "fit"):
        monkeypatch.setattr(f"privjax.fitting.{module}.audit_model", record)
    return splits


def test_erase_hides_harder_and_is_checked_on_other_rows(toy, audited, tmp_path, monkeypatch):
    """The first fit is made careless. The second has the default allowance, and is left alone."""
    careful = Strength.of

    def strength(allowance, *rest):
        return careful(0.45 if allowance == 0.01 else allowance, *rest)

    monkeypatch.setattr(Strength, "of", strength)
    x, y, private = toy.x, toy.y, {"sex": toy.x[:, 0] ** 2 > 1}
    options = {"method": methods.erase(allowance=0.01), "steps": 300, "checkpoints": tmp_path}
    model = privjax.fit(x, y, private, **options)
    (_, first), (train, second) = audited
    assert not first & second
    assert (len(second), train) == (len(first), set(range(len(x))) - second)
    assert model.report.second_try.startswith("A first fit leaked (sex")
    assert not model.gated
    assert model.report.task.accuracy > 0.95
    assert model.method.name == "erase"

    monkeypatch.setattr("privjax.training.trainer._scan", lambda *_: pytest.fail("it trained anew"))
    again = privjax.fit(x, y, private, **options)
    np.testing.assert_array_equal(again.transform(x), model.transform(x))


def test_a_second_try_that_is_no_better_leaves_the_first_refused(toy, audited):
    class Stubborn(Method):
        GATED = True

        def harder(self, advantage):
            return dataclasses.replace(self, steps=100)

    method = Stubborn(methods.lr(width=12).players, steps=50)
    model = privjax.fit(toy.x, toy.y, {"sex": toy.sex}, method=method)
    assert len(audited) == 2
    assert model.report.second_try.endswith("This is the first.")
    assert model.gated


def test_fit_holds_out_no_repeat_of_a_training_row(toy, audited):
    rows = np.arange(3000) % 600
    privjax.fit(
        toy.x[rows], toy.y[rows], {"sex": toy.sex[rows]}, method=methods.lr(width=12), steps=50
    )
    [(train, held)] = audited
    assert not set(rows[list(train)]) & set(rows[list(held)])
    assert len(held) == 600
