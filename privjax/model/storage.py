"""The saved format: model.json for what is readable, arrays.npz for the rest, and no pickle."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from privjax.data.output import to_json

FORMAT = 1
MANIFEST, ARRAYS = FILES = ("model.json", "arrays.npz")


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
