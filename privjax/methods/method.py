"""What a method consists of, and how it is fitted and applied."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy
from privjax.features.text import Reading
from privjax.game import Batch, Game, Players, State, Weights
from privjax.layers.modes import passing_mode
from privjax.optimizers import Variables
from privjax.release.keyed import RowNoise
from privjax.settings import COUNT, checked
from privjax.training.batches import Batches
from privjax.training.trainer import Trainer

Gamma = float | Mapping[str, float]
Constants = dict[str, Any]


class Params(NamedTuple):
    """Every array that fitting produces. The `constants` are those of `Method.preprocess`."""

    constants: Constants
    encoder: Variables
    head: Variables

    @classmethod
    def of(cls, constants: Constants, state: State) -> "Params":
        return cls(*jax.device_get((constants, state.encoder.variables, state.head.average)))

    @property
    def classes(self) -> int:
        """How many values the task label has. Without one, the head has a single output."""
        return size if (size := len(self.head["params"]["bias"])) > 1 else 0


@dataclasses.dataclass(frozen=True)
class Method:
    """Players and their loss weights. Only `players` is needed to build one by hand.

    A subclass may also `configure` the players for the task, `preprocess` the rows by a frozen
    stage, and `fit` in its own way.

    Attributes:
      gamma: the adversaries' weight, as one number for each of them or by attribute name.
      task_weight: the task's weight. None is Biswas et al.'s `1 - sum(gamma)`.
      steps: how long it trains, unless the trainer says otherwise. Likewise `batch_size`.
      keeps_space: z lives in the space of x, and is released in the units of x.
      averaged: each adversary's weight is `gamma` over the number of attributes.
      reading: what it takes of a column of text.
      name: the recipe that made this method, if one did.
      settings: that recipe's arguments.
    """

    GATED: ClassVar[bool] = False
    """It promises to hide, so a model whose audit finds a leak releases nothing unless told to."""

    players: Players
    gamma: Gamma = 0.0
    task_weight: float | None = 1.0
    steps: int = 2000
    batch_size: int = 256
    keeps_space: bool = False
    averaged: bool = False
    reading: Reading = dataclasses.field(default_factory=Reading)
    name: str | None = dataclasses.field(default=None, init=False)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, hash=False)

    def __post_init__(self) -> None:
        # What is wrong whatever the data is refused at once.
        checked("batch_size", self.batch_size, COUNT)
        self.weights(list(self.gamma) if isinstance(self.gamma, Mapping) else [""])

    def named(self, name: str, settings: Mapping[str, Any]) -> "Method":
        """Mark it as a recipe's. A copy changed by `dataclasses.replace` loses the mark."""
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "settings", dict(settings))
        return self

    def fit(self, dataset: Dataset, trainer: Trainer) -> Params:
        """Play the game on the scaled features `dataset.x`."""
        constants, game = self.fit_constants(dataset), self.game_for(dataset)
        batches = self.batches(dataset, constants, trainer)
        steps = range(trainer.steps or self.steps)
        state = trainer.train(game, self.weights(list(dataset.private)), batches, steps)
        return Params.of(constants, state)

    def harder(self, advantage: float) -> "Method | None":
        """A method for a second try, after one whose report had this `advantage`."""
        return None

    def apply(self, params: Params, x: Any, key: jax.Array, **options: Any) -> Any:
        """Encode a batch of scaled rows, with noise from `key`. The `options` go to Flax."""
        encoder, keys = self.configure(params.classes).encoder, jax.random.split(key)
        # Accelerators would otherwise round operands, and rounding error can carry what was erased.
        with jax.default_matmul_precision("highest"), passing_mode(train=False):
            x = self.preprocess(params.constants, x, keys[0])
            return encoder.apply(params.encoder, x, rngs={"noise": keys[1]}, **options)

    def release(self, params: Params, x: Any, noise: RowNoise, **options: Any) -> Any:
        """`apply` to one row, with the noise that is always its own."""
        return self.apply(params, x, noise.key(), **options)

    def postprocess(self, constants: Constants, z: jax.Array) -> jax.Array:
        """From the encoding that the head reads to the one that users get."""
        return z

    def limits(self, constants: Constants) -> tuple[np.ndarray, np.ndarray] | None:
        """Each scaled feature's range in training, if the method hides only within it."""
        return None

    def configure(self, classes: int) -> Players:
        """The players for a label with so many classes, which are 0 without one."""
        return self.players

    def fit_constants(self, dataset: Dataset) -> Constants:
        """What `preprocess` needs. Without any, it is not called in training."""
        return {}

    def preprocess(self, constants: Constants, x: Any, key: jax.Array) -> Any:
        """The encoder's input for a batch of rows."""
        return x

    def game(self, classes: int, attributes: Sequence[int] = ()) -> Game:
        """The pure `init` and `step` pair, for a label and attributes with so many classes."""
        return Game(self.configure(classes), classes, tuple(attributes))

    def game_for(self, dataset: Dataset) -> Game:
        """`game`, with the sizes and losses of the dataset's targets."""
        losses: dict[str, Any] = {"task_loss": dataset.label.loss} if dataset.label else {}
        losses["attribute_losses"] = tuple(target.loss for target in dataset.private.values())
        classes, attributes = dataset.sizes
        outputs = dataset.label.outputs if dataset.label else []
        game = self.game(sum(output.size for output in outputs) or classes, attributes)
        return dataclasses.replace(game, **losses)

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

    def check(self, dataset: Dataset) -> None:
        """Raise a `ValueError` unless this method can be fitted to the user's `dataset`."""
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

    def batches(
        self,
        dataset: Dataset,
        constants: Constants,
        trainer: Trainer,
        rows: np.ndarray | None = None,
    ) -> Batches:
        """Batches of preprocessed `rows`, by default of all."""
        x = self.inputs(dataset.x, constants, trainer.key) if constants else dataset.x
        private = tuple(target.codes for target in dataset.private.values())
        data = Batch(x, dataset.label and dataset.label.truth, private)
        rows = np.arange(len(dataset)) if rows is None else rows
        return Batches(data, rows, trainer.batch_size or self.batch_size, trainer.mesh)

    def inputs(self, x: Any, constants: Constants, key: jax.Array) -> Any:
        """All rows preprocessed for training: now, or when they are read if `x` is lazy."""
        by_row = functools.partial(_by_row, self.unweighted, constants, key)
        if isinstance(x, Lazy):
            return Lazy(lambda rows: by_row(x[rows], rows), x.shape)
        return by_row(x, np.arange(len(x)))

    @functools.cached_property
    def unweighted(self) -> "Method":
        """For `jit`: hashable, and equal for methods that differ only in their loss weights."""
        return dataclasses.replace(self, gamma=0.0)


@functools.partial(jax.jit, static_argnums=0)
def _by_row(method: Method, constants: Constants, key: jax.Array, x: Any, rows: jax.Array) -> Any:
    """With a key for each row, so that the result does not depend on how rows are batched."""

    def one(row: jax.Array, number: jax.Array) -> Any:
        own = jax.random.fold_in(jax.random.fold_in(key, 1), number)
        return jax.tree.map(lambda a: a[0], method.preprocess(constants, row[None], own))

    return jax.vmap(one)(x, rows)
