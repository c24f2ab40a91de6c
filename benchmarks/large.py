"""Time the default `fit` with its audit, and `transform`, on a large array in host memory.

    python -m benchmarks.large

The rows are noise plus a vector for each of 10 labels and for each class of two attributes, which
leak almost fully from them. `transform` is timed in turn with a plain copy to the device.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from absl import app, flags

from benchmarks.harness import in_fresh_process, report, seconds

BLOCK = 10_000


def example(rows: int, features: int) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    rng, x = np.random.default_rng(0), np.empty((rows, features), np.float32)
    y, a, b = targets = [rng.integers(classes, size=rows) for classes in (10, 3, 2)]
    vectors = [3 / features**0.5 * rng.standard_normal((t.max() + 1, features)) for t in targets]

    def fill(start: int) -> None:
        part = slice(start, start + BLOCK)
        np.random.default_rng([1, start]).standard_normal(dtype="f4", out=x[part])
        for target, by_class in zip(targets, vectors, strict=True):
            x[part] += by_class[target[part]]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, rows, BLOCK)))
    return x, y, {"a": a, "b": b}


def measure(rows: int, features: int) -> dict[str, object]:
    import jax

    import privjax

    (x, y, private), models = example(rows, features), []
    cold, warm = (seconds(lambda: models.append(privjax.fit(x, y, private))) for _ in range(2))
    encode = functools.partial(models[0].transform, allow_leak=True)
    works = encode, lambda x: jax.device_put(x).block_until_ready()
    transform, copy = np.min([[seconds(work, x) for work in works] for _ in range(4)], axis=0)
    leaks = models[0].report.private.values()
    return {
        "rows": rows,
        "features": features,
        "fit_cold_s": cold,
        "fit_warm_s": warm,
        "verdict": models[0].report.verdict,
        "second_try": bool(models[0].report.second_try),
        "task": models[0].report.task.accuracy,
        "raw_leak": min(leak.raw for leak in leaks),
        "over_floor": max(leak.balanced_accuracy - leak.floor for leak in leaks),
        "transform_GB/s": 1e-9 * x.nbytes / transform,
        "copy_GB/s": 1e-9 * x.nbytes / copy,
    }


def main(argv: Sequence[str]) -> None:
    options = flags.FLAGS
    report([in_fresh_process(measure, options.rows, options.features)], options.out)


if __name__ == "__main__":
    flags.DEFINE_integer("rows", 1_000_000, "how many")
    flags.DEFINE_integer("features", 768, "how wide they are")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
