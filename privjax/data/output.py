"""Writing results so that a failure leaves nothing half-written and nothing is lost."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from privjax.data.paths import is_remote

_PENDING = ".pending-"


def check_free(paths: Iterable[Path], overwrite: bool, inputs: Collection[Path] = ()) -> None:
    """Raise unless every one of `paths` can be written as a file. Call it before long work."""
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder; a file was to be written there")
        if path.exists() and any(_is_same(path, each) for each in inputs):
            raise FileExistsError(f"{path} exists and is an input. Choose another place.")
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} exists. Choose another place, or pass --overwrite (overwrite=True)."
            )
        if not (is_remote(path) or (parent := _nearest_existing(path.parent)).is_dir()):
            raise NotADirectoryError(f"{parent} is a file; a folder is needed there")


def write_folder(
    folder: Path, files: Mapping[str, bytes | None], overwrite: bool, private: bool = False
) -> None:
    """Put `files` into `folder` once all are complete. None removes a file that is out of date.

    Each waits under its `pending` name, and they are renamed in order. So whoever finds the first
    one, and in it the hash of another, can find that other even after a kill.
    """
    check_free((folder / name for name in files), overwrite)
    if private and not is_remote(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    waiting = {}
    try:
        for name, content in files.items():
            if content is not None:
                path = pending(folder / name, hashlib.sha256(content).hexdigest())
                needed = path.exists()  # By the files that a killed write has left.
                with staged(path, private, shown=folder / name) as place:
                    place.write_bytes(content)
                waiting[name] = path, needed
    except OSError:
        for path, needed in waiting.values():
            if not needed:
                path.unlink()
        raise
    for name in files:
        if name in waiting:
            _rename(waiting[name][0], folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    for name in files:
        for left in folder.glob(f"{_PENDING}*-{name}"):
            left.unlink()


def pending(path: Path, sha256: str) -> Path:
    return path.with_name(f"{_PENDING}{sha256[:16]}-{path.name}")


@contextlib.contextmanager
def staged(path: Path, private: bool = False, shown: Path | None = None) -> Iterator[Path]:
    """A local, temporary path that becomes `path` if the block succeeds.

    A `private` file is readable by its owner only. Errors name it as `shown`.
    """
    near = None if is_remote(path) else _nearest_existing(path.parent)
    try:
        with tempfile.TemporaryDirectory(prefix=".privjax-", dir=near) as folder:
            yield (place := Path(folder, path.name))
            if is_remote(path):
                path.fs.put_file(str(place), path.path)  # type: ignore[attr-defined]
                return
            with place.open("r+b") as file:
                os.fsync(file.fileno())
            if private:
                place.chmod(0o600)
            path.parent.mkdir(parents=True, exist_ok=True)
            place.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {shown or path}: {error.strerror or error}") from None


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode()


def to_csv(frame: pd.DataFrame) -> bytes:
    return frame.map(inert).rename(columns=inert).to_csv(index=False).encode()


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if runs else cell


def _rename(source: Any, target: Any) -> None:
    if is_remote(source):
        source.fs.mv(source.path, target.path)
    else:
        source.replace(target)


def _is_same(first: Path, second: Path) -> bool:
    if is_remote(first) or is_remote(second):
        return str(first) == str(second)
    return second.exists() and first.samefile(second)


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())
