"""What the benchmarks share. Nothing heavy is imported here, so that imports can be timed."""

import functools
import importlib.metadata
import json
import multiprocessing
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tabulate import tabulate


def in_fresh_process(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    """The result of `function`, with the peak resident memory of the process that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, function, *arguments).result()


def memory_mb(field: str = "VmHWM") -> float:
    """A field of Linux's account of this process; by default its peak resident memory."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@functools.cache
def ceilings() -> dict[str, float]:
    """This device's best measured rates for a matrix product and for passing over memory."""
    import jax
    import jax.numpy as jnp

    def best(function: Callable[..., Any], array: Any) -> float:
        compiled = jax.jit(function)
        return min(seconds(lambda: compiled(array).block_until_ready()) for _ in range(8))

    size = 1536 if jax.default_backend() == "cpu" else 8192
    square = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)
    rates = {
        f"{dtype} GFLOP/s": 2e-9
        * size**3
        / best(lambda a: square(a, a), jnp.ones((size, size), dtype))
        for dtype in ("float32", "bfloat16")
    }
    return rates | {"GB/s": 2**28 / 1e9 / best(jnp.sum, jnp.ones((2**13, 2**13)))}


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
        "processor": f"{platform.machine()}, {os.cpu_count()} cores",
        **{name: importlib.metadata.version(name) for name in ("jax", "torch")},
        **{name: round(rate) for name, rate in ceilings().items()},
    }
    print(machine, tabulate(results, "keys", "github", floatfmt=".3f"), sep="\n")
    if out:
        Path(out).write_text(json.dumps({"machine": machine, "results": results}, indent=1))


def _with_memory(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    return function(*arguments) | {"peak_mb": round(memory_mb())}
