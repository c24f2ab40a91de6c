"""What every kind of column does: learn from the training rows, give features, and be saved."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy, Matrix, allocate, take
from privjax.data.sequences import Sequences
from privjax.data.table import rows_of
from privjax.progress import progress_bar
from privjax.training.trainer import Trainer

_EMBEDDED_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Features:
    """Rows of features.

    Attributes:
      row_hash: two words per row that stand for its texts and images. A network's last digits
        depend on the batch and the device, so a release's noise is fixed by these instead.
    """

    x: Matrix | Sequences
    row_hash: np.ndarray

    @classmethod
    def unhashed(cls, x: Matrix) -> "Features":
        return cls(x, np.broadcast_to(np.uint32(0), (len(x), 2)))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(take(self.x, rows), self.row_hash[rows])

    def vectors(self) -> np.ndarray:
        """In memory, as the audit's control."""
        return self.x.pooled() if isinstance(self.x, Sequences) else self.x[:]


class Context(NamedTuple):
    """How a column is read.

    Attributes:
      cached: `(name, compute) -> the result`, which may come from a checkpoint.
      unpacked: no row may affect even the rounding of another.
    """

    progress: bool = False
    cached: Callable[[Any, Callable[[], Any]], Any] = lambda name, compute: compute()
    unpacked: bool = False


@dataclasses.dataclass(frozen=True)
class Featurizer(abc.ABC):
    """One column of x, which gives `width` features."""

    KIND: ClassVar[str]
    """Its name in a saved model."""
    KEYS: ClassVar[tuple[str, ...]] = ("name", "width")
    """What a saved model calls each field, in order. The one called "params" holds arrays."""

    name: str
    width: int

    @property
    def hashes_cells(self) -> bool:
        """Whether it gives a `row_hash`. Otherwise its features are hashed, once rounded."""
        return False

    @property
    def description(self) -> str:
        """How it reads its cells, for people."""
        return self.KIND

    @property
    def indicators(self) -> np.ndarray:
        """Which features only say that another is missing."""
        return np.zeros(self.width, bool)

    def fit(self, dataset: Dataset, train: np.ndarray, trainer: Trainer) -> Self:
        """This column, with whatever network it needs trained on the rows `train`."""
        return self

    @abc.abstractmethod
    def transform(self, values: Any, context: Context) -> Features:
        """Each cell's features, which must depend on no other cell."""

    def feature_names(self) -> list[str]:
        return [self.name] if self.width == 1 else [f"{self.name}[{i}]" for i in range(self.width)]

    def state(self) -> dict[str, Any]:
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return {"kind": self.KIND, **dict(zip(self.KEYS, values, strict=True))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(*(state[key] for key in cls.KEYS))


class Embedded(Featurizer):
    """A column that goes through a network, once, in blocks that a checkpoint can keep."""

    @abc.abstractmethod
    def decode(self, values: Any, first_row: int) -> Any:
        """Some cells, in the form that `embed` and `row_hash` take."""

    @abc.abstractmethod
    def embed(self, cells: Any, unpacked: bool = False) -> np.ndarray: ...

    @abc.abstractmethod
    def row_hash(self, cells: Any) -> np.ndarray: ...

    def transform(self, values: Any, context: Context) -> Features:
        x = allocate((len(values), self.width), np.float32)
        row_hash = np.empty((len(values), 2), np.uint32)
        with progress_bar(f"read {self.name}", len(values), context.progress) as bar:
            for start in range(0, len(values), _EMBEDDED_ROWS):
                rows = slice(start, start + _EMBEDDED_ROWS)
                cells = self.decode(rows_of(values, rows), start)
                embed = functools.partial(self.embed, cells, context.unpacked)
                x[rows], row_hash[rows] = context.cached(start, embed), self.row_hash(cells)
                bar.update(len(cells))
        return Features(Lazy(np.asarray(x).__getitem__, x.shape), row_hash)


def hash_each(contents: Iterable[bytes]) -> np.ndarray:
    """Two 32-bit words for each."""
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u4").reshape(-1, 2)
