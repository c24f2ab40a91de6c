"""`privjax.sweep`: a method over a grid of settings, and its privacy-utility frontier."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from privjax.audits import pages
from privjax.audits.measures import MARGIN
from privjax.audits.report import Report, table
from privjax.audits.screen import screen
from privjax.data.dataset import Dataset, Names
from privjax.data.output import to_csv, write_folder
from privjax.data.paths import any_path
from privjax.fitting.checking import audit_model
from privjax.fitting.many import fit_all
from privjax.methods.recipes import from_recipe
from privjax.model.model import Model
from privjax.progress import progress_bar
from privjax.settings import DEFAULT_TEXT_MODEL
from privjax.training.trainer import Trainer

_MAX_KNOWN_ROWS = 20_000  # Training rows that the screening attackers learn from.


class Point(NamedTuple):
    """A setting and seed, scored on validation rows. `excess` is its worst leak above the floor.

    For a numeric target, `accuracy` is R². For several it is the mean.
    """

    settings: dict[str, Any]
    seed: int
    accuracy: float
    excess: float
    model: Model

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "defaults"


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every point, and the chosen one with its model.

    The choice is the most accurate setting within two points of the label floor, or else the least
    leaky, by its mean over the seeds; `model` has the first seed. `model.report` comes from test
    rows that had no part in the choice.
    """

    FILES: ClassVar = ("sweep.csv", *Report.FILES)

    points: list[Point]
    chosen: Point
    model: Model

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            point.settings
            | {
                "seed": point.seed,
                "accuracy": point.accuracy,
                "excess": point.excess,
                "chosen": point is self.chosen,
            }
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
            "sweep.csv": to_csv(self.to_frame()),
            "report.html": self.to_html().encode(),
        }
        write_folder(any_path(path), files, overwrite)

    def _repr_html_(self) -> str:
        return pages.framed(self.to_html())

    def __str__(self) -> str:
        rows = [[p.name, p.seed, p.accuracy, p.excess] for p in self.points]
        points = table(["on validation rows", "seed", "task accuracy", "leak above floor"], rows)
        return f"{points}\n\nChosen: {self.chosen.name}. On test rows:\n\n{self.model.report}"


def sweep(
    x: Any,
    y: Any,
    private: Mapping[str, Any],
    *,
    method: str,
    grid: Mapping[str, Sequence[Any]],
    groups: Any = None,
    text: Names = (),
    image: Names = (),
    text_model: str | Path = DEFAULT_TEXT_MODEL,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    dtype: str = "float32",
    progress: bool = False,
) -> Sweep:
    """Fit the recipe named `method` at every combination in `grid`, such as `{"tau": [0.2, 0.4]}`.

    Points that differ only in their loss weights and seeds are trained as one vectorised run.

    Args:
      seeds: fit each setting with each of these, and not only with `seed`. `seed` still decides
        the splits.

    The other arguments are those of `fit`.
    """
    dataset = Dataset.of(x, y, private, groups, text, image).for_audit()
    trainer = Trainer.of(seed, steps, batch_size, dtype, progress=progress)
    seeds = [seed] if seeds is None else seeds
    if not (dataset.label and dataset.private and all(map(len, grid.values()))):
        raise ValueError("a sweep needs a label, a private attribute and a value for each setting")
    combinations = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
    methods = [from_recipe(method, each) for each in combinations]
    visible, test = dataset.hold_out(np.arange(len(dataset)), seed)
    train, validation = dataset.hold_out(visible, seed)
    fits = fit_all(dataset, train, methods, seeds, str(text_model), trainer)

    rows = np.concatenate([train[:_MAX_KNOWN_ROWS], validation])
    encodings = (model.encode(data.x[rows]) for model, data in fits)
    with progress_bar("screen", len(fits), progress) as bar:
        scores = screen(encodings, fits[0][1].take(rows), len(validation), seed, bar.update)
    points = [
        Point({key: model.method.settings[key] for key in grid}, its_seed, *score, model)
        for (model, _), its_seed, score in zip(fits, itertools.cycle(seeds), scores, strict=False)
    ]
    chosen = _choose([points[at : at + len(seeds)] for at in range(0, len(points), len(seeds))])
    model, data = fits[points.index(chosen)]
    report = audit_model(model, data, visible, test, seed, progress)
    return Sweep(points, chosen, model.with_report(report))


def _choose(by_setting: list[list[Point]]) -> Point:
    def badness(points: list[Point]) -> tuple[float, float]:
        excess, accuracy = np.mean([(point.excess, point.accuracy) for point in points], axis=0)
        return max(excess, MARGIN), -accuracy

    return min(by_setting, key=badness)[0]
