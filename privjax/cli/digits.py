"""The demo: keep which digit was written, and hide how it slants."""

import numpy as np
from sklearn.datasets import load_digits

import privjax
from privjax.audits.report import table


def slant(images: np.ndarray) -> np.ndarray:
    """Each image's shear: how far its ink moves to the right per pixel of height."""
    ink = images / images.sum(axis=(1, 2), keepdims=True)
    row, column = (
        grid - (ink * grid).sum(axis=(1, 2), keepdims=True) for grid in np.indices(images.shape[1:])
    )
    return -(ink * row * column).sum(axis=(1, 2)) / (ink * row**2).sum(axis=(1, 2))


def demo(steps: int = 1000) -> str:
    """Fit on half of scikit-learn's digits, and attack the other half."""
    digits = load_digits()
    x, y, shear = digits.data, digits.target, slant(digits.images)
    leans = np.where(shear > np.median(shear), "right", "left")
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
