"""The attackers, and the held-out rows that they are scored on."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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

from privjax.data.rows import mapped
from privjax.data.splits import folds, split
from privjax.data.targets import Target
from privjax.features.scaling import Scaler
from privjax.kernels.logistic import logistic_regression
from privjax.probes import Probe

_ENOUGH_TEST_ROWS = 6000
_MAX_FOLD_ROWS = 20_000
_MAX_TRAIN_ROWS = 100_000
_MAX_QUADRATIC_WIDTH = 64
_LINEAR_ITERATIONS = 200
UNSEEN = " on unseen rows"


class Trial(NamedTuple):
    """Rows to learn from, those among them that the encoder never saw, and rows to score on."""

    train: np.ndarray
    unseen: np.ndarray
    test: np.ndarray


class Guesses(NamedTuple):
    """One attacker's answers on the test rows.

    Attributes:
      likeliest: the most probable class, which is best for plain accuracy.
      evidence: log probabilities with the class prior divided out, best for balanced accuracy.
    """

    likeliest: np.ndarray
    evidence: np.ndarray


def plan_trials(seed: int, groups: np.ndarray, seen: np.ndarray) -> list[Trial]:
    """Cross-validate over the rows that the encoder never saw, until enough rows are scored."""
    rng, rows = np.random.default_rng(seed), np.arange(len(groups))
    fresh = rows[~np.isin(groups, groups[seen])]
    trials: list[Trial] = []
    for test in folds(rng, fresh, groups, min(len(fresh) / 2, len(rows) / 5, _MAX_FOLD_ROWS)):
        if sum(len(trial.test) for trial in trials) < _ENOUGH_TEST_ROWS:
            train, unseen = (rng.permutation(np.setdiff1d(pool, test)) for pool in (rows, fresh))
            trials.append(Trial(train[:_MAX_TRAIN_ROWS], unseen[:_MAX_TRAIN_ROWS], test))
    return trials


class Panel:
    """Trains attackers on one standardised encoding."""

    def __init__(self, z: np.ndarray, groups: np.ndarray, trials: list[Trial], seed: int) -> None:
        self.z = mapped(Scaler.standard(z).apply, z)
        self.groups, self.trials, self.seed = groups, trials, seed
        self._on_device = jax.device_put(self.z)

    def attack(self, target: Target, attackers: Iterable[str]) -> dict[str, Guesses]:
        """Each attacker's guesses on the test rows that have a value, in the order of the trials.

        An attacker whose name ends in `UNSEEN` learns only from rows that the encoder never saw:
        an encoder can hide an attribute on its own training rows and nowhere else.
        """
        guesses = {}
        for name in attackers:
            parts = [self._guess(name, target, trial) for trial in self.trials]
            guesses[name] = Guesses(*map(np.concatenate, zip(*parts, strict=True)))
        return guesses

    def _guess(self, name: str, target: Target, trial: Trial) -> Guesses:
        train = target.known(trial.unseen if name.endswith(UNSEEN) else trial.train)
        test, prior = target.known(trial.test), target.prior(train)
        probability = np.tile(np.isfinite(prior), (len(test), 1)).astype(float)
        if len(test) and np.isfinite(prior).sum() > 1:
            probability = self._probabilities(name.removesuffix(UNSEEN), target, train, test)
        return Guesses(probability.argmax(axis=1), np.log(probability + 1e-6) - np.log(prior))

    def _probabilities(
        self, name: str, target: Target, train: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        if name == "MLP":
            rng = np.random.default_rng(self.seed)
            train_part, check = split(rng, train, self.groups, len(train) / 8)
            probe, key = Probe(), jax.random.key(np.uint32(self.seed))
            params = probe.fit(key, self._on_device, target, train_part, check)
            return softmax(probe.predict(params, self._on_device, test), axis=1)
        probability, codes = np.zeros((len(test), target.size)), target.codes
        classes = np.unique(codes[train])
        # NumPy's and SciPy's thread pools take turns in L-BFGS, and spin against each other.
        with warnings.catch_warnings(), threadpool_limits(1, "blas"):
            if name == "linear" and jax.default_backend() != "cpu":
                probability[:, classes] = logistic_regression(
                    self._on_device, codes, train, test, _LINEAR_ITERATIONS
                )
                return probability
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = _ESTIMATORS[name](len(train), self.seed)
            model.fit(self.z[train], codes[train])
        probability[:, classes] = model.predict_proba(self.z[test])
        return probability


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


_ESTIMATORS: dict[str, Callable[[int, int], Any]] = {
    "linear": lambda rows, seed: LogisticRegression(max_iter=_LINEAR_ITERATIONS),
    "trees": lambda rows, seed: HistGradientBoostingClassifier(
        max_iter=50, max_bins=63, early_stopping=False, l2_regularization=10, random_state=seed
    ),
    "local quadratic": LocalQuadratic,
    "neighbours": lambda rows, seed: KNeighborsClassifier(min(50, max(1, rows // 20))),
}
