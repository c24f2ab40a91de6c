"""How version 0.1.0 described a run, so that the checkpoints it wrote still resume."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flax import serialization

from privjax.data.cells import as_times
from privjax.data.containers import columns_of, is_table
from privjax.data.dataset import Dataset
from privjax.data.paths import local_path
from privjax.data.rows import blocks
from privjax.data.table import rows_of
from privjax.features.pipeline import Pipeline
from privjax.features.text import Sentences, Tokens
from privjax.methods.method import Method
from privjax.training.checkpoints import RUN
from privjax.training.trainer import Trainer

FIRST_FORMAT = {"began in": "format 1"}  # The mark of such a run, once its folder is upgraded.
_METHOD_FIELDS = ("gamma", "task_weight", "steps", "batch_size", "averaged", "reading")
_LATER_FIELDS = ("optimizer", "adversary_optimizer", "window")
_FIRST_WIDTH = 32  # Of `erase`.
_TEXTS_COMPARED = 64
_ROUNDING = 0.03  # Of a sentence vector's length. Its matrix products take bfloat16.


def began_in_first_format(folder: str | Path | None) -> bool:
    if folder is None or not (file := local_path(folder) / RUN).is_file():
        return False
    saved = serialization.msgpack_restore(file.read_bytes())
    return "format" not in saved or FIRST_FORMAT.keys() <= saved.keys()


def as_classes(private: Any) -> Any:
    """The attributes as that version read them, with a class for each date."""
    if not is_table(private):
        return private
    columns = columns_of(private)
    found = {name: pd.Series(np.ravel(values)).infer_objects() for name, values in columns.items()}
    dates = [name for name, values in found.items() if as_times(values) is not None]
    return columns | {name: found[name].astype("category") for name in dates}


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
    then = serialization.msgpack_restore(file.read_bytes())[:_TEXTS_COMPARED]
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
