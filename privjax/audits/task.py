"""How well a task can be done from an encoding."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from privjax.data.labels import Numeric
from privjax.data.targets import Target


@dataclasses.dataclass(frozen=True)
class Task:
    """How well the better of a fresh linear model and a fresh MLP predicts the label.

    A number also has `r2` and `mean_absolute_error`. Its other figures are for its ranges.
    """

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    majority: float
    chance: float
    rows: int
    r2: float | None = None
    mean_absolute_error: float | None = None

    @classmethod
    def of(cls, target: Target, runs: Sequence[np.ndarray], rows: np.ndarray) -> "Task":
        """From each model's evidence for `rows`."""
        from sklearn.metrics import f1_score  # `transform` needs no sklearn.

        truth, everyone = target.codes[rows], np.arange(len(target.codes))
        best = max(runs, key=lambda run: target.merit(run, everyone, rows))
        guess, numbers = target.likeliest(best, everyone), []
        if isinstance(target, Numeric):
            errors = np.abs(target.estimate(best, everyone) - target.values[rows])
            numbers = [target.merit(best, everyone, rows), float(errors.mean())]
        return cls(
            float((guess == truth).mean()),
            max(target.score(run, rows) for run in runs),
            float(f1_score(truth, guess, labels=np.unique(truth), average="macro")),
            target.majority(rows),
            target.chance(rows),
            len(rows),
            *numbers,
        )

    @classmethod
    def mean(cls, tasks: Collection["Task"]) -> "Task | None":
        """It has an `r2` if all of them do."""
        if len(tasks) < 2:
            return next(iter(tasks), None)
        columns = zip(*map(dataclasses.astuple, tasks), strict=True)
        means: list[Any] = [None if None in each else float(np.mean(each)) for each in columns]
        rows = min(task.rows for task in tasks)
        return dataclasses.replace(cls(*means), rows=rows, mean_absolute_error=None)

    @property
    def score(self) -> float:
        """The accuracy, or a number's R²."""
        return self.accuracy if self.r2 is None else self.r2

    @property
    def baseline(self) -> float:
        """The `score` of guessing."""
        return self.majority if self.r2 is None else 0.0

    @property
    def lead(self) -> float:
        """Over chance."""
        return self.balanced_accuracy - self.chance if self.r2 is None else self.r2

    def summary(self, raw: "Task | None") -> str:
        control = f"raw features {raw.score:.3f}, " if raw else ""
        if self.r2 is not None:
            error = self.mean_absolute_error
            return f"R² {self.r2:.3f} ({control}guessing 0), mean absolute error {error:.4g}"
        return (
            f"accuracy {self.accuracy:.3f} ({control}majority {self.majority:.3f}), "
            f"balanced {self.balanced_accuracy:.3f}, macro-F1 {self.macro_f1:.3f}"
        )
