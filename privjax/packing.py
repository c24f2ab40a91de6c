"""Sequence packing: sequences laid end to end in rows of one length, so that little is padding."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np


class Packed(NamedTuple):
    """A batch of sequences, laid end to end in packed rows.

    Attributes:
      values: shape (rows, length, ...). What padding holds is never used.
      sequence: shape (rows, length): whose token each is, or -1.
      ends: shape (sequences, 2): each one's first and last offset in the flattened rows.
    """

    values: Any
    sequence: Any
    ends: Any


class Layout(NamedTuple):
    """Which token of which sequence stands where. Both have shape (packed rows, length).

    Attributes:
      sequence: -1 for padding.
      position: within the sequence.
    """

    sequence: np.ndarray
    position: np.ndarray

    @classmethod
    def of(
        cls, sequences: np.ndarray, offsets: np.ndarray, lengths: np.ndarray, shape: tuple[int, ...]
    ) -> "Layout":
        """From the offset at which each of the `sequences` starts in the flattened rows."""

        def spread(values: np.ndarray) -> np.ndarray:
            changes, values = np.zeros(math.prod(shape) + 1, np.int32), values.astype(np.int32)
            np.add.at(changes, offsets, values)
            np.subtract.at(changes, offsets + lengths, values)
            return changes[:-1].cumsum(dtype=np.int32).reshape(shape)

        sequence = spread(sequences + 1) - 1
        offset = np.arange(sequence.size, dtype=np.int32).reshape(shape)
        return cls(sequence, (offset - spread(offsets)) * (sequence >= 0))

    @property
    def starts(self) -> np.ndarray:
        return (self.position == 0) & (self.sequence >= 0)


class Queue:
    """Sequences that wait to be packed. Each takes the room of at least `least` tokens."""

    def __init__(self, lengths: np.ndarray, least: int = 1) -> None:
        self._lengths, self._order = lengths, np.argsort(lengths, kind="stable")
        ranked = np.maximum(lengths[self._order], least)
        sizes, firsts, counts = (a.tolist() for a in np.unique(ranked, True, return_counts=True))
        self._sizes = sizes
        self._first, self._waiting = (dict(zip(sizes, a, strict=True)) for a in (firsts, counts))

    def __len__(self) -> int:
        return sum(self._waiting.values())

    @property
    def longest(self) -> int:
        return self._sizes[-1]

    def fill(self, rows: int, length: int) -> Layout:
        """What `take` places, token by token."""
        taken, offsets = self.take(rows, length)
        return Layout.of(taken, offsets, self._lengths[taken], (rows, length))

    def take(self, rows: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Fill each row in turn, always with the longest waiting sequence that still fits.

        Returns the sequences taken, and their offsets. A row's choice of sizes is repeated while
        enough of them wait, so the loop is hardly longer for more sequences.
        """
        runs, row = [], 0
        while row < rows and (sizes := self._choose(length)):
            repeats = min(rows - row, *(self._waiting[n] // sizes.count(n) for n in sizes))
            offset = row * length
            for size in sizes:
                self._waiting[size] -= repeats
                runs.append((self._first[size] + self._waiting[size], offset, repeats))
                offset += size
                if not self._waiting[size]:
                    self._sizes.remove(size)
            row += repeats
        ranks, offsets, counts = np.array(runs, int).reshape(-1, 3).T
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return self._order[ranks.repeat(counts) + within], offsets.repeat(counts) + within * length

    def _choose(self, free: int) -> list[int]:
        chosen, below = [], len(self._sizes)
        while below := bisect.bisect_right(self._sizes, free, hi=below):
            size = self._sizes[below := below - 1]
            count = min(self._waiting[size], free // size)
            chosen += [size] * count
            free -= size * count
        return chosen


def power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()
