"""What an attack is, and running attacks on one encoding."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from privjax.data.rows import in_memory, mapped
from privjax.data.scaling import Scaler
from privjax.kernels.gram import Spectrum, spectrum
from privjax.losses import SoftLabels

_LEAST_PROBABILITY = 1e-7
_SAMPLE = 2000  # So many rows show a column's range.


class Fold(NamedTuple):
    """Rows to learn from, in random order, and rows to guess."""

    train: np.ndarray
    test: np.ndarray


@dataclasses.dataclass(frozen=True)
class Attack:
    """One attacker.

    Attributes:
      probabilities: `(suite, labels, folds) ->` for each fold, the probability of every class of
        every target on its test rows, as learned from its training rows. It gets all of them at
        once, so that it can share work among them.
    """

    name: str
    probabilities: Callable[["AttackSuite", SoftLabels, Sequence[Fold]], list[np.ndarray]]


class AttackSuite:
    """One standardised encoding, and what attacks on it share."""

    def __init__(self, z: np.ndarray, groups: np.ndarray, seed: int) -> None:
        self.z = standardised(z)
        self.groups, self.seed = groups, seed
        self.on_device = jax.device_put(self.z)

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        return spectrum(self.on_device)

    @property
    def rank(self) -> int:
        """In how many directions the encoding varies."""
        values = self.spectrum.values
        return self.z.shape[1] - int((values <= 1e-6 * values[0]).sum())

    def run(
        self, attack: Attack, targets: Sequence[np.ndarray], folds: Sequence[Fold]
    ) -> list[list[np.ndarray]]:
        """By target and fold, the evidence for each class on the test rows.

        The `targets` are soft labels. Evidence is a log probability with the class prior divided
        out, so its largest class is the best guess for balanced accuracy.
        """
        evidence = [[np.zeros((len(f.test), t.shape[1]), "f4") for f in folds] for t in targets]
        known = [target.any(axis=1) for target in targets]
        # A target that most rows lack would learn little from batches or neighbours among all.
        common = [index for index, rows in enumerate(known) if rows.mean() >= 0.5]
        rare = [[index] for index in range(len(targets)) if index not in common]
        for batch in filter(None, [common, *rare]):
            labels = SoftLabels.of([targets[index] for index in batch])
            labelled = labels.values.any(axis=1)
            parts = (Fold(train[labelled[train]], test) for train, test in folds)
            usable = {at: fold for at, fold in enumerate(parts) if all(map(len, fold))}
            found = attack.probabilities(self, labels, list(usable.values())) if usable else []
            for (at, fold), probabilities in zip(usable.items(), found, strict=True):
                priors = prior(labels, fold.train)
                ratios = np.where(priors > 0, probabilities / np.where(priors > 0, priors, 1), 0)
                for index, classes in zip(batch, labels.columns, strict=True):
                    evidence[index][at] = np.log(ratios[:, classes] + _LEAST_PROBABILITY)
        return evidence


def standardised(z: np.ndarray) -> np.ndarray:
    """To unit variance. Wild values are drawn in first, or one could flatten all the others."""
    low, high = np.quantile(sample(z).astype(float), [0.01, 0.99], axis=0)
    reach = np.where(high > low, 5 * (high - low), np.inf)
    kind = np.promote_types(z.dtype, np.float32)
    bounds = (low - reach).astype(kind), (high + reach).astype(kind)
    clipped = mapped(lambda rows: rows.clip(*bounds), z)
    return in_memory(mapped(Scaler.standard(clipped).apply, clipped))


def sample(z: np.ndarray) -> np.ndarray:
    return z[np.random.default_rng(0).permutation(len(z))[:_SAMPLE]]


def prior(labels: SoftLabels, rows: np.ndarray) -> np.ndarray:
    """Each class's share of those `rows` that have its target."""
    return shares(labels, labels.values[rows].sum(axis=0))


def shares(labels: SoftLabels, counts: np.ndarray) -> np.ndarray:
    """`counts` by class, scaled to sum to 1 within each target."""
    return counts / np.maximum(totals(labels, counts), 1e-30)


def totals(labels: SoftLabels, by_class: np.ndarray) -> np.ndarray:
    """For each class, the sum over its target's classes. Of labels, it is 1 where one is known."""
    return by_class @ labels.owner @ labels.owner.T
