"""What the benchmarks share. Nothing heavy is imported here, so that imports can be timed."""

import importlib.metadata
import json
import multiprocessing
import os
import platform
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


def report(results: list[dict[str, Any]], out: str | None) -> None:
    import jax

    machine = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "processor": f"{platform.machine()}, {os.cpu_count()} cores",
        **{name: importlib.metadata.version(name) for name in ("jax", "torch")},
    }
    print(machine, tabulate(results, "keys", "github", floatfmt=".3f"), sep="\n")
    if out:
        Path(out).write_text(json.dumps({"machine": machine, "results": results}, indent=1))


def _with_memory(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    return function(*arguments) | {"peak_mb": round(memory_mb())}
