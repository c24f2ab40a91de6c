"""What attackers found out about one attribute, in numbers and in plain words."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

CURVE_FPRS = np.geomspace(1e-4, 1, 25)


class Verdict(enum.StrEnum):
    LEAKS = "leaks"
    HIDDEN = "hidden"
    UNCLEAR = "too few rows"


class Measure(enum.StrEnum):
    """From the one that speaks of everybody to the one that speaks of a few."""

    ACCURACY = "balanced accuracy"
    CORRELATION = "rank correlation"
    AUC = "AUC"
    TPR = "true-positive rate"


@dataclasses.dataclass(frozen=True)
class Finding:
    """The best attacker by one measure.

    Attributes:
      subgroup: the class or tail that is to be told from the rest, if the measure has one.
      floor: the same measure for an attacker who sees the true task label and nothing else.
      bound: an upper confidence bound on `value`.
      margin: the least excess over the floor that counts as a leak.
      fpr: the false-positive rate at which a true-positive rate is taken.
    """

    measure: Measure
    subgroup: str | None
    value: float
    floor: float
    bound: float
    margin: float
    fpr: float | None = None

    @property
    def advantage(self) -> float:
        """The share of the way from the floor to a perfect attack."""
        return (self.value - self.floor) / max(1 - self.floor, 1e-9)

    def describe(self, attribute: str) -> str:
        """What the attacker can do, for a reader who knows no statistics."""
        whom, places = f"people whose {attribute} is {self.subgroup}", int(self.floor < 0.1)
        value, floor = f"{self.value:.{places}%}", f"{self.floor:.{places}%}"
        others = "1 in 100 others" if self.fpr == 0.01 else "almost nobody else"
        return {
            Measure.ACCURACY: f"guesses {attribute} right for {value} of the people in each "
            f"class on average, where {floor} would be expected",
            Measure.CORRELATION: f"sorts people by {attribute} with a correlation of "
            f"{self.value:.2f}, where {self.floor:.2f} would be expected",
            Measure.AUC: f"tells {whom} from others {value} of the time, where {floor} would be "
            "expected",
            Measure.TPR: f"picks out {self.value:.1%} of {whom}, while it wrongly flags {others}",
        }[self.measure]


@dataclasses.dataclass(frozen=True)
class ClassLeak:
    """How well the best attackers tell one class, or one tail of a number, from the rest.

    Attributes:
      people: how many of its groups were scored.
      tpr: the share of it that is picked out at 1% false positives.
      auc_floor: the AUC from the task label alone. Likewise `tpr_floor`.
    """

    people: int
    auc: float
    auc_floor: float
    tpr: float
    tpr_floor: float
    verdict: Verdict

    @property
    def excess(self) -> float:
        """To sort classes by how exposed they are."""
        return self.auc - self.auc_floor + self.tpr - self.tpr_floor


@dataclasses.dataclass(frozen=True)
class Curve:
    """A class's true-positive rates at `CURVE_FPRS`: the best attacker's, and the floor's."""

    subgroup: str
    tpr: Sequence[float]
    floor: Sequence[float]


@dataclasses.dataclass(frozen=True)
class Leak:
    """The strongest attacks of one kind on one attribute, on held-out rows.

    Attributes:
      balanced_accuracy: of the strongest attacker. A better one may exist.
      interval: a 95% interval for that, which allows for groups and for taking the best.
      chance: the balanced accuracy of guessing.
      floor: the balanced accuracy of an attacker who sees the true task label and nothing else.
      majority: the commonest class's share, which is the plain accuracy of guessing.
      rows: how many rows were scored, or how many groups in an attack on groups.
      linear_accuracy: the plain accuracy of logistic regression, Biswas et al.'s measure.
      raw: the balanced accuracy of the control, which attacks the raw features.
      certificate: a 95% upper bound on the balanced accuracy of every attacker on one row.
      verdict: over every measure, of which `finding` decided it.
      people: how many groups were scored.
      classes: the AUC and the true-positive rate of each class and tail.
      correlation: for a number or a date, that of its ranks with an attacker's estimates.
      curve: the ROC curve of the most exposed class.
      people_needed: if undecided, about how many more people would decide it.
      raw_leaks: whether the control succeeded, by any measure.
      exceeds_input: by some measure the encoding leaks more than the raw features.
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
    verdict: Verdict = Verdict.UNCLEAR
    attribute: str = ""
    people: int | None = None
    classes: dict[str, ClassLeak] = dataclasses.field(default_factory=dict)
    correlation: Finding | None = None
    curve: Curve | None = None
    finding: Finding | None = None
    people_needed: int | None = None
    raw_leaks: bool | None = None
    exceeds_input: bool = False

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Leak":
        parts: dict[str, Any] = {"verdict": Verdict(fields["verdict"])}
        parts["classes"] = {
            name: ClassLeak(**each | {"verdict": Verdict(each["verdict"])})
            for name, each in fields.get("classes", {}).items()
        }
        parts["curve"] = fields.get("curve") and Curve(**fields["curve"])
        for name in ("correlation", "finding"):
            found = fields.get(name)
            parts[name] = found and Finding(**found | {"measure": Measure(found["measure"])})
        return cls(**fields | parts)

    @property
    def excess(self) -> float:
        """The balanced accuracy above the label floor."""
        return self.balanced_accuracy - self.floor

    @property
    def advantage(self) -> float:
        """That of the finding if it leaks, and otherwise 0."""
        return self.finding.advantage if self.finding and self.verdict is Verdict.LEAKS else 0.0

    @property
    def auc(self) -> float | None:
        """The highest of any class."""
        return max((each.auc for each in self.classes.values()), default=None)

    @property
    def tpr(self) -> float | None:
        """The highest of any class, at 1% false positives."""
        return max((each.tpr for each in self.classes.values()), default=None)

    @property
    def span(self) -> str:
        return "{:.3f}-{:.3f}".format(*self.interval)

    def most_exposed(self, count: int = 12) -> dict[str, ClassLeak]:
        """Up to `count` of the `classes`, in their own order."""

        def urgency(name: str) -> tuple[bool, float]:
            return self.classes[name].verdict is Verdict.LEAKS, self.classes[name].excess

        chosen = sorted(self.classes, key=urgency)[-count:]
        return {name: each for name, each in self.classes.items() if name in chosen}

    def explain(self, name: str) -> str:
        if not self.rows:
            return f"{name}: too few rows to tell. The held-out rows hold fewer than two classes."
        opening = {
            Verdict.LEAKS: f"{name} still leaks.",
            Verdict.HIDDEN: f"{name}: no leak found.",
            Verdict.UNCLEAR: f"{name}: too few rows to tell.",
        }[self.verdict]
        strongest = (
            f"The strongest attacker ({self.attacker}) reaches {self.balanced_accuracy:.3f} "
            f"against a floor of {self.floor:.3f}."
        )
        return " ".join([opening, strongest, *self._remarks()])

    def _remarks(self) -> list[str]:
        remarks, found = [], self.finding
        if found and self.verdict is Verdict.LEAKS and found.measure is not Measure.ACCURACY:
            lead = "Some people are more exposed: an" if found.subgroup else "An"
            remarks.append(f"{lead} attacker {found.describe(self.attribute)}.")
        elif self.correlation:
            remarks.append(
                f"As a number it is estimated with a rank correlation of "
                f"{self.correlation.value:.2f}, against {self.correlation.floor:.2f}."
            )
        if found and self.verdict is Verdict.UNCLEAR:
            people = self.classes[found.subgroup].people if found.subgroup else self.people
            whose = f" whose {self.attribute} is {found.subgroup}" if found.subgroup else ""
            remarks.append(
                f"With {people:,} people{whose}, the {found.measure} could be {found.bound:.3f} "
                f"against a floor of {found.floor:.3f}, or more for an attacker with more rows."
            )
        if self.exceeds_input:
            remarks.append("The encoding leaks more than its input does.")
        elif self.raw_leaks is False and self.verdict is not Verdict.LEAKS:
            remarks.append("No leak was found in the raw features either.")
        if self.certificate is not None:
            remarks.append(
                f"With 95% confidence, no attacker on one row can exceed {self.certificate:.3f}."
            )
        return remarks
