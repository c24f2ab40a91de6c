"""From all attackers' evidence on one attribute to its `Leak`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from privjax import metrics
from privjax.audits.leak import CURVE_FPRS, ClassLeak, Curve, Leak, Verdict
from privjax.audits.measures import Evidence, Sample, Tested
from privjax.data.targets import Ordered

ALPHA = 0.05  # How often a whole report may call an encoding without a leak "leaks".
_SPARE = 1.3  # People are asked for with room for bad luck.


class Attacked(NamedTuple):
    """One attribute under one kind of attack.

    Attributes:
      evidence: by attacker, for the sample's rows. If `width` is set, the first is linear.
      floor: the evidence from the label alone.
      width: the encoding's rank. With 0, only balanced accuracy is measured.
    """

    attribute: str
    sample: Sample
    evidence: Mapping[str, Evidence]
    floor: Evidence
    width: int


class Decision(NamedTuple):
    leak: Leak
    tests: list[Tested]

    def against(self, control: "Decision") -> Leak:
        """The leak, beside that of the raw features on the same rows."""
        pairs = zip(self.tests, control.tests, strict=True)
        more = any(own.exceeds(raw.finding.value) for own, raw in pairs)
        raw = control.leak.balanced_accuracy if control.tests else None
        gives = any(test.leaks for test in control.tests)
        return dataclasses.replace(self.leak, raw=raw, raw_leaks=gives, exceeds_input=more)


def decide(attacked: Attacked, alpha: float, people: int) -> Decision:
    """`alpha` is this attack's share of `ALPHA`, and `people` are all that the audit was given."""
    sample, attackers = attacked.sample, list(attacked.evidence.values())
    target, rows = sample.target, np.arange(len(sample.groups))
    if (chance := target.chance(rows)) == 1:
        nothing = Leak(0.0, [0.0, 1.0], "none", 0.0, 0.0, 0.0, 0, attribute=attacked.attribute)
        return Decision(nothing, [])

    alpha /= 3 + isinstance(target, Ordered)  # Among the kinds of measure.
    scores, errors = sample.accuracies([e[0].argmax(axis=1) for e in (attacked.floor, *attackers)])
    floor, scores, errors = max(float(scores[0]), chance), scores[1:], errors[1:]
    tests = [sample.accuracy(scores, errors, floor, alpha, attacked.width)]
    if isinstance(target, Ordered):
        tests.append(sample.correlation(attackers, attacked.floor, alpha))

    classes, curves, count = {}, {}, target.size + 2 * isinstance(target, Ordered)
    found = sample.curves([attacked.floor, *attackers]) if attacked.width else ()
    for name, positive, (least, *rocs) in found:
        own = auc, tpr, *_ = sample.exposure(name, positive, least, rocs, alpha / count)
        tests += own
        numbers = auc.finding.value, auc.finding.floor, tpr.finding.value, tpr.finding.floor
        classes[name] = ClassLeak(len(np.unique(sample.groups[positive])), *numbers, _verdict(own))
        best = np.max([roc.tpr_at(CURVE_FPRS) for roc in rocs], axis=0)
        lines = best, np.maximum(least.tpr_at(CURVE_FPRS), CURVE_FPRS)
        curves[name] = Curve(name, *(line.round(6).tolist() for line in lines))

    verdict = _verdict(tests)
    deciding = _deciding(tests, verdict)
    needed = (_SPARE * deciding.shortfall - 1) * people
    shown = deciding.finding.subgroup if verdict is Verdict.LEAKS else None
    shown = shown or max(classes, key=lambda name: classes[name].excess, default="")
    leak = Leak(
        balanced_accuracy=float(scores.max()),
        interval=list(metrics.interval_of_best(scores.tolist(), errors.tolist())),
        attacker=list(attacked.evidence)[scores.argmax()],
        chance=chance,
        floor=floor,
        majority=target.majority(rows),
        rows=len(rows),
        verdict=verdict,
        attribute=attacked.attribute,
        people=int(sample.groups.max() + 1),
        classes=classes,
        correlation=tests[1].finding if isinstance(target, Ordered) else None,
        curve=curves.get(shown),
        finding=deciding.finding,
        people_needed=_roughly(needed) if verdict is Verdict.UNCLEAR else None,
    )
    return Decision(leak, tests)


def _verdict(tests: list[Tested]) -> Verdict:
    if any(test.leaks for test in tests):
        return Verdict.LEAKS
    return Verdict.HIDDEN if all(test.shortfall <= 1 for test in tests) else Verdict.UNCLEAR


def _deciding(tests: list[Tested], verdict: Verdict) -> Tested:
    """The worst leak, or else the measure that is furthest from hidden."""
    if verdict is not Verdict.LEAKS:
        return max(tests, key=lambda test: test.shortfall)
    worst = max((test for test in tests if test.leaks), key=lambda test: test.finding.advantage)
    # Balanced accuracy speaks of everybody, so it goes first unless some fare much worse.
    broad = tests[0].leaks and 2 * tests[0].finding.advantage > worst.finding.advantage
    return tests[0] if broad else worst


def _roughly(number: float) -> int:
    """Up to two significant digits."""
    unit = 10 ** max(len(str(int(number))) - 2, 1)
    return math.ceil(number / unit) * unit
