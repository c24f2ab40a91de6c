"""Rows that repeat one another, which must stay on one side of every split.

Equal rows are not always repeats. In a quantised code or a table of categories, different people
coincide, and an attacker who looks a value up has found a real leak.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from privjax.data.cells import as_text
from privjax.data.rows import Lazy, blocks
from privjax.data.targets import Target

_COINCIDENCE = 0.05  # Rows that are expected to have fewer equals by chance than this are repeats.
_CERTAIN = 1e-12  # At this expectation, further columns are not read.
_COMMON_SHARE, _COMMON_ROWS = 0.02, 10  # A value with more rows than both is nobody's own.
_SAMPLE = 4096  # So many rows show how common a value is.
_AGREEMENT = 0.9  # The share of repeats that must have their original's attributes.


def join_repeats(
    groups: np.ndarray, columns: Iterable[Any], attributes: Collection[Target], text: bool = False
) -> np.ndarray:
    """`groups`, merged wherever a row of the `columns` repeats one in another group.

    Rows that hold a `text` are not expected to meet by chance, however short it is.

    >>> x = np.random.default_rng(0).random((3, 16))[[0, 1, 0, 2]]
    >>> join_repeats(np.arange(4), [x], []).tolist()
    [0, 1, 0, 2]
    """
    rows, originals = _repeats(columns, len(groups), _COINCIDENCE if text else len(groups))
    agree = np.all([rows >= 0, *(a.codes[rows] == a.codes[originals] for a in attributes)], axis=0)
    if not len(rows) or agree.mean() < _AGREEMENT:
        return groups
    links = coo_array((np.ones(len(rows)), (groups[rows], groups[originals])), (len(groups),) * 2)
    joined = connected_components(links, directed=False)[1][groups]
    if any(attribute.names_groups(joined) for attribute in attributes):
        return groups  # The rows are a code for that attribute.
    return pd.factorize(joined)[0]


def _repeats(columns: Iterable[Any], count: int, expected: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal an earlier one and not by chance, and that earlier row for each.

    Each feature is read only for the rows that are still tied, so most data needs one or two,
    and rows count as equal once they agree in more than chance could explain. A row is `expected`
    to have so many equals before any is read.
    """
    kind, chance = np.zeros(count, int), np.full(count, float(expected))
    tied, kinds, sample = np.arange(count), 1, np.arange(0, count, 1 + count // _SAMPLE)
    for feature in _features(columns):
        if not len(tied):
            break
        values = np.asarray(feature[np.concatenate([tied, sample])])
        codes, sampled = np.split(pd.factorize(values, use_na_sentinel=False)[0], [len(tied)])
        frequency = (np.bincount(sampled, minlength=len(values))[codes] + 1) / (len(sample) + 1)
        chance[tied] *= frequency
        finer = pd.factorize(kind[tied] * len(tied) + codes)[0]
        kind[tied], kinds = kinds + finer, kinds + len(tied)
        tied = tied[(np.bincount(finer)[finer] > 1) & (chance[tied] > _CERTAIN)]
    _, first, index, sizes = np.unique(kind, True, True, True)
    own = sizes[index] <= max(_COMMON_SHARE * count, _COMMON_ROWS)
    rows = np.flatnonzero((first[index] != np.arange(count)) & own & (chance <= _COINCIDENCE))
    return rows, first[index[rows]]


def _features(columns: Iterable[Any]) -> Iterator[Any]:
    for column in columns:
        if column.ndim == 1:
            yield (as_text(column) if column.dtype == object else pd.Series(column)).array
        elif isinstance(column, Lazy):  # Sparse rows, of which a random projection will do.
            direction = np.random.default_rng(0).normal(size=column.shape[1])
            yield np.concatenate([np.einsum("ij,j->i", b, direction) for b in blocks(column)])
        else:
            yield from (column[:, *place] for place in np.ndindex(column.shape[1:]))
