"""What is to be predicted or hidden: the task label and the private attributes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from privjax import metrics
from privjax.losses import cross_entropy


@dataclasses.dataclass(frozen=True)
class Target:
    """A column of classes, with its loss, its score and its baselines. Other kinds subclass it.

    Attributes:
      codes: each row's index into `classes`, or -1 where the value is missing.
      classes: the user's own values.
    """

    codes: np.ndarray
    classes: np.ndarray

    loss = staticmethod(cross_entropy)

    @property
    def size(self) -> int:
        return len(self.classes)

    @property
    def truth(self) -> np.ndarray:
        """What `loss` compares a head's values with."""
        return self.codes

    @property
    def outputs(self) -> list[Any]:
        """How those values are read, unless they are the logits of `classes`."""
        return []

    @property
    def parts(self) -> Mapping[str, "Target"]:
        """The targets that a report scores one by one."""
        return {"": self}

    @property
    def soft_labels(self) -> tuple[np.ndarray, ...]:
        """What attackers learn: in each matrix a row sums to 1, or to 0 if its value is missing."""
        return ((self.codes[:, None] == np.arange(self.size)).astype(np.float32),)

    def known(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have a value."""
        return rows[self.codes[rows] >= 0]

    def prior(self, rows: np.ndarray) -> np.ndarray:
        """Each class's share of `rows`. It is infinite for an absent class, to rule that out."""
        counts = np.bincount(self.codes[self.known(rows)], minlength=self.size)
        return np.where(counts > 0, counts / max(counts.sum(), 1), np.inf)

    def evidence_from(self, label: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """For each `test` row and class, log P(the row's `label` | class), counted on `train`."""
        rows, counts = self.known(train), np.zeros((label.max() + 2, self.size))
        np.add.at(counts, (label[rows], self.codes[rows]), 1)  # A label of -1 counts last.
        counts += (counts.sum(axis=1, keepdims=True) + 1) / (len(rows) + 1)
        return np.log(counts / counts.sum(axis=0))[label[test]]

    def score(self, evidence: np.ndarray, rows: np.ndarray) -> float:
        """The balanced accuracy of each class's `evidence` for `rows`, which all have a value."""
        return metrics.balanced_accuracy(evidence.argmax(axis=1), self.codes[rows])

    def likeliest(self, evidence: np.ndarray, train: np.ndarray) -> np.ndarray:
        """The best guesses for plain accuracy, with the class prior of the rows `train`."""
        return (evidence + self.log_prior(train)).argmax(axis=1)

    def log_prior(self, rows: np.ndarray) -> np.ndarray:
        return np.log(np.nan_to_num(self.prior(rows), posinf=1e-30))

    def merit(self, evidence: np.ndarray, train: np.ndarray, rows: np.ndarray) -> float:
        """How well a task is done on `rows`: here, the plain accuracy."""
        return float((self.likeliest(evidence, train) == self.codes[rows]).mean())

    def error(self, evidence: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> float:
        """The standard error of `score`, given every row's group."""
        guess = evidence.argmax(axis=1)
        return metrics.balanced_accuracy_error(guess, self.codes[rows], groups[rows])

    def chance(self, rows: np.ndarray) -> float:
        """The score of guessing. It is 1 where `rows` leave nothing to guess."""
        return 1 / max(len(np.unique(self.codes[rows])), 1)

    def majority(self, rows: np.ndarray) -> float:
        """The plain accuracy of guessing."""
        return float(np.bincount(self.codes[rows]).max() / len(rows))

    def floor(self, label: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
        """The score on `test` of an attacker who sees only each row's `label`, or else chance."""
        return max(self.score(self.evidence_from(label, train, test), test), self.chance(test))

    def names_groups(self, groups: np.ndarray) -> bool:
        """Whether most rows have a class that their own group has in several rows, and no other."""
        known = self.codes >= 0
        spans = pd.Series(groups[known]).groupby(self.codes[known]).agg(["min", "max", "size"])
        confined = (spans["min"] == spans["max"]) & (spans["size"] > 1)
        return bool(spans["size"][confined].sum() > known.sum() / 2)

    def take(self, rows: np.ndarray) -> "Target":
        return dataclasses.replace(self, codes=self.codes[rows])


@dataclasses.dataclass(frozen=True)
class Ordered(Target):
    """Numbers or dates. Its classes are ranges of them.

    Attributes:
      rank: each row's quantile, or NaN where the value is missing.
      tails: the lowest values, the middle and the highest. Where many rows tie, a tail is empty.
    """

    rank: np.ndarray
    tails: Target

    @property
    def soft_labels(self) -> tuple[np.ndarray, ...]:
        """The ranges, the tails, and the rank, which as a soft label is learned by regression."""
        rank = np.nan_to_num(np.column_stack([1 - self.rank, self.rank])).astype(np.float32)
        return *super().soft_labels, *self.tails.soft_labels, rank

    def take(self, rows: np.ndarray) -> "Ordered":
        return Ordered(self.codes[rows], self.classes, self.rank[rows], self.tails.take(rows))
