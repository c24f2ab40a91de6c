"""Probes in closed form: ridge regressions, from the weakest ridge to the strongest.

They are for faint signals, where a small relative change in a probability is a change in its logit.
Each has the parameters of a `Classifier`.
"""

from collections.abc import Iterator

import numpy as np

from privjax.kernels.gram import spectrum
from privjax.kernels.neighbours import cluster
from privjax.optimizers import Variables

_RIDGES = np.geomspace(10, 1e5, 9)
_CLUSTERS, _MAX_CLUSTERED = 96, 6000
_ACTIVE_SHARE = 0.04  # Of the rows, for each cluster's unit.


def on_rows(x: np.ndarray, labels: list[np.ndarray]) -> Iterator[list[Variables]]:
    """For each of the soft `labels`, linear probes."""
    centre = x.mean(axis=0)
    squares, axes = spectrum(x - centre)
    for values in labels:
        shares = prior(values)
        products = (values / shares - values.sum(axis=1, keepdims=True)).T @ x @ axes
        slopes = ((products / (squares + ridge) @ axes.T).astype(np.float32) for ridge in _RIDGES)
        yield [{"params": {"rows": s, "bias": np.log(shares) - s @ centre}} for s in slopes]


def on_clusters(
    x: np.ndarray, labels: list[np.ndarray], hidden: int, seed: int
) -> Iterator[list[Variables]]:
    """With a ReLU for each cluster, which sees a topic's lean through the noise within the topic.

    Units that are always off fill the layer up to the width `hidden`.
    """
    kernel = cluster(x[:_MAX_CLUSTERED], _CLUSTERS, seed).T
    bias = -np.quantile(x @ kernel, 1 - _ACTIVE_SHARE, axis=0)
    units, off = np.maximum(x @ kernel + bias, 0), (0, hidden - len(bias))
    gain = np.float32(x.std() * np.sqrt(x.shape[1] / len(bias))) / (units.std(axis=0) + 1e-3)
    layer = {"kernel": np.pad(kernel * gain, ((0, 0), off)), "bias": np.pad(bias * gain, off)}
    for probes in on_rows(np.pad(units * gain, ((0, 0), off)), labels):
        yield [{"params": each["params"] | {"trunk": {"Dense_0": layer}}} for each in probes]


def prior(values: np.ndarray) -> np.ndarray:
    """Each class's share of soft labels, which is never quite zero."""
    return (values.sum(axis=0) + 1e-3) / (values.sum() + 1e-3 * values.shape[1])
