"""What an audit found, in numbers and in plain words."""

import dataclasses
import enum
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from tabulate import tabulate

from privjax import metrics
from privjax.audits.pages import framed, render_audit
from privjax.data.output import to_json, write_folder
from privjax.data.paths import local_path

MARGIN = 0.02  # How far above the label floor a leak has to be to count.
DOUBT = 0.05  # How far above the floor an interval may reach for "hidden".
_ENOUGH_ROWS = 50


class Verdict(enum.StrEnum):
    LEAKS = "leaks"
    HIDDEN = "hidden"
    UNCLEAR = "too few rows"


@dataclasses.dataclass(frozen=True)
class Leak:
    """The strongest attack on one attribute, on held-out rows.

    Attributes:
      balanced_accuracy: of the strongest attacker. A better one may exist.
      interval: a 95% interval for that, which allows for groups and for taking the best.
      chance: the balanced accuracy of guessing.
      floor: the balanced accuracy of an attacker who sees the true task label and nothing else.
      majority: the commonest class's share, which is the plain accuracy of guessing.
      rows: how many rows were scored, or how many groups in an attack on groups.
      linear_accuracy: the plain accuracy of logistic regression, Biswas et al.'s measure.
      raw: the balanced accuracy of the better of a linear and an MLP attack on the raw features.
      certificate: a 95% upper bound on the balanced accuracy of every attacker on one row.
    """

    balanced_accuracy: float
    interval: Sequence[float]
    attacker: str
    chance: float
    floor: float
    majority: float
    rows: int
    linear_accuracy: float | None = None
    raw: float | None = None
    certificate: float | None = None

    @property
    def excess(self) -> float:
        """The leak above the label floor."""
        return self.balanced_accuracy - self.floor

    @property
    def span(self) -> str:
        return "{:.3f}-{:.3f}".format(*self.interval)

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval
        if self.rows < _ENOUGH_ROWS:
            return Verdict.UNCLEAR
        if self.excess > MARGIN and low > self.floor:
            return Verdict.LEAKS
        return Verdict.HIDDEN if high <= self.floor + DOUBT else Verdict.UNCLEAR

    def explain(self, name: str) -> str:
        if not self.rows:
            return f"{name}: too few rows to tell. The held-out rows hold fewer than two classes."
        found = (
            f"The strongest attacker ({self.attacker}) reaches {self.balanced_accuracy:.3f} "
            f"against a floor of {self.floor:.3f}"
        )
        text = {
            Verdict.LEAKS: f"{name} still leaks. {found}.",
            Verdict.HIDDEN: f"{name}: no leak found. {found}.",
            Verdict.UNCLEAR: f"{name}: too few rows to tell. {found}, but on {self.rows:,} "
            f"held-out cases the truth could be {self.interval[1]:.3f}.",
        }[self.verdict]
        if self.raw is not None and self.raw <= self.floor + MARGIN:
            text += " The raw features did not give it away either."
        if self.certificate is not None:
            text += (
                f" With 95% confidence, no attacker on one row can exceed {self.certificate:.3f}."
            )
        return text


@dataclasses.dataclass(frozen=True)
class Task:
    """How well the better of a fresh linear model and a fresh MLP predicts the label."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    majority: float
    chance: float
    rows: int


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

    @property
    def attacks(self) -> dict[str, Leak]:
        return self.private | self.combined | self.wire

    @property
    def notes(self) -> list[str]:
        """What holds beside the attacks on attributes."""
        notes = []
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
        return metrics.f_s(self.task.accuracy, linear) if self.task and linear else None

    @property
    def collapsed(self) -> bool:
        """Whether the task is at chance, or has lost half of the raw features' lead over it."""
        if self.task is None or self.task.rows < _ENOUGH_ROWS:
            return False
        raw_lead = self.raw_task.balanced_accuracy - self.task.chance if self.raw_task else 0
        return self.task.balanced_accuracy - self.task.chance < max(MARGIN, raw_lead / 2)

    @property
    def task_summary(self) -> str:
        if self.task is None:
            return "No task was scored."
        raw = f"raw features {self.raw_task.accuracy:.3f}, " if self.raw_task else ""
        text = (
            f"Task accuracy {self.task.accuracy:.3f} ({raw}majority {self.task.majority:.3f}), "
            f"balanced {self.task.balanced_accuracy:.3f}, macro-F1 {self.task.macro_f1:.3f}"
            + ("" if self.f_s is None else f", F_S {self.f_s:.3f}")
            + f", on {self.task.rows:,} held-out rows."
        )
        if self.task.rows < _ENOUGH_ROWS:
            return f"{text} That is too few rows to tell."
        lost = " The task has collapsed: the encoding keeps little of the label."
        return text + lost * self.collapsed

    def __str__(self) -> str:
        header = ["attack", "leak", "95% interval", "floor", "chance", "majority", "raw", "verdict"]
        rows = [
            [name, a.balanced_accuracy, a.span, a.floor, a.chance, a.majority, a.raw, a.verdict]
            for name, a in self.attacks.items()
            if a.rows
        ]
        words = "\n".join([*(a.explain(name) for name, a in self.attacks.items()), *self.notes])
        return "\n\n".join(
            filter(None, [self.task_summary, table(header, rows) if rows else "", words])
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        fields: dict[str, Any] = dataclasses.asdict(self)
        fields.update(f_s=self.f_s, collapsed=self.collapsed)
        for part in ("private", "combined", "wire"):
            for name, leak in getattr(self, part).items():
                fields[part][name] |= {
                    "interval": list(leak.interval),
                    "verdict": leak.verdict.value,
                }
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Report":
        def leaks(part: str) -> dict[str, Leak]:
            return {
                name: Leak(**{key: value for key, value in leak.items() if key != "verdict"})
                for name, leak in fields.get(part, {}).items()
            }

        task, raw_task = (fields[part] and Task(**fields[part]) for part in ("task", "raw_task"))
        plain = {
            k: fields[k] for k in ("selection", "epsilon", "label_from_gradient") if k in fields
        }
        return cls(task, raw_task, leaks("private"), leaks("combined"), wire=leaks("wire"), **plain)

    def to_frame(self) -> pd.DataFrame:
        """One row per attack."""
        rows = {
            name: dataclasses.asdict(leak) | {"excess": leak.excess, "verdict": leak.verdict.value}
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
        write_folder(local_path(path), self.files(), overwrite)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned plain text, with numbers to three places and None as a dash."""
    return tabulate(rows, header, "simple", floatfmt=".3f", missingval="-")
