"""The words that a report opens with: what leaks, for whom, and what to do next."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from privjax.audits.leak import Leak, Verdict

if TYPE_CHECKING:
    from privjax.audits.report import Report

_SCARCE_SHARE = 0.1


def summarise(report: "Report") -> str:
    if not report.attacks:
        return "Not checked: no private attribute was named, so nothing was attacked."
    deciding = {n: leak for n, leak in report.attacks.items() if leak.verdict is report.verdict}
    names = _listed(leak.attribute or name for name, leak in deciding.items())
    if report.verdict is Verdict.LEAKS:
        return f"Leaks: this encoding gives away {names}. {_leaking(report, deciding)}"
    if report.verdict is Verdict.UNCLEAR:
        opening = f"Undecided: there are too few rows to tell whether this encoding hides {names}."
        return f"{opening} {_undecided(deciding, report.people_needed)}"
    beyond = " beyond what the task label itself reveals" if report.task else ""
    # The reports of older models measured only the average.
    exposed = " or for the most exposed people" * any(leak.classes for leak in deciding.values())
    return (
        f"Hidden: freshly trained attackers learned nothing of note about "
        f"{_listed(report.private)}{beyond}, on average{exposed}. You can "
        "hand over the encodings of people like these; nothing else about them was checked."
    )


def _leaking(report: "Report", leaks: dict[str, Leak]) -> str:
    """Speaks of the worst attack on a single new row, or else of the worst that needs more."""
    name, leak = max(leaks.items(), key=lambda i: (i[0] == i[1].attribute, i[1].advantage))
    stricter = "hide it harder, as erase does with a lower allowance, and audit again"
    if name in report.private or name == leak.attribute:
        where, advice = "one row", f"Do not hand it over; {stricter}."
    elif name in report.combined:
        where = "all of a person's rows"
        advice = f"Do not hand over several rows of one person, or {stricter}."
    elif name in report.training:
        where = "the rows that the encoder was trained on"
        advice = f"Do not hand those rows over, or {stricter}."
    else:
        where = "the traffic with the server"
        advice = "Treat that traffic as private, and take more steps alone before sending any."
    found = (
        f"From {where}, an attacker {leak.finding.describe(leak.attribute)}. "
        if leak.finding
        else ""
    )
    more = "That is more than the input gives away. " if leak.exceeds_input else ""
    return found + more + advice


def _undecided(leaks: dict[str, Leak], needed: int | None) -> str:
    worst = max(leaks.values(), key=lambda leak: leak.people_needed or 0)
    count = f"about {needed:,} more people" if needed else "more people"
    sizes = {name: each.people for name, each in worst.classes.items()}
    smallest, scarce = min(sizes, key=sizes.__getitem__, default=None), ""
    if smallest is not None and sizes[smallest] < _SCARCE_SHARE * (worst.people or 0):
        scarce = f"; those whose {worst.attribute} is {smallest} are scarcest"
    return f"Do not count on it until you have audited it with {count}{scarce}."


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last
