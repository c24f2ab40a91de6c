"""Models saved in every format so far must keep their encodings. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pytest

import privjax
from tests.conftest import finish

MODELS = sorted(path.parent for path in Path(__file__).parent.glob("saved/*/*/model.json"))


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_model_still_gives_its_encodings(folder, monkeypatch):
    monkeypatch.setattr("privjax.model.model.laplace_release", lambda z, epsilon: z)
    record = json.loads((folder.parent / "expected.json").read_bytes())
    model = privjax.load(folder, text_model=folder.parents[1] / "format2/bert")
    expected = record["models"][folder.name]
    rows = record[expected.get("input", "rows")]
    rows = np.array(rows, np.uint8) if folder.name == "images" else rows
    tolerance = 0.05 if expected.get("input") == "texts" else 1e-3  # BERT rounds to bfloat16.
    np.testing.assert_allclose(model.transform(rows), expected["z"], atol=tolerance)
    np.testing.assert_allclose(model.predict_proba(rows), expected["p"], atol=tolerance)
    assert model.epsilon == pytest.approx(expected.get("epsilon"))


SETTINGS = """
import json, sys, flax, jax, numpy as np, privjax
from dataclasses import replace
from privjax.features.columns import Numbers
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_threefry_partitionable", False)
jax.config.update("jax_default_prng_impl", "rbg")
jax.config.update("jax_high_dynamic_range_gumbel", True)
flax.config.update("flax_fix_rng_separator", True)
table = json.load(open(sys.argv[1] + "/expected.json"))["rows"]
for name in ("erase", "l2x_mt", "bottleneck"):
    model = privjax.load(f"{sys.argv[1]}/{name}")
    rows = model.pipeline.read(table).vectors()
    numbers = replace(model.pipeline, columns=[Numbers("x", rows.shape[1])])
    np.save(name, [model.transform(table), jax.jit(replace(model, pipeline=numbers).apply)(rows)])
"""


def test_no_setting_of_jax_or_flax_changes_the_noise(launch, tmp_path):
    folder = Path(__file__).parent / "saved/format1"
    finish(launch("-c", SETTINGS, folder))
    expected = json.loads((folder / "expected.json").read_bytes())["models"]
    for name in ("erase", "l2x_mt", "bottleneck"):
        for z in np.load(tmp_path / f"{name}.npy"):
            np.testing.assert_allclose(z, expected[name]["z"], atol=1e-3)
