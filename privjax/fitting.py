"""`privjax.fit`: from the user's data to a model and its audit."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from privjax.audits.audit import audit_targets, column_names
from privjax.audits.report import Report
from privjax.data.splits import split
from privjax.data.targets import Targets
from privjax.features.columns import Column, describe, to_matrix
from privjax.features.scaling import Scaler
from privjax.methods import erase
from privjax.methods.method import Job, Method
from privjax.model.model import Model
from privjax.model.release import make_secret
from privjax.progress import progress_bar
from privjax.settings import COUNT, SEED, checked

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_ROWS = 20_000
_SELECTION_SHOWN = 20


def fit(
    x: Any,
    y: Any = None,
    private: Mapping[str, Any] | None = None,
    *,
    method: Method | None = None,
    groups: Any = None,
    seed: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    audit: bool = True,
    progress: bool = False,
) -> Model:
    """Learn an encoding of `x` that keeps the task `y` and hides the `private` attributes.

    Args:
      x: an array of shape (rows, features), or a table of numeric and categorical columns. A
        column that has the name of the label, an attribute or the groups is not a feature.
      y: the task's class labels. `erase` and `leace` also work without.
      private: each attribute's values by name. None and NaN are missing. Numbers with more than
        20 distinct values count as continuous, and are cut into five ranges.
      method: from `privjax.methods`. The default is `erase()`.
      groups: who or what each row belongs to. A group is never split by holding rows out.
      seed: of everything random. The same call gives the same model.
      steps: train for exactly this many steps, and not as long as the method chooses.
      batch_size: rows per step, if not the method's own.
      audit: hold out a fifth of the rows and audit the encoding on them, as `model.report`.
      progress: show progress bars.

    Raises:
      ValueError: for bad input, before any training.
      FloatingPointError: if training diverged.
    """
    data, seed = Data.of(x, y, private, groups), checked("seed", seed, SEED)
    rows = np.arange(len(data.x))
    train = data.hold_out(rows, seed)[0] if audit else rows
    model = train_model(data.take(train), method or erase(), seed, steps, batch_size, progress)
    if not audit:
        return model
    return dataclasses.replace(model, report=audit_model(model, data, train, seed, progress))


class Data(NamedTuple):
    """Checked input."""

    columns: list[Column]
    x: np.ndarray
    targets: Targets

    @classmethod
    def of(cls, x: Any, y: Any, private: Mapping[str, Any] | None, groups: Any) -> "Data":
        columns = describe(x, column_names(y, private, groups))
        matrix = to_matrix(columns, x)
        return cls(columns, matrix, Targets.of(len(matrix), y, private, groups))

    def take(self, rows: np.ndarray) -> "Data":
        return Data(self.columns, self.x[rows], self.targets.take(rows))

    def hold_out(self, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        size = min(HELD_OUT_SHARE * len(rows), MAX_HELD_OUT_ROWS)
        kept, held = split(np.random.default_rng([seed, 1]), rows, self.targets.groups, size)
        if not len(held):
            raise ValueError("all rows are in one group, so none can be held out for the audit")
        return kept, held


def train_model(
    data: Data, method: Method, seed: int, steps: int | None, batch_size: int | None, progress: bool
) -> Model:
    """Fit `method` on all of `data`."""
    check_method(method, data.targets)
    steps = None if steps is None else checked("steps", steps, COUNT)
    batch_size = checked(
        "batch_size", method.batch_size if batch_size is None else batch_size, COUNT
    )
    scaler = Scaler.tempered(data.x)
    if not scaler.spread.any():
        raise ValueError("every feature is constant, so there is nothing to encode")
    x, total = scaler.apply(data.x), steps or method.steps
    with progress_bar("fit", total, progress) as bar:
        fitted = method.plan(Job(method, x, data.targets, seed, steps, batch_size, bar.update))
    classes = None if data.targets.label is None else data.targets.label.classes
    private = list(data.targets.private)
    return Model(method, data.columns, classes, private, scaler, fitted, make_secret(seed, x))


def audit_model(model: Model, data: Data, train: np.ndarray, seed: int, progress: bool) -> Report:
    """Audit on the rows of `data` other than `train`."""
    seen = np.isin(np.arange(len(data.x)), train)
    report = audit_targets(model.encode(data.x), data.targets, data.x, seen, seed, progress)
    selection = itertools.islice(model.selection(data.x[~seen]).items(), _SELECTION_SHOWN)
    return dataclasses.replace(report, selection=dict(selection))


def check_method(method: Method, targets: Targets) -> Method:
    """`method`, if it can be fitted to `targets`."""
    if not isinstance(method, Method):
        raise ValueError(
            f"method must be the result of a call such as methods.erase(); got {method!r}"
        )
    name = method.name or "this method"
    if targets.label is None and method.task_weight != 0:
        raise ValueError(f"{name} needs a task label; erase and leace work without one")
    if not targets.private and (method.players.adversary_steps or method.task_weight == 0):
        raise ValueError(f"{name} needs at least one private attribute to hide")
    method.weights(list(targets.private))
    return method
