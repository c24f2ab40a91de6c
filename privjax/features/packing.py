"""Laying sequences end to end in lanes of one length, so that little is padding."""

import bisect
import math
from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    """Which token of which sequence fills each cell. Both have shape (lanes, length).

    Attributes:
      sequence: -1 in an empty cell.
    """

    sequence: np.ndarray
    position: np.ndarray

    @classmethod
    def of(
        cls, sequences: np.ndarray, starts: np.ndarray, lengths: np.ndarray, shape: tuple[int, ...]
    ) -> "Layout":
        """From the cell at which each of the `sequences` starts, counting through the lanes."""

        def spread(values: np.ndarray) -> np.ndarray:
            changes, values = np.zeros(math.prod(shape) + 1, np.int32), values.astype(np.int32)
            np.add.at(changes, starts, values)
            np.subtract.at(changes, starts + lengths, values)
            return changes[:-1].cumsum(dtype=np.int32).reshape(shape)

        sequence = spread(sequences + 1) - 1
        cell = np.arange(sequence.size, dtype=np.int32).reshape(shape)
        return cls(sequence, (cell - spread(starts)) * (sequence >= 0))

    @property
    def starts(self) -> np.ndarray:
        return (self.position == 0) & (self.sequence >= 0)


class Queue:
    """Sequences that wait for a lane. Each takes at least `least` cells."""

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

    def fill(self, lanes: int, length: int) -> Layout:
        """What `take` places, cell by cell."""
        taken, starts = self.take(lanes, length)
        return Layout.of(taken, starts, self._lengths[taken], (lanes, length))

    def take(self, lanes: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Fill each lane in turn, always with the longest waiting sequence that still fits.

        Returns the sequences taken, and their first cells. A lane's choice of sizes is repeated
        while enough of them wait, so the loop is hardly longer for more sequences.
        """
        runs, lane = [], 0
        while lane < lanes and (sizes := self._choose(length)):
            repeats, cell = min(self._repeats(sizes), lanes - lane), lane * length
            for size in sizes:
                self._waiting[size] -= repeats
                runs.append((self._first[size] + self._waiting[size], cell, repeats))
                cell += size
                if not self._waiting[size]:
                    self._sizes.remove(size)
            lane += repeats
        ranks, cells, counts = np.array(runs, int).reshape(-1, 3).T
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return self._order[ranks.repeat(counts) + within], cells.repeat(counts) + within * length

    def _choose(self, free: int) -> list[int]:
        chosen, below = [], len(self._sizes)
        while below := bisect.bisect_right(self._sizes, free, hi=below):
            size = self._sizes[below := below - 1]
            count = min(self._waiting[size], free // size)
            chosen += [size] * count
            free -= size * count
        return chosen

    def _repeats(self, sizes: list[int]) -> int:
        return min(self._waiting[size] // sizes.count(size) for size in sizes)


def power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()
