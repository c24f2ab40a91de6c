"""scikit-learn's boosted trees, on the columns that look most telling."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from privjax.attacks.suite import AttackSuite, Fold, sample, totals
from privjax.losses import SoftLabels

_MAX_COLUMNS = 40
_MAX_ROUNDS, _MIN_ROUNDS, _TREES = 25, 3, 50  # Each class of many has a tree in every round.
_ROWS_PER_LEAF = 600
_QUANTILES = np.arange(1, 48) / 48
_THREADS = ThreadpoolController()


def boosted_trees(
    stumps: bool, suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]
) -> list[np.ndarray]:
    """A few `stumps` find a cut with a handful of people beyond it, whom many trees would blur."""
    found, typical = [], sample(suite.z)
    binned = functools.cache(lambda column: _binned(suite.z[:, column], typical[:, column]))
    # Trees this small spend their time waiting for threads, and other attacks can use the cores.
    with _THREADS.limit(limits=1, user_api="openmp"):
        for train, test in folds:
            z, values = suite.z[train], labels.values[train]
            telling, parts = _dependence(z, values, labels), []
            for classes, strength in zip(labels.columns, telling, strict=True):
                chosen = np.column_stack(list(map(binned, np.argsort(-strength)[:_MAX_COLUMNS])))
                known = values[:, classes].any(axis=1)
                parts.append(
                    _boost(chosen[train[known]], chosen[test], values[:, classes][known], stumps)
                )
            found.append(np.hstack(parts))
    return found


def _dependence(z: np.ndarray, values: np.ndarray, labels: SoftLabels) -> np.ndarray:
    """By target and column: the largest squared correlation of a class with it or its square."""
    known = totals(labels, values)
    centred = values - known * values.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    centred /= np.linalg.norm(centred, axis=0) + 1e-9
    squares = z**2
    by_class = (centred.T @ z) ** 2 + (centred.T @ squares) ** 2 / (squares.var(axis=0) + 1e-3)
    return np.array([by_class[classes].max(axis=0) for classes in labels.columns])


def _binned(column: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Cut at quantiles to show fine structure, and at fixed steps to show a few outliers."""
    quantile = np.searchsorted(np.quantile(typical, _QUANTILES), column)
    return (quantile + np.rint(5 * np.arcsinh(column))).astype(np.int8)


def _options(stumps: bool, rows: int, classes: int) -> dict[str, Any]:
    rounds = 2 if stumps else int(np.clip(_TREES // classes, _MIN_ROUNDS, _MAX_ROUNDS))
    return {
        "max_iter": rounds,
        "learning_rate": min(5 / rounds, 0.5),
        "max_leaf_nodes": 2 if stumps else int(np.clip(rows // _ROWS_PER_LEAF, 8, 48)),
        "l2_regularization": 1 if stumps else 10,
        "min_samples_leaf": 5,
        "early_stopping": False,
    }


def _boost(train: np.ndarray, test: np.ndarray, values: np.ndarray, stumps: bool) -> np.ndarray:
    probabilities = np.zeros((len(test), values.shape[1]), np.float32)
    if not 2 <= (classes := values.any(axis=0).sum()) <= len(train) / 2:
        return probabilities + values.sum(axis=0) / max(len(train), 1)
    options = _options(stumps, len(train), classes)
    if (values % 1).any():  # A rank.
        regressor = HistGradientBoostingRegressor(**options)
        rank = regressor.fit(train, values[:, 1]).predict(test).clip(0, 1)
        return np.column_stack([1 - rank, rank])
    model = HistGradientBoostingClassifier(**options)
    model.fit(train, values.argmax(axis=1))
    probabilities[:, model.classes_] = model.predict_proba(test)
    return probabilities
