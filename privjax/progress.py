"""Progress bars, which appear only when asked for and only on a terminal or in a notebook."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(name: str, total: int, shown: bool) -> Any:
    return tqdm(desc=name, total=total, disable=None if shown else True, leave=False)
