"""`privjax.fit_many`: fits of one shape, trained as one vectorised run."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax.data.dataset import Dataset, Names
from privjax.features.pipeline import Pipeline
from privjax.fitting.fit import Schedule, make_job
from privjax.fitting.identity import identify_features, identify_training, noise_key
from privjax.methods.job import Fitted, Job, play, play_together, unchanged
from privjax.methods.method import Method, as_method
from privjax.model.model import Model
from privjax.progress import progress_bar
from privjax.running import Runner
from privjax.settings import DEFAULT_TEXT_MODEL, SEED, checked, checked_dtype

_STACKS_AT_ONCE = 4


def fit_many(
    x: Any,
    y: Any = None,
    private: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[Method],
    seeds: Sequence[int] = (0,),
    groups: Any = None,
    text: Names = (),
    image: Names = (),
    text_model: str | Path = DEFAULT_TEXT_MODEL,
    steps: int | None = None,
    batch_size: int | None = None,
    dtype: str = "float32",
    progress: bool = False,
) -> list[Model]:
    """The models that `fit(audit=False)` gives for each of `methods`, with each of `seeds` in turn.

    Those that differ only in loss weights and seeds share one compilation and train at once.
    Texts are embedded once, and images go through one CNN, which has seed 0.
    """
    dataset, schedule = (
        Dataset.of(x, y, private, groups, text, image),
        Schedule.of(steps, batch_size),
    )
    rows, runner = np.arange(len(dataset)), Runner(dtype=checked_dtype(dtype), progress=progress)
    fits = fit_all(dataset, rows, methods, seeds, schedule, str(text_model), 0, runner)
    return [model for model, _ in fits]


def fit_all(
    dataset: Dataset,
    train: np.ndarray,
    methods: Sequence[Method],
    seeds: Sequence[int],
    schedule: Schedule,
    text_model: str,
    cnn_seed: int,
    runner: Runner,
) -> list[tuple[Model, Dataset]]:
    """Each model, fitted on the `train` rows, with all rows as that model reads them."""
    methods = list(map(as_method, methods))
    for method in methods:
        method.check(dataset)
    runs = [(method, checked("seed", seed, SEED)) for method in methods for seed in seeds]
    if not runs:
        raise ValueError("at least one method and one seed are needed")
    declared = {r: Pipeline.of(dataset, train, r, text_model) for r in {m.reading for m in methods}}
    shared = {r: identify_features(dataset, train, p, cnn_seed) for r, p in declared.items()}
    options = {"dtype": runner.dtype, **vars(schedule)}
    keys = [noise_key(shared[m.reading] | identify_training(m, seed=s, **options)) for m, s in runs]
    data = {r: p.fit(dataset, train, cnn_seed, runner) for r, p in declared.items()}

    with (
        Runner(dtype=runner.dtype).stage("fit", dataset, 0) as stage,
        progress_bar("fit", len(runs), runner.progress) as bar,
    ):
        jobs = [
            make_job(data[method.reading][2], schedule, method, seed, stage)
            for method, seed in runs
        ]
        fitted: dict[int, Fitted] = {}

        def fit_stack(stack: list[int]) -> Iterable[tuple[int, Fitted]]:
            members, alone = [jobs[index] for index in stack], runs[stack[0]][0].plan
            results = play_together(members) if len(stack) > 1 else [alone(members[0])]
            bar.update(len(stack))
            return zip(stack, results, strict=True)

        # While one stack has a GPU, the host compiles the others.
        at_once = jax.default_backend() != "cpu" and jax.device_count() == 1
        stacks = _stacks([method for method, _ in runs], jobs)
        threads = _STACKS_AT_ONCE if at_once and all(len(s) > 1 for s in stacks) else 1
        with ThreadPoolExecutor(threads) as pool:
            for results in (pool.map if threads > 1 else map)(fit_stack, stacks):
                fitted.update(results)
    return [
        (Model.of(m, fitted[index], data[m.reading][0], dataset, keys[index]), data[m.reading][1])
        for index, (m, _) in enumerate(runs)
    ]


def _stacks(methods: list[Method], jobs: list[Job]) -> list[list[int]]:
    """Which jobs can go together. One with a plan or front of its own goes alone."""
    stacks = collections.defaultdict(list)
    for index, (method, job) in enumerate(zip(methods, jobs, strict=True)):
        plain = method.plan is play and method.front is unchanged
        stacks[(job.game, job.steps, job.batch_size, method.reading) if plain else index].append(
            index
        )
    return list(stacks.values())
