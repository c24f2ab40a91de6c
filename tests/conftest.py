import os
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="module")
def toy(request):
    """Three task classes, two attributes and a side factor, mixed into twelve features."""
    rng, rows = np.random.default_rng(0), getattr(request.module, "TOY_ROWS", 3000)
    y, sex, region = (
        rng.integers(3, size=rows),
        rng.integers(2, size=rows),
        rng.integers(3, size=rows),
    )
    side = rng.normal(size=rows)
    factors = np.column_stack([3 * np.eye(3)[y], 3 * sex, 2 * np.eye(3)[region], 1.5 * side])
    x = factors @ np.linalg.qr(rng.normal(size=(12, 8)))[0].T + 0.5 * rng.normal(size=(rows, 12))
    private = {"sex": sex, "region": region}
    return SimpleNamespace(x=x.astype(np.float32), y=y, side=side, private=private, **private)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets that PRIVJAX_TEST_DATA names."""
    if not (folder := os.environ.get("PRIVJAX_TEST_DATA")):
        pytest.skip("PRIVJAX_TEST_DATA is not set")
    return Path(folder)
