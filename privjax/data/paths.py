"""The paths that users give."""

import os
import re
from pathlib import Path

_ADDRESS = re.compile(r"[A-Za-z][\w+.:-]+:[/\\]")  # `Path` leaves one slash; C:/ is a drive.


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder. An address, such as gs://bucket, is refused."""
    if _ADDRESS.match(text := os.fspath(path)):
        raise ValueError(
            f"{text} is an address, and privjax reads and writes only local files. Give a local "
            "path, or one where that storage is mounted."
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
