"""How much of the raw features an encoding keeps, whatever it is used for."""

import dataclasses

import numpy as np

from privjax.attacks.suite import AttackSuite, Fold

_NEIGHBOURS, _QUERIES, _SCORED_ROWS, _FITTED_ROWS = 10, 1000, 4000, 20_000


@dataclasses.dataclass(frozen=True)
class Kept:
    """What survives of x, on rows that the encoder never saw.

    Attributes:
      variance: the share of x's variance that a linear map recovers from the encoding.
      neighbours: the share of a row's ten cosine neighbours in x that are so in the encoding too,
        among up to 4,000 rows of other people.
    """

    variance: float
    neighbours: float


def kept(x: np.ndarray, z: np.ndarray, suite: AttackSuite, folds: list[Fold]) -> Kept | None:
    """`suite` is that of `z`. It is None if there are not two groups to compare."""
    rng = np.random.default_rng(suite.seed)
    rows = rng.permutation(np.concatenate([fold.test for fold in folds]))[:_SCORED_ROWS]
    others = suite.groups[rows[:_QUERIES], None] != suite.groups[rows]
    if not others.any():
        return None
    count = min(_NEIGHBOURS, others.sum(axis=1).min())
    before, after = (_nearest(vectors[rows], others, count) for vectors in (x, z))
    shared = (before[:, :, None] == after[:, None, :]).sum() / before.size
    train, test = max(folds, key=lambda fold: len(fold.test))
    return Kept(_recovered(x, suite, train[:_FITTED_ROWS], test[:_FITTED_ROWS]), float(shared))


def _nearest(vectors: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    vectors = vectors.astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300
    return np.argpartition(np.where(allowed, -vectors[: len(allowed)] @ vectors.T, 2), count - 1)[
        :, :count
    ]


def _recovered(x: np.ndarray, suite: AttackSuite, train: np.ndarray, test: np.ndarray) -> float:
    """The held-out R^2 of a ridge regression."""
    known, new = (suite.z[rows] @ suite.spectrum.axes for rows in (train, test))
    centre, mean = known.mean(axis=0), x[train].mean(axis=0, dtype=float)
    known = (known - centre).astype(float)
    slopes = np.linalg.solve(known.T @ known + np.eye(len(centre)), known.T @ (x[train] - mean))
    truth = x[test] - mean
    missed = np.square(truth - (new - centre) @ slopes).sum() / (np.square(truth).sum() + 1e-300)
    return max(float(1 - missed), 0.0)
