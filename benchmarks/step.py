"""Time each recipe's training step through `privjax.fit`, beside PyTorch, in one run.

python -m benchmarks.step --out=step.json
"""

import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
import torch
from absl import app, flags
from tabulate import tabulate

import privjax
from benchmarks import torch_peer

RECIPES = flags.DEFINE_list("recipes", list(torch_peer.ADVERSARY_STEPS), "which recipes")
FEATURES = flags.DEFINE_list("features", ["128", "384", "768"], "input widths")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 256, "rows per step")
SECONDS = flags.DEFINE_float("seconds", 1.0, "about how long each timing lasts")
REPEATS = flags.DEFINE_integer("repeats", 5, "timings per variant, taken in turn")
OUT = flags.DEFINE_string("out", None, "a JSON file for the results")

ROWS, TAU = 4096, 0.4
WIDTHS = {"bottleneck": 8, "erase": 32}  # Their defaults; the others are timed at 300.

Run = Callable[[int], object]


def seconds(run: Run, steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    return time.perf_counter() - start


def variants(recipe: str, features: int) -> dict[str, tuple[Run, int]]:
    """Each variant as a function that takes so many steps, with its smallest sensible run."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, features)).astype(np.float32)
    y, first, second = (rng.integers(classes, size=ROWS) for classes in (10, 3, 2))
    width, batch_size = WIDTHS.get(recipe, 300), BATCH_SIZE.value
    method = getattr(privjax.methods, recipe)(
        width=width, **{"tau": TAU} if "l2x" in recipe else {}
    )

    def ours(steps: int) -> None:
        private = {"first": first, "second": second}
        privjax.fit(x, y, private, method=method, steps=steps, batch_size=batch_size, audit=False)

    def peer(compiled: bool) -> Run:
        step = torch_peer.make_step(recipe, (x, y, first, second), width, TAU, batch_size, compiled)
        return lambda steps: ([step() for _ in range(steps)], torch_peer.wait())

    return {"privjax": (ours, 50), "eager": (peer(False), 1), "compiled": (peer(True), 1)}


def measure(recipe: str, features: int) -> dict[str, object]:
    """A step's time is the slope between a short run and a long one, so set-up is left out."""
    jax.clear_caches()
    runs, compile_seconds = {}, {}
    for name, (run, short) in variants(recipe, features).items():
        cold, warm = seconds(run, short), seconds(run, short)
        extra = short
        while (spent := seconds(run, short + extra) - warm) < SECONDS.value / 2:
            extra *= 2 if spent > SECONDS.value / 8 else 4
        runs[name], compile_seconds[name] = (run, short, extra), cold - warm
    slopes = {name: [] for name in runs}
    for _ in range(REPEATS.value):
        for name, (run, short, extra) in runs.items():
            slopes[name].append((seconds(run, short + extra) - seconds(run, short)) / extra)
    ms = {name: 1e3 * statistics.median(values) for name, values in slopes.items()}
    return {
        "recipe": recipe,
        "features": features,
        **{f"{name}_ms": value for name, value in ms.items()},
        "speedup": min(ms["eager"], ms["compiled"]) / ms["privjax"],
        "privjax_compile_s": compile_seconds["privjax"],
        "torch_compile_s": compile_seconds["compiled"],
    }


def main(argv: Sequence[str]) -> None:
    results = [measure(recipe, int(d)) for recipe in RECIPES.value for d in FEATURES.value]
    machine = {
        "device": jax.devices()[0].device_kind,
        "processor": f"{platform.machine()}, {os.cpu_count()} cores",
        "jax": jax.__version__,
        "torch": torch.__version__,
        "batch_size": BATCH_SIZE.value,
    }
    print(machine, tabulate(results, "keys", "github", floatfmt=".2f"), sep="\n")
    if OUT.value:
        Path(OUT.value).write_text(json.dumps({"machine": machine, "results": results}, indent=1))


if __name__ == "__main__":
    app.run(main)
