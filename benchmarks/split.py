"""Time PPSL's step through a server on loopback, beside the same step in one process.

python -m benchmarks.split
"""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import numpy as np
from absl import app, flags

import privjax
from benchmarks.harness import example_texts, report, slopes

TEXTS = 1024


def measure(address: str, batch_size: int) -> dict[str, object]:
    rng, texts, method = np.random.default_rng(0), example_texts(TEXTS), privjax.methods.ppsl()
    y, sex = rng.integers(7, size=TEXTS), rng.integers(2, size=TEXTS)

    def run(server: privjax.split.Server | None, steps: int) -> None:
        options = {"steps": steps, "batch_size": batch_size, "audit": False, "server": server}
        privjax.fit(texts, y, {"sex": sex}, method=method, **options)

    servers = {"alone": None, "split": privjax.split.Server(address, local_share=0)}
    runs = {name: (functools.partial(run, server), 50) for name, server in servers.items()}
    ms = slopes(runs, flags.FLAGS.seconds, flags.FLAGS.repeats)

    z, encode = (
        np.zeros((batch_size, method.settings["width"]), "f4"),
        privjax.split.messages.encode,
    )
    request = encode({"run": 32 * "0", "step": 1000, "z": z, "label": np.zeros(batch_size, "i4")})
    return {
        "batch": batch_size,
        **{f"{name}_ms": ms[name] for name in runs},
        "rate_kept": ms["alone"] / ms["split"],
        "bytes_up_per_row": len(request) / batch_size,
        "bytes_down_per_row": len(encode({"gradient": z, "loss": np.zeros((), "f4")})) / batch_size,
    }


def main(argv: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "privjax", "serve", "--port=0", f"--out={folder}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                results = [measure(address, int(size)) for size in flags.FLAGS.batch_sizes]
            finally:
                server.terminate()
    report(results, flags.FLAGS.out)


if __name__ == "__main__":
    flags.DEFINE_list("batch_sizes", ["32", "64"], "rows per step")
    flags.DEFINE_float("seconds", 6.0, "about how long each timing lasts")
    flags.DEFINE_integer("repeats", 3, "timings per variant, taken in turn")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
