"""The attackers. Each finds a kind of leak that the others can miss."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from privjax.attacks.probe import Probe
from privjax.attacks.quadratic import local_quadratic
from privjax.attacks.suite import Attack, AttackSuite, Fold, prior, shares, totals
from privjax.attacks.trees import boosted_trees
from privjax.data.splits import split
from privjax.kernels.logistic import logistic_regression
from privjax.kernels.neighbours import nearest
from privjax.losses import SoftLabels

_LINEAR_ITERATIONS = 30
_LINEAR_VALUES = 2**25  # Folds go together while their logits are fewer.
_CPU_STACK, _MAX_STACK = 2, 16  # Of MLPs. A CPU is fastest while they stay in its cache.
_EXPECTED_R2 = 0.1  # Of a faint leak. It sets the prior on the ridge's weights.
_STOPPING_ROWS = 2048
_NEIGHBOURS, _MAX_POOL = 100, 2**15


def _linear(suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]) -> list[np.ndarray]:
    """To logistic regression, each fold is a copy of the targets with other rows missing."""
    found, size = [], max(_LINEAR_VALUES // labels.values.size, 1)
    for part in _stacks(folds, size):
        values = np.zeros((len(suite.z), len(part), len(labels.owner)), np.float32)
        for at, fold in enumerate(part):
            values[fold.train, at] = labels.values[fold.train]
        owner = np.kron(np.eye(len(part), dtype=np.float32), labels.owner)
        copies = SoftLabels(values.reshape(len(values), -1), owner)
        bias = np.log(np.concatenate([prior(labels, fold.train) for fold in part]) + 1e-9)
        fitted = logistic_regression(
            suite.on_device, copies, bias, suite.spectrum, _LINEAR_ITERATIONS
        )
        fitted = np.asarray(fitted).reshape(values.shape)
        found += [fitted[fold.test, at] for at, fold in enumerate(part)]
    return found


def _ridge(suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]) -> list[np.ndarray]:
    """Least squares for a faint leak, which logistic regression overfits when rows are few.

    A fold's Gram matrix is taken to be its share of the whole one.
    """
    (values, axes), (rows, width) = suite.spectrum, suite.z.shape
    known, found = totals(labels, labels.values), []
    for train, test in folds:
        mean, residual = prior(labels, train), np.zeros_like(known)
        residual[train] = labels.values[train] - mean * known[train]
        shrunk = np.outer(values, known[train].sum(axis=0) / rows) + width / _EXPECTED_R2
        weights = axes @ (axes.T @ (suite.z.T @ residual) / shrunk)
        found.append(shares(labels, np.maximum(mean + suite.z[test] @ weights, mean / 20)))
    return found


def _mlp(
    probe: Probe, suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]
) -> list[np.ndarray]:
    found, x, rng = [], suite.on_device, np.random.default_rng(suite.seed)
    for part in _stacks(folds, _CPU_STACK if jax.default_backend() == "cpu" else _MAX_STACK):
        splits = [
            split(rng, train, suite.groups, min(len(train) / 8, _STOPPING_ROWS))
            for train, _ in part
        ]
        for fold, fitted in zip(part, probe.fit(suite.seed, x, labels, splits), strict=True):
            logits = (probe.predict(params, x, fold.test) for params in fitted)
            found.append(np.hstack([softmax(each, axis=1) for each in logits]))
    return found


def _neighbours(suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]) -> list[np.ndarray]:
    """Nearer ones count more, so that an equal row or a small cluster is not drowned out."""
    found = []
    for train, test in folds:
        pool, count = train[:_MAX_POOL], int(np.clip(len(train) // 10, 1, _NEIGHBOURS))
        places, distances = nearest(suite.on_device, test, pool, count)
        weights = (0.1 + distances / distances[:, -1:]) ** -2
        starts = count * np.arange(len(test) + 1)
        votes = csr_array((weights.ravel(), places.ravel(), starts), (len(test), len(pool)))
        found.append(shares(labels, votes @ labels.values[pool] + prior(labels, pool)))
    return found


def _by_label(
    label: np.ndarray, suite: AttackSuite, labels: SoftLabels, folds: Sequence[Fold]
) -> list[np.ndarray]:
    found = []
    for train, test in folds:
        counts = np.tile(prior(labels, train), (label.max() + 2, 1))
        np.add.at(counts, label[train], labels.values[train])  # A label of -1 counts last.
        found.append(shares(labels, counts)[label[test]])
    return found


def _stacks(folds: Sequence[Fold], size: int) -> list[Sequence[Fold]]:
    return [folds[start : start + size] for start in range(0, len(folds), size)]


def mlp(hidden: tuple[int, ...]) -> Attack:
    probe = Probe(hidden, patience=5, tolerance=0.003, max_rounds=160)
    return Attack("MLP", functools.partial(_mlp, probe))


def label_alone(label: np.ndarray) -> Attack:
    """The attacker that sets the floor. It sees each row's `label`, and not the encoding."""
    return Attack("label", functools.partial(_by_label, label))


LINEAR = Attack("linear", _linear)
RIDGE = Attack("ridge", _ridge)
MLP = mlp((128, 128))
TREES = Attack("trees", functools.partial(boosted_trees, False))
STUMPS = Attack("stumps", functools.partial(boosted_trees, True))
NEIGHBOURS = Attack("neighbours", _neighbours)
LOCAL_QUADRATIC = Attack("local quadratic", local_quadratic)
