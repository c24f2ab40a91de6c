"""The attackers. Each finds a kind of leak that the others can miss."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from privjax.attacks.probe import Probe
from privjax.attacks.suite import Attack, AttackSuite
from privjax.data.splits import split
from privjax.data.targets import Target
from privjax.kernels.logistic import logistic_regression

_LINEAR_ITERATIONS = 200
_MAX_QUADRATIC_WIDTH = 64

Rows = np.ndarray


def from_estimator(name: str, make: Callable[[int, int], Any]) -> Attack:
    """The attack by a scikit-learn classifier, which is made for so many rows and a seed."""
    return Attack(name, functools.partial(_by_estimator, make))


def _by_estimator(
    make: Callable[[int, int], Any], suite: AttackSuite, target: Target, train: Rows, test: Rows
) -> np.ndarray:
    model, probability = make(len(train), suite.seed), np.zeros((len(test), target.size))
    # NumPy's and SciPy's thread pools take turns in L-BFGS, and spin against each other.
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(suite.z[train], target.codes[train])
    probability[:, model.classes_] = model.predict_proba(suite.z[test])
    return probability


def _linear(suite: AttackSuite, target: Target, train: Rows, test: Rows) -> np.ndarray:
    if jax.default_backend() == "cpu":
        model = LogisticRegression(max_iter=_LINEAR_ITERATIONS)
        return _by_estimator(lambda *_: model, suite, target, train, test)
    probability = np.zeros((len(test), target.size))
    with threadpool_limits(1, "blas"):
        found = logistic_regression(suite.on_device, target.codes, train, test, _LINEAR_ITERATIONS)
    probability[:, np.unique(target.codes[train])] = found
    return probability


def _mlp(suite: AttackSuite, target: Target, train: Rows, test: Rows) -> np.ndarray:
    train, check = split(np.random.default_rng(suite.seed), train, suite.groups, len(train) / 8)
    params = Probe().fit(suite.seed, suite.on_device, target, train, check)
    return softmax(Probe().predict(params, suite.on_device, test), axis=1)


def _trees(rows: int, seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=50, max_bins=63, early_stopping=False, l2_regularization=10, random_state=seed
    )


def _neighbours(rows: int, seed: int) -> KNeighborsClassifier:
    return KNeighborsClassifier(min(50, max(1, rows // 20)))


class LocalQuadratic:
    """Quadratic discriminants within clusters of z.

    It finds classes that differ in their spread, in directions that change from place to place.
    MLPs and trees need far more rows for that.
    """

    def __init__(self, rows: int, seed: int) -> None:
        self.clusters = KMeans(int(np.clip(rows // 600, 1, 16)), n_init=1, random_state=seed)

    def fit(self, z: np.ndarray, target: np.ndarray) -> None:
        self.classes_, index = np.unique(target, return_inverse=True)
        self.axes = np.linalg.eigh(z.T @ z)[1][:, -_MAX_QUADRATIC_WIDTH:]
        z = (z @ self.axes).astype(float)
        place, self.gaussians = self.clusters.fit_predict(z), {}
        for cluster in np.unique(place):
            rows, classes = z[place == cluster], index[place == cluster]
            shared = _scatter(rows) / len(rows) + 0.05 * np.eye(z.shape[1])
            for value in np.unique(classes):
                own, weight = rows[classes == value], 2 * z.shape[1]
                covariance = (_scatter(own) + weight * shared) / (len(own) + weight)
                gaussian = multivariate_normal(own.mean(axis=0), covariance, allow_singular=True)
                self.gaussians[cluster, value] = np.log(len(own)), gaussian

    def predict_proba(self, z: np.ndarray) -> np.ndarray:
        z = (z @ self.axes).astype(float)
        place, scores = self.clusters.predict(z), np.full((len(z), len(self.classes_)), -1e30)
        for (cluster, value), (log_count, gaussian) in self.gaussians.items():
            scores[place == cluster, value] = log_count + gaussian.logpdf(z[place == cluster])
        return softmax(scores, axis=1)


def _scatter(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred


LINEAR = Attack("linear", _linear)
MLP = Attack("MLP", _mlp)
TREES = from_estimator("trees", _trees)
NEIGHBOURS = from_estimator("neighbours", _neighbours)
LOCAL_QUADRATIC = from_estimator("local quadratic", LocalQuadratic)
