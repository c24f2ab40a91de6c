"""Which columns of a table are features: those that are not the label, an attribute or groups."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from privjax.data.containers import as_column, columns_of, is_table

_REPEAT = re.compile(r"(\.|_duplicated_)\d+$")  # How pandas and polars read a name's second use.


def role_names(y: Any, private: Any, groups: Any) -> list[str]:
    """The names under which a label, attributes and groups may also stand in a table."""
    attributes = columns_of(private) if is_table(private) else {}
    names = list(attributes)
    for values in map(as_column, (y, groups, *attributes.values())):
        if isinstance(values, pd.Series | pd.Index) and values.name is not None:
            names.append(str(values.name))
        elif is_table(values):
            names += [name for name in columns_of(values) if not name.isdigit()]
    return names


def feature_columns(table: Mapping[str, Any], roles: Collection[str]) -> dict[str, Any]:
    """`table` without the columns that go by one of the names `roles`, however they spell it.

    >>> table = dict.fromkeys(["height", "Birth Year"], np.arange(3))
    >>> list(feature_columns(table, ["birth_year"]))
    ['height']
    """
    features = {name: values for name, values in table.items() if name not in roles}
    found = {letters(name): name for name in table if name in roles}
    wanted = set(map(letters, roles))
    for name, values in list(features.items()):
        first_use = _REPEAT.sub("", name)
        role = letters(first_use if first_use in table else name)
        if role in wanted and math.prod(values.shape[1:]) == 1:
            other = found.setdefault(role, name)
            if not np.array_equal(_partition(values), _partition(table[other])):
                raise ValueError(
                    f"the columns {other!r} and {name!r} differ, and either could be the one that "
                    "must not be a feature. Drop or rename one."
                )
            del features[name]
    return features


def letters(name: str) -> str:
    """What counts of a column's name."""
    return re.sub(r"[\s_\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def _partition(values: Any) -> np.ndarray:
    return pd.factorize(np.asarray(values, object).ravel())[0]
