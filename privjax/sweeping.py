"""`privjax.sweep`: a method over a grid of settings, and its privacy-utility frontier."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from privjax.audits import pages
from privjax.audits.audit import audit_targets
from privjax.audits.report import MARGIN, Report, table
from privjax.data.output import write_folder
from privjax.fitting import Data, audit_model, check_method, train_model
from privjax.methods.method import from_recipe
from privjax.model.model import Model
from privjax.progress import progress_bar
from privjax.settings import SEED, checked


class Point(NamedTuple):
    """One setting, scored on validation rows. `excess` is its worst leak above the floor."""

    settings: dict[str, Any]
    accuracy: float
    excess: float

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "defaults"


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every point, and the chosen one with its model.

    The choice is the most accurate point within two points of the label floor, or else the least
    leaky. `model.report` comes from test rows that had no part in it.
    """

    FILES: ClassVar = ("sweep.csv", *Report.FILES)

    points: list[Point]
    chosen: Point
    model: Model

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            point.settings
            | {"accuracy": point.accuracy, "excess": point.excess, "chosen": point is self.chosen}
            for point in self.points
        )

    def to_html(self) -> str:
        assert self.model.report
        dots = [pages.Dot(p.name, p.excess, p.accuracy, p is self.chosen) for p in self.points]
        return pages.render_audit(self.model.report, dots)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write sweep.csv and the report into the folder `path`."""
        assert self.model.report
        files = self.model.report.files() | {
            "sweep.csv": self.to_frame().to_csv(index=False).encode(),
            "report.html": self.to_html().encode(),
        }
        write_folder(Path(path), files, overwrite)

    def __str__(self) -> str:
        rows = [[point.name, point.accuracy, point.excess] for point in self.points]
        points = table(["on validation rows", "task accuracy", "leak above floor"], rows)
        return f"{points}\n\nChosen: {self.chosen.name}. On test rows:\n\n{self.model.report}"


def sweep(
    x: Any,
    y: Any,
    private: Mapping[str, Any],
    *,
    method: str,
    grid: Mapping[str, Sequence[Any]],
    groups: Any = None,
    seed: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Sweep:
    """Fit the recipe named `method` at every combination in `grid`, such as `{"tau": [0.2, 0.4]}`.

    The other arguments are those of `fit`.
    """
    data, seed = Data.of(x, y, private, groups), checked("seed", seed, SEED)
    if not (data.targets.label and data.targets.private and all(map(len, grid.values()))):
        raise ValueError("a sweep needs a label, a private attribute and a value for each setting")
    combinations = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
    methods = [check_method(from_recipe(method, each), data.targets) for each in combinations]

    visible = data.hold_out(np.arange(len(data.x)), seed)[0]
    tuning = data.take(visible)
    train = tuning.hold_out(np.arange(len(visible)), seed)[0]
    seen, points, models = np.isin(np.arange(len(visible)), train), [], []
    with progress_bar("sweep", len(methods), progress) as bar:
        for each in methods:
            models.append(train_model(tuning.take(train), each, seed, steps, batch_size, False))
            report = audit_targets(models[-1].encode(tuning.x), tuning.targets, None, seen, seed)
            accuracy = report.task.accuracy if report.task else 0.0
            points.append(Point({key: each.settings[key] for key in grid}, accuracy, report.excess))
            bar.update()

    chosen = min(points, key=lambda point: (max(point.excess, MARGIN), -point.accuracy))
    model = models[points.index(chosen)]
    report = audit_model(model, data, visible, seed, progress)
    return Sweep(points, chosen, dataclasses.replace(model, report=report))
