"""Flags, help and errors. Nothing heavy is imported until a command runs."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from absl import flags

from privjax.settings import SETTINGS


class Flag(NamedTuple):
    define: Callable[..., Any]
    help: str
    default: Any = None


class Command(NamedTuple):
    summary: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    out: str = ""


FLAGS = {
    "data": Flag(flags.DEFINE_string, "a CSV, Parquet or .npz file"),
    "label": Flag(flags.DEFINE_string, "the column of the task's label"),
    "private": Flag(flags.DEFINE_list, "the columns to hide"),
    "group": Flag(flags.DEFINE_string, "the column that says whose row it is"),
    "features": Flag(flags.DEFINE_list, "the feature columns, if not all the others"),
    "drop": Flag(flags.DEFINE_list, "columns that are not features", []),
    "categorical": Flag(flags.DEFINE_list, "columns whose numbers are categories", []),
    "decimal": Flag(flags.DEFINE_string, "a CSV file's decimal separator", "."),
    "model": Flag(flags.DEFINE_string, "the folder that fit wrote"),
    "encoding": Flag(flags.DEFINE_string, "a .npy, CSV or Parquet file, one row per row of data"),
    "seen": Flag(flags.DEFINE_string, "a column that is 1 on the encoder's training rows, else 0"),
    "method": Flag(
        flags.DEFINE_string, "erase, bottleneck, leace, l2x_mt, l2x, mt or lr", default="erase"
    ),
    "steps": Flag(flags.DEFINE_integer, "train for exactly this many steps"),
    "batch_size": Flag(flags.DEFINE_integer, "rows per step"),
    "seed": Flag(flags.DEFINE_integer, "of everything random", 0),
    "audit": Flag(flags.DEFINE_bool, "hold out a fifth of the rows and audit on them", True),
    "overwrite": Flag(flags.DEFINE_bool, "replace output that exists", False),
} | {
    name: Flag(flags.DEFINE_bool if setting.kind is bool else flags.DEFINE_list, setting.meaning)
    for name, setting in SETTINGS.items()
}

_TABLE = ("label", "group", "features", "drop", "categorical", "decimal")
_TRAINING = ("method", *SETTINGS, "steps", "batch_size", "seed")
COMMANDS = {
    "demo": Command("Hide the slant of handwritten digits, and attack the result."),
    "fit": Command(
        "Learn an encoder, and audit it on held-out rows.",
        ("data", "out"),
        ("private", *_TABLE, *_TRAINING, "audit", "overwrite"),
        out="the folder for the model and its report",
    ),
    "transform": Command(
        "Encode rows with a saved model.",
        ("model", "data", "out"),
        ("decimal", "overwrite"),
        out="a .npy, .csv or .parquet file",
    ),
    "audit": Command(
        "Attack anyone's encoding.",
        ("data", "encoding", "private"),
        ("out", *_TABLE, "seen", "seed", "overwrite"),
        out="a folder for the report",
    ),
    "sweep": Command(
        "Try every combination of the listed settings, as in --tau=0.2,0.4.",
        ("data", "private", "label", "out"),
        (*_TABLE[1:], *_TRAINING, "overwrite"),
        out="the folder for the results",
    ),
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if name in ("--help", "-h", "help"):
            print(_overview())
        elif name not in COMMANDS:
            raise ValueError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")
        elif {"--help", "-h"} & set(arguments):
            print(_usage(name))
        else:
            options = _parse(name, arguments)
            from privjax.cli import commands

            getattr(commands, name)(options)
    except (flags.Error, ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"privjax: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _flags(command: Command) -> dict[str, Flag]:
    known = FLAGS | {"out": Flag(flags.DEFINE_string, command.out)}
    return {name: known[name] for name in command.required + command.optional}


def _parse(name: str, arguments: Sequence[str]) -> flags.FlagValues:
    options, command = flags.FlagValues(), COMMANDS[name]
    for key, flag in _flags(command).items():
        flag.define(key, flag.default, flag.help, flag_values=options, module_name=__name__)
    if extra := options([name, *arguments])[1:]:
        raise ValueError(f"unexpected argument {extra[0]!r}; flags look like --name=value")
    if missing := [f"--{key}" for key in command.required if not options[key].value]:
        raise ValueError(f"{name} needs {', '.join(missing)}; see privjax {name} --help")
    return options


def _overview() -> str:
    lines = [f"  {name:<11}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: privjax COMMAND [--help] [--flagfile=FILE] [flags]", "", *lines])


def _usage(name: str) -> str:
    command = COMMANDS[name]
    required = "".join(f" --{key}=..." for key in command.required)
    lines = [
        f"  --{key:<15}{flag.help}" + (f" (default: {flag.default})" if flag.default else "")
        for key, flag in _flags(command).items()
    ]
    return "\n".join([f"usage: privjax {name}{required}", "", command.summary, "", *lines]).strip()
