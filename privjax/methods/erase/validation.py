"""How much fresh attackers gain on rows that are kept out of training."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from privjax.attacks.attackers import MLP, NEIGHBOURS
from privjax.attacks.suite import AttackSuite, Fold
from privjax.data.dataset import Dataset
from privjax.methods.erase.lean import expected, means, strata
from privjax.methods.erase.probes import Chances, learned, predict
from privjax.methods.erase.strength import MAX_POOLED_ROWS, importance
from privjax.methods.method import Constants

_MAX_KNOWN_ROWS, _PARTS = 20_000, 6
_UNLIMITED_SLACK = 0.025
# Standard errors by which a gain must be too large.
_ERRORS_OF_PROBES, _ERRORS_OF_TRUTH, _ERRORS_OF_POOLED = 0.5, 2.5, 2.0
_ERRORS_PER_FAILURE = 0.3


class Validation(NamedTuple):
    """Attacks on a fold, scored against the true attributes and against the probes.

    The true attributes of a few thousand rows cannot show a leak of a point or two. The probes'
    probabilities have no label noise, so they can, but they are blind to what the probes miss.

    Attributes:
      truths: the soft labels that each private probe learned.
      constants: those of the frozen stage, with the first noise.
    """

    truths: list[np.ndarray]
    chances: Chances
    constants: Constants
    groups: np.ndarray
    fold: Fold
    seed: int

    @classmethod
    def of(cls, dataset: Dataset, constants: Constants, fold: Fold, seed: int) -> "Validation":
        probes, fold = constants["probes"], Fold(fold.train[:_MAX_KNOWN_ROWS], fold.test)
        chances = jax.device_get(predict(probes, dataset.x))
        return cls(learned(dataset, probes), chances, constants, dataset.groups, fold, seed)

    def excess(self, z: np.ndarray, allowed: float, failures: int) -> np.float32:
        """The most balanced accuracy that an attacker clearly gains over the label in z.

        It stops at the first attacker that gains more than is `allowed`. The same rows judge every
        round, so an attacker that is lucky on them stays lucky. After many `failures` it therefore
        takes more evidence.
        """
        most, doubt = 0.0, _ERRORS_PER_FAILURE * max(failures - 2, 0)
        for gain in self._gains(z, doubt) if len(self.fold.test) else ():
            if (most := max(most, gain)) > allowed:
                break
        return np.float32(most)

    def _gains(self, z: np.ndarray, doubt: float) -> Iterator[float]:
        suite, label = AttackSuite(z, self.groups, self.seed), z[:, : self.chances.label.shape[1]]
        truths, chances, test = self.truths, self.chances.private, self.fold.test
        ends = np.cumsum([truth.shape[1] for truth in truths])[:-1]
        told = np.split(expected(self.constants, label, self.chances)[test], ends, axis=1)
        classes, people = strata(label)[test], len(np.unique(self.groups[test]))
        usual = 0.5 / people**0.5  # The standard error of an accuracy.

        def most(
            runs: list, targets: list[np.ndarray], errors: float, masked: bool = True
        ) -> float:
            parts = zip(runs, targets, told, strict=True)
            scores = [self._gain(run, t, base, classes, masked) for [run], t, base in parts]
            return max(
                gain - _margin(error, errors, usual) - doubt * error for gain, error in scores
            )

        def both(runs: list) -> float:
            return max(most(runs, chances, _ERRORS_OF_PROBES), most(runs, truths, _ERRORS_OF_TRUTH))

        # Learning from the probes stands in for having any number of labelled rows.
        runs = suite.run(NEIGHBOURS, truths + chances, [self.fold])
        unlimited = most(runs[len(truths) :], chances, _ERRORS_OF_PROBES, masked=False)
        yield max(both(runs[: len(truths)]), unlimited - _UNLIMITED_SLACK)
        yield both(self._among_held_out(suite))
        yield both(suite.run(MLP, truths, [self.fold]))
        if (size := len(test) / people) >= 2:
            together = most(self._pooled(z), truths, _ERRORS_OF_POOLED)
            yield together / min(size, MAX_POOLED_ROWS) ** 0.5

    def _pooled(self, z: np.ndarray) -> list[list[np.ndarray]]:
        """Each row's evidence is its group's mean, from neighbours in the geometry of x."""
        rest = z[:, self.chances.label.shape[1] :] * importance(self.constants)
        # Attackers standardise columns, which after a rotation leaves distances as they are.
        turn = np.linalg.qr(np.random.default_rng(self.seed).normal(size=rest.shape[1:] * 2))[0]
        suite = AttackSuite(rest @ turn.astype(np.float32), self.groups, self.seed)
        runs, own = suite.run(NEIGHBOURS, self.truths, [self.fold]), self.groups[self.fold.test]
        return [[pd.DataFrame(run).groupby(own).transform("mean").to_numpy()] for [run] in runs]

    def _among_held_out(self, suite: AttackSuite) -> list[list[np.ndarray]]:
        """Leans cancel among the training rows. Other rows show what chance has left over."""
        test = self.fold.test
        part = np.unique(self.groups[test], return_inverse=True)[1] % _PARTS
        folds = [Fold(test[part != index], test[part == index]) for index in range(_PARTS)]
        order = np.argsort(np.argsort(part, kind="stable"))
        return [[np.concatenate(runs)[order]] for runs in suite.run(NEIGHBOURS, self.truths, folds)]

    def _gain(
        self,
        evidence: np.ndarray,
        target: np.ndarray,
        told: np.ndarray,
        classes: np.ndarray,
        masked: bool,
    ) -> tuple[float, float]:
        """The balanced accuracy that `evidence` adds to what the label has `told`, and its error.

        A label that tells much decides most guesses, and so masks what z adds. Without `masked`,
        the attacker has to tell apart people who have the same label.
        """
        test, ratios = self.fold.test, np.exp(evidence)
        prior = np.maximum(target.sum(axis=0) / target.sum(), 1e-3)
        known, rows = target[test].sum(axis=1, keepdims=True), np.arange(len(test))
        base = masked * classes @ means(classes, told) / prior
        guess = (ratios - classes @ means(classes, ratios) + base).argmax(axis=1)
        surprise, by_label = (target[test] - known * told) / prior, known * base
        gains = surprise[rows, guess] + by_label[rows, guess] - by_label.max(axis=1)
        gains /= len(prior) * max(known.sum(), 1)
        errors = np.bincount(self.groups[test], gains - gains.mean())
        return float(gains.sum()), float(np.linalg.norm(errors))


def _margin(error: float, errors: float, usual: float) -> float:
    """A rare class has a larger `error` than is `usual`, and would fail by luck in every round."""
    return max(errors * error, _ERRORS_OF_TRUTH * (error - usual))
