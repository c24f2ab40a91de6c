"""Writing results so that a failure leaves nothing half-written and nothing is lost."""

import contextlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd


def check_free(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise unless every one of `paths` can be written as a file. Call it before long work."""
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder; a file was to be written there")
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} exists. Choose another place, or pass --overwrite (overwrite=True)."
            )
        if not (parent := _nearest_existing(path.parent)).is_dir():
            raise NotADirectoryError(f"{parent} is a file; a folder is needed there")


def write_folder(folder: Path, files: Mapping[str, bytes | None], overwrite: bool) -> None:
    """Put `files` into `folder` once all are complete. None removes a file that is out of date."""
    check_free((folder / name for name in files), overwrite)
    with contextlib.ExitStack() as stack:
        for name, content in files.items():
            if content is not None:
                stack.enter_context(staged(folder / name)).write_bytes(content)
    for name, content in files.items():
        if content is None:
            (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary path that is renamed to `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(prefix=".privjax-", dir=_nearest_existing(path.parent)) as tmp:
        yield Path(tmp, path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(tmp, path.name).replace(path)


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode()


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return (
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
            else cell
        )

    return frame.map(inert).rename(columns=inert).to_csv(index=False).encode()


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())
