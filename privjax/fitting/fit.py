"""`privjax.fit`: from the user's data to a model and its audit."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax.audits.audit import audit_dataset
from privjax.audits.report import Report
from privjax.audits.wire import audit_wire
from privjax.checkpoints import Checkpoints
from privjax.data.dataset import Dataset, Names
from privjax.data.paths import local_path
from privjax.data.splits import split
from privjax.features.pipeline import Pipeline
from privjax.fitting import old_checkpoints
from privjax.fitting.identity import identify_features, identify_training, noise_key
from privjax.methods.job import Job
from privjax.methods.method import Method, as_method
from privjax.model.model import Model
from privjax.running import Runner, Stage
from privjax.settings import COUNT, DEFAULT_TEXT_MODEL, SEED, checked, checked_dtype
from privjax.split.client import Client
from privjax.split.transport import Server

_SELECTION_SHOWN = 20
_MAX_SEEN_ROWS_AUDITED = 100_000


def fit(
    x: Any,
    y: Any = None,
    private: Mapping[str, Any] | None = None,
    *,
    method: Method | str | None = None,
    groups: Any = None,
    text: Names = (),
    image: Names = (),
    text_model: str | Path = DEFAULT_TEXT_MODEL,
    seed: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    dtype: str = "float32",
    audit: bool = True,
    server: Server | str | None = None,
    checkpoints: str | Path | None = None,
    logdir: str | Path | None = None,
    progress: bool = False,
) -> Model:
    """Learn an encoding of `x` that keeps the task `y` and hides the `private` attributes.

    Args:
      x: an array of shape (rows, features), which may be memory-mapped; texts; images or their
        paths; or a table. A table's column that has the name of the label, an attribute or the
        groups is not a feature.
      y: the task's class labels. `erase` and `leace` also work without.
      private: each attribute's values by name. None and NaN are missing. Numbers with more than
        20 distinct values count as continuous, and are cut into five ranges.
      method: from `privjax.methods`, or a recipe's name. The default is "erase".
      groups: who or what each row belongs to. A group is never split by holding rows out.
      text: the table's columns of raw text.
      image: the table's columns of images or their paths.
      text_model: the hub name or folder of the frozen model that reads text.
      seed: of everything random. The same call gives the same model.
      steps: train for exactly this many steps, and not as long as the method chooses.
      batch_size: rows per step over all devices, if not the method's own.
      dtype: "bfloat16" trains dense and convolutional layers in that. All else stays float32.
      audit: hold out a fifth of the rows and audit the encoding on them, as `model.report`.
      server: "HOST:PORT" or a `privjax.split.Server`, which then trains the task head.
      checkpoints: a folder from which the same call resumes if it is interrupted.
      logdir: a folder for losses that TensorBoard reads.
      progress: show progress bars.

    Raises:
      ValueError: for bad input, before any training.
      FloatingPointError: if training diverged.
      ConnectionError: if the server stays silent.
    """
    dataset, method = Dataset.of(x, y, private, groups, text, image), as_method(method or "erase")
    method.check(dataset)
    seed = checked("seed", seed, SEED)
    schedule, dtype = Schedule.of(steps, batch_size), checked_dtype(dtype)
    rows, server = np.arange(len(dataset)), Server(server) if isinstance(server, str) else server
    train, held = dataset.hold_out(rows, seed) if audit else (rows, rows[:0])
    if server and (dataset.label is None or jax.process_count() > 1):
        raise ValueError("training with a server needs a task label, and a client of one process")

    text_model, share = str(text_model), server and server.local_share
    pipeline = Pipeline.of(dataset, train, method.reading, text_model)
    options = {"seed": seed, "dtype": dtype, **vars(schedule)}
    identity = identify_features(dataset, train, pipeline, seed) | identify_training(
        method, **options
    )

    def old_run(folder: Path) -> dict[str, str]:
        return old_checkpoints.describe(
            folder, dataset, pipeline, method, text_model, audit=audit, server=share, **options
        )

    with contextlib.ExitStack() as stack:
        # A server does not change the model, but it holds a part of the progress.
        run = identity | {"server": repr(share)}
        kept = stack.enter_context(Checkpoints(checkpoints, run, old_run))
        client = stack.enter_context(Client(server, kept)) if server else None
        runner = Runner(kept, client, logdir and local_path(logdir), dtype, progress)
        pipeline, features, training = pipeline.fit(dataset, train, seed, runner)
        with runner.stage("fit", training, steps or method.steps) as stage:
            fitted = method.plan(make_job(training, schedule, method, seed, stage))
    if client and client.follows:  # The encoder then depends on what other clients have taught.
        identity["turn"] = client.run
    model = Model.of(method, fitted, pipeline, dataset, noise_key(identity))
    if not audit:
        return model
    report = audit_model(model, features, train, held, seed, progress)
    if stage.traffic:
        report = dataclasses.replace(report, **audit_wire(*stage.traffic, training, seed))
    return dataclasses.replace(model, report=report)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The user's choices, or None for the method's own."""

    steps: int | None
    batch_size: int | None

    @classmethod
    def of(cls, steps: Any, batch_size: Any) -> "Schedule":
        given = {"steps": steps, "batch_size": batch_size}
        return cls(*(v if v is None else checked(name, v, COUNT) for name, v in given.items()))


def make_job(dataset: Dataset, schedule: Schedule, method: Method, seed: int, stage: Stage) -> Job:
    label, private, steps = dataset.label, dataset.private, schedule.steps
    return Job(
        game=method.game(label.size if label else 0, [t.size for t in private.values()]),
        weights=method.weights(list(private)),
        front=method.front,
        x=dataset.x,
        targets=dataset,
        seed=seed,
        steps=steps or method.steps,
        exact=steps is not None,
        batch_size=schedule.batch_size or checked("batch_size", method.batch_size, COUNT),
        stage=stage,
    )


def audit_model(
    model: Model, features: Dataset, seen: np.ndarray, held: np.ndarray, seed: int, progress: bool
) -> Report:
    """Audit on the `held` rows. Attackers also learn from those `seen` in fitting."""
    if len(seen) > _MAX_SEEN_ROWS_AUDITED:
        rng = np.random.default_rng([seed, 3])
        seen = split(rng, seen, features.groups, _MAX_SEEN_ROWS_AUDITED)[1]
    rows = np.union1d(seen, held)
    part = features.take(rows)
    encoded = part.with_rows(model.encode(part.x))
    report = audit_dataset(encoded, part.x.vectors(), np.isin(rows, seen), seed, progress)
    selection = itertools.islice(model.selection(features.x[held]).items(), _SELECTION_SHOWN)
    return dataclasses.replace(report, selection=dict(selection), epsilon=model.epsilon)
