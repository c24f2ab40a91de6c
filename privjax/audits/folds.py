"""Cross-validation that scores every row, and keeps the encoder's training rows apart."""

import enum
from typing import NamedTuple

import numpy as np

from privjax.attacks.suite import Fold
from privjax.data.dataset import Dataset
from privjax.data.splits import thin

_MAX_UNSEEN_ROWS, _MAX_SEEN_ROWS = 250_000, 100_000
_MAX_EVIDENCE, _MIN_ROOM = 2**23, 10_000  # Each attacker has a number per row and class.
_MAX_TRAIN_ROWS = 100_000
_ROWS_FOR_TWO_FOLDS = 40_000


def audited_rows(dataset: Dataset, seen: np.ndarray, unseen: np.ndarray, seed: int) -> np.ndarray:
    """As many of both kinds of rows as an audit takes, with a preference for known attributes."""
    rng, chosen = np.random.default_rng([seed, 3]), []
    known = np.any([0 * dataset.groups, *(t.codes >= 0 for t in dataset.private.values())], axis=0)
    room = max(_MAX_EVIDENCE // (1 + dataset.sizes[0] + sum(dataset.sizes[1])), _MIN_ROOM)
    for rows, size in ((seen, min(_MAX_SEEN_ROWS, room)), (unseen, min(_MAX_UNSEEN_ROWS, room))):
        rows = rows[known[rows]] if len(rows) > size and known[rows].any() else rows
        chosen.append(thin(rng, rows, dataset.groups, size))
    return np.union1d(*chosen)


class Scheme(enum.Enum):
    """Which rows an attacker learns from, outside the part that it is scored on."""

    ALL = "all rows, to guess those that the encoder never saw"
    UNSEEN = "rows that the encoder never saw, to guess any"
    SEEN = "the encoder's training rows, to guess others of them"


class Folds(NamedTuple):
    """Each row's part, and whether the encoder was trained on it. A group's rows share both."""

    part: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, seen: np.ndarray, seed: int) -> "Folds":
        """Groups are sorted by their classes and sizes and dealt out, so the parts are alike."""
        _, first, sizes = np.unique(dataset.groups, return_index=True, return_counts=True)
        seen = np.bincount(dataset.groups, seen) > 0
        targets = [*dataset.private.values(), *filter(None, [dataset.label])]
        keys = [seen, *(target.codes[first] for target in targets), np.log2(sizes).round()]
        order = np.lexsort([np.random.default_rng(seed).random(len(first)), *keys[::-1]])
        # Two parts leave attackers three quarters of the rows if half are training rows.
        few = sizes[seen].sum() >= 0.45 * len(dataset) or len(dataset) > _ROWS_FOR_TWO_FOLDS
        part = np.argsort(order) % (2 if few else 4)
        return cls(part[dataset.groups], seen[dataset.groups])

    def take(self, rows: np.ndarray) -> "Folds":
        return Folds(self.part[rows], self.seen[rows])

    def folds(self, scheme: Scheme) -> list[Fold]:
        """None for the schemes that need training rows, if there are none."""
        if scheme is not Scheme.ALL and not self.seen.any():
            return []
        rng, seen, folds = np.random.default_rng(0), self.seen, []
        for part in np.unique(self.part):
            here = self.part == part
            train, test = {
                Scheme.ALL: (seen | ~here, ~seen & here),
                Scheme.UNSEEN: (~seen & ~here, here),
                Scheme.SEEN: (seen & ~here, seen & here),
            }[scheme]
            train = rng.permutation(np.flatnonzero(train))[:_MAX_TRAIN_ROWS]
            folds.append(Fold(train, np.flatnonzero(test)))
        return folds

    def training_ratio(self, seen: bool) -> tuple[float, float]:
        """An attacker's training rows per scored row, and the share of them that are scored too."""
        scored = max((self.seen == seen).sum(), 1)
        both = scored * (1 - 1 / max(len(np.unique(self.part)), 2))
        trained = both + (0 if seen else self.seen.sum())
        return min(trained, _MAX_TRAIN_ROWS) / scored, both / trained
