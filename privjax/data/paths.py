"""The paths and addresses that users give."""

import os
import re
from pathlib import Path
from typing import Any

_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+):[/\\]+")  # `Path` leaves one slash; C:/ is a drive.
_STORES = ("gs", "gcs", "s3", "memory")


def any_path(path: Any) -> Path:
    """`local_path`, or for an address in a bucket an object with the same methods."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    if (address := _ADDRESS.match(text)) is None:
        return local_path(path)
    if address[1] not in _STORES:
        raise ValueError(f"{text} is an address, and not one of gs:// or s3://")
    from upath import UPath

    return UPath(f"{address[1]}://{text[address.end() :]}")  # type: ignore[return-value]


def is_remote(path: Any) -> bool:
    return not isinstance(path, Path)


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder. An address, such as gs://bucket, is refused."""
    if _ADDRESS.match(text := os.fspath(path)):
        raise ValueError(
            f"{text} is an address, and only data, models, checkpoints and results can be at one. "
            "Give a local path, or one where that storage is mounted."
        )
    if not text.startswith("~"):
        # `Path` drops the dot of ./~ and ./gs:/, after which they would be read anew.
        reads_otherwise = str(Path(text)).startswith("~") or _ADDRESS.match(str(Path(text)))
        return Path(text).absolute() if reads_otherwise else Path(text)
    try:
        return Path(text).expanduser()
    except RuntimeError:
        if len(Path(text).parts) > 1:
            raise ValueError(f"{text} names no user's home folder") from None
        return Path(text)


def files_at(path: Path) -> list[Path]:
    """A file, the Parquet parts under a folder, or what a pattern matches, in natural order."""
    if path.is_file():
        return [path]
    if path.is_dir():
        root, found = path, [*path.rglob("*.parquet"), *path.rglob("*.pq")]
    else:
        root = next(p for p in path.parents if not re.search(r"[*?[]", str(p)))
        found = list(root.glob(str(path.relative_to(root))))

    def natural(file: Path) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(file))]

    # Spark and Delta keep their own files under names that start with _ or a dot.
    found = [f for f in found if not any(p[0] in "._" for p in f.relative_to(root).parts)]
    if not (files := sorted((file for file in found if file.is_file()), key=natural)):
        what = "Parquet part in" if path.is_dir() else "file"
        raise FileNotFoundError(f"there is no {what} {path}")
    return files
