"""`privjax.fit`: from the user's data to a model and its audit."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax import old_checkpoints
from privjax.audits.audit import audit_targets
from privjax.audits.report import Report
from privjax.audits.wire import audit_wire
from privjax.checkpoints import Checkpoints
from privjax.data.paths import local_path
from privjax.data.rows import mapped
from privjax.data.splits import split
from privjax.features.scaling import Scaler
from privjax.features.sequences import Sequences
from privjax.identity import identify, noise_key
from privjax.methods import erase
from privjax.methods.job import Fitted, Job
from privjax.methods.method import Method
from privjax.model.model import Model
from privjax.preparing import Data, Inputs, Names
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
    method: Method | None = None,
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
      method: from `privjax.methods`. The default is `erase()`.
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
    inputs = Inputs.of(x, y, private, groups, text, image)
    method, seed = inputs.check(method or erase()), checked("seed", seed, SEED)
    schedule, dtype = Schedule.of(steps, batch_size), checked_dtype(dtype)
    rows, server = np.arange(len(inputs)), Server(server) if isinstance(server, str) else server
    train, held = inputs.hold_out(rows, seed) if audit else (rows, rows[:0])
    if server and (inputs.targets.label is None or jax.process_count() > 1):
        raise ValueError("training with a server needs a task label, and a client of one process")

    text_model, share = str(text_model), server and server.local_share
    options = {"seed": seed, "dtype": dtype, "text_model": text_model, **vars(schedule)}
    identity = identify(inputs, train, method, cnn_seed=seed, **options)

    def old_run(folder: Path) -> dict[str, str]:
        return old_checkpoints.describe(
            folder, inputs, train, method, audit=audit, server=share, **options
        )

    with contextlib.ExitStack() as stack:
        # A server does not change the model, but it holds a part of the progress.
        run = identity | {"server": repr(share)}
        kept = stack.enter_context(Checkpoints(checkpoints, run, old_run))
        client = stack.enter_context(Client(server, kept)) if server else None
        runner = Runner(kept, client, logdir and local_path(logdir), dtype, progress)
        data = inputs.read(method.reading, train, text_model, seed, runner)
        training = Training.of(data.take(train) if audit else data, schedule)
        with runner.stage("fit", training.data.targets, steps or method.steps) as stage:
            fitted = method.plan(training.job(method, seed, stage))
    if client and client.follows:  # The encoder then depends on what other clients have taught.
        identity["turn"] = client.run
    model = training.model(method, fitted, identity)
    if not audit:
        return model
    report = audit_model(model, data, train, held, seed, progress)
    if stage.traffic:
        report = dataclasses.replace(
            report, **audit_wire(*stage.traffic, training.data.targets, seed)
        )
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


@dataclasses.dataclass(frozen=True)
class Training:
    """The training rows, scaled once for any number of fits."""

    data: Data
    schedule: Schedule
    scaler: Scaler | None
    x: Any

    @classmethod
    def of(cls, data: Data, schedule: Schedule) -> "Training":
        if isinstance(x := data.features.x, Sequences):
            return cls(data, schedule, None, x)
        scaler = Scaler.tempered(x)
        if not scaler.spread.any():
            raise ValueError("every feature is constant, so there is nothing to encode")
        return cls(data, schedule, scaler, mapped(scaler.apply, x))

    def job(self, method: Method, seed: int, stage: Stage) -> Job:
        label, private, steps = (
            self.data.targets.label,
            self.data.targets.private,
            self.schedule.steps,
        )
        return Job(
            game=method.game(label.size if label else 0, [t.size for t in private.values()]),
            weights=method.weights(list(private)),
            front=method.front,
            x=self.x,
            targets=self.data.targets,
            seed=seed,
            steps=steps or method.steps,
            exact=steps is not None,
            batch_size=self.schedule.batch_size or checked("batch_size", method.batch_size, COUNT),
            stage=stage,
        )

    def model(self, method: Method, fitted: Fitted, identity: dict[str, str]) -> Model:
        targets = self.data.targets
        classes = None if targets.label is None else targets.label.classes
        columns, private = self.data.columns, list(targets.private)
        return Model(method, columns, classes, private, self.scaler, fitted, noise_key(identity))


def audit_model(
    model: Model, data: Data, seen: np.ndarray, held: np.ndarray, seed: int, progress: bool
) -> Report:
    """Audit on the `held` rows. Attackers also learn from those `seen` in fitting."""
    if len(seen) > _MAX_SEEN_ROWS_AUDITED:
        rng = np.random.default_rng([seed, 3])
        seen = split(rng, seen, data.targets.groups, _MAX_SEEN_ROWS_AUDITED)[1]
    rows = np.union1d(seen, held)
    part, is_seen = data.take(rows), np.isin(rows, seen)
    z, raw = model.encode(part.features), part.features.vectors()
    report = audit_targets(z, part.targets, raw, is_seen, seed, progress)
    selection = model.selection(data.features.take(held)).items()
    shown = dict(itertools.islice(selection, _SELECTION_SHOWN))
    return dataclasses.replace(report, selection=shown, epsilon=model.epsilon)
