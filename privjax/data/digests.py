"""Hashes of rows and of code, which are the same in every process and on every device."""

import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
import site
import sysconfig
import types
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax.data.rows import Matrix, rows_per_block

_ROWS_PER_TASK = 8192
_LIBRARIES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)


def digest_rows(x: Matrix) -> str:
    """A hash of every value, in threads. Floats count by their value, whatever their precision."""

    def task(start: int) -> bytes:
        hashed, inexact = hashlib.sha256(), hashlib.sha256()
        stop, size = min(start + _ROWS_PER_TASK, len(x)), rows_per_block(x.shape)
        for block in (x[at : min(at + size, stop)] for at in range(start, stop, size)):
            if block.dtype.kind == "f" and block.dtype != np.float32:
                with np.errstate(over="ignore"):
                    exact, block = block, block.astype(np.float32)
                inexact.update(exact[exact != block].data)
            hashed.update(np.ascontiguousarray(block).data)
        return hashed.digest() + inexact.digest()

    with ThreadPoolExecutor() as pool:
        parts = b"".join(pool.map(task, range(0, len(x), _ROWS_PER_TASK)))
    return hashlib.sha256(repr(x.shape).encode() + parts).hexdigest()


def digest(value: Any) -> str:
    """A hash of all that `value` holds, down to arrays and the code and closures of functions.

    >>> def scale(factor):
    ...     return lambda x: factor * x
    >>> digest(scale(2)) == digest(scale(2)) != digest(scale(3))
    True
    """
    hashed = hashlib.sha256()
    for word in _words(value, {}):
        hashed.update(json.dumps(word).encode())
    return hashed.hexdigest()


def _words(value: Any, visited: dict[int, tuple[int, Any]]) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
    elif id(value) in visited:
        yield f"as in {visited[id(value)][0]}"
    else:
        # A function or class is spelled out once. Anything else is, unless it holds itself.
        visited[id(value)] = len(visited), value
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _words(part, visited)
        yield ")"
        if not isinstance(value, type | types.FunctionType):
            del visited[id(value)]


def _parts(value: Any) -> list[Any]:
    """What decides how `value` behaves. A library's code counts by its name alone."""
    match value:
        case list() | tuple():
            return list(value)
        case Mapping():
            return sorted(value.items(), key=lambda item: str(item[0]))
        case set() | frozenset():
            return sorted(value, key=str)
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return [jax.random.key_data(value)]
        case np.ndarray() | jax.Array():
            array = np.asarray(value)
            if array.dtype == object:
                return [array.tolist()]
            return [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).digest()]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case types.ModuleType():
            return [value.__name__]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.FunctionType():
            return _function_parts(value)
        case type():
            own = [] if _is_library(value) else [value.__bases__, _members(value)]
            return [value.__qualname__, *own]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, f.name, None) for f in dataclasses.fields(value))]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    plain = type(value).__repr__ is object.__repr__ or not _is_library(type(value))
    state = getattr(value, "__dict__", None) if plain else None
    return [type(value), state, re.sub(r" at 0x\w+", "", repr(value))]


def _function_parts(function: types.FunctionType) -> list[Any]:
    code, empty = function.__code__, types.CellType()
    closure = [cell.cell_contents for cell in function.__closure__ or () if cell != empty]
    parts = [function.__qualname__, closure, function.__defaults__, function.__kwdefaults__]
    if code.co_filename.startswith(_LIBRARIES):
        return parts
    names = set(_names(code))
    used = {name: value for name, value in function.__globals__.items() if name in names}
    modules = [used[n] for n in sorted(used) if inspect.ismodule(used[n])]
    members = [{n: vars(m).get(n) for n in names} for m in modules if not _is_library(m)]
    return [*parts, code, used, members]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _members(kind: type) -> dict[str, Any]:
    return {n: v for n, v in vars(kind).items() if n == "__call__" or not n.startswith("__")}


def _is_library(code: type | types.ModuleType) -> bool:
    module = inspect.getmodule(code)
    if module is None or module.__name__ == "__main__":
        return False
    return (getattr(module, "__file__", None) or _LIBRARIES[0]).startswith(_LIBRARIES)
