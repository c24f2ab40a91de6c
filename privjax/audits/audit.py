"""`privjax.audit`: attack an encoding, and score the attacks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from privjax import metrics
from privjax.attacks.attackers import LINEAR, LOCAL_QUADRATIC, MLP, NEIGHBOURS, TREES
from privjax.attacks.suite import Attack, AttackSuite, Fold, Guesses, plan_folds
from privjax.audits.report import Leak, Report, Task
from privjax.data import targets
from privjax.data.containers import check_row_order
from privjax.data.dataset import Dataset
from privjax.data.roles import role_names
from privjax.data.targets import Target
from privjax.features.pipeline import to_matrix
from privjax.progress import progress_bar
from privjax.settings import SEED, checked

_SMOOTH = (LINEAR, MLP)
_ALL = (*_SMOOTH, TREES, NEIGHBOURS, LOCAL_QUADRATIC)
_FOR_PAIRS = (MLP, NEIGHBOURS)
_UNSCORED = Leak(0.0, [0.0, 1.0], "none", chance=0.0, floor=0.0, majority=0.0, rows=0)


def audit(
    z: Any,
    private: Mapping[str, Any],
    y: Any = None,
    *,
    x: Any = None,
    groups: Any = None,
    seen: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Measure what an encoding, from any source, keeps and what it leaks.

    A linear model, an MLP, boosted trees, nearest neighbours and local quadratic discriminants
    are trained afresh for each attribute, and scored on held-out rows. The result is a lower
    bound on leakage.

    Args:
      z: the encoding, one row per case.
      private: each attribute's values by name. Missing values are left out.
      y: the task label. It sets the label floor, and the task is scored.
      x: the raw features, as a control on which the attacks should succeed.
      groups: who or what each row belongs to. A group is held out whole, and its rows are also
        attacked together.
      seen: a boolean per row, true where the encoder was trained on it. Only the other rows are
        scored. Without it every row counts as new to the encoder, and nothing is certified.
      seed: of the splits and the attackers.
      progress: show a progress bar.
    """
    check_row_order(z=z, private=private, y=y, x=x, groups=groups, seen=seen)
    z = to_matrix(z, name="z")
    encoded = Dataset(z, *targets.encode(len(z), y, private, groups))
    if not encoded.private:
        raise ValueError("private is empty; name at least one attribute to attack")
    if x is not None:
        x = to_matrix(x, role_names(y, private, groups))
        if len(x) != len(z):
            raise ValueError(f"x has {len(x):,} rows, but the encoding has {len(z):,}")
    if seen is not None:
        seen = np.asarray(seen)
        if seen.dtype != bool or seen.shape != (len(z),):
            raise ValueError(f"seen must be {len(z):,} booleans; got {seen.dtype} {seen.shape}")
        if np.isin(encoded.groups, encoded.groups[seen]).all():
            raise ValueError("the encoder has seen every row or group, so none can be scored")
    return audit_dataset(encoded, x, seen, checked("seed", seed, SEED), progress)


def audit_dataset(
    encoded: Dataset, x: np.ndarray | None, seen: np.ndarray | None, seed: int, progress: bool
) -> Report:
    """`audit`, for checked input. The rows of `encoded` are the encoding."""
    auditor = Auditor(encoded, seen, seed)
    raw = None if x is None else AttackSuite(x, encoded.groups, auditor.suite.folds, seed)
    private, combined, pairs = {}, {}, encoded.pairs()
    with progress_bar("audit", 1 + len(encoded.private) + len(pairs), progress) as bar:
        task, raw_task = auditor.task(auditor.suite), auditor.task(raw) if raw else None
        for name, target in encoded.private.items():
            bar.update()
            private[name], together = auditor.attribute(target, raw)
            if together:
                combined[f"{name}, a group's rows together"] = together
        for names, target in pairs.items():
            bar.update()
            combined[" × ".join(names)] = auditor.attack(target, _FOR_PAIRS)
    return Report(task, raw_task, private, combined)


class Auditor:
    """Every attack on one encoding, over the same folds."""

    def __init__(self, encoded: Dataset, seen: np.ndarray | None, seed: int) -> None:
        self.z, self.groups, self.label = encoded.x, encoded.groups, encoded.label
        self.certifies = seen is not None
        self.seen = np.zeros(len(encoded), bool) if seen is None else seen
        folds = plan_folds(seed, self.groups, self.seen)
        self.suite = AttackSuite(self.z, self.groups, folds, seed)

    def task(self, suite: AttackSuite) -> Task | None:
        if (label := self.label) is None or not len(rows := label.known(suite.test)):
            return None
        truth, guesses = label.codes[rows], [suite.run(attack, label) for attack in _SMOOTH]
        best = max((g.likeliest for g in guesses), key=lambda guess: (guess == truth).mean())
        return Task(
            accuracy=float((best == truth).mean()),
            balanced_accuracy=max(label.score(guess.evidence, rows) for guess in guesses),
            macro_f1=float(f1_score(truth, best, labels=np.unique(truth), average="macro")),
            majority=label.majority(rows),
            chance=label.chance(rows),
            rows=len(rows),
        )

    def attribute(self, target: Target, raw: AttackSuite | None) -> tuple[Leak, Leak | None]:
        """The attack on single rows, and that on whole groups if groups share the attribute."""
        rows, guesses = target.known(self.suite.test), self._run(_ALL, target)
        evidence = {name: guess.evidence for name, guess in guesses.items()}
        floor = self._label_evidence(target)
        leak = _strongest(evidence, floor, target, rows, self.groups)
        if not leak.rows:
            return leak, None
        controls = [raw.run(attack, target) for attack in _SMOOTH] if raw else []
        leak = dataclasses.replace(
            leak,
            linear_accuracy=float((guesses[LINEAR.name].likeliest == target.codes[rows]).mean()),
            raw=max((target.score(control.evidence, rows) for control in controls), default=None),
            certificate=self._certificate(target),
        )
        return leak, self._together(target, evidence, floor)

    def attack(self, target: Target, attacks: Sequence[Attack]) -> Leak:
        """The strongest of some attacks on single rows."""
        evidence = {name: guess.evidence for name, guess in self._run(attacks, target).items()}
        rows = target.known(self.suite.test)
        return _strongest(evidence, self._label_evidence(target), target, rows, self.groups)

    def _run(self, attacks: Sequence[Attack], target: Target) -> dict[str, Guesses]:
        unseen = [a.on_unseen_rows() for a in attacks if a in _SMOOTH and self.seen.any()]
        return {attack.name: self.suite.run(attack, target) for attack in (*attacks, *unseen)}

    def _together(
        self, target: Target, evidence: dict[str, np.ndarray], floor: np.ndarray
    ) -> Leak | None:
        """Add up the evidence from a group's rows, and attack the mean of its rows afresh."""
        known = target.known(np.arange(len(self.z)))
        values = pd.Series(target.codes[known]).groupby(self.groups[known])
        shared = values.first()[values.nunique() == 1]
        if len(shared) < len(values) / 2 or not (values.size()[shared.index] > 1).any():
            return None
        codes = shared.reindex(range(self.groups.max() + 1), fill_value=-1).to_numpy()
        of_group = dataclasses.replace(target, codes=codes)

        folds = [Fold(*(np.unique(self.groups[rows]) for rows in f)) for f in self.suite.folds]
        means = pd.DataFrame(self.suite.z).groupby(self.groups).mean().to_numpy()
        fresh = AttackSuite(means, np.arange(len(means)), folds, self.suite.seed)
        scored, owner = of_group.known(fresh.test), self.groups[target.known(self.suite.test)]

        def summed(by_row: np.ndarray) -> np.ndarray:
            return pd.DataFrame(by_row).groupby(owner).sum().loc[scored].to_numpy()

        pooled = {f"{name}, summed": summed(by_row) for name, by_row in evidence.items()}
        pooled |= {f"{a.name}, averaged": fresh.run(a, of_group).evidence for a in _SMOOTH}
        return _strongest(pooled, summed(floor), of_group, scored, fresh.groups)

    def _certificate(self, target: Target) -> float | None:
        """A bound from all rows that the encoder never saw, if the code has few enough values."""
        rows = target.known(np.flatnonzero(~np.isin(self.groups, self.groups[self.seen])))
        if not self.certifies or len(np.unique(target.codes[rows])) < target.size:
            return None
        values, value = np.unique(self.z[rows], axis=0, return_inverse=True)
        if len(values) > len(rows) / 2:
            return None
        return metrics.certified_bound(value.ravel(), target.codes[rows], self.groups[rows])

    def _label_evidence(self, target: Target) -> np.ndarray:
        if self.label is None:
            return np.zeros((len(target.known(self.suite.test)), target.size))
        label, folds = self.label.codes, self.suite.folds
        return np.concatenate(
            [target.evidence_from(label, fold.train, target.known(fold.test)) for fold in folds]
        )


def _strongest(
    evidence: dict[str, np.ndarray],
    floor: np.ndarray,
    target: Target,
    rows: np.ndarray,
    groups: np.ndarray,
) -> Leak:
    if (chance := target.chance(rows)) == 1:
        return _UNSCORED
    scores = [target.score(by_class, rows) for by_class in evidence.values()]
    errors = [target.error(by_class, rows, groups) for by_class in evidence.values()]
    return Leak(
        balanced_accuracy=max(scores),
        interval=list(metrics.interval_of_best(scores, errors)),
        attacker=list(evidence)[np.argmax(scores)],
        chance=chance,
        floor=max(target.score(floor, rows), chance),
        majority=target.majority(rows),
        rows=len(rows),
    )
