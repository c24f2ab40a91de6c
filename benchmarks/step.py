"""Time each recipe's training step through `privjax.fit`, beside PyTorch, in one run.

    python -m benchmarks.step --out=step.json

`lr_tfidf` has the step of `lr`, and `leace` and `original_bert` train only a linear head.
"""

import statistics
from collections.abc import Callable, Sequence

import jax
import numpy as np
import torch
from absl import app, flags

import privjax
from benchmarks import torch_peer
from benchmarks.harness import ceilings, example_texts, report, seconds

ROWS, TEXTS, TAU = 4096, 1024, 0.4
WIDTHS = {"bottleneck": 8, "erase": 32, "dp_bert": 5, "ppsl": 8}  # Their defaults; others get 300.
SEQUENCES = {"ppsl": 2, "adv_all": 1}  # The tokens that each adds to a text.

Run = Callable[[int], object]


def slopes(runs: dict[str, tuple[Run, int]], duration: float, repeats: int) -> dict[str, float]:
    """Each variant's milliseconds per step, and under "NAME compile" its compilation's seconds.

    A variant takes a number of steps, and comes with its smallest sensible number. A step's time is
    the slope between a short run and a long one, so set-up is left out. Variants take turns.
    """
    extras, result = {}, {}
    for name, (run, short) in runs.items():
        cold, warm, extra = seconds(run, short), seconds(run, short), short
        while (spent := seconds(run, short + extra) - warm) < duration / 2:
            extra *= 2 if spent > duration / 8 else 4
        extras[name], result[f"{name} compile"] = extra, cold - warm
    taken = {name: [] for name in runs}
    for _ in range(repeats):
        for name, (run, short) in runs.items():
            taken[name].append(
                (seconds(run, short + extras[name]) - seconds(run, short)) / extras[name]
            )
    return result | {name: 1e3 * statistics.median(values) for name, values in taken.items()}


def measure(recipe: str, features: int, batch_size: int) -> dict[str, object]:
    jax.clear_caches()
    rng, options, width = np.random.default_rng(0), flags.FLAGS, WIDTHS.get(recipe, 300)
    if recipe in SEQUENCES:
        x = example_texts(TEXTS)
        theirs = np.array([len(text.split()) + SEQUENCES[recipe] for text in x])
    else:
        theirs = x = rng.normal(size=(ROWS, features)).astype(np.float32)
    y, a, b = (rng.integers(classes, size=len(x)) for classes in (10, 3, 2))
    method = getattr(privjax.methods, recipe)(
        width=width, **{"tau": TAU} if "l2x" in recipe else {}
    )

    def ours(steps: int) -> None:
        privjax.fit(
            x, y, {"a": a, "b": b}, method=method, steps=steps, batch_size=batch_size, audit=False
        )

    def repeated(step: Callable[[], None]) -> tuple[Run, int]:
        return lambda steps: ([step() for _ in range(steps)], torch_peer.wait()), 1

    modes = {"eager": None, "compiled": "default"}
    modes |= {"graphs": "reduce-overhead"} if torch.cuda.is_available() else {}
    peers = {
        n: torch_peer.make_step(recipe, (theirs, y, a, b), width, TAU, batch_size, m)
        for n, m in modes.items()
    }
    runs = {"privjax": (ours, 50)} | {name: repeated(step) for name, step in peers.items()}
    ms = slopes(runs, options.seconds, options.repeats)
    return {
        "recipe": recipe,
        "features": features,
        "batch": batch_size,
        **{f"{name}_ms": ms[name] for name in runs},
        "speedup": min(ms[name] for name in peers) / ms["privjax"],
        "rows_per_s": round(1e3 * batch_size / ms["privjax"]),
        "compile_s": ms["privjax compile"],
        "of_ceiling": 1e-6
        * torch_peer.matrix_flops(peers["eager"])
        / ms["privjax"]
        / ceilings()["float32 GFLOP/s"],
    }


def main(argv: Sequence[str]) -> None:
    options = flags.FLAGS
    torch.set_float32_matmul_precision(
        "high" if torch.cuda.is_available() else "highest"
    )  # As JAX.
    results = [
        measure(recipe, int(features), int(batch_size))
        for recipe in options.recipes
        for features in ([0] if recipe in SEQUENCES else options.features)
        for batch_size in options.batch_sizes
    ]
    report(results, options.out)


if __name__ == "__main__":
    flags.DEFINE_list("recipes", list(torch_peer.ADVERSARY_STEPS), "which recipes")
    flags.DEFINE_list("features", ["128", "768"], "input widths")
    flags.DEFINE_list("batch_sizes", ["256"], "rows per step")
    flags.DEFINE_float("seconds", 2.0, "about how long each timing lasts")
    flags.DEFINE_integer("repeats", 3, "timings per variant, taken in turn")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
