"""Telling the user how each column was read, before any long work."""

import collections
import logging
import sys

import jax

from privjax.data.dataset import Dataset
from privjax.data.labels import Numeric
from privjax.data.targets import Ordered, Target
from privjax.features.pipeline import Pipeline

_SHOWN = 40


def show_columns(dataset: Dataset, pipeline: Pipeline, progress: bool) -> None:
    """What is left out is always logged. The rest is shown with `progress`."""
    if jax.process_index() > 0:
        return
    if progress:
        by_reading = collections.defaultdict(list)
        for column in pipeline.columns:
            by_reading[column.description].append(column.name)
        parts = dataset.label.parts if dataset.label else {}
        roles = {
            "features, as " + how: names[:_SHOWN]
            + [f"... ({len(names):,})"] * (len(names) > _SHOWN)
            for how, names in by_reading.items()
        }
        for role, targets in (("task", parts), ("private", dataset.private)):
            roles[role] = [
                f"{name} ({_kind(t)})" if name else _kind(t) for name, t in targets.items()
            ]
        lines = [f"  {role}: {', '.join(names)}" for role, names in roles.items() if names]
        print(f"Read {len(dataset):,} rows.", *lines, sep="\n", file=sys.stderr)
    for name, why in dataset.left_out.items():
        logging.getLogger("privjax").warning("Left out: column %r %s.", name, why)


def _kind(target: Target) -> str:
    if isinstance(target, Numeric | Ordered):
        return "a number" if isinstance(target, Numeric) else "ordered"
    return f"{target.size:,} classes"
