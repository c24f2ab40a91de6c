"""The leak against what is kept, as `allowance` rises, beside LEACE and the raw features.

python -m experiments.frontier --cases=blogs.npz,clothing.npz --out=DIR

`benchmarks.privacy` describes the files. `erase` keeps x's space here, so that raw queries can be
run against its released rows too.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

import privjax

CASES = flags.DEFINE_list("cases", None, ".npz files", required=True)
ALLOWANCES = flags.DEFINE_list("allowances", "0.005,0.01,0.02,0.05,0.1", "to try")
OUT = flags.DEFINE_string("out", None, "a folder for the figure and its numbers", required=True)

_QUERIES, _CORPUS, _NEIGHBOURS = 1000, 4000, 10


def raw_queries(x: np.ndarray, z: np.ndarray, groups: np.ndarray) -> float:
    """The share of a raw row's ten cosine neighbours that it finds among released rows."""
    x, z, groups = normalize(x[:_CORPUS]), normalize(z[:_CORPUS]), groups[:_CORPUS]
    own = groups[:_QUERIES, None] == groups
    before, after = (
        np.argpartition(np.where(own, 2, -x[:_QUERIES] @ rows.T), _NEIGHBOURS)[:, :_NEIGHBOURS]
        for rows in (x, z)
    )
    return float((before[:, :, None] == after[:, None]).sum() / before.size)


def points(case: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
    x, y, seen = case["x"].astype(np.float32), case.get("label"), case["split"] == 0
    groups = case.get("group", np.arange(len(x)))
    private = {key[8:]: case[key] for key in case if key.startswith("private_")}
    known = x[seen], None if y is None else y[seen], {n: v[seen] for n, v in private.items()}
    methods = {
        a: privjax.methods.erase(allowance=float(a), keep_space=True) for a in ALLOWANCES.value
    }
    for name, method in (methods | {"LEACE": privjax.methods.leace(), "raw": None}).items():
        model = method and privjax.fit(*known, method=method, groups=groups[seen], audit=False)
        z = model.transform(x) if model else x
        report = privjax.audit(z, private, y, x=x, groups=groups, seen=seen)
        leak = max(each.excess for each in report.private.values())
        found = raw_queries(x[~seen], z[~seen], groups[~seen])
        yield {"name": name, "leak": leak, **vars(report.kept), "raw queries": found}


def plot(results: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(8, 3 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 2, squeeze=False, sharey="row")
    for (case, found), row in zip(results.items(), grid, strict=True):
        for axes, measure in zip(row, ("variance", "neighbours"), strict=True):
            kept, leaks = np.array([(p[measure], 100 * p["leak"]) for p in found]).T
            axes.plot(kept[:-2], leaks[:-2], "o-", label="erase, by allowance")
            axes.plot(kept[-2:], leaks[-2:], "s", color="grey")
            for point, place in zip(found, zip(kept, leaks, strict=True), strict=True):
                axes.annotate(point["name"], place, (-8, -12), textcoords="offset points", size=8)
            axes.set(xlabel=f"{measure} kept", title=case)
            axes.margins(0.12)
        row[0].set(ylabel="points above the label floor")
    grid[0, 0].legend()
    return figure


def main(argv: Sequence[str]) -> None:
    results = {Path(path).stem: list(points(dict(np.load(path)))) for path in CASES.value}
    (out := Path(OUT.value)).mkdir(parents=True, exist_ok=True)
    (out / "frontier.json").write_text(json.dumps(results, indent=1))
    plot(results).savefig(out / "frontier.png", dpi=110)


if __name__ == "__main__":
    app.run(main)
