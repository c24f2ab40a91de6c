"""The rows that `erase` keeps in memory, and which of them it holds out."""

from typing import NamedTuple

import jax
import numpy as np

from privjax.attacks.suite import Fold
from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy, sample
from privjax.data.splits import split
from privjax.kernels.neighbours import nearest

_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS = 0.2, 8000
_MAX_POOL = 50_000


class Sample(NamedTuple):
    """As many rows as fit in memory. Only the encoder's training needs no more than a batch.

    Attributes:
      dataset: those rows, on a device.
      fold: places in it.
      rows: their numbers among all rows.
      others: the numbers of the remaining rows, but for those of held-out groups.
    """

    dataset: Dataset
    fold: Fold
    rows: np.ndarray
    others: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, seed: int) -> "Sample":
        rows, groups = sample(dataset.x, seed), dataset.groups
        known = dataset.take(rows) if isinstance(dataset.x, Lazy) else dataset
        size = min(_HELD_OUT_SHARE * len(rows), _MAX_HELD_OUT_ROWS)
        fold = Fold(*split(np.random.default_rng(seed), np.arange(len(rows)), known.groups, size))
        others = np.setdiff1d(np.flatnonzero(~np.isin(groups, groups[rows[fold.test]])), rows)
        return cls(known.with_rows(jax.device_put(known.x[:])), fold, rows, others)

    @property
    def training_rows(self) -> np.ndarray:
        return np.concatenate([self.rows[self.fold.train], self.others])

    def without_near_copies(self) -> "Sample":
        """Without the nearest training row to each held-out one.

        It is often the same person's, and who someone is stays in the encoding on purpose.
        """
        train, test = self.fold
        if not 0 < len(test) < len(train):
            return self
        places = nearest(self.dataset.x, test, train[:_MAX_POOL]).places
        return self._replace(fold=Fold(np.delete(train, places), test))
