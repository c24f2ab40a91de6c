"""Fit a method on a prepared case, and audit what it hides and keeps.

    python -m benchmarks.privacy --case=morpho.npz --method=erase --seed=0

A case holds `x`, `private_*` and `split`, and may hold `label`, `side` and `group`. Only rows with
`split == 0` are fitted on, and `side`, a second task, is never shown to `fit`.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

import privjax

CASE = flags.DEFINE_string("case", None, "an .npz file", required=True)
METHOD = flags.DEFINE_string("method", "erase", "a recipe's name, or raw")
SETTINGS = flags.DEFINE_string("settings", "{}", "the recipe's settings, as JSON")
PRIVATE = flags.DEFINE_list("private", None, "the attributes to hide, if not all")
LABEL = flags.DEFINE_bool("label", True, "show the task label to fit")
LABELLED = flags.DEFINE_float("labelled", 1.0, "the share of rows whose attributes fit sees")
SEED = flags.DEFINE_integer("seed", 0, "of the fit")
AUDIT = flags.DEFINE_bool("audit", False, "fit as by default: with an audit and any second try")
OUT = flags.DEFINE_string("out", None, "a .npy file for the encoding of every row")


def main(argv: Sequence[str]) -> None:
    case = dict(np.load(CASE.value))
    x, seen, groups = case["x"], case["split"] == 0, case.get("group", np.arange(len(case["x"])))
    y = case.get("label") if LABEL.value else None
    names = PRIVATE.value or [key[8:] for key in case if key.startswith("private_")]
    private = {name: case[f"private_{name}"] for name in names}
    shown = np.random.default_rng(0).random(len(x)) < LABELLED.value

    z, seconds, own = x, 0.0, None
    if METHOD.value != "raw":
        fit, method = privjax.fit, getattr(privjax.methods, METHOD.value)
        known = {name: np.where(shown, values, np.nan)[seen] for name, values in private.items()}
        label, method = None if y is None else y[seen], method(**json.loads(SETTINGS.value))
        start = time.perf_counter()
        options = {"method": method, "groups": groups[seen], "seed": SEED.value}
        model = fit(x[seen], label, known, audit=AUDIT.value, **options)
        seconds, z = time.perf_counter() - start, model.transform(x, allow_leak=True)
        own = model.report and [model.report.verdict, model.report.second_try]
    if OUT.value:
        np.save(OUT.value, z)

    report = privjax.audit(z, private, y, x=x, groups=groups, seen=seen)
    result = {"case": Path(CASE.value).stem, "fit_seconds": round(seconds, 1), "fit": own}
    if "side" in case:
        side = privjax.audit(z, private, case["side"], groups=groups, seen=seen).task
        result["side"] = side.balanced_accuracy
    print(json.dumps(result | report.to_dict()))


if __name__ == "__main__":
    app.run(main)
