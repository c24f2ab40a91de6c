"""`privjax.audit`: from anyone's encoding to its report."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from privjax.audits.folds import audited_rows
from privjax.audits.full import audit_dataset
from privjax.audits.report import Report
from privjax.data import known
from privjax.data.containers import check_row_order, columns_of, is_table
from privjax.data.dataset import Dataset
from privjax.data.roles import role_names
from privjax.data.scaling import Scaler
from privjax.features.pipeline import to_matrix
from privjax.settings import SEED, checked


def audit(
    z: Any,
    private: Mapping[str, Any],
    y: Any = None,
    *,
    x: Any = None,
    groups: Any = None,
    seen: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Measure what an encoding, from any source, keeps and what it leaks.

    A linear model, an MLP, boosted trees, nearest neighbours and local quadratic discriminants
    are trained afresh, and scored on held-out rows: on average, and on the most exposed people of
    each class. The result is a lower bound on leakage, and its `verdict` is one answer.

    Args:
      z: the encoding, one row per case.
      private: each attribute's values by name. Missing values are left out.
      y: the task label. It sets the label floor, and the task is scored.
      x: the raw features, as a control on which the attacks should succeed, and to measure what
        is kept.
      groups: who or what each row belongs to. A group is held out whole, and its rows are also
        attacked together.
      seen: a boolean per row, true where the encoder was trained on it. Those rows are attacked
        separately. Without it every row counts as new to the encoder, and nothing is certified.
      seed: of the splits and the attackers.
      progress: show a progress bar.
    """
    check_row_order(z=z, private=private, y=y, x=x, groups=groups, seen=seen)
    z = to_matrix(z, name="z")
    encoded = Dataset(z, *known.encode(len(z), y, private, groups))
    if not encoded.private:
        raise ValueError("private is empty; name at least one attribute to attack")
    if x is not None:
        x = _raw_features(x, role_names(y, private, groups), len(z))
    encoded = encoded.for_audit(z) if x is None else encoded.for_audit(z, x)
    if seen is not None:
        seen = np.asarray(seen)
        if seen.dtype != bool or seen.shape != (len(z),):
            raise ValueError(f"seen must be {len(z):,} booleans; got {seen.dtype} {seen.shape}")
        if np.isin(encoded.groups, encoded.groups[seen]).all():
            raise ValueError(
                "the encoder has seen every row, or its group or a copy, so none can be scored"
            )
    seed, trained = checked("seed", seed, SEED), np.zeros(len(z), bool) if seen is None else seen
    rows = audited_rows(encoded, np.flatnonzero(trained), np.flatnonzero(~trained), seed)
    if len(rows) < len(z):
        encoded, x, seen = encoded.take(rows), *(None if a is None else a[rows] for a in (x, seen))
    return audit_dataset(encoded, x, seen, seed, progress)


def _raw_features(x: Any, roles: Collection[str], rows: int) -> np.ndarray:
    """A table's columns have units of their own, so they are scaled."""
    matrix = to_matrix(x, roles, lenient=True)
    if len(matrix) != rows:
        raise ValueError(f"x has {len(matrix):,} rows, but the encoding has {rows:,}")
    mixed = is_table(x) and len(columns_of(x)) > 1
    return Scaler.tempered(matrix).apply(matrix) if mixed else matrix
