"""Time `privjax.audit` on a prepared case's encodings, in turn with another scorer.

    python -m benchmarks.audit --case=morpho.npz --encodings=raw.npy,erase.npy --peer=judge.py

`benchmarks.privacy` describes the cases and writes their encodings. The peer is a script that takes
the case and an encoding, and prints JSON with a "leak" for each attribute under "private". Both
run as fresh processes. The audit's time is also given without imports, and for a second call.
"""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.harness import in_fresh_process, report, seconds


def measure(path: str, encoding: str) -> dict[str, Any]:
    from privjax import audit

    case, z, reports = dict(np.load(path)), np.load(encoding), []
    private = {key[8:]: values for key, values in case.items() if key.startswith("private_")}
    options = {"groups": case.get("group"), "seen": case["split"] == 0}
    cold, warm = (
        seconds(lambda: reports.append(audit(z, private, case.get("label"), **options)))
        for _ in range(2)
    )
    leaks = {name: leak.balanced_accuracy for name, leak in reports[0].private.items()}
    return {"cold_s": cold, "warm_s": warm, "verdict": reports[0].verdict, "leaks": leaks}


def main(argv: Sequence[str]) -> None:
    options, results = flags.FLAGS, []
    for encoding in options.encodings:
        began = time.perf_counter()
        ours = in_fresh_process(measure, options.case, encoding)
        between = time.perf_counter()
        output = subprocess.check_output([sys.executable, options.peer, options.case, encoding])
        times = {"peer_s": time.perf_counter() - between}
        times["process_s"] = between - began - ours["warm_s"]
        theirs = json.loads(output)["private"]
        gaps = {
            n: round(100 * (leak - theirs[n]["leak"]), 1) for n, leak in ours.pop("leaks").items()
        }
        results.append(
            {"encoding": Path(encoding).stem, **times, **ours, "points_above_peer": gaps}
        )
    report(results, options.out)


if __name__ == "__main__":
    flags.DEFINE_string("case", None, "an .npz file", required=True)
    flags.DEFINE_list(
        "encodings", None, ".npy files with a row for each of its rows", required=True
    )
    flags.DEFINE_string("peer", None, "the other scorer", required=True)
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
