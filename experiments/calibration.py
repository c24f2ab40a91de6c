"""How often the audit's verdict is wrong, on populations whose true leak is known.

    python -m experiments.calibration

Each population draws its size, its width, its attribute's classes and whether it has a label that
goes with the attribute. With groups, a person has 1 to 7 rows, which share half of their variance.

    none      nothing but the label
    average   a shift, with which the best attacker on a row gains 5 points of balanced accuracy
    exposed   2% of one class lie 8 deviations away, and the rest give nothing away
    faint     the same at 4 deviations, which is hard to learn from a few people
    xor       5 points, but only in whether two coordinates have the same sign

The populations of "decided" have 5,000 independent rows and no leak.
"""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags
from scipy.optimize import brentq
from scipy.stats import norm
from tabulate import tabulate

import privjax

KINDS = ("none", "average", "exposed", "faint", "xor")
PEOPLE, WIDTHS = (500, 1000, 2000, 3000, 5000, 10_000), (4, 16, 64)
SHARES = ((0.5, 0.5), (0.7, 0.3), (0.4, 0.35, 0.25))
GAIN, EXPOSED, DISTANCES = 0.05, 0.02, {"exposed": 8.0, "faint": 4.0}


def population(kind: str, grouped: bool, seed: int) -> dict[str, Any]:
    """The arguments of `privjax.audit`."""
    rng = np.random.default_rng([seed, grouped, *kind.encode()])
    people, width = 5000 if kind == "decided" else rng.choice(PEOPLE), rng.choice(WIDTHS)
    shares = SHARES[rng.integers(len(SHARES))]
    secret = rng.choice(len(shares), people, p=shares)
    sizes = rng.permutation(np.resize(np.arange(1, 8) if grouped else [1], people))
    person = np.arange(people).repeat(sizes)
    own, shared = rng.normal(size=(len(person), width)), rng.normal(size=(people, width))
    z, last = (own + shared[person]) / np.sqrt(2), secret == len(shares) - 1

    if kind == "average":
        z[:, 0] += _shift(len(shares)) * last[person]
    if kind in DISTANCES:
        chosen = rng.choice(np.flatnonzero(last), round(EXPOSED * last.sum()), replace=False)
        z[:, 0] += DISTANCES[kind] * np.isin(person, chosen)
    if kind == "xor":
        alike = rng.random(len(z)) < 0.5 + len(shares) * GAIN * last[person]
        z[:, 0] = np.abs(z[:, 0]) * np.sign(z[:, 2]) * np.where(alike, 1, -1)
    # Beside a label's floor a shift would add less than `GAIN`, so there the label says nothing.
    label, tie = None, 0.0 if kind in ("average", "xor") else 0.3
    if rng.random() < 0.5:
        label = (rng.random(people) < 0.5 + tie * (last - 0.5))[person]
        z[:, 1] += 4 * label
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    groups = person if grouped else None
    return {"z": z @ rotation, "private": {"secret": secret[person]}, "y": label, "groups": groups}


def _shift(classes: int) -> float:
    """Of one class. The best attacker tells it from the rest, and cannot tell those apart."""
    return brentq(lambda shift: (2 * norm.cdf(shift / 2) - 1) / classes - GAIN, 0, 5)


def main(argv: Sequence[str]) -> None:
    options, table = flags.FLAGS, []
    seeds = range(options.first_seed, options.first_seed + options.populations)
    for kind in options.kinds:
        for grouped in (False,) if kind == "decided" else (False, True):
            reports = (privjax.audit(**population(kind, grouped, s), seed=s) for s in seeds)
            counts = collections.Counter(report.verdict for report in reports)
            table.append([kind, grouped, *(counts[v] for v in ("leaks", "too few rows", "hidden"))])
    print(tabulate(table, ["leak", "groups", "leaks", "too few rows", "hidden"], "github"))


if __name__ == "__main__":
    flags.DEFINE_list("kinds", [*KINDS, "decided"], "which populations")
    flags.DEFINE_integer("populations", 100, "of each kind, with and without groups")
    flags.DEFINE_integer("first_seed", 0, "the others follow it")
    app.run(main)
