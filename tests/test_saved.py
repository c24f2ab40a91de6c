"""Models saved in every format so far must keep their encodings. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pytest

import privjax

MODELS = sorted(path.parent for path in Path(__file__).parent.glob("saved/*/*/model.json"))


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_model_still_gives_its_encodings(folder, monkeypatch):
    monkeypatch.setattr("privjax.model.model.laplace_release", lambda z, epsilon: z)
    record = json.loads((folder.parent / "expected.json").read_bytes())
    model = privjax.load(folder, text_model=folder.parent / "bert")
    expected = record["models"][folder.name]
    rows = record[expected.get("input", "rows")]
    rows = np.array(rows, np.uint8) if folder.name == "images" else rows
    tolerance = 0.05 if expected.get("input") == "texts" else 1e-3  # BERT rounds to bfloat16.
    np.testing.assert_allclose(model.transform(rows), expected["z"], atol=tolerance)
    np.testing.assert_allclose(model.predict_proba(rows), expected["p"], atol=tolerance)
    assert model.epsilon == pytest.approx(expected.get("epsilon"))
