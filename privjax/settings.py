"""The settings that recipes take: what each one means, and which values it allows."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple


class Setting(NamedTuple):
    kind: type
    meaning: str
    rule: str = "true or false"
    allows: Callable[[Any], bool] = lambda value: True


_POSITIVE = ("above 0", lambda value: value > 0)
_NOT_NEGATIVE = ("at least 0", lambda value: value >= 0)

SETTINGS = {
    "allowance": Setting(
        float,
        "balanced accuracy that attackers may gain over the label floor; negative goes below it",
        "between -1 and 1",
        lambda value: -1 <= value <= 1,
    ),
    "alpha": Setting(float, "the adversaries' total weight", *_NOT_NEGATIVE),
    "draws": Setting(int, "noise draws per row in training", *_POSITIVE),
    "epsilon": Setting(float, "the cap on a release's privacy budget", *_POSITIVE),
    "gamma": Setting(float, "the adversaries' weight: one for all, or one by name", *_NOT_NEGATIVE),
    "hard": Setting(bool, "release the top features in place of a sampled mask"),
    "keep_space": Setting(bool, "give vectors of x's width and geometry"),
    "l2": Setting(float, "the weight of the parameters' squared norm (lambda)", *_NOT_NEGATIVE),
    "layers": Setting(int, "the client's dense layers", *_POSITIVE),
    "learning_rate": Setting(float, "the step size", *_POSITIVE),
    "levels": Setting(int, "values per unit of a quantised code", "at least 2", lambda n: n >= 2),
    "noise": Setting(float, "the standard deviation of the code's noise", *_NOT_NEGATIVE),
    "project": Setting(bool, "project to a few values before the noise"),
    "sgd": Setting(bool, "train by plain gradient descent, not Adam"),
    "tau": Setting(
        float, "the share of features or terms to keep", "in (0, 1]", lambda v: 0 < v <= 1
    ),
    "temperature": Setting(float, "of the Gumbel-softmax", *_POSITIVE),
    "width": Setting(int, "the number of units in the code", *_POSITIVE),
}
DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
COUNT = Setting(int, "", *_POSITIVE)
SEED = Setting(int, "", "from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32)


def checked(name: str, value: Any, setting: Setting | None = None) -> Any:
    """`value` as a plain Python value, or a `ValueError` that says what is allowed."""
    setting = setting or SETTINGS[name]
    if name == "gamma" and isinstance(value, Mapping):
        return {str(key): checked(f"gamma[{key!r}]", v, setting) for key, v in value.items()}
    kind, noun = {float: (Real, "a number "), int: (Integral, "a whole number "), bool: (bool, "")}[
        setting.kind
    ]
    if not (isinstance(value, kind) and math.isfinite(value) and setting.allows(value)):  # type: ignore[arg-type]
        raise ValueError(f"{name} must be {noun}{setting.rule}; got {value!r}")
    return setting.kind(value)


def checked_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "bfloat16"):
        raise ValueError(f'dtype must be "float32" or "bfloat16"; got {dtype!r}')
    return name
