"""The HTML report: one file, with no script and nothing to fetch."""

import html
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from privjax.audits.leak import CURVE_FPRS


class Dot(NamedTuple):
    """A point of the privacy-utility plane."""

    name: str
    excess: float
    accuracy: float
    chosen: bool = False


class Axis(NamedTuple):
    """A linear scale from round ticks to the pixels between `start` and `stop`."""

    ticks: list[float]
    start: float
    stop: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, stop: float) -> "Axis":
        low, high = min(values) - 0.004, max(values) + 0.004
        step = next(s for s in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if high - low <= 7 * s)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([index * step for index in steps], start, stop)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.stop - self.start), 1)


def log_place(rate: float) -> float:
    """Where a rate lies on a ROC plot's logarithmic axis, from 0 to 1."""
    return 1 - math.log(max(rate, CURVE_FPRS[0])) / math.log(CURVE_FPRS[0])


def render_audit(report: Any, sweep: Sequence[Dot] = ()) -> str:
    """The page for a `Report`, with a sweep's points on its curve if there are any."""
    dots = list(sweep) or _landmarks(report)
    curve = dots and {
        "dots": dots,
        "frontier": frontier(dots),
        "x": Axis.around([0, *(dot.excess for dot in dots)], 60, 690),
        "y": Axis.around([dot.accuracy for dot in dots], 280, 16),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("privjax.audits", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["score"] = lambda value: "–" if value is None else f"{value:.3f}"
    templates.filters["percent"] = lambda value: f"{100 * value:.1f}%"
    templates.filters["log_place"] = log_place
    page = templates.get_template("report.html")
    return page.render(report=report, curve=curve, swept=sweep, fprs=CURVE_FPRS.tolist())


def framed(page: str) -> str:
    """`page` for a notebook, in a frame that keeps its styles to itself."""
    style = "width:100%;height:48em;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def frontier(dots: Sequence[Dot]) -> list[Dot]:
    """The dots that no other beats on both leakage and accuracy, from the least leaky up."""
    best: list[Dot] = []
    for dot in sorted(dots, key=lambda dot: (dot.excess, -dot.accuracy)):
        if not best or dot.accuracy > best[-1].accuracy:
            best.append(dot)
    return best


def _landmarks(report: Any) -> list[Dot]:
    """The encoding, between releasing nothing and releasing the raw features."""
    leaks = [leak for leak in report.private.values() if leak.rows]
    if not (report.task and leaks):
        return []
    dots = [
        Dot("release nothing", max(a.chance - a.floor for a in leaks), report.task.baseline),
        Dot("this encoding", report.excess, report.task.score, chosen=True),
    ]
    if report.raw_task:
        dots.append(Dot("raw features", max(a.raw - a.floor for a in leaks), report.raw_task.score))
    return dots
