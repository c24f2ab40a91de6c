"""What the benchmarks share. Nothing heavy is imported here, so that imports can be timed."""

import contextlib
import fcntl
import functools
import importlib.metadata
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tabulate import tabulate

Run = Callable[[int], object]


def in_fresh_process(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    """The result of `function`, with the peak resident memory of the process that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, function, *arguments).result()


@contextlib.contextmanager
def turn(lock: str, alone: bool) -> Iterator[None]:
    """Processes that share the file `lock` prepare side by side, and time `alone`."""
    with Path(lock).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def memory_mb(field: str = "VmHWM") -> float:
    """A field of Linux's account of this process; by default its peak resident memory."""
    return int(_account("self/status", field).split()[0]) / 1024


def seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def slopes(runs: dict[str, tuple[Run, int]], duration: float, repeats: int) -> dict[str, float]:
    """Each variant's milliseconds per step.

    A variant takes a number of steps, and comes with its smallest sensible number. A step's time is
    the slope between a short run and a long one, so set-up is left out. Variants take turns.
    """
    extras = {}
    for name, (run, short) in runs.items():
        base, extra = min(seconds(run, short), seconds(run, short)), short
        while (spent := seconds(run, short + extra) - base) < duration / 2:
            extra *= 2 if spent > duration / 8 else 4
        extras[name] = extra
    taken = {name: [] for name in runs}
    for _ in range(repeats):
        for name, (run, short) in runs.items():
            taken[name].append(
                (seconds(run, short + extras[name]) - seconds(run, short)) / extras[name]
            )
    return {name: 1e3 * statistics.median(values) for name, values in taken.items()}


@functools.cache
def ceilings() -> dict[str, float]:
    """This device's best measured rates for a matrix product and for passing over memory."""
    import jax
    import jax.numpy as jnp

    def best(function: Callable[..., Any], size: int, dtype: str) -> float:
        compiled, array = (
            jax.jit(function),
            jax.random.normal(jax.random.key(0), (size, size), dtype),
        )
        return min(seconds(lambda: compiled(array).block_until_ready()) for _ in range(8))

    def square(a: jax.Array) -> jax.Array:
        return jnp.matmul(a, a, preferred_element_type=jnp.float32)

    size, large = (1536, 2**13) if jax.default_backend() == "cpu" else (8192, 2**15)
    rates = {
        f"{t} GFLOP/s": 2e-9 * size**3 / best(square, size, t) for t in ("float32", "bfloat16")
    }
    return rates | {"GB/s": 4e-9 * large**2 / best(jnp.sum, large, "float32")}


def example_texts(count: int) -> list[str]:
    """Texts with lengths like ISEAR's: about 27 tokens on average, and up to 200."""
    import numpy as np

    rng, words = np.random.default_rng(0), ["when", "friend", "was", "exam", "home", "the", "lost"]
    lengths = np.clip(rng.lognormal(3.0, 0.66, count), 1, 200).astype(int)
    return [" ".join(rng.choice(words, length)) for length in lengths]


def report(results: list[dict[str, Any]], out: str | None) -> None:
    import jax

    machine = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "processor": f"{_account('cpuinfo', 'model name')}, {os.cpu_count()} cores",
        **{name: importlib.metadata.version(name) for name in ("jax", "torch")},
        **{name: round(rate) for name, rate in ceilings().items()},
    }
    print(machine, tabulate(results, "keys", "github", floatfmt=".3f"), sep="\n")
    if out:
        Path(out).write_text(json.dumps({"machine": machine, "results": results}, indent=1))


def _account(file: str, field: str) -> str:
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(field)), "unknown")


def _with_memory(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    return function(*arguments) | {"peak_mb": round(memory_mb())}
