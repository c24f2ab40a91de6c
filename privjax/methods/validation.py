"""Choosing how hard to hide, on rows that are kept out of training."""

import dataclasses
import functools
import itertools

import numpy as np

from privjax import metrics
from privjax.attackers import Panel, Trial
from privjax.data.splits import split
from privjax.data.targets import Target, Targets

_SHARE = 0.15
_MAX_ROWS = 8000
_MAX_CLASSES_FOR_TREES = 4  # Their cost grows with the classes.
_TOLERANCE = 0.015  # No goal is closer to chance than this.
_USUAL_ERROR = 0.01  # A standard error above this is not held against the encoding.
_TEMPERATURES = np.geomspace(0.05, 1000, 100)


@dataclasses.dataclass(frozen=True)
class Validation:
    """A split of the rows, and how much may leak on the held-out part.

    Attributes:
      targets: the attributes, the label and the groups of all rows.
      allowance: the balanced accuracy that an attacker may gain over the label floor.
    """

    targets: Targets
    train: np.ndarray
    test: np.ndarray
    allowance: float
    seed: int

    @classmethod
    def of(cls, targets: Targets, allowance: float, seed: int) -> "Validation":
        rows, rng = np.arange(len(targets.groups)), np.random.default_rng(seed)
        train, test = split(rng, rows, targets.groups, min(_SHARE * len(rows), _MAX_ROWS))
        return cls(targets, train, test, allowance, seed)

    @functools.cached_property
    def goals(self) -> list[tuple[Target, float]]:
        """Each attribute and each pair of them, with the balanced accuracy to stay within."""
        label = self.targets.label.codes if self.targets.label else 0 * self.targets.groups
        goals = []
        for target in (*self.targets.private.values(), *self.targets.pairs().values()):
            if classes := len(np.unique(target.codes[target.known(self.test)])):
                floor = max(self._score_label(label, target)[0], 1 / classes)
                goals.append((target, max(floor + self.allowance, 1 / classes + _TOLERANCE)))
        return goals

    def temperature(self, logits: np.ndarray) -> float:
        """The lowest temperature at which a label sampled from `logits` meets the goals.

        At 1, a calibrated sample reveals what the true label does. Sampling costs accuracy, so
        unless the goals are below the label floor, it starts only on clear evidence. Once it
        does, the goals must also hold on all rows, where they are measured more precisely.
        """
        if self._label_passes(logits.argmax(axis=1), errors=1.5 * (self.allowance >= 0)):
            return 0.0
        everywhere = dataclasses.replace(self, test=np.arange(len(logits)))
        gumbel = np.random.default_rng(self.seed).gumbel(size=logits.shape)
        for temperature in _TEMPERATURES:
            label = (logits + temperature * gumbel).argmax(axis=1)
            if self._label_passes(label, errors=1) and everywhere._label_passes(label, errors=0):
                break
        return temperature

    def passes(self, z: np.ndarray, label: np.ndarray) -> bool:
        """Whether fresh attackers meet the goals, or learn no more than the one-hot `label`."""
        panel = Panel(z, self.targets.groups, [Trial(self.train, self.test[:0], self.test)], self.seed)
        released = (label @ np.arange(label.shape[1])).astype(int)
        for attacker, (target, goal) in itertools.product(("MLP", "trees"), self.goals):
            if attacker == "trees" and target.size > _MAX_CLASSES_FOR_TREES:
                continue
            evidence = panel.attack(target, [attacker])[attacker].evidence
            score, error = self._score(evidence.argmax(axis=1), target)
            unavoidable = self._score_label(released, target)[0]
            if score > max(goal, unavoidable + _TOLERANCE / 3) + max(error - _USUAL_ERROR, 0):
                return False
        return True

    def _label_passes(self, label: np.ndarray, errors: float) -> bool:
        scores = ((*self._score_label(label, target), goal) for target, goal in self.goals)
        return all(score <= goal + errors * error for score, error, goal in scores)

    def _score_label(self, label: np.ndarray, target: Target) -> tuple[float, float]:
        evidence = target.evidence_from(label, self.train)[target.known(self.test)]
        return self._score(evidence.argmax(axis=1), target)

    def _score(self, guess: np.ndarray, target: Target) -> tuple[float, float]:
        test = target.known(self.test)
        return metrics.balanced_accuracy(guess, target.codes[test]), (
            metrics.balanced_accuracy_error(guess, target.codes[test], self.targets.groups[test])
        )
