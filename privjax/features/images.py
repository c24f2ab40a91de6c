"""Columns of images, as the features of a CNN that is trained on the task."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.images import decode
from privjax.features.featurizer import Embedded, hash_each
from privjax.game import Batch, Game, Players, Weights
from privjax.layers.cnn import Cnn
from privjax.optimizers import adamw
from privjax.training.batches import Batches
from privjax.training.trainer import Trainer

_WIDTHS = {1: 128, 3: 256}  # By channels, as Biswas et al. have for digits and for lesions.
_BATCH, _EPOCHS, _MAX_STEPS = 64, 12, 4000


@dataclasses.dataclass(frozen=True)
class Images(Embedded):
    """The CNN's last hidden layer.

    Attributes:
      centre: each channel's mean.
      hashes_pixels: false in formats 1 and 2, whose noise follows from the features.
    """

    KIND, KEYS = "images", (*Embedded.KEYS, "centre", "hashes_pixels", "params")

    centre: list[float]
    hashes_pixels: bool = True
    params: Any = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(cls, name: str, pixels: np.ndarray, train: np.ndarray) -> "Images":
        centre = pixels[train[:: 1 + len(train) // 4096]].mean(axis=(0, 1, 2)) / 255
        return cls(name, _WIDTHS[len(centre)], centre.tolist())

    @property
    def cnn(self) -> Cnn:
        return Cnn(self.width, tuple(self.centre))

    @property
    def hashes_cells(self) -> bool:
        return self.hashes_pixels

    def fit(self, dataset: Dataset, train: np.ndarray, trainer: Trainer) -> Self:
        pixels, label = dataset.x[self.name], dataset.label
        assert label
        steps = min(50 * max(_EPOCHS * len(train) // _BATCH // 50, 4), _MAX_STEPS)
        game = Game(Players(self.cnn, optimizer=adamw(1e-3), adversary_steps=0), label.size)
        batches = Batches(Batch(pixels, label.codes), label.known(train), _BATCH, trainer.mesh)
        trainer = dataclasses.replace(trainer, name=f"cnn {list(dataset.x).index(self.name)}")
        state = trainer.train(game, Weights.task_only(), batches, range(steps))
        return dataclasses.replace(self, params=jax.device_get(state.encoder.variables))

    def decode(self, values: Any, first_row: int) -> np.ndarray:
        return decode(values, len(self.centre), first_row)

    def embed(self, cells: np.ndarray, unpacked: bool = False) -> np.ndarray:
        starts = range(0, len(cells), _BATCH)
        batches = (cells.take(np.arange(at, at + _BATCH), axis=0, mode="clip") for at in starts)
        features = [_features(self.cnn, self.params, batch) for batch in batches]
        return np.concatenate(features)[: len(cells)]

    def row_hash(self, cells: np.ndarray) -> np.ndarray:
        return hash_each(image.tobytes() for image in cells)


@functools.partial(jax.jit, static_argnums=0)
def _features(cnn: Cnn, params: Any, pixels: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return cnn.apply(params, pixels)
