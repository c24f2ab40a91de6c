"""Time the paper's grid for L2X-MT, 4 tau by 16 pairs of gamma, beside 64 separate fits.

    python -m benchmarks.sweep

Each variant has a process of its own. Its cold time includes compilation, and its warm time is that
of a second call. The separate fits share their process, and so compile once for each tau as well.
"""

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from absl import app, flags

from benchmarks.harness import in_fresh_process, report, seconds

TAUS = [0.2, 0.4, 0.6, 0.8]
GAMMAS = [{"a": a, "b": b} for a, b in itertools.product([0.1, 0.2, 0.3, 0.4], repeat=2)]
VARIANTS = ("fit_many", "fit without audit", "sweep", "fit with audit")


def measure(variant: str, rows: int, steps: int) -> dict[str, object]:
    import jax

    import privjax

    rng = np.random.default_rng(0)
    y, a, b = (rng.integers(classes, size=rows) for classes in (10, 3, 2))
    factors = np.column_stack([np.eye(10)[y], np.eye(3)[a], b])
    data = (
        factors @ rng.normal(size=(14, 128)) + 3 * rng.normal(size=(rows, 128)),
        y,
        {"a": a, "b": b},
    )
    methods = [privjax.methods.l2x_mt(tau=tau, gamma=gamma) for tau in TAUS for gamma in GAMMAS]

    compiled, logger = [], logging.getLogger("jax._src.dispatch")
    logger.addFilter(lambda record: compiled.append(record.getMessage()))
    logging.getLogger("jax._src.interpreters.pxla").disabled = True
    jax.config.update("jax_log_compiles", True)

    def work() -> None:
        if variant == "sweep":
            privjax.sweep(*data, method="l2x_mt", grid={"tau": TAUS, "gamma": GAMMAS}, steps=steps)
        elif variant == "fit_many":
            privjax.fit_many(*data, methods=methods, steps=steps)
        else:
            for method in methods:
                privjax.fit(*data, method=method, steps=steps, audit=variant == "fit with audit")

    times = {"cold_s": seconds(work), "warm_s": seconds(work)}
    loops = sum("XLA compilation of jit(_scan)" in message for message in compiled)
    return {"variant": variant, **times, "loops_compiled": loops}


def main(argv: Sequence[str]) -> None:
    options = flags.FLAGS
    report(
        [in_fresh_process(measure, v, options.rows, options.steps) for v in options.variants],
        options.out,
    )


if __name__ == "__main__":
    flags.DEFINE_list("variants", list(VARIANTS), "which to time")
    flags.DEFINE_integer("rows", 10_000, "of 128 features")
    flags.DEFINE_integer("steps", 1000, "for each point")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
