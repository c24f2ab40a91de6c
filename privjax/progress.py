"""Progress bars, which appear only when asked for and only on a terminal or in a notebook."""

from typing import Any

from tqdm.auto import tqdm


class Bar(tqdm):
    def __init__(self, *arguments: Any, shown: bool = True, **options: Any) -> None:
        super().__init__(
            *arguments, **options | {"disable": None if shown else True, "leave": False}
        )


def progress_bar(name: str, total: int, shown: bool) -> Bar:
    return Bar(desc=name, total=total, shown=shown)
