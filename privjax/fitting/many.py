"""`privjax.fit_many`: fits of one shape, trained as one vectorised run."""

import collections
import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np

from privjax import sharding
from privjax.data.dataset import Dataset, Names
from privjax.features.pipeline import Pipeline
from privjax.fitting.identity import identify_features, identify_training, noise_key
from privjax.fitting.overview import show_columns
from privjax.methods.method import Method, Params
from privjax.methods.recipes import as_method
from privjax.model.model import Model
from privjax.progress import progress_bar
from privjax.settings import DEFAULT_TEXT_MODEL, SEED, checked
from privjax.training.trainer import Trainer

_CPU_STACK = 2
_STACKS_AT_ONCE = 4

Run = tuple[Method, int]


def fit_many(
    x: Any,
    y: Any = None,
    private: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[Method | str],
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
    dataset = Dataset.of(x, y, private, groups, text, image)
    trainer = Trainer.of(0, steps, batch_size, dtype, progress=progress)
    fits = fit_all(dataset, np.arange(len(dataset)), methods, seeds, str(text_model), trainer)
    return [model for model, _ in fits]


def fit_all(
    dataset: Dataset,
    train: np.ndarray,
    methods: Sequence[Method | str],
    seeds: Sequence[int],
    text_model: str,
    trainer: Trainer,
) -> list[tuple[Model, Dataset]]:
    """Each model, fitted on the `train` rows, with all rows' features as that model reads them."""
    runs = [
        (as_method(method), checked("seed", seed, SEED)) for method in methods for seed in seeds
    ]
    if not runs:
        raise ValueError("at least one method and one seed are needed")
    by_reading: dict[Any, dict[int, Run]] = collections.defaultdict(dict)
    for index, (method, seed) in enumerate(runs):
        method.check(dataset)
        by_reading[method.reading][index] = method, seed

    fits = {}
    with progress_bar("fit", len(runs), trainer.progress) as bar:
        for reading, alike in by_reading.items():
            pipeline = Pipeline.of(dataset, train, reading, text_model)
            show_columns(dataset, pipeline, trainer.progress)
            shared = identify_features(dataset, train, pipeline, trainer)
            pipeline, features, training = pipeline.fit(dataset, train, trainer)
            for index, params in _fit_runs(alike, training, trainer):
                method, seed = runs[index]
                own = identify_training(method, dataclasses.replace(trainer, seed=seed))
                model = Model.of(method, params, pipeline, dataset, noise_key(shared | own))
                fits[index] = model, features
                bar.update()
    return [fits[index] for index in range(len(runs))]


def _fit_runs(
    runs: dict[int, Run], dataset: Dataset, trainer: Trainer
) -> Iterator[tuple[int, Params]]:
    """Runs that differ only in their seeds and weights go together, unless they fit in own ways."""
    trainer, alike = dataclasses.replace(trainer, progress=False), collections.defaultdict(list)
    for index, (method, _) in runs.items():
        plain = type(method).fit is Method.fit and type(method).preprocess is Method.preprocess
        shape = method.game_for(dataset), method.steps, method.batch_size
        alike[shape if plain else index].append(index)
    for index in (stack[0] for stack in alike.values() if len(stack) == 1):
        method, seed = runs[index]
        yield index, method.fit(dataset, dataclasses.replace(trainer, seed=seed))
    if not (stacks := [stack for stack in alike.values() if len(stack) > 1]):
        return
    batches = runs[stacks[0][0]][0].batches(dataset, {}, trainer)

    def fit_stack(stack: list[int]) -> list[tuple[int, Params]]:
        methods, seeds = zip(*(runs[index] for index in stack), strict=True)
        weights = [method.weights(list(dataset.private)) for method in methods]
        state = dataclasses.replace(trainer, seed=seeds).train(
            methods[0].game_for(dataset),
            jax.tree.map(lambda *arrays: np.stack(arrays), *weights),
            batches.of_size(trainer.batch_size or methods[0].batch_size),
            range(trainer.steps or methods[0].steps),
        )
        params = Params.of({}, state)
        return [(i, jax.tree.map(operator.itemgetter(at), params)) for at, i in enumerate(stack)]

    # While one stack has an accelerator, the host compiles the next. A CPU is fastest with small
    # stacks, which stay in its cache, and with one of them on each core.
    threads = _STACKS_AT_ONCE
    if trainer.mesh.size > 1:
        threads = 0  # Programs that span devices must start in the same order on each.
    elif jax.default_backend() == "cpu":
        sizes = [math.gcd(len(stack), _CPU_STACK) for stack in stacks]
        stacks = [
            s[at : at + n] for s, n in zip(stacks, sizes, strict=True) for at in range(0, len(s), n)
        ]
        threads = joblib.cpu_count()
    results = sharding.prefetch(fit_stack, stacks, threads) if threads else map(fit_stack, stacks)
    yield from itertools.chain.from_iterable(results)
