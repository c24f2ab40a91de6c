"""Recipes: functions that make a method from settings, and that a saved model can name."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from privjax.methods.method import Method
from privjax.settings import checked

_P = ParamSpec("_P")

RECIPES: dict[str, Callable[..., Method]] = {}


def recipe(make: Callable[_P, Method]) -> Callable[_P, Method]:
    """Check a recipe's settings, and record them so that a saved model can be rebuilt."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def checked_make(*args: _P.args, **kwargs: _P.kwargs) -> Method:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        for name, value in given.arguments.items():
            if not (value is None and signature.parameters[name].default is None):
                given.arguments[name] = checked(name, value)
        return make(*given.args, **given.kwargs).named(make.__name__, given.arguments)

    RECIPES[make.__name__] = checked_make
    return checked_make


def as_method(method: Method | str) -> Method:
    """A method as it is, or a recipe's with its default settings."""
    if not isinstance(method, Method | str):
        raise ValueError(
            "method must be a recipe's name or the result of a call such as methods.erase(); got "
            f"{method!r}"
        )
    return from_recipe(method, {}) if isinstance(method, str) else method


def from_recipe(name: str, settings: Mapping[str, Any]) -> Method:
    """The method that recipe `name` makes; a setting that it does not take is an error."""
    if name not in RECIPES:
        raise ValueError(f"there is no method {name!r}; choose from {', '.join(sorted(RECIPES))}")
    takes = inspect.signature(RECIPES[name]).parameters
    if foreign := [setting for setting in settings if setting not in takes]:
        raise ValueError(
            f"{foreign[0]} does not apply to the method {name}, which takes "
            f"{', '.join(takes) or 'no settings'}"
        )
    return RECIPES[name](**settings)
