"""What a method consists of, and how a recipe makes one."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import numpy as np

from privjax.data.dataset import Dataset
from privjax.features.text import Reading
from privjax.game import Game, Players, Weights
from privjax.methods.job import Fitted, Front, Job, play, unchanged
from privjax.settings import checked

Gamma = float | Mapping[str, float]
_P = ParamSpec("_P")

RECIPES: dict[str, Callable[..., "Method"]] = {}


def _as_they_are(players: Players, classes: int) -> Players:
    return players


@dataclasses.dataclass(frozen=True)
class Method:
    """Players, loss weights and a plan. Only `players` is needed to build one by hand.

    Attributes:
      gamma: the adversaries' weight, as one number for each of them or by attribute name.
      task_weight: the task's weight. None is Biswas et al.'s `1 - sum(gamma)`.
      steps: how long `play` trains unless `fit` is told otherwise.
      front: a frozen stage before the encoder, `(constants, x, key) -> the encoder's input`.
      plan: fits the front's constants and runs the game.
      keeps_space: z lives in the space of x, and is released in the units of x.
      averaged: each adversary's weight is `gamma` over the number of attributes.
      reading: what it takes of a column of text.
      tailor: adapts the players to the number of task classes, which is 0 without a label.
      name: the recipe that made this method, if one did.
      settings: that recipe's arguments.
    """

    players: Players
    gamma: Gamma = 0.0
    task_weight: float | None = 1.0
    steps: int = 2000
    batch_size: int = 256
    front: Front = unchanged
    plan: Callable[[Job], Fitted] = play
    keeps_space: bool = False
    averaged: bool = False
    reading: Reading = dataclasses.field(default_factory=Reading)
    tailor: Callable[[Players, int], Players] = _as_they_are
    name: str | None = dataclasses.field(default=None, init=False)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # What is wrong whatever the data is refused at once.
        self.weights(list(self.gamma) if isinstance(self.gamma, Mapping) else [""])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A recipe is pickled by its name and settings, as optax transformations cannot be."""
        return (
            (from_recipe, (self.name, self.settings))
            if self.name
            else super().__reduce_ex__(protocol)
        )

    def check(self, dataset: Dataset) -> None:
        """Raise a `ValueError` unless this method can be fitted to `dataset`."""
        name = self.name or "this method"
        if dataset.label is None and self.task_weight != 0:
            raise ValueError(f"{name} needs a task label; erase and leace work without one")
        if not dataset.private and (self.players.adversary_steps or self.task_weight == 0):
            raise ValueError(f"{name} needs at least one private attribute to hide")
        if self.reading != Reading() and not dataset.text:
            raise ValueError(f"{name} needs raw text; name its column with --text (text=)")
        if self.reading.unit != "sentence" and len(dataset.x) > 1:
            raise ValueError(f"{name} takes one column of text and no other features")
        self.weights(list(dataset.private))

    def game(self, classes: int, attributes: Sequence[int] = ()) -> Game:
        """The pure `init` and `step` pair, for a label and attributes with so many classes."""
        return Game(self.tailor(self.players, classes), classes, tuple(attributes))

    def weights(self, names: Sequence[str]) -> Weights:
        """The loss weights for the attributes `names`, in that order."""
        gamma = self.gamma if isinstance(self.gamma, Mapping) else dict.fromkeys(names, self.gamma)
        if set(gamma) != set(names):
            raise ValueError(
                f"gamma names {sorted(gamma)}, but the private attributes are {sorted(names)}"
            )
        total = round(sum(gamma.values()), 9)
        if self.task_weight is None and total >= 1:
            raise ValueError(
                f"the gammas sum to {total:g}, which leaves the task no weight; stay below 1"
            )
        task = 1 - total if self.task_weight is None else self.task_weight
        private = np.array([gamma[name] for name in names], np.float32)
        private /= len(names) if self.averaged and names else 1
        return Weights(np.float32(task), private)  # type: ignore[arg-type]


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
        method = make(*given.args, **given.kwargs)
        # Not constructor fields: a copy changed by `dataclasses.replace` is not this recipe.
        object.__setattr__(method, "name", make.__name__)
        object.__setattr__(method, "settings", dict(given.arguments))
        return method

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
