"""What `fit` and `load` return."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax import sharding
from privjax.audits.report import Report
from privjax.data.dataset import Dataset
from privjax.data.output import write_folder
from privjax.data.paths import local_path
from privjax.data.rows import blocks
from privjax.data.scaling import Scaler
from privjax.features.featurizer import Context, Features, Featurizer
from privjax.features.pipeline import Pipeline
from privjax.features.text import Pretrained
from privjax.game import Game, probabilities
from privjax.layers.laplace import Laplace
from privjax.methods.method import Method, Params
from privjax.methods.recipes import from_recipe
from privjax.model import storage
from privjax.model.release import Chunk, in_chunks, release
from privjax.model.secure import laplace_release
from privjax.split import client
from privjax.split.transport import Server


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted encoder and task head.

    Keep it as private as the data: it holds the key to the release's noise, and may hold
    classifiers for the attributes. Hand over only what `transform` returns.

    Attributes:
      classes: the task labels, in the order of `predict_proba`'s columns; None without a task.
      private: the names of the attributes that it was trained to hide.
      report: the audit on held-out rows; None after `fit(audit=False)`.
    """

    method: Method
    params: Params
    pipeline: Pipeline
    classes: np.ndarray | None
    private: list[str]
    secret: np.ndarray
    report: Report | None = None

    @classmethod
    def of(
        cls,
        method: Method,
        params: Params,
        pipeline: Pipeline,
        dataset: Dataset,
        secret: np.ndarray,
    ) -> "Model":
        classes = None if dataset.label is None else dataset.label.classes
        return cls(method, params, pipeline, classes, list(dataset.private), secret)

    @property
    def columns(self) -> list[Featurizer]:
        """The columns of x that it reads."""
        return self.pipeline.columns

    @functools.cached_property
    def epsilon(self) -> float | None:
        """The local differential privacy of one release of one row, if the method gives any.

        Releases add up, and `predict` makes one too. It does not cover the training rows, of which
        the encoder itself may tell.
        """
        if not isinstance(encoder := self._game.players.encoder, Laplace):
            return None
        return min(float(encoder.apply(self.params.encoder, method="epsilon")), encoder.cap)  # type: ignore[arg-type]

    def transform(self, x: Any, *, progress: bool = False) -> np.ndarray:
        """Encode rows, as float32. No labels are needed.

        A row always gets the same encoding, unless the model has an `epsilon`: then every call
        draws secure noise afresh.
        """
        return self.encode(self._read(x, progress))

    def encode(self, features: Features) -> np.ndarray:
        """`transform`, for rows that have been read already."""
        restore = (
            self.pipeline.scaler.invert
            if self.pipeline.scaler and self.method.keeps_space
            else np.asarray
        )
        return self._map(restore, features)

    def predict_proba(self, x: Any, *, server: Server | str | None = None) -> np.ndarray:
        """The probability of each of `classes`, from the encoding alone; by `server` if given."""
        if self.classes is None:
            raise ValueError("this model was fitted without a label, so it predicts nothing")
        features, head = self._read(x), self.params.head
        if server:
            return client.predict(server, self.classes, self._map(np.asarray, features))
        return self._map(lambda z: np.asarray(probabilities(self._game, head, z)), features)

    def predict(self, x: Any, *, server: Server | str | None = None) -> np.ndarray:
        """The likeliest label of each row, as one of the values that `fit` was given."""
        return np.asarray(self.classes)[self.predict_proba(x, server=server).argmax(axis=1)]

    def selection(self, features: Features) -> dict[str, float]:
        """Each feature's mean mask weight, largest first; empty if the encoder has no mask."""

        def weights(chunk: Chunk) -> np.ndarray:
            sown = self._release(chunk)[1]
            return (
                np.asarray(sown["selection"][0][:, 0])
                if "selection" in sown
                else chunk.marks[:, :0]
            )

        if not in_chunks(weights, features[np.arange(1)], self.pipeline.scale).size:
            return {}
        means = in_chunks(weights, features, self.pipeline.scale).mean(axis=0)
        names = [name for column in self.columns for name in column.feature_names()]
        return {names[index]: float(means[index]) for index in np.argsort(-means)}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, and its report if it has one, into the folder `path`."""
        columns, networks = storage.pack_columns(self.columns)
        manifest = {
            "method": self.method.name,
            "settings": self.method.settings,
            "epsilon": self.epsilon,
            "columns": columns,
            **storage.pack_classes(self.classes),
            "private": self.private,
            "report": self.report and self.report.to_dict(),
        }
        arrays = self.params._asdict() | {"secret": self.secret, "columns": networks}
        arrays["scaler"] = self.pipeline.scaler._asdict() if self.pipeline.scaler else {}
        reports = self.report.files() if self.report else dict.fromkeys(Report.FILES)
        write_folder(local_path(path), storage.pack(manifest, arrays) | reports, overwrite)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.method.settings.items())
        return f"<privjax.Model {self.method.name or 'custom'}({settings}) hiding {self.private}>"

    @functools.cached_property
    def _game(self) -> Game:
        return self.method.game(0 if self.classes is None else len(self.classes))

    @functools.cached_property
    def _arrays(self) -> tuple[Params, jax.Array, jax.Array]:
        return sharding.place(
            (self.params, self.secret, self.pipeline.hashed), sharding.local_mesh()
        )

    def _read(self, x: Any, progress: bool = False) -> Features:
        # Under differential privacy a row must not show in the other rows' encodings either.
        return self.pipeline.read(x, Context(progress, unpacked=self.epsilon is not None))

    def _release(self, chunk: Chunk) -> tuple[jax.Array, Any]:
        return release(self.method.unweighted, *self._arrays, chunk)

    def _map(self, finish: Callable[[np.ndarray], np.ndarray], features: Features) -> np.ndarray:
        def encode(chunk: Chunk) -> np.ndarray:
            z = np.asarray(self._release(chunk)[0])
            with np.errstate(over="ignore"):
                return finish(z if self.epsilon is None else laplace_release(z, self.epsilon))

        result = in_chunks(encode, features, self.pipeline.scale)
        finite = [np.isfinite(block).all(axis=1) for block in blocks(result)]
        if not all(part.all() for part in finite):
            raise ValueError(
                f"row {np.concatenate(finite).argmin()} (counting from 0) is too far outside the "
                "training data to be encoded"
            )
        return result


def load(
    path: str | Path, *, method: Method | None = None, text_model: str | Path | None = None
) -> Model:
    """Open a saved model.

    Args:
      method: needed for a method built by hand, since no code is read from the folder.
      text_model: where the text model is now, if it has moved. Its fingerprint must match.
    """
    manifest, arrays = storage.unpack(local_path(path))
    if manifest["method"] is not None:
        method = from_recipe(manifest["method"], manifest["settings"])
    elif method is None:
        raise ValueError(f"{path} holds a method built by hand; pass it as load(path, method=...)")
    columns = storage.unpack_columns(manifest["columns"], arrays.get("columns", {}))
    for index, column in enumerate(columns):
        if isinstance(column, Pretrained):
            columns[index] = moved = dataclasses.replace(
                column, model=str(text_model or column.model)
            )
            moved.load()
    return Model(
        method=method,
        pipeline=Pipeline(columns, Scaler(**arrays["scaler"]) if "scaler" in arrays else None),
        classes=storage.unpack_classes(manifest),
        private=manifest["private"],
        params=Params(*(arrays.get(part, {}) for part in Params._fields)),
        secret=arrays["secret"],
        report=manifest["report"] and Report.from_dict(manifest["report"]),
    )
