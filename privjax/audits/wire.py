"""What an eavesdropper on split learning, or the server itself, can learn from the traffic."""

from typing import Any

import numpy as np
import pandas as pd

from privjax.attacks.attackers import LINEAR, MLP, TREES
from privjax.audits.audit import Auditor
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
    wire = {}
    for view, (which, seen) in views.items():
        attacked = people.take(which).with_rows(seen)
        auditor = Auditor(attacked, None, seed)
        for name, target in attacked.private.items():
            wire[f"{name}, on the wire from {view}"] = auditor.attack(target, _ATTACKS)

    def label_from(seen: np.ndarray) -> float:
        auditor = Auditor(Dataset(seen, None, {}, people.take(rows).groups), None, seed)
        return auditor.attack(labels.take(rows), _ATTACKS).balanced_accuracy

    by_gradient = {name: label_from(parts[name]) for name in ("norm", "direction")}
    return {"wire": wire, "label_from_gradient": by_gradient}


def _joined(parts: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack(list(parts.values()), dtype=np.float32)
