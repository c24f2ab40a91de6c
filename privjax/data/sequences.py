"""Rows that are sequences of tokens, and packing them into batches."""

import dataclasses

import numpy as np

from privjax.packing import Layout, Packed, Queue

_COUNTED_WORDS = 512


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Row i is `values[first[i] :][: lengths[i]]`. `values` may be memory-mapped."""

    values: np.ndarray
    first: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | np.ndarray) -> "Sequences":
        return Sequences(self.values, self.first[rows], self.lengths[rows])

    @property
    def on_disk(self) -> bool:
        return isinstance(self.values, np.memmap)

    @property
    def packed_length(self) -> int:
        """A length that every row fits, rounded up so that few shapes are compiled."""
        longest = int(self.lengths.max(initial=1))
        return longest + -longest % 32

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array's, if every row were of the mean length."""
        return len(self), int(self.lengths.sum() // max(len(self), 1) + 1), *self.values.shape[1:]

    def numbered(self) -> "Sequences":
        """The same rows, with each token's place in `values` instead of the token."""
        return Sequences(np.arange(len(self.values), dtype=np.int32), self.first, self.lengths)

    def batches(self, index: np.ndarray, length: int | None = None) -> Packed:
        """One packed batch for each row of `index`, stacked."""
        if not len(self):  # One blank row, so that the encoding of no rows has its width.
            blank = np.zeros((1, *self.values.shape[1:]), self.values.dtype)
            return Sequences(blank, np.zeros(1, int), np.ones(1, int)).batches(0 * index, length)
        length = length or self.packed_length
        lengths, starts = self.lengths[index], np.zeros(index.shape, int)
        for batch, start in zip(lengths, starts, strict=True):
            taken, found = Queue(batch).take(len(batch), length)
            start[taken] = found
        packed_rows = self._packed_rows(index.shape[1], length)
        while packed_rows * length <= starts.max():
            packed_rows += 1 + packed_rows // 4

        batch, shape = np.arange(len(index))[:, None], (len(index), packed_rows, length)
        places, offsets = np.indices(index.shape)[1], starts + batch * packed_rows * length
        sequence, position = Layout.of(places.ravel(), offsets.ravel(), lengths.ravel(), shape)
        first = np.take_along_axis(self.first[index], sequence.reshape(len(index), -1), axis=1)
        values = self.values.take(first.reshape(shape) + position, axis=0)
        ends = np.stack([starts, starts + lengths - 1], axis=2, dtype=np.int32)
        return Packed(np.asarray(values), sequence, ends)

    def pooled(self) -> np.ndarray:
        """A vector for each row: its mean token, or the counts of the commonest words."""
        rows = (self.values[at : at + n] for at, n in zip(self.first, self.lengths, strict=True))
        if self.values.ndim > 1:
            return np.stack([row.astype(np.float32).mean(axis=0) for row in rows])
        counts = (np.bincount(row, minlength=_COUNTED_WORDS)[:_COUNTED_WORDS] for row in rows)
        return np.stack(list(counts), dtype=np.float32)

    def _packed_rows(self, size: int, length: int) -> int:
        """Enough for all but one random batch in many thousands."""
        tokens = size * self.lengths.mean() + 4.5 * size**0.5 * self.lengths.std()
        return min(size, int(np.ceil(tokens / length)))
