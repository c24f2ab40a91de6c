"""What an attack is, and running attacks on one encoding over held-out rows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from privjax.data.rows import in_memory, mapped
from privjax.data.scaling import Scaler
from privjax.data.splits import folds
from privjax.data.targets import Target

_ENOUGH_TEST_ROWS = 6000
_MAX_FOLD_ROWS = 20_000
_MAX_TRAIN_ROWS = 100_000


class Fold(NamedTuple):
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


@dataclasses.dataclass(frozen=True)
class Attack:
    """One attacker.

    Attributes:
      probabilities: learns a target from the suite's `train` rows, and gives each class's
        probability for its `test` rows: `(suite, target, train, test) -> (len(test), classes)`.
      unseen: it learns only from rows that the encoder never saw. An encoder can hide an attribute
        on its own training rows and nowhere else.
    """

    name: str
    probabilities: Callable[["AttackSuite", Target, np.ndarray, np.ndarray], np.ndarray]
    unseen: bool = False

    def on_unseen_rows(self) -> "Attack":
        return Attack(f"{self.name} on unseen rows", self.probabilities, unseen=True)


class AttackSuite:
    """One standardised encoding, and the folds on which every attack learns and is scored."""

    def __init__(self, z: np.ndarray, groups: np.ndarray, folds: list[Fold], seed: int) -> None:
        self.z = in_memory(mapped(Scaler.standard(z).apply, z))
        self.groups, self.folds, self.seed = groups, folds, seed
        self.on_device = jax.device_put(self.z)
        self.test = np.concatenate([fold.test for fold in folds])

    def run(self, attack: Attack, target: Target) -> Guesses:
        """The guesses on `target.known(self.test)`."""
        parts = [self._guess(attack, target, fold) for fold in self.folds]
        return Guesses(*map(np.concatenate, zip(*parts, strict=True)))

    def _guess(self, attack: Attack, target: Target, fold: Fold) -> Guesses:
        train = target.known(fold.unseen if attack.unseen else fold.train)
        test, prior = target.known(fold.test), target.prior(train)
        probability = np.tile(np.isfinite(prior), (len(test), 1)).astype(float)
        if len(test) and np.isfinite(prior).sum() > 1:
            probability = attack.probabilities(self, target, train, test)
        return Guesses(probability.argmax(axis=1), np.log(probability + 1e-6) - np.log(prior))


def plan_folds(seed: int, groups: np.ndarray, seen: np.ndarray) -> list[Fold]:
    """Cross-validate over the rows that the encoder never saw, until enough rows are scored."""
    rng, rows = np.random.default_rng(seed), np.arange(len(groups))
    fresh = rows[~np.isin(groups, groups[seen])]
    planned: list[Fold] = []
    for test in folds(rng, fresh, groups, min(len(fresh) / 2, len(rows) / 5, _MAX_FOLD_ROWS)):
        if sum(len(fold.test) for fold in planned) < _ENOUGH_TEST_ROWS:
            train, unseen = (rng.permutation(np.setdiff1d(pool, test)) for pool in (rows, fresh))
            planned.append(Fold(train[:_MAX_TRAIN_ROWS], unseen[:_MAX_TRAIN_ROWS], test))
    return planned
