"""From attackers' evidence to measures of a leak, each with a test for "leaks" and for "hidden".

A measure leaks if the best attacker beats the label floor by a margin, and by more than luck would
in any of the report's comparisons. It is hidden if its upper confidence bound is within a doubt of
the floor. docs/audit.md has the table of margins and doubts.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, log_softmax, ndtri

from privjax import metrics
from privjax.audits.leak import Finding, Measure
from privjax.audits.roc import Roc
from privjax.data.targets import Ordered, Target

MARGIN, DOUBT = 0.02, 0.05  # Of balanced accuracy.
FPRS = (0.01, 0.001, 0.0001)
_AUC_MARGIN, _MAX_TPR_MARGIN = 0.05, 0.05
_CORRELATION_MARGIN, _CORRELATION_DOUBT = 0.08, 0.12
# A small class is measured less well on the same rows, so its doubts are wider.
_CLASS_SHARES, _AUC_DOUBTS, _TPR_DOUBTS = (0.02, 0.3), (0.18, 0.07), (0.1, 0.01)
_SURE = ndtri(0.95)

Evidence = tuple[np.ndarray, ...]
"""For each of a target's `soft_labels`, every row's evidence for each class."""


class Tested(NamedTuple):
    """A finding, and what follows from it.

    Attributes:
      low: a lower confidence bound on the best attacker.
      shortfall: by what factor the data would have to grow for "hidden"; at most 1 if it is.
    """

    finding: Finding
    low: float
    shortfall: float

    @property
    def leaks(self) -> bool:
        return self.exceeds(self.finding.floor)

    def exceeds(self, level: float) -> bool:
        return min(self.low, self.finding.value - self.finding.margin) > level


@dataclasses.dataclass(frozen=True)
class Sample:
    """The scored rows that have a value for a target.

    Attributes:
      groups: numbered from 0.
      part: each row's fold.
      trained: how many rows an attacker learned from, for each of these.
      overlap: the share of those that are among these. Two rows then count twice, once in each
        one's score, so a score's variance is up to `1 + overlap` times that of independent rows.
    """

    target: Target
    groups: np.ndarray
    part: np.ndarray
    trained: float
    overlap: float

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Every fold gets the same mix of classes, so a bias of one fold's model scores chance."""
        return _raked(self.target.codes, self.part)

    def accuracies(self, guesses: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Their balanced accuracies and standard errors."""
        codes, groups, weights = self.target.codes, self.groups, self.weights
        scores = [metrics.balanced_accuracy(guess, codes, weights) for guess in guesses]
        errors = [metrics.balanced_accuracy_error(g, codes, groups, weights) for g in guesses]
        return np.array(scores), np.array(errors) * np.sqrt(1 + self.overlap)

    def accuracy(
        self, scores: np.ndarray, errors: np.ndarray, floor: float, alpha: float, width: int
    ) -> Tested:
        """The first attacker is the linear one, in `width` dimensions, unless that is 0.

        It learns only a part of a leak from few people. If a leak of `DOUBT` is a shift of d
        deviations, it reaches `d / sqrt(1 + 4 width / (people d^2))`, and its doubt shrinks alike.
        """
        weights = metrics.row_weights(self.target.codes, self.weights)
        high = metrics.interval_of_best(scores.tolist(), errors.tolist())[1]
        finding = Finding(Measure.ACCURACY, None, float(scores.max()), floor, high, MARGIN)
        tested = self._mean(finding, scores, errors, weights, alpha, DOUBT)
        people = self.trained / _concentration(self.groups, weights)
        unlearned = 4 * width / (people * (2 * ndtri(0.5 + DOUBT)) ** 2)
        gap = (max(scores[0] + _SURE * errors[0] - floor, 0) / DOUBT) ** 2
        shortfall = (gap + np.sqrt(gap**2 + 4 * gap * unlearned)) / 2
        return tested._replace(shortfall=max(tested.shortfall, shortfall))

    def correlation(self, attackers: Sequence[Evidence], floor: Evidence, alpha: float) -> Tested:
        """Spearman's, between an ordered attribute and the attackers' estimates of its rank."""
        assert isinstance(self.target, Ordered)
        weights = self.weights / self.weights.sum()
        truth, found = _standard(self.target.rank, weights), []
        for evidence in (floor, *attackers):
            guess = _standard(pd.Series(_rank_score(evidence)).rank().to_numpy(), weights)
            value = weights @ (guess * truth)
            influence = weights * (guess * truth - value * (guess**2 + truth**2) / 2)
            variance = max(_concentration(self.groups, influence), weights @ weights)
            found.append((value, np.sqrt(variance * (1 + self.overlap))))
        values, errors = np.array(found[1:]).T
        high = min((values + _SURE * errors).max(), 1.0)
        numbers = values.max(), max(found[0][0], 0), high, _CORRELATION_MARGIN
        finding = Finding(Measure.CORRELATION, None, *map(float, numbers))
        return self._mean(finding, values, errors, weights, alpha, _CORRELATION_DOUBT)

    def curves(self, everyone: Sequence[Evidence]) -> Iterator[tuple[str, np.ndarray, list[Roc]]]:
        """Each class and tail that occurs: its name, its rows, and a curve for each evidence."""
        parts = [(self.target, [(index, 0) for index in range(self.target.size)])]
        if isinstance(self.target, Ordered):
            parts.append((self.target.tails, [(0, -1), (2, 1)]))
        for at, (target, classes) in enumerate(parts):
            weights, prior = (
                _raked(target.codes, self.part),
                np.bincount(target.codes, None, target.size),
            )
            chances = [log_softmax(e[at] + np.log(prior + 1e-3), axis=1) for e in everyone]
            for index, direction in classes:
                if 0 < (positive := target.codes == index).sum() < len(positive):
                    scores = (
                        chance[:, index] + (direction and direction * _rank_score(evidence))
                        for chance, evidence in zip(chances, everyone, strict=True)
                    )
                    curves = [Roc(score, positive, weights, self.groups) for score in scores]
                    yield str(target.classes[index]), positive, curves

    def exposure(
        self, name: str, positive: np.ndarray, floor: Roc, curves: Sequence[Roc], alpha: float
    ) -> list[Tested]:
        """One class's AUC, and its true-positive rate at each of the `FPRS`."""
        size = np.log(positive.mean()), np.log(_CLASS_SHARES)
        auc_doubt, tpr_doubt = (
            np.exp(np.interp(*size, np.log(d))) for d in (_AUC_DOUBTS, _TPR_DOUBTS)
        )
        values = np.array([curve.auc for curve in curves])
        errors = np.array([curve.auc_error() for curve in curves]) * np.sqrt(1 + self.overlap)
        best, high = float(values.max()), min(float((values + _SURE * errors).max()), 1.0)
        finding = Finding(Measure.AUC, name, best, max(floor.auc, 0.5), high, _AUC_MARGIN)
        weights = 2 * metrics.row_weights(positive.astype(int))
        tests = [self._mean(finding, values, errors, weights, alpha, auc_doubt)]

        people, strict = 1 / _concentration(self.groups, weights * positive), alpha / len(FPRS)
        for fpr in FPRS:
            values = np.array([curve.tpr_at(fpr) for curve in curves])
            best, least = float(values.max()), max(float(floor.tpr_at(fpr)), fpr)
            high = betaincinv(best * people + 1, max((1 - best) * people, 1e-9), 0.95)
            low = curves[int(values.argmax())].least_tpr(
                fpr, strict / len(curves), 1 + self.overlap
            )
            margin, doubt = min(least, _MAX_TPR_MARGIN), least + tpr_doubt
            finding = Finding(Measure.TPR, name, best, least, float(high), margin, fpr)
            tests.append(Tested(finding, low, (high - least) / doubt))
        return tests

    def _mean(
        self,
        finding: Finding,
        values: np.ndarray,
        errors: np.ndarray,
        weights: np.ndarray,
        alpha: float,
        doubt: float,
    ) -> Tested:
        """For a measure that is a mean over rows with these `weights`.

        The variance is taken about the floor. About the estimate it would vanish when all of a few
        people happen to be guessed right.
        """
        spread = (values - finding.floor) ** 2 * _concentration(self.groups, weights)
        variance = errors**2 + spread * (1 + self.overlap)
        low = (values + ndtri(alpha / len(values)) * np.sqrt(variance)).max()
        shortfall = (max(finding.bound - finding.floor, 0) / doubt) ** 2
        return Tested(finding, float(low), float(shortfall))


def _raked(codes: np.ndarray, part: np.ndarray) -> np.ndarray:
    cell = codes * (part.max() + 1) + part
    return np.bincount(codes)[codes] * np.bincount(part)[part] / np.bincount(cell)[cell] / len(cell)


def _concentration(groups: np.ndarray, weights: np.ndarray) -> float:
    """For weights that sum to 1, one over the effective number of groups."""
    by_group = np.bincount(groups, weights)
    return float(by_group @ by_group)


def _rank_score(evidence: Evidence) -> np.ndarray:
    return evidence[-1][:, 1] - evidence[-1][:, 0]


def _standard(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - weights @ values
    return centred / np.sqrt(weights @ centred**2 + 1e-12)
