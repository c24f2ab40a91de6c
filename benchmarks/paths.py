"""Time `fit`, `transform`, `audit` and the command line on small and large inputs.

    python -m benchmarks.paths --rows=1000,500000,5000000

The rows are 384 floats in a memory-mapped file, so 5 million need 8 GB in the temporary folder.
"Own" memory is what the process allocated itself, without pages of mapped files.
"""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.harness import ceilings, in_fresh_process, memory_mb, report, seconds

FEATURES, MAX_AUDITED = 384, 100_000


def write_rows(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    targets, mixing = rng.integers(2, size=(2, rows)), rng.normal(size=(2, FEATURES)).astype("f4")
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, FEATURES))
    for start in range(0, rows, 2**14):
        part = targets[:, start : start + 2**14].T.astype("f4") @ mixing
        x[start : start + 2**14] = 0.2 * part + rng.standard_normal(part.shape, "f4")
    x.flush()
    np.save(folder / "targets.npy", targets)


def watched(work: Callable[[], object], again: bool) -> dict[str, object]:
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], memory_mb("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    result = {"cold_s": seconds(work)} | ({"warm_s": seconds(work)} if again else {})
    done.set()
    return result | {"own_mb": round(peak[0])}


def measure(path: str, folder: Path, recipe: str) -> dict[str, object]:
    import privjax

    x, (y, sex) = np.load(folder / "x.npy", mmap_mode="r"), np.load(folder / "targets.npy")
    fit, audit, method = privjax.fit, privjax.audit, getattr(privjax.methods, recipe)()
    if path == "fit":
        return watched(
            lambda: fit(x, y, {"sex": sex}, method=method, audit=False).save(
                folder / "m", overwrite=True
            ),
            len(x) < 1e5,
        )
    model = privjax.load(folder / "m")
    if path == "transform":
        return watched(lambda: model.transform(x), len(x) < 1e6)
    z = model.transform(x)
    return watched(lambda: audit(z, {"sex": sex}, y), True)


def command(folder: Path, *arguments: str) -> dict[str, object]:
    """The first run may fill the compilation cache, which the second then uses."""

    def run() -> None:
        line = [sys.executable, "-m", "privjax", *arguments]
        subprocess.run(line, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    return {"cold_s": seconds(run), "warm_s": seconds(run)}


def main(argv: Sequence[str]) -> None:
    options, results = flags.FLAGS, [{"path": "privjax --help"} | command(Path(), "--help")]
    for rows in map(int, options.rows):
        with tempfile.TemporaryDirectory() as name:
            write_rows(folder := Path(name), rows)
            paths = ["fit", "transform", *["audit"] * (rows <= MAX_AUDITED)]
            timed = {
                path: in_fresh_process(measure, path, folder, options.method) for path in paths
            }
            transform = "transform --model=m --data=x.npy --out=z.npy --overwrite"
            timed["privjax transform"] = command(folder, *transform.split())
        for path, result in timed.items():
            rate = rows / result.get("warm_s", result["cold_s"])
            share = (
                {"of_bandwidth": rate * FEATURES * 4e-9 / ceilings()["GB/s"]}
                if "transform" in path
                else {}
            )
            results.append(
                {"path": path, "rows": rows, **result, "rows_per_s": round(rate), **share}
            )
    report(results, options.out)


if __name__ == "__main__":
    flags.DEFINE_list("rows", ["1000", "50000", "500000", "5000000"], "sizes of the data")
    flags.DEFINE_string("method", "erase", "the recipe")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
