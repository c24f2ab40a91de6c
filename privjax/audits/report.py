"""What an audit found, in numbers and in plain words."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from tabulate import tabulate

from privjax import metrics
from privjax.audits.kept import Kept
from privjax.audits.leak import Leak, Verdict
from privjax.audits.measures import MARGIN
from privjax.audits.pages import framed, render_audit
from privjax.audits.summary import summarise
from privjax.audits.task import Task
from privjax.data.output import to_json, write_folder
from privjax.data.paths import any_path

_ENOUGH_ROWS = 50
_ATTACK_HEADER = ("attack", "leak", "95% interval", "floor", "chance", "majority", "raw", "verdict")
_CLASS_HEADER = ("class", "people", "AUC", "floor", "TPR at 1% FPR", "floor", "verdict")
_FRAME_COLUMNS = (
    *("balanced_accuracy", "interval", "attacker", "chance", "floor", "majority", "rows"),
    *("linear_accuracy", "raw", "certificate", "excess", "auc", "tpr", "people", "people_needed"),
)


@dataclasses.dataclass(frozen=True)
class Report:
    """A held-out audit. `print` it, or write it out with `save`.

    Attributes:
      task: what the encoding keeps of the label, if there is one.
      raw_task: the same for the raw features, if they were given.
      private: the attack on each attribute, by name.
      combined: attacks on pairs of attributes, and on all rows of a group together.
      selection: for L2X, the most used features and their mean mask weights.
      epsilon: the differential privacy of one release, if the method gives any.
      wire: after split learning, attacks on the traffic.
      label_from_gradient: after split learning, the balanced accuracy with which the returned
        gradient's "norm" and its "direction" each give the task label away.
      training: attacks on the encoder's own training rows.
      kept: what survives of the raw features, if they were given.
      equal_rows: the share of rows whose encoding is exactly that of another group's row.
      second_try: what came of hiding harder, if `fit` had to.
      tasks: with several targets, each one's by name. `task` is then their mean.
      raw_tasks: the same for the raw features.
    """

    FILES: ClassVar = ("report.html", "report.json")

    task: Task | None
    raw_task: Task | None
    private: dict[str, Leak]
    combined: dict[str, Leak]
    selection: dict[str, float] = dataclasses.field(default_factory=dict)
    epsilon: float | None = None
    wire: dict[str, Leak] = dataclasses.field(default_factory=dict)
    label_from_gradient: dict[str, float] = dataclasses.field(default_factory=dict)
    training: dict[str, Leak] = dataclasses.field(default_factory=dict)
    kept: Kept | None = None
    equal_rows: float = 0.0
    second_try: str = ""
    tasks: dict[str, Task] = dataclasses.field(default_factory=dict)
    raw_tasks: dict[str, Task] = dataclasses.field(default_factory=dict)

    @property
    def attacks(self) -> dict[str, Leak]:
        return self.private | self.combined | self.training | self.wire

    @property
    def verdict(self) -> Verdict:
        """It leaks if any attack succeeded, and is hidden only if there are some and all say so."""
        verdicts = {leak.verdict for leak in self.attacks.values()}
        if Verdict.LEAKS in verdicts:
            return Verdict.LEAKS
        return Verdict.HIDDEN if verdicts == {Verdict.HIDDEN} else Verdict.UNCLEAR

    @property
    def people_needed(self) -> int | None:
        """If the verdict is undecided, about how many more people like these would decide it."""
        counts = [leak.people_needed for leak in self.attacks.values() if leak.people_needed]
        return max(counts, default=None) if self.verdict is Verdict.UNCLEAR else None

    @property
    def advantage(self) -> float:
        """The worst leak's share of the way from its floor to a perfect attack; 0 without one."""
        return max((leak.advantage for leak in self.attacks.values()), default=0.0)

    @property
    def summary(self) -> str:
        """The verdict for a reader who knows no statistics, with what to do next."""
        return summarise(self)

    @property
    def kept_summary(self) -> str:
        if self.kept is None:
            return ""
        return (
            f"The encoding keeps {self.kept.variance:.0%} of the raw features' variance, and "
            f"{self.kept.neighbours:.0%} of a row's ten nearest neighbours."
        )

    @property
    def notes(self) -> list[str]:
        """What holds beside the attacks on attributes."""
        notes = [self.second_try] if self.second_try else []
        if self.leaks and self.equal_rows >= 0.005:
            notes.append(
                f"{self.equal_rows:.0%} of the rows have the same encoding as another person's. An "
                "attacker can look those up, which noise that is fixed by the row cannot prevent."
            )
        if self.epsilon is not None:
            notes.append(
                f"Each release of a row is locally differentially private, with epsilon "
                f"{self.epsilon:.3f}. Releases add up, and the training rows are not covered."
            )
        if self.label_from_gradient:
            notes.append(
                "The server is sent the task labels. Its gradients give them away too, with "
                "balanced accuracy {norm:.3f} by norm and {direction:.3f} by direction.".format(
                    **self.label_from_gradient
                )
            )
        return notes

    @property
    def leaks(self) -> list[str]:
        """The names of the attacks that succeeded."""
        return [name for name, leak in self.attacks.items() if leak.verdict is Verdict.LEAKS]

    @property
    def excess(self) -> float:
        """The worst leak of a single attribute above its label floor."""
        return max(leak.excess for leak in self.private.values())

    @property
    def f_s(self) -> float | None:
        """Biswas et al.'s score. It rests on a linear attacker, so it proves no privacy."""
        linear = [a.linear_accuracy for a in self.private.values() if a.linear_accuracy is not None]
        if not (self.task and linear) or self.task.r2 is not None or self.tasks:
            return None
        return metrics.f_s(self.task.accuracy, linear)

    @property
    def collapsed(self) -> bool:
        """Whether the task is at chance, or has lost half of the raw features' lead over it."""
        if self.task is None or self.task.rows < _ENOUGH_ROWS:
            return False
        return any(
            task.lead < max(MARGIN, raw.lead / 2 if raw else 0) for _, task, raw in self._scored
        )

    @property
    def _scored(self) -> list[tuple[str, Any, Task | None]]:
        several = [(f" {n!r}:", task, self.raw_tasks.get(n)) for n, task in self.tasks.items()]
        return several or [("", self.task, self.raw_task)]

    @property
    def task_summary(self) -> str:
        if self.task is None:
            return "No task was scored."
        text = (
            ". ".join(f"Task{name} {task.summary(raw)}" for name, task, raw in self._scored)
            + ("" if self.f_s is None else f", F_S {self.f_s:.3f}")
            + f", on {self.task.rows:,} held-out rows."
        )
        if self.task.rows < _ENOUGH_ROWS:
            return f"{text} That is too few rows to tell."
        lost = " The task has collapsed: the encoding keeps little of the label."
        return text + lost * self.collapsed

    def __str__(self) -> str:
        attacks = [
            [name, a.balanced_accuracy, a.span, a.floor, a.chance, a.majority, a.raw, a.verdict]
            for name, a in self.attacks.items()
            if a.rows
        ]
        classes = [
            [f"{name}: {value}", *dataclasses.astuple(each)]
            for name, leak in self.private.items()
            for value, each in leak.most_exposed().items()
        ]
        parts = [
            self.summary,
            f"{self.task_summary} {self.kept_summary}".strip(),
            attacks and table(_ATTACK_HEADER, attacks),
            classes and table(_CLASS_HEADER, classes),
            "\n".join([*(a.explain(name) for name, a in self.attacks.items()), *self.notes]),
        ]
        return "\n\n".join(map(str, filter(None, parts)))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        derived = ("verdict", "summary", "people_needed", "f_s", "collapsed")
        fields = {name: getattr(self, name) for name in derived} | dataclasses.asdict(self)
        return json.loads(to_json(fields))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Report":
        known = {f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields}
        for name, value in known.items():
            if name in ("private", "combined", "training", "wire"):
                known[name] = {attack: Leak.from_dict(leak) for attack, leak in value.items()}
            elif name in ("tasks", "raw_tasks"):
                known[name] = {target: Task(**task) for target, task in value.items()}
            elif kind := {"task": Task, "raw_task": Task, "kept": Kept}.get(name):
                known[name] = value and kind(**value)
        return cls(**known)

    def to_frame(self) -> pd.DataFrame:
        """One row per attack. Its `auc` and `tpr` are the highest of any class."""
        rows = {
            name: {column: getattr(leak, column) for column in _FRAME_COLUMNS}
            | {"verdict": leak.verdict.value}
            for name, leak in self.attacks.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attack")

    def to_json(self) -> str:
        return to_json(self.to_dict()).decode()

    def _repr_html_(self) -> str:
        return framed(self.to_html())

    def to_html(self) -> str:
        """A self-contained page."""
        return render_audit(self)

    def files(self) -> dict[str, bytes]:
        return dict(
            zip(self.FILES, (self.to_html().encode(), to_json(self.to_dict())), strict=True)
        )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write report.html and report.json into the folder `path`."""
        write_folder(any_path(path), self.files(), overwrite)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned plain text, with numbers to three places and None as a dash."""
    return tabulate(rows, header, "simple", floatfmt=".3f", missingval="-")
