"""From flags and files to the arguments of `fit`, `audit` and `sweep`."""

import difflib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pandas as pd
from absl.flags import FlagValues

import privjax
from privjax.data import known
from privjax.data.files import read_table
from privjax.data.kinds import surveyed
from privjax.data.paths import any_path, is_remote
from privjax.data.problems import Problems
from privjax.data.roles import feature_columns
from privjax.data.table import AllColumns, Table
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
    others = [name for name in (*private, options.group, seen) if name]
    named = [*(features or ()), *options.drop, *options.categorical, *options.numeric]
    labels = options.label.split(",") if options.label else []

    def wanted(name: str) -> bool:
        is_feature = (features is None or name in features) and name not in options.drop
        return is_feature or name in (*labels, options.label, *others)

    verbatim, problems = [*options.categorical, *raw, *filter(None, [options.group])], Problems()
    table = _read(options, [*labels, *others, *named], verbatim, image, wanted, problems)
    labels = [options.label] if options.label in table else labels  # A name may hold a comma.
    roles = [*labels, *others]
    problems += _missing([*roles, *named], table, options)
    table = _retyped({name: table[name] for name in table if table[name] is not None}, options)

    x = feature_columns({name: table[name] for name in table if wanted(name)}, roles)
    twice = [name for name in roles if roles.count(name) > 1]
    if twice := twice + [
        name for name in features or () if wanted(name) and name in table.keys() - x
    ]:
        raise ValueError(f"column {twice[0]!r} is given two roles")
    x = _default_features(x, options.data) if features is None else _vectors(options) | x
    targets = {name: table[name] for name in labels if name in table}
    y: Any = targets if len(targets) > 1 else next(iter(targets.values()), None)
    private, groups = {n: table[n] for n in private if n in table}, table.get(options.group)
    if seen in table and not table[seen].isin([0, 1]).all():
        problems.append(f"column {seen!r} must hold only 0 and 1")
    if problems and table:  # What `fit` would find in the other columns is reported with these.
        with problems.noted():
            surveyed(x, raw, chosen=features is not None)
        with problems.noted():
            known.encode(len(next(iter(table.values()))), y, private, groups)
    problems.check()
    return Inputs(x, y, private, groups, text, image, seen and (table[seen] == 1).to_numpy(bool))


def read_features(options: FlagValues, model: Model, carry: Collection[str] = ()) -> Any:
    """The columns of `--data` that `model` reads, and those to `carry`."""
    names = [column.name for column in model.columns]
    numeric = [c.name for c in model.columns if isinstance(c, Numbers)]
    image = [column.name for column in model.columns if isinstance(column, Images)]
    names += carry
    table = _read(options, names, set(names) - set(numeric), image, names.__contains__)
    return table["x"] if options.data.lower().endswith(".npy") else _vectors(options) | table


def _read(
    options: FlagValues,
    names: list[str],
    verbatim: Collection[str],
    image: list[str],
    wanted: Callable[[str], bool],
    problems: Problems | None = None,
) -> Table:
    if options.data.startswith("tfds:"):
        table = privjax.datasets.load(options.data.removeprefix("tfds:"), options.data_dir)
        return {name: values for name, values in table.items() if name != "split" or name in names}
    path = any_path(options.data)
    given = {name: getattr(options, name) for name in ("decimal", "date_order", "columns")}
    table = read_table(
        path, names=names, verbatim=verbatim, wanted=wanted, problems=problems, **given
    )

    def located(cell: Any) -> Any:
        """Paths start from the table's folder."""
        if not isinstance(cell, str):
            return cell
        return str(file if is_remote(file := any_path(cell)) else path.parent / file)

    return table | {n: table[n].map(located) for n in image if n in table and table[n].ndim == 1}


def _retyped(table: Table, options: FlagValues) -> Table:
    for name in table.keys() & options.categorical:
        table[name] = pd.Series(table[name], dtype="category")
    for name in table.keys() & options.numeric:
        if not pd.api.types.is_numeric_dtype(table[name]):
            raise ValueError(f"column {name!r} is in --numeric, but does not hold numbers")
        table[name] = known.numeric(table[name])
    return table


def _vectors(options: FlagValues) -> Table:
    if options.vectors and not options.vectors.lower().endswith(".npy"):
        raise ValueError(f"--vectors takes a .npy file; got {options.vectors}")
    return read_table(options.vectors) if options.vectors else {}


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
    return AllColumns(x)


def _missing(names: list[str], table: Table, options: FlagValues) -> list[str]:
    missing = [name for name in dict.fromkeys(names) if name not in table]
    headless = " If it has no header, name its columns in --columns." * (missing == names)

    def message(name: str) -> str:
        likely = difflib.get_close_matches(name, table, n=20, cutoff=0)
        listed = ", ".join(map(repr, likely)) + ", ..." * (len(table) > len(likely))
        return f"{options.data} has no column {name!r}; it has {listed}.{headless}"

    return list(map(message, missing))
