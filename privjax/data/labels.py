"""Task labels that are not one column of classes: a number, and several targets at once.

The head learns them as they are. What needs strata, as the label floor and `erase` do, gets ranges
of the number, or clusters of the targets' combinations, as their `codes`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from privjax.data.targets import Target
from privjax.losses import MixedLoss

_MAX_RANGES, _LLOYD_STEPS = 16, 3
_MAX_STRATA, _CLUSTERED = 32, 10_000


class Output(NamedTuple):
    """How the head's values for one target are read: as classes, or else as a scaled number."""

    name: str
    classes: np.ndarray | None
    centre: float = 0.0
    spread: float = 1.0

    @property
    def size(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return self.centre + self.spread * logits[:, 0].astype(float)
        return self.classes[logits.argmax(axis=1)]


@dataclasses.dataclass(frozen=True)
class Numeric(Target):
    """A number to regress on.

    Attributes:
      classes: the mean of each range.
      values: each row's, or NaN.
    """

    values: np.ndarray
    output: Output

    loss = MixedLoss((1,))  # type: ignore[assignment]

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Numeric":
        known = values[~np.isnan(values)]
        if np.isinf(known).any() or len(known) == 0 or known.min() == known.max():
            raise ValueError(f"{name} must hold finite numbers that are not all equal")
        count = int(np.clip(len(known) ** 0.5 / 2, 2, _MAX_RANGES))
        # Ranges of equal size would lump a long tail together.
        cuts = np.r_[np.quantile(known, np.arange(1, count) / count), known.mean()]
        for _ in range(_LLOYD_STEPS):
            means = (
                pd.Series(known).groupby(np.searchsorted(np.sort(cuts), known)).mean().to_numpy()
            )
            cuts = (means[1:] + means[:-1]) / 2
        ranges = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
        codes = pd.factorize(ranges, sort=True)[0].astype(np.int32)
        means = pd.Series(known).groupby(codes[codes >= 0]).mean().to_numpy()
        return cls(
            codes, means, values, Output(name, None, float(known.mean()), float(known.std()))
        )

    @property
    def truth(self) -> np.ndarray:
        return ((self.values - self.output.centre) / self.output.spread).astype("f4")[:, None]

    @property
    def outputs(self) -> list[Output]:
        return [self.output]

    def estimate(self, evidence: np.ndarray, train: np.ndarray) -> np.ndarray:
        return softmax(evidence + self.log_prior(train), axis=1) @ self.classes

    def merit(self, evidence: np.ndarray, train: np.ndarray, rows: np.ndarray) -> float:
        """R², which is 0 for the mean of `rows`."""
        errors = self.estimate(evidence, train) - self.values[rows]
        return float(1 - np.mean(errors**2) / (self.values[rows].var() or np.inf))

    def take(self, rows: np.ndarray) -> "Numeric":
        return dataclasses.replace(self, codes=self.codes[rows], values=self.values[rows])


@dataclasses.dataclass(frozen=True)
class Several(Target):
    """Targets side by side. The head's loss is the mean of theirs."""

    targets: Mapping[str, Target]

    @classmethod
    def of(cls, targets: Mapping[str, Target]) -> "Several":
        codes = np.column_stack([target.codes for target in targets.values()])
        known = (codes >= 0).any(axis=1)
        strata = pd.DataFrame(codes[known]).groupby(list(range(len(targets)))).ngroup().to_numpy()
        if strata.max() >= _MAX_STRATA:
            from sklearn.cluster import KMeans

            truth = np.nan_to_num(_side_by_side(targets)[known])
            count = int(np.clip(len(truth) ** 0.5 / 2, 2, _MAX_STRATA))
            clusters = KMeans(count, random_state=0).fit(truth[:: 1 + len(truth) // _CLUSTERED])
            strata = np.unique(clusters.predict(truth), return_inverse=True)[1]
        joint = np.full(len(codes), -1, np.int32)
        joint[known] = strata
        return cls(joint, np.arange(strata.max() + 1), targets)

    @property
    def loss(self) -> Any:  # type: ignore[override]
        return MixedLoss(tuple(output.size for output in self.outputs))

    @property
    def truth(self) -> np.ndarray:
        return _side_by_side(self.targets)

    @property
    def outputs(self) -> list[Output]:
        parts = self.targets.items()
        return [t.output if isinstance(t, Numeric) else Output(n, t.classes) for n, t in parts]

    @property
    def parts(self) -> Mapping[str, Target]:
        return self.targets

    def take(self, rows: np.ndarray) -> "Several":
        targets = {name: target.take(rows) for name, target in self.targets.items()}
        return Several(self.codes[rows], self.classes, targets)


def _side_by_side(targets: Mapping[str, Target]) -> np.ndarray:
    parts = targets.values()
    return np.hstack([t.truth if isinstance(t, Numeric) else t.soft_labels[0] for t in parts])
