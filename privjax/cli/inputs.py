"""From flags and files to the arguments of `fit`, `audit` and `sweep`."""

import difflib
import shlex
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pandas as pd
from absl.flags import FlagValues

import privjax
from privjax.data.cells import identifies
from privjax.data.files import read_table
from privjax.data.paths import local_path
from privjax.data.roles import feature_columns
from privjax.data.table import Table
from privjax.features.columns import Numbers
from privjax.features.images import Images
from privjax.model.model import Model
from privjax.settings import SETTINGS


class Inputs(NamedTuple):
    x: Table
    y: Any
    private: Table
    groups: Any
    text: list[str]
    image: list[str]
    seen: Any


def read_inputs(options: FlagValues) -> Inputs:
    """Give each column of `--data` one role. No column with another role is a feature."""
    private, text = options.private or [], options.text
    seen, image = (options[name].value if name in options else None for name in ("seen", "image"))
    raw, features = [*text, *(image := image or [])], options.features
    if raw or options.vectors:  # Beside these, a column is a feature only if it is named.
        features = list(dict.fromkeys([*raw, *(features or ())]))
    roles = [name for name in (options.label, *private, options.group, seen) if name]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise ValueError(f"column {twice[0]!r} is given two roles")

    def wanted(name: str) -> bool:
        return name in roles or (
            (features is None or name in features) and name not in options.drop
        )

    names = [*roles, *(features or ()), *options.drop, *options.categorical]
    verbatim = [*options.categorical, *raw, *filter(None, [options.group])]
    table = _read(options, names, verbatim, image, wanted)
    for name in names:
        _check_present(name, table, options.data)
    table |= {name: pd.Series(table[name], dtype="category") for name in options.categorical}

    x = feature_columns({name: table[name] for name in table if wanted(name)}, roles)
    if twice := [name for name in features or () if wanted(name) and name not in x]:
        raise ValueError(f"column {twice[0]!r} is given two roles")
    x = _default_features(x, options.data) if features is None else _vectors(options) | x
    y, groups, seen = (name and table[name] for name in (options.label, options.group, seen))
    if seen is not None and not seen.isin([0, 1]).all():
        raise ValueError(f"column {options.seen!r} must hold only 0 and 1")
    seen = None if seen is None else (seen == 1).to_numpy(bool)
    return Inputs(x, y, {name: table[name] for name in private}, groups, text, image, seen)


def read_features(options: FlagValues, model: Model) -> Any:
    """The columns of `--data` that `model` reads."""
    names = [column.name for column in model.columns]
    numeric = [c.name for c in model.columns if isinstance(c, Numbers)]
    image = [column.name for column in model.columns if isinstance(column, Images)]
    table = _read(options, names, set(names) - set(numeric), image, names.__contains__)
    return table["x"] if options.data.lower().endswith(".npy") else _vectors(options) | table


def _read(
    options: FlagValues,
    names: list[str],
    verbatim: Collection[str],
    image: list[str],
    wanted: Callable[[str], bool],
) -> Table:
    if options.data.startswith("tfds:"):
        table = privjax.datasets.load(options.data.removeprefix("tfds:"), options.data_dir)
        return {name: values for name, values in table.items() if name != "split" or name in names}
    path = local_path(options.data)
    table = read_table(
        path, names=names, verbatim=verbatim, wanted=wanted, decimal=decimal(options)
    )
    for name in image:
        if name in table and table[name].ndim == 1:  # Paths start from the table's folder.
            table[name] = table[name].map(
                lambda file: str(path.parent / local_path(file)), na_action="ignore"
            )
    return table


def _vectors(options: FlagValues) -> Table:
    if options.vectors and not options.vectors.lower().endswith(".npy"):
        raise ValueError(f"--vectors takes a .npy file; got {options.vectors}")
    return read_table(options.vectors) if options.vectors else {}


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
    kind, by_name = SETTINGS[name].kind, name == "gamma" and any("=" in word for word in words)
    keys = [word.rpartition("=")[0] for word in words if "=" in word]
    if by_name and (twice := [key for key in keys if keys.count(key) > 1]):
        raise ValueError(f"--gamma gives {twice[0]!r} two weights")
    try:
        if by_name:
            return [{key: kind(value) for key, value in (word.rsplit("=", 1) for word in words)}]
        return [kind(word) for word in words or [""]]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"--{name} takes {wanted}; got {','.join(words)!r}") from None


def _default_features(x: Table, source: str) -> Table:
    if source.lower().endswith(".npz") and (blocks := {n: v for n, v in x.items() if v.ndim > 1}):
        return blocks  # Beside a matrix, an archive's vectors are labels, not features.
    for name, values in x.items():
        if what := identifies(name, values):
            raise ValueError(
                f"column {name!r} {what}. Leave it out with {shlex.quote('--drop=' + name)}, or "
                "list it in --features."
            )
    return x


def _check_present(name: str, table: Table, path: str) -> None:
    if name not in table:
        likely = difflib.get_close_matches(name, table, n=20, cutoff=0)
        more = ", ..." if len(table) > len(likely) else ""
        raise ValueError(
            f"{path} has no column {name!r}; it has {', '.join(map(repr, likely))}{more}"
        )
