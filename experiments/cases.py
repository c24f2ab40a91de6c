"""Each data set as a task, two or three private attributes, and a fixed split."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import privjax

NAMES = (
    "morpho_mnist",
    "morpho_mnist_shear",
    "ham10000",
    "trustpilot_biswas",
    "trustpilot_alnasser",
    "trustpilot_alnasser_stars",
    "isear",
    "clothing",
)


@dataclasses.dataclass(frozen=True)
class Case:
    """`x` is images, texts or their features. No group is on both sides of `train`."""

    x: Any
    y: np.ndarray
    private: pd.DataFrame
    groups: np.ndarray
    train: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Case":
        return Case(
            self.x[rows], self.y[rows], self.private[rows], self.groups[rows], self.train[rows]
        )

    @property
    def is_text(self) -> bool:
        return self.x.ndim == 1

    def share(self, share: float, seed: int = 0) -> np.ndarray:
        """A mask of about that share of the rows, in whole groups."""
        index, groups = pd.factorize(self.groups)
        return np.random.default_rng(seed).random(len(groups))[index] < share


def load(name: str, folder: Path) -> Case:
    if name.startswith("morpho_mnist"):
        table = privjax.datasets.load("morpho_mnist", folder)
        private = {"slant": table["shear" if name.endswith("shear") else "slant"]}
        private["fracture"] = table["fracture"]
        case = _case(table["image"], table["label"], private, table["digit"], 0)
        return dataclasses.replace(case, train=np.array(table["split"] == "train"))
    if name == "ham10000":
        table = privjax.datasets.load(name, folder)
        return _case(table["image"], table["label"], _only(table, "age sex"), table["lesion"], 0.15)
    if name.startswith("trustpilot"):
        table = privjax.datasets.load(name.removesuffix("_stars"), folder)
        label = table["rating" if name.endswith("stars") else "sentiment"]
        private = _only(table, "age sex" if name.endswith("biswas") else "age country sex")
        return _case(table["text"], label, private, table["user"], 0.15)
    if name == "isear":
        table = privjax.read_table(folder / "isear.csv.gz", verbatim=["text"])
        private = _only(table, "sex country")
        return _case(table["text"], table["emotion"], private, table["respondent"], 0.25)
    table = pd.DataFrame(privjax.read_table(folder / "clothing_reviews.csv.gz"))
    table = table.dropna(subset="Review Text")
    age = pd.cut(table.Age, [0, 34, 45, 200], labels=["under 35", "35 to 45", "over 45"])
    return _case(table["Review Text"], table.Rating > 3, {"age": age}, table.index, 0.25)


def _only(table: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: table[name] for name in names.split()}


def _case(x: Any, y: Any, private: dict[str, Any], groups: Any, test_share: float) -> Case:
    x, y, groups = np.asarray(x), np.asarray(y), np.asarray(groups)
    case = Case(x, y, pd.DataFrame(private), groups, np.ones(len(y), bool))
    return dataclasses.replace(case, train=~case.share(test_share))
