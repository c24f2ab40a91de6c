import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import privjax
from privjax import methods


def quick(x, y, private=None, **options):
    options = {"method": methods.lr(width=4), "steps": 50, "audit": False} | options
    return privjax.fit(x, y, private, **options)


def test_the_report_says_that_lr_leaks_and_is_saved_with_the_model(toy, tmp_path):
    model = privjax.fit(toy.x, toy.y, {"sex": toy.sex}, method=methods.lr(), steps=200)
    assert model.report.private["sex"].rows == 600
    assert "sex still leaks" in str(model.report)
    model.save(tmp_path)
    assert privjax.load(tmp_path).report == model.report


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [1, 2], [-1, 1], [0.5, 1.5]])
def test_labels_come_back_as_they_were_given(toy, names, tmp_path):
    y = np.array(names)[toy.sex]
    quick(toy.x, pd.Series(y, index=np.arange(3000)[::-1])).save(tmp_path)
    predicted = privjax.load(tmp_path).predict(toy.x)
    assert predicted.dtype == y.dtype
    np.testing.assert_array_equal(
        predicted, y[[np.argmin(toy.sex), np.argmax(toy.sex)]][quick(toy.x, toy.sex).predict(toy.x)]
    )


def test_the_units_of_a_column_do_not_matter(toy):
    x = np.column_stack([toy.x, np.ones(3000)])
    scaled = x * np.geomspace(1e-9, 1e9, 13) + np.geomspace(1e-9, 1e12, 13)
    expected = quick(x, toy.y).transform(x)
    np.testing.assert_allclose(quick(scaled, toy.y).transform(scaled), expected, atol=1e-3)


def test_a_table_gives_no_label_attribute_or_group_to_the_encoder(toy):
    table = pd.DataFrame({"a": toy.x[:, 0], "colour": np.array(["red", "NA", None])[toy.region]})
    table = table.assign(outcome=toy.y, sex=toy.sex, person=np.arange(3000) // 3)
    model = quick(table, table.outcome, {"sex": toy.sex}, groups=table.person)
    assert [c.feature_names() for c in model.columns] == [["a"], ["colour=NA", "colour=red"]]
    np.testing.assert_array_equal(model.transform(table[["colour", "a"]]), model.transform(table))
    unseen, missing = (model.transform({"a": [1.0], "colour": [c]}) for c in ("blue", None))
    np.testing.assert_array_equal(unseen, missing)


def with_value(value):
    x = np.arange(40.0).reshape(20, 2)
    x[3, 1] = value
    return x


@pytest.mark.parametrize(
    "change,message",
    [
        ({"y": [0, 1]}, "the label has 2 values, but there are 20 rows"),
        ({"private": {"sex": [0, 1]}}, "'sex' has 2 values"),
        ({"groups": [0, 1]}, "groups has 2 values"),
        ({"x": with_value(-np.inf)}, "first at row 3, column 1"),
        ({"x": with_value(np.inf)}, "infinite"),
        ({"x": np.ones(20)}, r"shape \(rows, features\)"),
        ({"x": np.ones((20, 2))}, "every feature is constant"),
        ({"x": np.full((20, 2), "a")}, "must hold numbers"),
        ({"private": {"sex": ["f"] * 20}}, "'sex' has only the value 'f'"),
        ({"private": [0, 1] * 10}, "must map names to values"),
        ({"private": None}, "at least one private attribute"),
        ({"y": None}, "mt needs a task label"),
        ({"method": methods.mt(gamma={"age": 0.1})}, r"gamma names \['age'\]"),
        (
            {"method": methods.mt(gamma=0.5), "private": dict.fromkeys("ab", [0, 1] * 10)},
            "sum to 1",
        ),
        ({"method": methods.erase}, "method must be"),
        ({"method": "erased"}, "there is no method"),
        ({"steps": 0}, "steps must be"),
        ({"groups": [7] * 20}, "one group"),
    ],
)
def test_bad_input(change, message):
    good = {"x": with_value(0), "y": [0, 1] * 10, "private": {"sex": [0, 0, 1, 1] * 5}}
    with pytest.raises(ValueError, match=message):
        privjax.fit(**good | {"method": methods.mt()} | change)


def test_bad_rows_to_transform(toy):
    model = quick(toy.x, toy.y)
    with pytest.raises(ValueError, match="has 11 features, but the model takes 12"):
        model.transform(toy.x[:, 1:])
    with pytest.raises(ValueError, match=r"row 0 .* too far outside"):
        model.transform(np.full((1, 12), 1e300))


def test_a_diverged_run_gives_no_model(toy):
    with pytest.raises(FloatingPointError, match="diverged"):
        quick(toy.x, toy.y, method=methods.lr(width=4, learning_rate=1e30))


def test_a_model_is_replaced_only_when_asked_and_takes_its_old_report_along(toy, tmp_path):
    quick(toy.x, toy.y, audit=True).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        quick(toy.x, toy.sex).save(tmp_path)
    assert len(privjax.load(tmp_path).classes) == 3
    quick(toy.x, toy.sex).save(tmp_path, overwrite=True)
    assert len(privjax.load(tmp_path).classes) == 2
    assert {p.name for p in tmp_path.iterdir()} == {"arrays.npz", "model.json", "notes.txt"}


@pytest.mark.parametrize(
    "old,new",
    [('"width": 2', '"width": 3'), ('"format": 3', '"format": 2'), ('"checksum"', '"checksun"')],
)
def test_a_manifest_that_is_still_json_but_has_changed_is_refused(tmp_path, old, new):
    shutil.copytree(
        Path(__file__).parent / "saved/format3/bottleneck", tmp_path, dirs_exist_ok=True
    )
    text = (tmp_path / "model.json").read_text()
    (tmp_path / "model.json").write_text(json.dumps(json.loads(text), indent=4), newline="\r\n")
    privjax.load(tmp_path)
    (tmp_path / "model.json").write_text(text.replace(old, new, 1))
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        privjax.load(tmp_path)


def test_damaged_and_newer_models_are_refused(toy, tmp_path):
    with pytest.raises(FileNotFoundError, match="not a saved model"):
        privjax.load(tmp_path)
    quick(toy.x, toy.y).save(tmp_path)
    manifest, arrays = tmp_path / "model.json", tmp_path / "arrays.npz"
    arrays.write_bytes(arrays.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"arrays\.npz is damaged"):
        privjax.load(tmp_path)
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="has format 99"):
        privjax.load(tmp_path)
    manifest.write_text("{")
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        privjax.load(tmp_path)
