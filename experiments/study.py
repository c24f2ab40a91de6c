"""What every experiment shares: its flags, its data, and results that survive an interruption."""

import dataclasses
import functools
import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags, logging
from matplotlib.figure import Figure

import privjax
from experiments import cases, scoring

flags.DEFINE_enum("dataset", None, cases.NAMES, "which data set", required=True)
flags.DEFINE_string("data_dir", None, "the folder of downloaded files", required=True)
flags.DEFINE_string("out", None, "a folder for results; a rerun goes on from it", required=True)
flags.DEFINE_integer("seeds", 1, "how many seeds to run", lower_bound=1)
flags.DEFINE_bool("quick", False, "few rows, steps and settings, and no full audit")
flags.DEFINE_string("text_model", "sentence-transformers/all-MiniLM-L6-v2", "reads the texts")

_QUICK_ROWS, _QUICK_STEPS = 600, 50


@dataclasses.dataclass(frozen=True)
class Study:
    dataset: str
    data_dir: Path
    out: Path
    seeds: range
    quick: bool
    text_model: str

    @functools.cached_property
    def case(self) -> cases.Case:
        case = cases.load(self.dataset, self.data_dir)
        return case[case.share(_QUICK_ROWS / len(case.y), seed=2)] if self.quick else case

    @property
    def options(self) -> dict[str, Any]:
        """For `fit` and `sweep`."""
        return {"text_model": self.text_model, "steps": _QUICK_STEPS if self.quick else None}

    def values(self, values: Sequence[Any]) -> list[Any]:
        """The points of a curve, or only its last if the study is quick."""
        return list(values[-1:] if self.quick else values)

    def features(self, seed: int) -> cases.Case:
        """The case with sentence vectors, or the features of a CNN fitted on its training rows."""
        file = self._file(["features", None if self.case.is_text else seed], ".npy")
        if not file.exists():
            if self.case.is_text:
                x = privjax.embed_text(self.case.x, self.text_model)
            else:
                x = self._fit(self.case, privjax.methods.original_bert(), seed).transform(
                    self.case.x
                )
            np.save(partial := file.with_suffix(".partial.npy"), x)
            partial.replace(file)
        return dataclasses.replace(self.case, x=np.load(file))

    def run(
        self, recipe: str, settings: dict[str, Any], seed: int, **options: Any
    ) -> dict[str, Any]:
        """Fit a recipe on the training rows, and score it on the test rows."""

        def compute() -> dict[str, Any]:
            method = getattr(privjax.methods, recipe)(**settings)
            raw = recipe in ("lr_tfidf", "ppsl", "adv_all")
            case = self.case if raw else self.features(seed)
            model = self._fit(case, method, seed, **options)
            spent = {} if model.epsilon is None else {"learned_epsilon": model.epsilon}
            return scoring.score(model, case, seed, audit=not self.quick) | spent

        return {"seed": seed} | self.cached([recipe, settings, seed, options], compute)

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        if not (file := self._file(key, ".json")).exists():
            print("Running", key, file=sys.stderr, flush=True)
            (partial := file.with_suffix(".partial")).write_text(
                json.dumps(compute(), default=float)
            )
            partial.replace(file)
        return json.loads(file.read_bytes())

    def table(self, name: str, rows: list[dict[str, Any]], by: list[str]) -> pd.DataFrame:
        """Write and return each group's means, and its standard deviations over the seeds."""
        groups = pd.DataFrame(rows).drop(columns="seed").groupby(by, sort=False, dropna=False)
        table = (
            groups.mean().join(groups.std().dropna(axis=1, how="all"), rsuffix="_sd").reset_index()
        )
        table.round(4).to_csv(self.out / f"{name}.csv", index=False)
        shown = table.filter(regex=r"^(?!.*_sd$|majority|floor)")
        print(f"\n{name}.csv; attributes: {', '.join(self.case.private)}")
        print(shown.to_string(index=False, float_format="{:.4f}".format))
        return table

    def plot(
        self, name: str, table: pd.DataFrame, across: str, columns: list[str], log: bool = False
    ) -> None:
        """A panel for the task, and one for each attribute and each of `columns`, like "A_S{}"."""
        panels = {"A_P": "task accuracy"} | {
            column.format(number): f"{attribute}: {_MEANINGS[column]}"
            for column in columns
            for number, attribute in enumerate(self.case.private, start=1)
            if column.format(number) in table
        }
        figure = Figure((3.4 * len(panels), 3.2), layout="constrained")
        for axes, (column, title) in zip(
            figure.subplots(1, len(panels)), panels.items(), strict=True
        ):
            for method, rows in table.groupby("method", sort=False):
                axes.errorbar(
                    rows[across], rows[column], rows.get(f"{column}_sd"), marker="o", label=method
                )
            if column.startswith("leak"):
                axes.axhline(table[column.replace("leak", "floor")].mean(), color="grey", ls="--")
            axes.set(title=title, xlabel=across, **{"xscale": "log"} if log else {})
            axes.tick_params("x", rotation=60 * (across == "method"))
        if across != "method":
            figure.axes[0].legend()
        figure.savefig(self.out / f"{name}.png", dpi=120)

    def _fit(self, case: cases.Case, method: Any, seed: int, **options: Any) -> privjax.Model:
        known, options = case[case.train], self.options | ({} if self.quick else options)
        return privjax.fit(
            known.x,
            known.y,
            known.private,
            groups=known.groups,
            method=method,
            seed=seed,
            audit=False,
            **options,
        )

    def _file(self, key: Any, suffix: str) -> Path:
        whole = json.dumps([self.dataset, str(self.data_dir), self.quick, self.text_model, key])
        (folder := self.out / "finished").mkdir(parents=True, exist_ok=True)
        return folder / (hashlib.sha256(whole.encode()).hexdigest()[:16] + suffix)


_MEANINGS = {"A_S{}": "linear accuracy", "F1_{}": "linear F1", "leak_{}": "full audit"}


def launch(experiment: Callable[[Study], None]) -> None:
    def main(argv: Sequence[str]) -> None:
        logging.set_verbosity(logging.WARNING)
        given = flags.FLAGS
        folders = Path(given.data_dir).resolve(), Path(given.out)
        try:
            experiment(
                Study(given.dataset, *folders, range(given.seeds), given.quick, given.text_model)
            )
        except (ValueError, OSError) as error:
            sys.exit(str(error))

    app.run(main)
