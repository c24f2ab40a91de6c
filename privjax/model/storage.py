"""The saved format: model.json for what is readable, arrays.npz for the rest, and no pickle."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from privjax.data.output import to_json
from privjax.data.targets import class_array
from privjax.features.columns import Categories, Numbers
from privjax.features.featurizer import Featurizer
from privjax.features.images import Images
from privjax.features.text import Sentences, Tokens, Words

FORMAT = 2  # Format 1 is format 2 with nothing but plain columns and classes.
MANIFEST, ARRAYS = FILES = ("model.json", "arrays.npz")
_KINDS = {kind.KIND: kind for kind in (Numbers, Categories, Sentences, Tokens, Words, Images)}


def pack(manifest: dict[str, Any], arrays: dict[str, Any]) -> dict[str, bytes]:
    """The files, by name, for a manifest and a nested dictionary of arrays."""
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **flatten_dict(arrays, sep="/"))
    header = {"format": FORMAT, "sha256": hashlib.sha256(buffer.getvalue()).hexdigest()}
    return {MANIFEST: to_json(header | manifest), ARRAYS: buffer.getvalue()}


def unpack(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved model: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error}") from None
    if newer:
        raise ValueError(
            f"{folder} has format {manifest['format']}, and this privjax reads up to {FORMAT}; "
            "upgrade privjax"
        )
    content = (folder / ARRAYS).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.get("sha256"):
        raise ValueError(f"{folder / ARRAYS} is damaged, or belongs to another model")
    return manifest, unflatten_dict(dict(np.load(io.BytesIO(content))), sep="/")


def pack_columns(columns: list[Featurizer]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Each column's description, and the weights of those that have any."""
    described = [column.state() for column in columns]
    return described, {str(i): each.pop("params", {}) for i, each in enumerate(described)}


def unpack_columns(described: list[dict[str, Any]], weights: dict[str, Any]) -> list[Featurizer]:
    for index, params in weights.items():
        described[int(index)]["params"] = params
    for each in described:
        if each.get("kind", "column") == "column":
            each["kind"] = "numbers" if each["categories"] is None else "categories"
    defaults = {"width": 1, "hashes_pixels": False}
    return [_KINDS[each["kind"]].from_state(defaults | each) for each in described]


def pack_classes(classes: np.ndarray | None) -> dict[str, Any]:
    """Classes that JSON has no type for, such as dates, are kept as their text."""
    if classes is None:
        return {"classes": None}
    return {
        "classes": [c if isinstance(c, str | int | float) else str(c) for c in classes.tolist()]
    }


def unpack_classes(manifest: dict[str, Any]) -> np.ndarray | None:
    return manifest["classes"] and class_array(manifest["classes"])
