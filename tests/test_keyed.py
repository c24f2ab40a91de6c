"""Keyed noise that is continuous in the row."""

import numpy as np
import pytest
from scipy import stats

from privjax.release.keyed import by_row


def uniform(x, key=(1, 2), words=0):
    def draw(row, noise):
        return noise.uniform(300, np.full(x.shape[1], 0.5, "f4"))[0]

    words = np.broadcast_to(np.uint32(words), (len(x), 2))
    return np.asarray(by_row(draw, np.uint32(key), np.ones(x.shape[1], bool), x[:, None], words))


def correlation(a, b):
    return 12 * np.mean((a - 0.5) * (b - 0.5))


def test_smooth_noise_is_uniform_and_independent_between_rows_values_keys_and_texts():
    x = np.random.default_rng(0).normal(size=(2000, 8)).astype("f4")
    values = uniform(x)
    assert stats.kstest(values.ravel(), "uniform").statistic < 0.005
    assert np.abs(np.corrcoef(values.T) - np.eye(300)).max() < 6 / len(x) ** 0.5
    for other in (values[::-1], uniform(x, key=(1, 3)), uniform(x, words=7)):
        assert abs(correlation(values, other)) < 0.02


@pytest.mark.parametrize("distance", [0.005, 0.05, 0.1, 0.5])
def test_smooth_noise_changes_with_distance_as_documented(distance):
    x, step = np.random.default_rng(1).normal(size=(2, 1000, 200)).astype("f4")
    moved = x + distance * step / np.linalg.norm(step, axis=1, keepdims=True)
    expected = np.exp(-2 * (np.pi * distance / 0.5) ** 2)
    assert correlation(uniform(x), uniform(moved)) == pytest.approx(expected, abs=0.08)
