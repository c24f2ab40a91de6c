"""Choosing how hard to hide, on rows that are kept out of training."""

import dataclasses
import functools
import itertools

import numpy as np

from privjax.attacks.attackers import LOCAL_QUADRATIC, MLP, NEIGHBOURS, TREES
from privjax.attacks.suite import Attack, AttackSuite, Fold
from privjax.data.dataset import Dataset
from privjax.data.splits import split
from privjax.data.targets import Target
from privjax.kernels.neighbours import nearest

_SHARE = 0.15
_MAX_ROWS = 8000
_MAX_KNOWN_ROWS = 50_000
_TOLERANCE = 0.01  # No goal is closer to chance than this.
# Held-out rows only hint at what a later attacker gets. Training rows are measured themselves, so
# they may leak up to about what the audit lets pass.
_MIRROR_SLACK = 0.015
_TEMPERATURES = np.geomspace(0.05, 1000, 100)


@dataclasses.dataclass(frozen=True)
class Validation:
    """A split of the rows, and how much may leak on the held-out part.

    Attributes:
      dataset: all rows, on a device.
      distant: the training rows without each held-out row's nearest one. A near copy with
        another value misleads an attacker and can mask a leak, so attackers learn from these.
        It can also be the leak, so the neighbour attack tries all training rows as well.
      allowance: the balanced accuracy that an attacker may gain over the label floor.
    """

    dataset: Dataset
    train: np.ndarray
    test: np.ndarray
    distant: np.ndarray
    allowance: float
    seed: int

    @classmethod
    def of(cls, dataset: Dataset, allowance: float, seed: int) -> "Validation":
        rows, rng = np.arange(len(dataset)), np.random.default_rng(seed)
        train, test = split(rng, rows, dataset.groups, min(_SHARE * len(rows), _MAX_ROWS))
        distant = train[:_MAX_KNOWN_ROWS]
        if len(test):
            distant = np.delete(distant, nearest(dataset.x, test, distant).places)
        return cls(dataset, train, test, distant, allowance, seed)

    @functools.cached_property
    def goals(self) -> dict[tuple[str, ...], tuple[Target, float]]:
        """Each attribute and each pair of them, with the balanced accuracy to stay within."""
        label = self.dataset.label.codes if self.dataset.label else 0 * self.dataset.groups
        singles = {(name,): target for name, target in self.dataset.private.items()}
        goals: dict[tuple[str, ...], tuple[Target, float]] = {}
        for names, target in (*singles.items(), *self.dataset.pairs().items()):
            if len(test := target.known(self.test)):
                floor, chance = target.floor(label, self.train, test), target.chance(test)
                goals[names] = target, max(floor + self.allowance, chance + _TOLERANCE)
        return goals

    def temperature(self, logits: np.ndarray) -> float:
        """The lowest temperature at which a label sampled from `logits` meets the goals.

        At 1, a calibrated sample reveals what the true label does. Sampling costs accuracy, so
        unless the goals are below the label floor, it starts only on clear evidence. All rows
        give the more precise measurement, and the held-out rows the unbiased one.
        """
        everywhere = dataclasses.replace(self, test=np.arange(len(logits)))
        lenient = self.allowance >= 0
        likeliest = logits.argmax(axis=1)
        if everywhere._label_passes(likeliest, 2 * lenient, lenient * _TOLERANCE) and (
            self._label_passes(likeliest, errors=3, margin=_TOLERANCE)
        ):
            return 0.0
        gumbel = np.random.default_rng(self.seed).gumbel(size=logits.shape)
        for temperature in _TEMPERATURES:
            label = (logits + temperature * gumbel).argmax(axis=1)
            if self._label_passes(label, errors=1) and everywhere._label_passes(label, errors=0):
                break
        return temperature

    def leaking(self, z: np.ndarray, label: np.ndarray, failures: int) -> set[str]:
        """The attributes on which a fresh attacker beats both the goal and the one-hot `label`.

        Pairs count only once singles are safe. The same rows judge every round, so an attacker that
        is lucky on them stays lucky. Each of the earlier `failures` therefore raises the evidence
        needed, up to a limit.
        """
        errors = min(1 + 0.3 * failures, 2.5)
        suite = AttackSuite(z, self.dataset.groups, self.seed)
        released = (label @ np.arange(label.shape[1])).astype(int)
        by_label = {n: self._score_label(released, t)[0] for n, (t, _) in self.goals.items()}

        def succeeds(
            names: tuple[str, ...], run: np.ndarray, rows: np.ndarray, mirror: bool
        ) -> bool:
            target, goal = self.goals[names]
            evidence = run[target.codes[rows] >= 0]
            score, error = self._score(-evidence if mirror else evidence, target, rows)
            return score > max(goal, by_label[names]) + errors * error + mirror * _MIRROR_SLACK

        for size, (attack, fold, mirror) in itertools.product((1, 2), self._attacks):
            tried = {n: t.soft_labels[0] for n, (t, _) in self.goals.items() if len(n) == size}
            runs = zip(tried, suite.run(attack, list(tried.values()), [fold]), strict=True)
            if found := [names for names, [run] in runs if succeeds(names, run, fold.test, mirror)]:
                return set().union(*found)
        return set()

    @functools.cached_property
    def _attacks(self) -> list[tuple[Attack, Fold, bool]]:
        """The quickest first, since one finding is enough for another round.

        The game can make neighbours among its own rows disagree, so that guess is reversed.
        """
        known, rng = self.train[:_MAX_KNOWN_ROWS], np.random.default_rng(self.seed)
        mirrored = Fold(*split(rng, known, self.dataset.groups, min(len(known) / 2, _MAX_ROWS)))
        near = [(NEIGHBOURS, Fold(known, self.test), False), (NEIGHBOURS, mirrored, True)]
        others = NEIGHBOURS, LOCAL_QUADRATIC, MLP, TREES
        return near + [(attack, Fold(self.distant, self.test), False) for attack in others]

    def _label_passes(self, label: np.ndarray, errors: float, margin: float = 0) -> bool:
        scores = ((*self._score_label(label, target), goal) for target, goal in self.goals.values())
        return all(score <= goal + margin + errors * error for score, error, goal in scores)

    def _score_label(self, label: np.ndarray, target: Target) -> tuple[float, float]:
        evidence = target.evidence_from(label, self.train, target.known(self.test))
        return self._score(evidence, target, self.test)

    def _score(self, evidence: np.ndarray, target: Target, rows: np.ndarray) -> tuple[float, float]:
        if not len(rows := target.known(rows)):
            return 0.0, 0.0
        return target.score(evidence, rows), target.error(evidence, rows, self.dataset.groups)
