"""How version 0.1.0 described a run, so that the checkpoints it wrote still resume."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flax import serialization

from privjax.checkpoints import RUN
from privjax.data.dataset import Dataset
from privjax.data.rows import blocks
from privjax.data.table import rows_of
from privjax.features.pipeline import Pipeline
from privjax.features.text import Sentences, Tokens
from privjax.methods.method import Method

_TEXTS_COMPARED = 64
_ROUNDING = 0.03  # Of a sentence vector's length. Its matrix products take bfloat16.


def describe(
    folder: Path,
    dataset: Dataset,
    pipeline: Pipeline,
    method: Method,
    text_model: str,
    **options: Any,
) -> dict[str, str]:
    """This run in the old form, which has no fingerprint of the text model."""
    named = options | {"text": (list(dataset.text), text_model), "data": _digest(dataset)}
    named["method"] = (method.name, method.settings) if method.name else method
    if any(_has_changed(folder, dataset, *each) for each in enumerate(pipeline.columns)):
        named["text model"] = "another"
    return {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in named.items()}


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
