"""`privjax.fit`: from the user's data to a model and its audit."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax.audits.wire import audit_wire
from privjax.data.dataset import Dataset, Names
from privjax.features.pipeline import Pipeline
from privjax.fitting.checking import audit_model, hide_harder
from privjax.fitting.identity import identify_features, identify_training, noise_key
from privjax.fitting.old_checkpoints import (
    FIRST_FORMAT,
    OldRun,
    as_it_was_read,
    began_in_first_format,
    resumed,
)
from privjax.fitting.overview import show_columns
from privjax.methods.method import Method
from privjax.methods.recipes import as_method
from privjax.model.model import Model
from privjax.settings import DEFAULT_TEXT_MODEL
from privjax.split.client import Client
from privjax.split.trainer import SplitTrainer
from privjax.split.transport import Server
from privjax.training.checkpoints import Checkpoints
from privjax.training.trainer import Trainer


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
        groups is not a feature. Nor is an identifier or a copy of an attribute, which is logged.
      y: the task: classes, numbers, or a table of several targets. `erase` and `leace` also work
        without. Numbers with at most 20 values, or that count from 0 up, are classes unless they
        are marked by `privjax.numeric`.
      private: each attribute's values by name. None and NaN are missing. Numbers and dates
        with more than 20 distinct values are ordered, and training cuts them into five ranges.
      method: from `privjax.methods`, or a recipe's name. The default is "erase".
      groups: who or what each row belongs to. A group is never split by holding rows out.
      text: the table's columns of raw text.
      image: the table's columns of images or their paths.
      text_model: the hub name or folder of the frozen model that reads text.
      seed: of everything random. The same call gives the same model.
      steps: train for exactly this many steps, and not as long as the method chooses.
      batch_size: rows per step over all devices, if not the method's own.
      dtype: "bfloat16" trains dense and convolutional layers in that. All else stays float32.
      audit: hold out a fifth of the rows and audit the encoding on them, as `model.report`. If
        `erase` leaks there, it is fitted once more to hide harder, and audited on another fifth.
      server: "HOST:PORT" or a `privjax.split.Server`, which then trains the task head.
      checkpoints: a folder from which the same call resumes if it is interrupted.
      logdir: a folder for losses that TensorBoard reads.
      progress: show how each column was read, and progress bars.

    Raises:
      ValueError: for bad input, before any training.
      FloatingPointError: if training diverged.
      ConnectionError: if the server stays silent.
    """
    # Checkpoints from before dates were ordered and repeats were joined go on as they began.
    old = began_in_first_format(checkpoints)
    dataset = (as_it_was_read if old else Dataset.of)(x, y, private, groups, text, image)
    dataset = dataset.for_audit() if audit and not old else dataset
    method = as_method(method or "erase")
    method.check(dataset)
    options = {"progress": progress, "logdir": logdir, "attributes": list(dataset.private)}
    trainer = Trainer.of(seed, steps, batch_size, dtype, **options)
    server = Server(server) if isinstance(server, str) else server
    if server and (dataset.label is None or dataset.label.outputs or jax.process_count() > 1):
        raise ValueError(
            "training with a server needs a task label of classes, and a client of one process"
        )
    rows = np.arange(len(dataset))
    train, held = dataset.hold_out(rows, seed) if audit else (rows, rows[:0])

    pipeline = Pipeline.of(dataset, train, method.reading, str(text_model))
    show_columns(dataset, pipeline, progress)
    identity = identify_features(dataset, train, pipeline, trainer)
    identity |= identify_training(method, trainer)
    # A server does not change the model, but it holds a part of the progress.
    share = server.local_share if server else None
    run = identity | {"server": repr(share)} | (FIRST_FORMAT if old else {})
    old_run = OldRun(dataset, pipeline, method, trainer, str(text_model), audit, share)
    with (
        Checkpoints(checkpoints, run, old_run.differences) as kept,
        Client(server, kept) if server else contextlib.nullcontext() as client,
    ):
        trainer = dataclasses.replace(trainer, checkpoints=kept)
        pipeline, features, training = pipeline.fit(dataset, train, trainer)
        trainer = resumed(trainer, method) if old else trainer
        trainer = SplitTrainer.around(trainer, client, dataset) if client else trainer
        params = method.fit(training, trainer)
    if client and client.follows:  # The encoder then depends on what other clients have taught.
        identity["turn"] = client.run
    model = Model.of(method, params, pipeline, dataset, noise_key(identity))
    if not audit:
        return model
    report = audit_model(model, features, train, held, seed, progress)
    if client and client.rows_sent is not None:
        traffic = client.rows_sent, client.traffic["z"], client.traffic["gradient"]
        report = dataclasses.replace(report, **audit_wire(*traffic, training, seed))
    model = model.with_report(report)
    # A second try through a server would send it more traffic than the report covers.
    return model if client else hide_harder(model, dataset, features, held, trainer, identity)
