"""Laying sequences end to end in lanes of one length, so that little is padding."""

import bisect
from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    """Which token of which sequence fills each cell. Both have shape (lanes, length).

    Attributes:
      sequence: -1 in an empty cell.
    """

    sequence: np.ndarray
    position: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return (self.position == 0) & (self.sequence >= 0)


class Queue:
    """Sequences that wait for a lane. Each takes at least `least` cells."""

    def __init__(self, lengths: np.ndarray, least: int = 1) -> None:
        self._lengths = lengths
        self._order = np.argsort(lengths, kind="stable").tolist()
        self._sizes = np.maximum(lengths[self._order], least).tolist()

    def __len__(self) -> int:
        return len(self._order)

    @property
    def longest(self) -> int:
        return self._sizes[-1]

    def fill(self, lanes: int, length: int) -> Layout:
        """Fill each lane in turn, always with the longest waiting sequence that still fits."""
        taken, starts = [], []
        for lane in range(lanes):
            free = length
            while fitting := bisect.bisect_right(self._sizes, free):
                taken.append(self._order.pop(fitting - 1))
                starts.append((lane + 1) * length - free)
                free -= self._sizes.pop(fitting - 1)
        lengths = self._lengths[taken]
        within = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        cells = np.repeat(np.array(starts, int), lengths) + within
        sequence, position = np.full(lanes * length, -1, np.int32), np.zeros(lanes * length, "i4")
        sequence[cells], position[cells] = np.repeat(taken, lengths), within
        return Layout(sequence.reshape(lanes, length), position.reshape(lanes, length))


def power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()
