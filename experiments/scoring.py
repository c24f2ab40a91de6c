"""One encoding under the papers' protocol, and under the full audit."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import privjax
from experiments.cases import Case

KNOWN_ROWS = 30_000  # About how many training rows the attackers learn from.


def attacked(case: Case) -> Case:
    """The test rows, and as many training rows as the attackers get."""
    return case[~case.train | case.share(KNOWN_ROWS / case.train.sum(), seed=1)]


def papers_protocol(z: np.ndarray, predicted: np.ndarray, case: Case) -> dict[str, float]:
    """The head's accuracy, and a logistic regression's plain accuracy and F1 on each attribute."""
    truth = case.y[~case.train]
    scores = {
        "A_P": np.mean(predicted == truth),
        "balanced": balanced_accuracy_score(truth, predicted),
    }
    scores["majority"] = _majority(truth)
    for number, (_, column) in enumerate(case.private.items(), start=1):
        known, values = column.notna().to_numpy(), column.to_numpy(str)
        train, test = known & case.train, known & ~case.train
        attacker = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300, tol=1e-3))
        with threadpool_limits(1, "blas"):
            guess = attacker.fit(z[train], values[train]).predict(z[test])
        scores[f"A_S{number}"] = np.mean(guess == values[test])
        scores[f"F1_{number}"] = f1_score(values[test], guess, average="macro")
        scores[f"majority_{number}"] = _majority(values[test])
    attacks = [scores[f"A_S{number + 1}"] for number in range(case.private.shape[1])]
    return scores | {"F_S": privjax.metrics.f_s(scores["A_P"], attacks)}


def full_audit(z: np.ndarray, case: Case, seed: int) -> dict[str, float]:
    """The strongest fresh attacker's balanced accuracy on each attribute, and the label floor."""
    report = privjax.audit(z, case.private, case.y, groups=case.groups, seen=case.train, seed=seed)
    scores = {}
    for number, leak in enumerate(report.private.values(), start=1):
        scores |= {f"leak_{number}": leak.balanced_accuracy, f"floor_{number}": leak.floor}
    return scores


def score(model: privjax.Model, case: Case, seed: int, audit: bool = True) -> dict[str, Any]:
    case = attacked(case)
    z, predicted = model.transform(case.x), model.predict(case.x[~case.train])
    return papers_protocol(z, predicted, case) | (full_audit(z, case, seed) if audit else {})


def _majority(values: np.ndarray) -> float:
    return np.unique(values, return_counts=True)[1].max() / len(values)
