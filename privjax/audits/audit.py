"""`privjax.audit`: attack an encoding, and score the attacks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from privjax import metrics
from privjax.attackers import UNSEEN, Panel, Trial, plan_trials
from privjax.audits.report import Leak, Report, Task
from privjax.data.containers import check_row_order
from privjax.data.roles import role_names
from privjax.data.targets import Target, Targets
from privjax.features.table import to_matrix
from privjax.progress import progress_bar
from privjax.settings import SEED, checked

_SMOOTH = ("linear", "MLP")
_ALL = (*_SMOOTH, "trees", "neighbours", "local quadratic")
_FOR_PAIRS = ("MLP", "neighbours")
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
    targets = Targets.of(len(z), y, private, groups)
    if not targets.private:
        raise ValueError("private is empty; name at least one attribute to attack")
    if x is not None:
        x = to_matrix(x, role_names(y, private, groups))
        if len(x) != len(z):
            raise ValueError(f"x has {len(x):,} rows, but the encoding has {len(z):,}")
    if seen is not None:
        seen = np.asarray(seen)
        if seen.dtype != bool or seen.shape != (len(z),):
            raise ValueError(f"seen must be {len(z):,} booleans; got {seen.dtype} {seen.shape}")
        if np.isin(targets.groups, targets.groups[seen]).all():
            raise ValueError("the encoder has seen every row or group, so none can be scored")
    return audit_targets(z, targets, x, seen, checked("seed", seed, SEED), progress)


def audit_targets(
    z: np.ndarray,
    targets: Targets,
    x: np.ndarray | None,
    seen: np.ndarray | None,
    seed: int,
    progress: bool = False,
) -> Report:
    """`audit`, for checked input."""
    auditor = Auditor(z, targets, seen, seed)
    raw = None if x is None else Panel(x, targets.groups, auditor.trials, seed)
    private, combined, pairs = {}, {}, targets.pairs()
    total = 1 + len(targets.private) + len(pairs)
    with progress_bar("audit", total, progress) as bar:
        task, raw_task = auditor.task(auditor.panel), auditor.task(raw) if raw else None
        for name, target in targets.private.items():
            bar.update()
            private[name], together = auditor.attribute(target, raw)
            if together:
                combined[f"{name}, a group's rows together"] = together
        for names, target in pairs.items():
            bar.update()
            combined[" × ".join(names)] = auditor.attack(target, _FOR_PAIRS)
    return Report(task, raw_task, private, combined)


class Auditor:
    """Every attack on one encoding, over the same trials."""

    def __init__(self, z: np.ndarray, targets: Targets, seen: np.ndarray | None, seed: int) -> None:
        self.z, self.groups, self.label, self.seed = z, targets.groups, targets.label, seed
        self.certifies = seen is not None
        self.seen = np.zeros(len(z), bool) if seen is None else seen
        self.trials = plan_trials(seed, self.groups, self.seen)
        self.test = np.concatenate([trial.test for trial in self.trials])
        self.panel = Panel(z, self.groups, self.trials, seed)

    def task(self, panel: Panel) -> Task | None:
        if self.label is None or not len(rows := self.label.known(self.test)):
            return None
        truth, guesses = self.label.codes[rows], panel.attack(self.label, _SMOOTH).values()
        best = max((g.likeliest for g in guesses), key=lambda guess: (guess == truth).mean())
        balanced = max(metrics.balanced_accuracy(g.evidence.argmax(1), truth) for g in guesses)
        macro_f1 = float(f1_score(truth, best, labels=np.unique(truth), average="macro"))
        return Task(float((best == truth).mean()), balanced, macro_f1, **_base_rates(truth))

    def attribute(self, target: Target, raw: Panel | None) -> tuple[Leak, Leak | None]:
        """The attack on single rows, and that on whole groups if groups share the attribute."""
        rows = target.known(self.test)
        truth, floor = target.codes[rows], self._label_evidence(target)
        guesses = self.panel.attack(target, self._with_unseen(_ALL))
        evidence = {name: guess.evidence for name, guess in guesses.items()}
        leak = _strongest(evidence, floor, truth, self.groups[rows])
        if not leak.rows:
            return leak, None
        controls = raw.attack(target, _SMOOTH).values() if raw else ()
        scores = [metrics.balanced_accuracy(c.evidence.argmax(axis=1), truth) for c in controls]
        leak = dataclasses.replace(
            leak,
            linear_accuracy=float((guesses["linear"].likeliest == truth).mean()),
            raw=max(scores, default=None),
            certificate=self._certificate(target),
        )
        return leak, self._together(target, evidence, floor)

    def attack(self, target: Target, attackers: tuple[str, ...]) -> Leak:
        """The strongest of some attackers on single rows."""
        rows, guesses = (
            target.known(self.test),
            self.panel.attack(target, self._with_unseen(attackers)),
        )
        evidence = {name: guess.evidence for name, guess in guesses.items()}
        return _strongest(
            evidence, self._label_evidence(target), target.codes[rows], self.groups[rows]
        )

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

        trials = [Trial(*(np.unique(self.groups[rows]) for rows in t)) for t in self.trials]
        scored = of_group.known(np.concatenate([trial.test for trial in trials]))
        owner = self.groups[target.known(self.test)]

        def summed(by_row: np.ndarray) -> np.ndarray:
            return pd.DataFrame(by_row).groupby(owner).sum().loc[scored].to_numpy()

        means = pd.DataFrame(self.panel.z).groupby(self.groups).mean().to_numpy()
        fresh = Panel(means, np.arange(len(means)), trials, self.seed).attack(of_group, _SMOOTH)
        pooled = {f"{name}, summed": summed(by_row) for name, by_row in evidence.items()}
        pooled |= {f"{name}, averaged": guess.evidence for name, guess in fresh.items()}
        return _strongest(pooled, summed(floor), codes[scored], scored)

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
        label = self.label.codes if self.label else np.zeros_like(self.groups)
        parts = [target.evidence_from(label, t.train)[target.known(t.test)] for t in self.trials]
        return np.concatenate(parts) if self.label else np.zeros_like(np.concatenate(parts))

    def _with_unseen(self, names: tuple[str, ...]) -> list[str]:
        return [*names, *(n + UNSEEN for n in names if n in _SMOOTH and self.seen.any())]


def _strongest(
    evidence: dict[str, np.ndarray], floor: np.ndarray, truth: np.ndarray, groups: np.ndarray
) -> Leak:
    if len(np.unique(truth)) < 2:
        return _UNSCORED
    guesses = [by_class.argmax(axis=1) for by_class in evidence.values()]
    scores = [metrics.balanced_accuracy(guess, truth) for guess in guesses]
    errors = [metrics.balanced_accuracy_error(guess, truth, groups) for guess in guesses]
    rates = _base_rates(truth)
    return Leak(
        balanced_accuracy=max(scores),
        interval=list(metrics.interval_of_best(scores, errors)),
        attacker=list(evidence)[np.argmax(scores)],
        floor=max(metrics.balanced_accuracy(floor.argmax(axis=1), truth), rates["chance"]),
        **rates,
    )


def _base_rates(truth: np.ndarray) -> dict[str, Any]:
    counts = np.bincount(truth)
    return {
        "majority": float(counts.max() / len(truth)),
        "chance": 1 / int(np.count_nonzero(counts)),
        "rows": len(truth),
    }
