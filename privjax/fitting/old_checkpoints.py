"""How version 0.1.0 described a run, so that the checkpoints it wrote still resume."""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privjax.data import known
from privjax.data.containers import columns_of, is_table
from privjax.data.dataset import Dataset, Names
from privjax.data.labels import Numeric
from privjax.data.paths import any_path
from privjax.data.rows import blocks
from privjax.data.table import rows_of
from privjax.data.times import holds_times
from privjax.features.pipeline import Pipeline
from privjax.features.text import Sentences, Tokens
from privjax.methods.method import Method
from privjax.training.checkpoints import RUN, read
from privjax.training.trainer import Trainer

FIRST_FORMAT = {"began in": "format 1"}  # The mark of such a run, once its folder is upgraded.
_METHOD_FIELDS = ("gamma", "task_weight", "steps", "batch_size", "averaged", "reading")
_LATER_FIELDS = ("optimizer", "adversary_optimizer", "window")
_FIRST_WIDTH = 32  # Of `erase`.
_TEXTS_COMPARED = 64
_ROUNDING = 0.03  # Of a sentence vector's length. Its matrix products take bfloat16.


def began_in_first_format(folder: str | Path | None) -> bool:
    if folder is None or not (file := any_path(folder) / RUN).is_file():
        return False
    saved = read(file)
    return "format" not in saved or FIRST_FORMAT.keys() <= saved.keys()


def as_it_was_read(x: Any, y: Any, private: Any, groups: Any, text: Names, image: Names) -> Dataset:
    """Dates, words for true and false, and whole labels were classes then, and copies stayed."""

    def categories(table: Any, *tests: Callable[[pd.Series], bool]) -> Any:
        if not is_table(table):
            return table
        columns = columns_of(table)
        flat = {n: np.ravel(v) for n, v in columns.items() if np.shape(v)[1:] in ((), (1,))}
        found = {n: pd.Series(values).infer_objects() for n, values in flat.items() if n not in raw}
        names = [name for name in found if any(test(found[name]) for test in tests)]
        return columns | {name: pd.Categorical(found[name]) for name in names}

    raw = {
        name for names in (text, image) for name in ([names] if isinstance(names, str) else names)
    }
    x = categories(x, holds_times, lambda column: pd.api.types.infer_dtype(column) == "string")
    dataset = Dataset.of(x, y, categories(private, holds_times), groups, text, image, True)
    if isinstance(dataset.label, Numeric):
        label = known.encode(len(dataset), pd.Categorical(np.ravel(y)), None, None)[0]
        return dataclasses.replace(dataset, label=label)
    return dataset


def resumed(trainer: Trainer, method: Method) -> Trainer:
    """`erase` has another encoder now. It keeps such a run's features, and trains beside it."""
    return dataclasses.replace(trainer, name="transport") if method.name == "erase" else trainer


@dataclasses.dataclass(frozen=True)
class OldRun:
    """The arguments of a fit, of which that version kept a `repr` each."""

    dataset: Dataset
    pipeline: Pipeline
    method: Method
    trainer: Trainer
    text_model: str
    audit: bool
    local_share: float | None

    def differences(self, folder: Path, saved: dict[str, str]) -> list[str]:
        """The parts in which this run is not the one `saved` in `folder`."""
        method, dataset = self.method, self.dataset
        run = {n: getattr(self.trainer, n) for n in ("seed", "dtype", "steps", "batch_size")}
        run |= {"text": (list(dataset.text), self.text_model), "data": _digest(dataset)}
        run |= {"audit": self.audit, "server": self.local_share}
        same = {name: saved.get(name) == repr(value) for name, value in run.items()}
        parts = [repr((method.name, _settings(method)))] if method.name else _fields(method)
        same["method"] = all(re.sub(r" at 0x\w+", "", p) in saved.get("method", "") for p in parts)
        columns = enumerate(self.pipeline.columns)
        same["text model"] = not any(_has_changed(folder, dataset, *each) for each in columns)
        return [name for name in same if not same[name]]


def _settings(method: Method) -> dict[str, Any]:
    now = method.settings
    if method.name != "erase" or now["keep_space"]:
        return now
    return {"allowance": now["allowance"], "width": now["width"] or _FIRST_WIDTH}


def _fields(method: Method) -> list[str]:
    """Those that a method built by hand had then, and that print as they did."""
    fields = vars(method.players) | {n: getattr(method, n) for n in _METHOD_FIELDS}
    return [f"{name}={value!r}" for name, value in fields.items() if name not in _LATER_FIELDS]


def _has_changed(folder: Path, dataset: Dataset, index: int, column: Any) -> bool:
    """Sentence vectors were kept, and show it. For token features only the files' dates do."""
    if isinstance(column, Tokens):
        began = (folder / RUN).stat().st_mtime
        return any(
            file.stat().st_mtime > began for file in Path(column.model).glob("*.safetensors")
        )
    file = folder / f"column {index} 0.msgpack"
    if not (isinstance(column, Sentences) and file.exists()):
        return False
    then = read(file)[:_TEXTS_COMPARED]
    now = column.embed(column.decode(rows_of(dataset.x[column.name], slice(_TEXTS_COMPARED)), 0))
    return now.shape != then.shape or bool(
        np.linalg.norm(now - then) > _ROUNDING * np.linalg.norm(then)
    )


def _digest(dataset: Dataset) -> str:
    targets = {"label": dataset.label} | dataset.private
    named = dataset.x | {f"codes of {name}": t.codes for name, t in targets.items() if t}
    named |= {f"classes of {name}": pd.Series(t.classes) for name, t in targets.items() if t}
    hashed = hashlib.sha256()
    for name, values in (named | {"the groups": dataset.groups}).items():
        hashed.update(repr((name, np.shape(values))).encode())
        if name in dataset.x and isinstance(values, pd.Series):
            values = values.infer_objects()
        if isinstance(values, pd.Series) or values.dtype.kind in "OU":
            values = pd.util.hash_array(np.asarray(values, object).ravel())
        for block in blocks(values):
            hashed.update(block.tobytes())
    return hashed.hexdigest()
