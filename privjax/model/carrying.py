"""Columns that go out beside an encoding, such as an id."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.cells import respelled
from privjax.data.containers import check_distinct, columns_of, is_table
from privjax.data.dataset import Names
from privjax.data.encodings import column_names
from privjax.data.roles import feature_columns


def carried(x: Any, names: Names, private: Collection[str]) -> dict[str, pd.Series]:
    """These columns of the table `x`, unless one goes by the name of a `private` one."""
    if not (names := [names] if isinstance(names, str) else list(names)):
        return {}
    table = respelled(columns_of(x), names) if is_table(x) else {}
    allowed = feature_columns(dict.fromkeys([*private, *names], np.zeros(1)), private)
    for name in names:
        if name not in allowed:
            raise ValueError(f"column {name!r} is private, so it cannot be carried")
        if np.ndim(table.get(name, 0)) != 1:
            raise ValueError(f"the data has no column {name!r} of single values to carry")
    return {name: pd.Series(table[name]).reset_index(drop=True) for name in names}


def with_columns(z: np.ndarray, columns: dict[str, pd.Series], x: Any) -> pd.DataFrame:
    """With the index of `x`, if it has one."""
    check_distinct([*columns, *column_names(z)])
    frame = pd.concat([pd.DataFrame(columns), pd.DataFrame(z, columns=column_names(z))], axis=1)
    return frame.set_axis(x.index) if isinstance(x, pd.DataFrame) else frame
