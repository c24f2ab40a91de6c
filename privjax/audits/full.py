"""The full audit: which attackers try what, and the report that comes of it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from privjax import metrics
from privjax.attacks.attackers import LINEAR, LOCAL_QUADRATIC, MLP, NEIGHBOURS, RIDGE, STUMPS, TREES
from privjax.audits.auditor import Auditor, map_evidence, workers
from privjax.audits.folds import Folds, Scheme
from privjax.audits.kept import kept
from privjax.audits.leak import Leak
from privjax.audits.measures import Evidence
from privjax.audits.pooled import Pooled
from privjax.audits.report import Report
from privjax.audits.task import Task
from privjax.audits.verdicts import ALPHA, Attacked, Decision, decide
from privjax.data.dataset import Dataset
from privjax.data.targets import Target

_ENSEMBLE = (LINEAR, RIDGE, MLP, TREES, NEIGHBOURS)
_TASK = None  # With its name, a task's key among the targets.


def audit_dataset(
    encoded: Dataset, x: np.ndarray | None, seen: np.ndarray | None, seed: int, progress: bool
) -> Report:
    """`audit`, for checked input. The rows of `encoded` are the encoding."""
    folds = Folds.of(encoded, np.zeros(len(encoded), bool) if seen is None else seen, seed)
    private, pairs, people = encoded.private, encoded.pairs(), encoded.groups.max() + 1
    parts = encoded.label.parts if encoded.label else {}
    labelled: dict[Any, Target] = {**private, **{(_TASK, name): parts[name] for name in parts}}
    paired: dict[Any, Target] = {**private, **pairs}
    with workers(progress) as submit:
        auditor = Auditor(encoded, folds, seed, submit)
        # The slowest first. The MLP's compilation overlaps with the trees.
        auditor.start(MLP, labelled | paired, list(Scheme))
        auditor.start(TREES, private)
        auditor.start(NEIGHBOURS, paired, [Scheme.ALL, Scheme.SEEN])
        auditor.start(LINEAR, labelled, list(Scheme))
        auditor.start(LOCAL_QUADRATIC, private)
        auditor.start(STUMPS, private)
        auditor.start(RIDGE, private)
        auditor.start_floor(paired)
        pooled = Pooled(auditor, submit)
        raw = None if x is None else Auditor(encoded.with_rows(x), folds, seed, submit)
        if raw:
            raw.start(MLP, labelled)
            raw.start(LINEAR, labelled)
        survives = raw and submit(kept, x, encoded.x, auditor.suite, folds.folds(Scheme.ALL))

        attacks = list(_attacks(auditor, pooled, pairs, mirrored=seen is None))
        alpha = ALPHA / max(len(attacks), 1)
        decided = [submit(decide, attacked, alpha, people) for *_, attacked in attacks]
        leaks: dict[str, dict[str, Leak]] = {"private": {}, "combined": {}, "training": {}}
        for (part, name, _), decision in zip(attacks, decided, strict=True):
            leaks[part][name] = decision.result().leak
            if part == "private" and leaks[part][name].rows:
                leak = _controlled(decision.result(), auditor, raw, alpha)
                leaks[part][name] = _completed(leak, auditor, certifies=seen is not None)
        fields: dict[str, Any] = leaks | {"kept": survives and survives.result()}
        fields["equal_rows"] = _equal_rows(auditor.suite.z, encoded.groups)
        tasks, raw_tasks = _tasks(auditor), _tasks(raw) if raw else {}
        fields |= {"tasks": tasks, "raw_tasks": raw_tasks} if len(parts) > 1 else {}
        return Report(Task.mean(tasks.values()), Task.mean(raw_tasks.values()), **fields)


def _attacks(
    auditor: Auditor, pooled: Pooled, pairs: Mapping[tuple[str, str], Target], mirrored: bool
) -> Iterator[tuple[str, str, Attacked]]:
    """Every kind of attack on every attribute, with its part of the report and its name there.

    Exact erasure leaves the halves of its training rows mirrored, so attackers of those rows may
    reverse their guess. Where nobody says which rows those are, any could be `mirrored`.
    """
    for name, target in auditor.dataset.private.items():
        evidence, floor = auditor.evidence(name), auditor.floor(name)
        evidence["ensemble"] = map_evidence(_mean, *(evidence[a.name] for a in _ENSEMBLE))
        evidence |= _reversed({LINEAR.name: evidence[LINEAR.name]}) if mirrored else {}
        yield "private", name, auditor.attacked(name, target, evidence, floor)
        if name in pooled.private:
            together = pooled.attacked(name, evidence, floor, seen=False)
            yield "combined", f"{name}, a group's rows together", together
        if not auditor.folds.seen.any():
            continue
        evidence, floor = auditor.evidence(name, seen=True), auditor.floor(name, seen=True)
        views = {"on training rows": auditor.attacked(name, target, evidence, floor, seen=True)}
        if name in pooled.private:
            views["a group's training rows together"] = pooled.attacked(name, evidence, floor, True)
        for view, attacked in views.items():
            both = {**attacked.evidence, **_reversed(attacked.evidence)}
            yield "training", f"{name}, {view}", attacked._replace(evidence=both)
    for pair, target in pairs.items():
        name, evidence, floor = " × ".join(pair), auditor.evidence(pair), auditor.floor(pair)
        yield "combined", name, auditor.attacked(name, target, evidence, floor, by_class=False)


def _mean(*evidence: np.ndarray) -> np.ndarray:
    return logsumexp(evidence, axis=0) - np.float32(np.log(len(evidence)))


def _reversed(evidence: Mapping[str, Evidence]) -> dict[str, Evidence]:
    return {f"{name}, reversed": map_evidence(np.negative, e) for name, e in evidence.items()}


def _controlled(decision: Decision, auditor: Auditor, raw: Auditor | None, alpha: float) -> Leak:
    """With the control. Before the encoding is said to leak more, all attackers try the input."""
    if raw is None:
        return decision.leak
    name, private = decision.leak.attribute, auditor.dataset.private

    def compared() -> Leak:
        attacked = raw.attacked(name, private[name], raw.evidence(name), auditor.floor(name))
        return decision.against(decide(attacked, alpha, 0))

    if (leak := compared()).exceeds_input and TREES.name not in raw.evidence(name):
        for attack in (TREES, NEIGHBOURS, LOCAL_QUADRATIC, STUMPS, RIDGE):
            raw.start(attack, private)
        return compared()
    return leak


def _completed(leak: Leak, auditor: Auditor, certifies: bool) -> Leak:
    """With Biswas et al.'s measure, and a certificate if the code has few enough values."""
    dataset = auditor.dataset
    target = dataset.private[leak.attribute]
    rows = target.known(np.flatnonzero(~auditor.folds.seen))
    linear = auditor.evidence(leak.attribute)[LINEAR.name][0][rows]
    right = target.likeliest(linear, np.arange(len(dataset))) == target.codes[rows]
    leak, z = dataclasses.replace(leak, linear_accuracy=float(right.mean())), dataset.x
    complete = len(np.unique(target.codes[rows])) == target.size
    if not (certifies and complete and len(np.unique(z[rows, -1])) <= len(rows) / 2):
        return leak
    values, value = np.unique(z[rows], axis=0, return_inverse=True)
    if len(values) > len(rows) / 2:
        return leak
    bound = metrics.certified_bound(value.ravel(), target.codes[rows], dataset.groups[rows])
    return dataclasses.replace(leak, certificate=bound)


def _equal_rows(z: np.ndarray, groups: np.ndarray) -> float:
    hashes = np.einsum("ij,j->i", z, np.random.default_rng(0).normal(size=z.shape[1]))
    return float((pd.Series(groups).groupby(hashes).transform("nunique") > 1).mean())


def _tasks(auditor: Auditor) -> dict[str, Task]:
    label, unseen, tasks = auditor.dataset.label, np.flatnonzero(~auditor.folds.seen), {}
    for name, target in label.parts.items() if label else ():
        if len(rows := target.known(unseen)):
            evidence = auditor.evidence((_TASK, name))
            tasks[name] = Task.of(target, [evidence[a.name][0][rows] for a in (LINEAR, MLP)], rows)
    return tasks
