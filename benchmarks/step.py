"""Time each recipe's step in the loop that `privjax.fit` runs, beside PyTorch, in one run.

    python -m benchmarks.step --out=step.json

`lr_tfidf` has the step of `lr`, and `leace` and `original_bert` train only a linear head.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from absl import app, flags

import privjax
from benchmarks import torch_peer
from benchmarks.harness import (
    Run,
    ceilings,
    example_texts,
    in_fresh_process,
    report,
    slopes,
    turn,
)
from privjax.settings import DEFAULT_TEXT_MODEL
from privjax.training.trainer import Trainer

ROWS, TEXTS, TAU, CLASSES = 4096, 1024, 0.4, (10, 3, 2)
WIDTHS = {"bottleneck": 8, "erase": 32, "dp_bert": 5, "ppsl": 8}  # Others get 300.
SEQUENCES = {"ppsl": 2, "adv_all": 1}  # The tokens that each adds to a text.


class Case(NamedTuple):
    recipe: str
    features: int
    batch: int

    @property
    def width(self) -> int:
        return WIDTHS.get(self.recipe, 300)

    def data(self) -> tuple[Any, ...]:
        """Rows, a label and two attributes. A large batch gets more rows than a cache holds."""
        rng, shape = np.random.default_rng(0), (max(ROWS, 4 * self.batch), self.features)
        x = example_texts(TEXTS) if self.recipe in SEQUENCES else rng.standard_normal(shape, "f4")
        return x, *(rng.integers(classes, size=len(x)) for classes in CLASSES)


def ours(case: Case, text_model: str) -> Run:
    """A fit's last call of its trainer, again, so that the noise of its set-up is left out."""
    x, y, a, b = case.data()
    settings = {"width": case.width} | ({"tau": TAU} if "l2x" in case.recipe else {})
    method = getattr(privjax.methods, case.recipe)(**settings)
    options = {"steps": 50, "batch_size": case.batch, "audit": False, "text_model": text_model}
    with mock.patch.object(Trainer, "train", autospec=True, side_effect=Trainer.train) as train:
        privjax.fit(x, y, {"a": a, "b": b}, method=method, **options)
    trainer, game, weights, batches, *_ = train.call_args.args
    return lambda steps: trainer.train(game, weights, batches, range(steps))


def theirs(case: Case, form: torch_peer.Form) -> Callable[[], None]:
    x, *targets = case.data()
    if case.recipe in SEQUENCES:
        x = np.array([len(text.split()) + SEQUENCES[case.recipe] for text in x])
    return torch_peer.make_step(case.recipe, (x, *targets), case.width, TAU, case.batch, form)


def forms(case: Case) -> list[str]:
    """On a GPU, a step outside a graph has a chance only where it needs less padding."""
    if not torch.cuda.is_available():
        return ["eager", "compiled"]
    return ["eager"] * (case.recipe in SEQUENCES) + ["graph", "compiled graph"]


def repeated(name: str, step: Callable[[], None]) -> tuple[Run, int]:
    graph = torch_peer.FORMS[name].graph
    call, size = (torch_peer.recorded(step), torch_peer.STEPS_PER_GRAPH) if graph else (step, 1)
    return lambda steps: ([call() for _ in range(steps // size)], torch_peer.wait()), size


def measure(case: Case, lock: str, text_model: str, duration: float, repeats: int) -> dict:
    # As JAX does by default.
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    torch.backends.cudnn.benchmark = True
    with turn(lock, alone=False):
        began = time.perf_counter()
        run, steps = ours(case, text_model), {}
        first = {"first_fit_s": time.perf_counter() - began}  # Mostly compilation.
        for name in forms(case):
            steps[name] = theirs(case, torch_peer.FORMS[name])
            for _ in range(2 * torch_peer.FORMS[name].compiled):
                steps[name]()
        torch.cuda.empty_cache()
    with turn(lock, alone=True):
        flops = torch_peer.matrix_flops(theirs(case, torch_peer.FORMS["eager"]))
        runs = {"privjax": (run, 50)} | {name: repeated(name, steps[name]) for name in steps}
        ms = slopes(runs, duration, repeats)
        del runs, steps
        torch.cuda.empty_cache()
    peer = min(each for name, each in ms.items() if name != "privjax")
    times = {f"{name}_ms": each for name, each in ms.items()}
    return case._asdict() | times | {"speedup": peer / ms["privjax"], "flops": flops} | first


def main(argv: Sequence[str]) -> None:
    options = flags.FLAGS
    cases = [
        Case(recipe, int(features), int(batch_size))
        for recipe in options.recipes
        for features in ([0] if recipe in SEQUENCES else options.features)
        for batch_size in options.batch_sizes
    ]
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        shared = lock.name, options.text_model, options.seconds, options.repeats
        results = list(pool.map(lambda case: in_fresh_process(measure, case, *shared), cases))
    for result in results:
        floor = max(
            result.pop("flops") / ceilings()["float32 GFLOP/s"],
            4 * result["batch"] * result["features"] / ceilings()["GB/s"],
        )
        if (
            result["recipe"] not in SEQUENCES
        ):  # The peer's count has padding, and lacks cuDNN's GRU.
            result["of_roofline"] = 1e-6 * floor / result["privjax_ms"]
    report(results, options.out)


if __name__ == "__main__":
    flags.DEFINE_list("recipes", list(torch_peer.ADVERSARY_STEPS), "which recipes")
    flags.DEFINE_list("features", ["128", "768"], "input widths")
    flags.DEFINE_list("batch_sizes", ["256"], "rows per step")
    flags.DEFINE_string("text_model", DEFAULT_TEXT_MODEL, "MiniLM's name or folder")
    flags.DEFINE_float("seconds", 2.0, "about how long each timing lasts")
    flags.DEFINE_integer("repeats", 3, "timings per variant, taken in turn")
    flags.DEFINE_integer("jobs", 1, "cases that compile side by side; each is still timed alone")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
