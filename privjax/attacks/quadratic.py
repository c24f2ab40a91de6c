"""Quadratic discriminants within clusters of z.

They find classes that differ in their spread, in directions that change from place to place. MLPs
and trees need far more rows for that.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from privjax.attacks.suite import AttackSuite, Fold
from privjax.losses import SoftLabels

_MAX_WIDTH = 64
_ROWS_PER_CLUSTER, _MAX_CLUSTERS = 600, 16
_CLUSTERED_ROWS = 5000


def local_quadratic(
    suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]
) -> list[np.ndarray]:
    z, found = suite.z @ suite.spectrum.axes[:, :_MAX_WIDTH], []
    place = _clusters(z, folds[0].train, suite.seed)  # It uses no labels, so the folds share it.
    for train, test in folds:
        scores = np.zeros((len(test), len(labels.owner)))
        for cluster in np.intersect1d(place[train], place[test]):
            rows, here = train[place[train] == cluster], place[test] == cluster
            scores[here] = _log_joint(z[rows].astype(float), labels.values[rows], z[test[here]])
        found.append(np.hstack([softmax(scores[:, each], axis=1) for each in labels.columns]))
    return found


def _clusters(z: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    distinct = z[rows[np.unique(z[rows[:_CLUSTERED_ROWS]].sum(axis=1), return_index=True)[1]]]
    count = min(len(rows) // _ROWS_PER_CLUSTER, len(distinct), _MAX_CLUSTERS)
    if count < 2:
        return np.zeros(len(z), int)
    return KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(distinct).predict(z)


def _log_joint(z: np.ndarray, weights: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Of each `test` row and class, by a Gaussian whose covariance leans to that of all of `z`."""
    centred, strength = z - z.mean(axis=0), 2 * z.shape[1]
    shared = centred.T @ centred / len(z) + 0.05 * np.eye(z.shape[1])
    scores = np.full((len(test), weights.shape[1]), -1e30)
    for index in np.flatnonzero(weights.any(axis=0)):
        own = weights[:, index] > 0
        weight, count = weights[own, index], weights[own, index].sum()
        mean = weight @ z[own] / count
        scatter = (z[own] - mean).T * weight @ (z[own] - mean)
        root = np.linalg.cholesky((scatter + strength * shared) / (count + strength))
        distances = (((test - mean) @ np.linalg.inv(root).T) ** 2).sum(axis=1)
        scores[:, index] = np.log(count) - np.log(root.diagonal()).sum() - distances / 2
    return scores
