"""From flags and files to the arguments of `fit`, `audit` and `sweep`."""

import difflib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from privjax.data.tables import Table, read_table
from privjax.settings import SETTINGS

_MIN_ROWS_TO_SPOT_AN_INDEX = 20


class Inputs(NamedTuple):
    x: Table
    y: Any
    private: Table
    groups: Any
    seen: Any


def read_inputs(options: FlagValues) -> Inputs:
    """Give each column of `--data` one role. No column with another role is a feature."""
    path, private = Path(options.data), options.private or []
    seen = options.seen if "seen" in options else None
    roles = [name for name in (options.label, *private, options.group, seen) if name]
    if twice := [n for n in roles if roles.count(n) > 1 or n in (options.features or ())]:
        raise ValueError(f"column {twice[0]!r} is given two roles")

    def is_feature(name: str) -> bool:
        chosen = options.features is None or name in options.features
        return chosen and name not in (*roles, *options.drop)

    text = [*options.categorical, *filter(None, [options.group])]
    table = read_table(path, lambda n: n in roles or is_feature(n), text, decimal(options))
    for name in (*roles, *(options.features or ()), *options.drop, *options.categorical):
        _check_present(name, table, path)
    table |= {name: table[name].astype("category") for name in options.categorical}

    x = {name: values for name, values in table.items() if is_feature(name)}
    if options.features is None:
        x = _default_features(x, path)
    y, groups, seen = (name and table[name] for name in (options.label, options.group, seen))
    if seen is not None and not seen.isin([0, 1]).all():
        raise ValueError(f"column {options.seen!r} must hold only 0 and 1")
    return Inputs(
        x,
        y,
        {n: table[n] for n in private},
        groups,
        None if seen is None else (seen == 1).to_numpy(bool),
    )


def decimal(options: FlagValues) -> str:
    if options.decimal not in (".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}")
    return options.decimal


def setting_values(options: FlagValues) -> dict[str, list[Any]]:
    """The values given for each method setting. `--gamma=sex=0.1,age=0.2` is a single value."""
    given = {name: getattr(options, name) for name in SETTINGS if options[name].present}
    return {name: _values(name, value) for name, value in given.items()}


def _values(name: str, words: bool | list[str]) -> list[Any]:
    if isinstance(words, bool):
        return [words]
    kind = SETTINGS[name].kind
    try:
        if name == "gamma" and any("=" in word for word in words):
            return [{key: kind(value) for key, value in (word.rsplit("=", 1) for word in words)}]
        return [kind(word) for word in words or [""]]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"--{name} takes {wanted}; got {','.join(words)!r}") from None


def _default_features(x: Table, path: Path) -> Table:
    if path.suffix.lower() == ".npz" and (blocks := {n: v for n, v in x.items() if v.ndim > 1}):
        return blocks  # Beside a matrix, an archive's vectors are labels, not features.
    for name, values in x.items():
        if _is_index(values):
            raise ValueError(
                f"column {name!r} numbers the rows. Leave it out with --drop={name}, or list it "
                "in --features."
            )
    return x


def _is_index(values: Any) -> bool:
    return (
        isinstance(values, pd.Series)
        and pd.api.types.is_integer_dtype(values)
        and len(values) >= _MIN_ROWS_TO_SPOT_AN_INDEX
        and values.is_unique
        and values.notna().all()
        and (values.is_monotonic_increasing or np.ptp(values.to_numpy()) < 2 * len(values))
    )


def _check_present(name: str, table: Table, path: Path) -> None:
    if name not in table:
        likely = difflib.get_close_matches(name, table, n=20, cutoff=0)
        more = ", ..." if len(table) > len(likely) else ""
        raise ValueError(
            f"{path} has no column {name!r}; it has {', '.join(map(repr, likely))}{more}"
        )
