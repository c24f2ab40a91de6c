"""From the user's arguments to checked targets and rows of features."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from privjax.data.cells import identifies
from privjax.data.containers import check_row_order, is_frame, is_table
from privjax.data.digests import digest, digest_rows
from privjax.data.roles import role_names
from privjax.data.rows import Lazy
from privjax.data.splits import split
from privjax.data.targets import Targets
from privjax.features import images
from privjax.features.columns import Column
from privjax.features.embedding import as_texts
from privjax.features.table import (
    AnyColumn,
    Features,
    Table,
    as_table,
    count_rows,
    read,
    rows_of,
    settle,
)
from privjax.features.text import Reading
from privjax.game import Batch, Game, Players, Weights
from privjax.methods.method import Method
from privjax.optimizers import adamw
from privjax.running import Runner

Names = str | Collection[str]

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_ROWS = 20_000
_CNN_WIDTHS = {1: 128, 3: 256}  # By channels, as Biswas et al. have for digits and for lesions.
_CNN_BATCH = 64
_CNN_EPOCHS, _CNN_MAX_STEPS = 12, 4000


class Data(NamedTuple):
    """Rows that are ready for an encoder."""

    columns: list[AnyColumn]
    features: Features
    targets: Targets

    def take(self, rows: np.ndarray) -> "Data":
        return Data(self.columns, self.features.take(rows), self.targets.take(rows))


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The feature columns as they were given, with images decoded, and the checked targets."""

    table: Table
    text: list[str]
    image: list[str]
    targets: Targets

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        private: Mapping[str, Any] | None,
        groups: Any,
        text: Names = (),
        image: Names = (),
    ) -> "Inputs":
        check_row_order(x=x, y=y, private=private, groups=groups)
        table = as_table(x, role_names(y, private, groups))
        text, image = (
            [names] if isinstance(names, str) else list(names) for names in (text, image)
        )
        if not (is_table(x) or text or image):
            [(name, values)] = table.items()
            image = [name] if images.looks_like_images(values) else []
            text = [name] if values.ndim == 1 and not image else []
        if missing := [name for name in (*text, *image) if name not in table]:
            raise ValueError(f"x has no feature column {missing[0]!r}; it has {list(table)}")
        for name, values in table.items() if is_frame(x) else ():
            if what := identifies(name, values):
                raise ValueError(
                    f"column {name!r} {what}. Drop it, or pass x as a dictionary of columns "
                    "if it really is a feature."
                )
        targets = Targets.of(count_rows(table), y, private, groups)
        if image and targets.label is None:
            raise ValueError("images need a task label, on which their CNN is trained")
        return cls(table | {n: images.decode(table[n]) for n in image}, text, image, targets)

    def __len__(self) -> int:
        return len(self.targets.groups)

    def check(self, method: Method) -> Method:
        """`method`, if it can be fitted to these inputs."""
        if not isinstance(method, Method):
            raise ValueError(
                f"method must be the result of a call such as methods.erase(); got {method!r}"
            )
        name, targets = method.name or "this method", self.targets
        if targets.label is None and method.task_weight != 0:
            raise ValueError(f"{name} needs a task label; erase and leace work without one")
        if not targets.private and (method.players.adversary_steps or method.task_weight == 0):
            raise ValueError(f"{name} needs at least one private attribute to hide")
        if method.reading != Reading() and not self.text:
            raise ValueError(f"{name} needs raw text; name its column with --text (text=)")
        if method.reading.unit != "sentence" and len(self.table) > 1:
            raise ValueError(f"{name} takes one column of text and no other features")
        method.weights(list(targets.private))
        return method

    def hold_out(self, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        size = min(HELD_OUT_SHARE * len(rows), MAX_HELD_OUT_ROWS)
        kept, held = split(np.random.default_rng([seed, 1]), rows, self.targets.groups, size)
        if not len(held):
            raise ValueError("all rows are in one group, so none can be held out for the audit")
        return kept, held

    def read(
        self, reading: Reading, train: np.ndarray, text_model: str, seed: int, runner: Runner
    ) -> Data:
        """All rows' features. Word statistics and CNNs are fitted on the `train` rows alone."""

        def column(index: int, name: str, values: Any) -> AnyColumn:
            if name in self.text:
                return reading.column(name, rows_of(values, train), text_model)
            if name in self.image:
                return self._train_cnn(f"cnn {index}", name, train, seed, runner)
            return self._plain[name]

        columns = [column(index, *item) for index, item in enumerate(self.table.items())]
        features = read(columns, self.table, runner.progress, runner.checkpoints.cached)
        return Data(columns, settle(features, self.table), self.targets)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of every feature and target, whichever container or file they came in."""
        parts: list[Any] = [list(self.targets.private)]
        if plain := list(self._plain.values()):
            rows = read(plain, self.table).x
            assert isinstance(rows, Lazy)
            parts.append(digest_rows(rows))
        offset = 0
        for index, (name, values) in enumerate(self.table.items()):
            if name in self._plain:
                offset += self._plain[name].width
            else:
                content = as_texts(values) if name in self.text else digest_rows(values)
                parts.append((index, offset, content))
        targets = self.targets.label, *self.targets.private.values()
        parts += [target and digest_rows(target.codes) for target in targets]
        return digest([parts, digest_rows(self.targets.groups.astype(np.int64))])

    @functools.cached_property
    def _plain(self) -> dict[str, Column]:
        raw = {*self.text, *self.image}
        return {n: Column.of(n, values) for n, values in self.table.items() if n not in raw}

    def _train_cnn(
        self, stage_name: str, name: str, train: np.ndarray, seed: int, runner: Runner
    ) -> images.Images:
        pixels, label = self.table[name], self.targets.label
        assert label
        centre = pixels[train[:: 1 + len(train) // 4096]].mean(axis=(0, 1, 2)) / 255
        column = images.Images(name, _CNN_WIDTHS[len(centre)], centre.tolist())
        steps = min(50 * max(_CNN_EPOCHS * len(train) // _CNN_BATCH // 50, 4), _CNN_MAX_STEPS)
        game = Game(Players(column.cnn, optimizer=adamw(1e-3), adversary_steps=0), label.size)
        weights = Weights(np.float32(1), np.zeros(0, np.float32))  # type: ignore[arg-type]
        local = dataclasses.replace(runner, client=None)
        with local.stage(stage_name, self.targets, steps) as stage:
            trainer = stage.trainer(
                game, Batch(pixels, label.codes), label.known(train), _CNN_BATCH
            )
            state = stage.start(trainer, jax.random.key(np.uint32(seed)))
            state = stage.conclude(trainer, state, weights, 0, steps)
        return dataclasses.replace(column, params=jax.device_get(state.encoder.variables))
