"""Models saved in every format so far must keep their encodings. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pytest

import privjax

MODELS = sorted(path.parent for path in Path(__file__).parent.glob("saved/*/*/model.json"))


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_model_still_gives_its_encodings(folder):
    record = json.loads((folder.parent / "expected.json").read_bytes())
    model, rows, expected = privjax.load(folder), record["rows"], record["models"][folder.name]
    np.testing.assert_allclose(model.transform(rows), expected["z"], atol=1e-3)
    np.testing.assert_allclose(model.predict_proba(rows), expected["p"], atol=1e-3)
