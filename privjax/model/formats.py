"""The saved format: model.json for what is readable, arrays.npz for the rest, and no pickle.

`Saved` is the schema of the current format. Each older one has a reader that gives the next.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from privjax.data.output import pending, to_json

FORMAT = 3
MANIFEST, ARRAYS = FILES = ("model.json", "arrays.npz")


class Saved(NamedTuple):
    """What a model's folder holds.

    Attributes:
      manifest: "method" and "settings", a recipe's name or null and its arguments; "columns", a
        `Featurizer.state` each; "classes"; "private"; "epsilon"; "report"; and, unless they are
        false or empty, "gated", "outputs" and "withheld".
      arrays: "constants", "encoder" and "head", nested as Flax names them; "noise_key"; "scaler",
        with "centre" and "spread"; and "columns", the weights of any column by its index.
    """

    manifest: dict[str, Any]
    arrays: dict[str, Any]


def write(saved: Saved) -> dict[str, bytes]:
    """The files by name. The manifest gains the format and a hash of each file."""
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **flatten_dict(saved.arrays, sep="/"))
    manifest = {"format": FORMAT, "sha256": _sha256(buffer.getvalue())} | saved.manifest
    checksum = {"checksum": _sha256(to_json(manifest))}
    return {MANIFEST: to_json(checksum | manifest), ARRAYS: buffer.getvalue()}


def read(folder: Path) -> Saved:
    """A model of any released format, in the current one."""
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved model: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer, checksum = manifest["format"] > FORMAT, manifest.pop("checksum", None)
        # It covers the values and not the bytes, so other line ends and indents do no harm.
        expected = None if manifest["format"] in _READERS else _sha256(to_json(manifest))
        if not newer and checksum != expected:
            raise ValueError("it does not match its checksum")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error}") from None
    if newer:
        raise ValueError(
            f"{folder} has format {manifest['format']}, and this privjax reads up to {FORMAT}; "
            "upgrade privjax"
        )
    # A save that was killed between its two renames has left the arrays under another name.
    waiting = pending(folder / ARRAYS, str(manifest.get("sha256")))
    content = (waiting if waiting.exists() else folder / ARRAYS).read_bytes()
    if _sha256(content) != manifest.get("sha256"):
        raise ValueError(f"{folder / ARRAYS} is damaged, or belongs to another model")
    saved = Saved(manifest, unflatten_dict(dict(np.load(io.BytesIO(content))), sep="/"))
    for number in range(manifest["format"], FORMAT):
        saved = _READERS[number](*saved)
    return saved


def _read_format_1(manifest: dict[str, Any], arrays: dict[str, Any]) -> Saved:
    """It had only plain columns, and no differential privacy."""
    columns = [column | {"kind": "column"} for column in manifest["columns"]]
    return Saved(manifest | {"columns": columns, "epsilon": None}, arrays)


def _read_format_2(manifest: dict[str, Any], arrays: dict[str, Any]) -> Saved:
    """Numbers and categories were one kind, and an image's features fixed its noise."""

    def column(old: dict[str, Any]) -> dict[str, Any]:
        plain = {"kind": "numbers" if old.get("categories") is None else "categories"}
        changes = {"column": plain, "words": {"width": 1}, "images": {"hashes_pixels": False}}
        return old | changes.get(old["kind"], {})  # type: ignore[operator]

    arrays = {"noise_key" if name == "secret" else name: part for name, part in arrays.items()}
    return Saved(manifest | {"columns": list(map(column, manifest["columns"]))}, arrays)


_READERS = {1: _read_format_1, 2: _read_format_2}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
