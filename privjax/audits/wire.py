"""What an eavesdropper on split learning, or the server itself, can learn from the traffic."""

from typing import Any

import numpy as np
import pandas as pd

from privjax.attacks.attackers import LINEAR, MLP, TREES
from privjax.audits.auditor import Auditor, workers
from privjax.audits.folds import Folds
from privjax.audits.leak import Leak
from privjax.audits.verdicts import ALPHA, decide
from privjax.data.dataset import Dataset

_MAX_MESSAGES = 20_000
_ATTACKS = (LINEAR, MLP, TREES)


def audit_wire(
    row: np.ndarray, z: np.ndarray, gradient: np.ndarray, dataset: Dataset, seed: int
) -> dict[str, Any]:
    """The fields of a `Report` on the wire. The arrays are indexed by step and place in the batch.

    Attackers see a message's activations, label, gradient and time, and learn from the messages
    of other groups than the one they are scored on.
    """
    assert dataset.label
    rng, labels, people = (
        np.random.default_rng(seed),
        dataset.label,
        dataset.with_rows(dataset.groups),
    )

    def overheard(steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count = steps * row.shape[1]
        chosen = np.sort(rng.choice(count, min(count, _MAX_MESSAGES), replace=False))
        at = np.unravel_index(chosen, row.shape)
        norm = np.linalg.norm(gradient[at], axis=1, keepdims=True) + 1e-20
        label = labels.codes[row[at], None] == np.arange(labels.size)
        parts = {"z": z[at], "label": label, "time": at[0][:, None]}
        return row[at], parts | {"norm": np.log(norm), "direction": gradient[at] / norm}

    rows, parts = overheard(len(row))
    first_rows, first_parts = overheard(max(len(row) // 10, 1))
    linked = pd.DataFrame(_joined(parts)).groupby(rows).mean()
    views = {
        "a message": (rows, _joined(parts)),
        "an early message": (first_rows, _joined(first_parts)),
        "a row's messages together": (linked.index.to_numpy(), linked.to_numpy()),
    }
    wire, alpha = {}, ALPHA / len(views)
    for view, (which, seen) in views.items():
        for name, leak in _attack(people.take(which).with_rows(seen), alpha, seed).items():
            wire[f"{name}, on the wire from {view}"] = leak

    def label_from(seen: np.ndarray) -> float:
        asked = Dataset(seen, None, {"label": labels.take(rows)}, people.take(rows).groups)
        return _attack(asked, alpha, seed)["label"].balanced_accuracy

    by_gradient = {name: label_from(parts[name]) for name in ("norm", "direction")}
    return {"wire": wire, "label_from_gradient": by_gradient}


def _attack(overheard: Dataset, alpha: float, seed: int) -> dict[str, Leak]:
    private, folds = overheard.private, Folds.of(overheard, np.zeros(len(overheard), bool), seed)
    with workers(progress=False) as submit:
        auditor = Auditor(overheard, folds, seed, submit)
        for attack in _ATTACKS:
            auditor.start(attack, private)
        auditor.start_floor(private)
        attacks = [
            auditor.attacked(name, target, auditor.evidence(name), auditor.floor(name))
            for name, target in private.items()
        ]
    people = overheard.groups.max() + 1
    return {each.attribute: decide(each, alpha / len(attacks), people).leak for each in attacks}


def _joined(parts: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack(list(parts.values()), dtype=np.float32)
