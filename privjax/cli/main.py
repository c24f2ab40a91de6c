"""Parsing, help and errors. Nothing heavy is imported until a command runs."""

import collections
import functools
import io
import itertools
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from privjax.cli.options import COMMANDS, FLAGS, INPUTS, LOCAL, Command, Flag
from privjax.data.paths import any_path, local_path
from privjax.settings import SETTINGS


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if name in ("--help", "-h", "help"):
            print(_overview())
        elif name not in COMMANDS:
            raise ValueError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")
        elif {"--help", "-h", "--helpfull"} & set(arguments):
            print(_usage(name, full="--helpfull" in arguments))
        else:
            options = _parse(name, arguments)
            from privjax.cli import commands, machine

            with machine.prepared(options):
                getattr(commands, name)(options)
    except (flags.Error, ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"privjax: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _flags(command: Command) -> dict[str, Flag]:
    known = FLAGS | {"out": Flag(flags.DEFINE_string, command.out)}
    return {
        name: known[name]
        for name in (*command.required, *command.common, *command.further, "cache")
    }


def _parse(name: str, arguments: Sequence[str]) -> flags.FlagValues:
    """List flags accumulate. Any other has one value, which may override a flag file's."""
    command, (options, given) = COMMANDS[name], _read(name, arguments)
    typed = _read(name, _without_flag_files(arguments))[1]
    for key, values in given.items():
        if _is_list(name, key, values):
            options[key].value = functools.reduce(
                lambda a, b: a + [v for v in b if v not in a], values
            )
        elif any(value != typed[key][0] for value in typed[key]):
            raise ValueError(f"{name} takes one value of --{key}, but it is given different ones")
    if missing := [f"--{key}" for key in command.required if not options[key].value]:
        raise ValueError(f"{name} needs {', '.join(missing)}; see privjax {name} --help")
    for key in (*INPUTS, "out", *LOCAL):
        if key in options and (text := options[key].value):
            path = (local_path if key in LOCAL else any_path)(text)
            options[key].value = text if path == Path(text) else str(path)
    return options


def _read(name: str, arguments: Sequence[str]) -> tuple[flags.FlagValues, dict[str, list[Any]]]:
    """The flags as absl parses them, where the last value wins, and every value of each."""
    options, given = flags.FlagValues(), collections.defaultdict(list)

    def record(flag: flags.Flag, argument: str) -> None:
        flags.Flag.parse(flag, argument)
        given[flag.name].append(flag.value)

    for key, flag in _flags(COMMANDS[name]).items():
        flag.define(key, flag.default, flag.help, flag_values=options, module_name=__name__)
        options[key].parse = functools.partial(record, options[key])  # type: ignore[method-assign]
    if extra := options([name, *arguments])[1:]:
        raise ValueError(f"unexpected argument {extra[0]!r}; flags look like --name=value")
    return options, given


def _without_flag_files(arguments: Sequence[str]) -> list[str]:
    return [
        argument
        for before, argument in itertools.pairwise(["", *arguments])
        if not {before, argument.partition("=")[0]} & {"--flagfile", "-flagfile"}
    ]


def _is_list(command: str, key: str, values: list[Any]) -> bool:
    """A method's setting is a list only in a sweep, or as weights by attribute."""
    if not isinstance(values[0], list):
        return False
    by_name = all("=" in word for words in values for word in words)
    return key not in SETTINGS or command == "sweep" or by_name


def _overview() -> str:
    lines = [f"  {name:<11}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: privjax COMMAND [--help] [--flagfile=FILE] [flags]", "", *lines])


def _usage(name: str, full: bool) -> str:
    command = COMMANDS[name]
    required = "".join(f" --{key}=..." for key in command.required)
    lines = [
        f"  --{key:<15}{flag.help}" + (f" (default: {flag.default})" if flag.default else "")
        for key, flag in _flags(command).items()
        if full or key in command.required + command.common
    ]
    if command.further and not full:
        named = " ".join(f"--{key}" for key in command.further)
        lines += ["", *textwrap.wrap(f"--helpfull explains {named}", 100, break_on_hyphens=False)]
    return "\n".join([f"usage: privjax {name}{required}", "", command.summary, "", *lines]).strip()
