"""The demo: keep which digit was written, and hide how it slants."""

import numpy as np
from sklearn.datasets import load_digits

import privjax
from privjax.audits.report import table
from privjax.datasets.morphology import shear


def demo(steps: int = 1000) -> str:
    """Fit on half of scikit-learn's digits, and attack the other half."""
    digits = load_digits()
    x, y, slant = digits.data, digits.target, shear(digits.images)
    leans = np.where(slant > np.median(slant), "right", "left")
    seen = np.random.default_rng(0).random(len(x)) < 0.5

    encodings = {"raw pixels": x}
    for method in (privjax.methods.l2x_mt(gamma=0.4), privjax.methods.erase()):
        known = x[seen], y[seen], {"slant": leans[seen]}
        model = privjax.fit(*known, method=method, steps=steps, audit=False, progress=True)
        encodings[str(method.name)] = model.transform(x)

    rows = []
    for name, z in encodings.items():
        report = privjax.audit(z, {"slant": leans}, y, seen=seen, progress=True)
        leak, task = report.private["slant"], report.task and report.task.accuracy
        rows.append([name, task, leak.balanced_accuracy, leak.span, leak.floor, leak.verdict])
    header = ["encoding", "digit accuracy", "slant leak", "95% interval", "floor", "verdict"]
    return (
        f"Fitted on {seen.sum()} handwritten digits and attacked on {(~seen).sum()} others.\n"
        "The leak is the balanced accuracy of the strongest freshly trained attacker.\n"
        "The floor is what the digit alone says about its slant.\n\n" + table(header, rows)
    )
