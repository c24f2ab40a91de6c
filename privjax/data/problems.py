"""Reporting all that is wrong with a table at once."""

import contextlib
from collections.abc import Iterator


class ProblemsError(ValueError):
    """Its arguments are one message for each problem."""

    def __str__(self) -> str:
        if len(self.args) == 1:
            return self.args[0]
        return "\n- ".join([f"there are {len(self.args)} problems:", *self.args])


class Problems(list[str]):
    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """A `ValueError` ends the block, and is kept for `check`."""
        try:
            yield
        except ValueError as error:
            self += error.args if isinstance(error, ProblemsError) else [str(error)]

    def check(self) -> None:
        if self:
            raise ProblemsError(*dict.fromkeys(self))
