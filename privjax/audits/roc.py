"""The ROC curve of one class against the rest, and how sure its figures are."""

import numpy as np
from scipy.special import betaincinv


class Roc:
    """Rows are flagged in the order of their scores, and tied ones at random.

    >>> roc = Roc(np.array([9, 5, 5, 1]), np.array([1, 1, 0, 0]) > 0, np.ones(4), np.arange(4))
    >>> roc.auc, roc.tpr_at(0.25).item()
    (0.875, 0.75)
    """

    def __init__(
        self, score: np.ndarray, positive: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> None:
        order = np.argsort(-score)
        self._level = np.cumsum(np.diff(score[order], prepend=score[order[0]]) != 0)
        self._positive, self._groups, weights = positive[order], groups[order], weights[order]
        sides = weights * self._positive, weights * ~self._positive
        self._sides = [side / side.sum() for side in sides]
        self.tpr, self.fpr = (np.r_[0, np.bincount(self._level, s).cumsum()] for s in self._sides)
        self.auc = float(np.trapezoid(self.tpr, self.fpr))

    def tpr_at(self, fpr: float | np.ndarray) -> np.ndarray:
        return np.interp(fpr, self.fpr, self.tpr).clip(0, 1)

    def auc_error(self) -> float:
        """DeLong's standard error, summed by group. It is at least that of ranking at random."""
        above, below = ((rate[1:] + rate[:-1])[self._level] / 2 for rate in (self.tpr, self.fpr))
        influence = self._sides[0] * (1 - below - self.auc) + self._sides[1] * (above - self.auc)
        by_group = np.bincount(self._groups, influence)
        return float(np.sqrt(max(by_group @ by_group, sum(s @ s for s in self._sides) / 12)))

    def least_tpr(self, fpr: float, alpha: float, inflation: float) -> float:
        """A lower confidence bound on `tpr_at(fpr)`, which allows for an uncertain threshold.

        Among the flagged rows, the positives are binomial, and their odds are proportional to
        TPR / FPR. Counts shrink by the design effect of rows that are flagged with their group.
        """
        flagged = np.bincount(
            self._groups[: np.searchsorted(self._level, self._last(fpr), "right")]
        )
        effect = inflation * (flagged @ flagged) / flagged.sum()
        positives, negatives = (1 / (side @ side) / effect for side in self._sides)
        if not (hits := self.tpr_at(fpr) * positives):
            return 0.0
        share = betaincinv(hits, fpr * negatives + 1, alpha)
        return float(fpr * share / (1 - share) * negatives / positives)

    def _last(self, fpr: float) -> int:
        return int(np.searchsorted(self.fpr, fpr, "right")) - 1
