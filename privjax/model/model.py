"""What `fit` and `load` return."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax.audits.report import Report
from privjax.data.output import write_folder
from privjax.data.targets import class_array
from privjax.features.columns import Column, to_matrix
from privjax.features.scaling import Scaler
from privjax.game import Game, Params
from privjax.methods.method import Fitted, Method, from_recipe
from privjax.model import storage
from privjax.model.release import in_chunks, release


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
    columns: list[Column]
    classes: np.ndarray | None
    private: list[str]
    scaler: Scaler
    fitted: Fitted
    secret: np.ndarray
    report: Report | None = None

    def transform(self, x: Any) -> np.ndarray:
        """Encode rows, as float32. A row always gets the same encoding; no labels are needed."""
        return self.encode(to_matrix(self.columns, x))

    def encode(self, matrix: np.ndarray) -> np.ndarray:
        """`transform`, for features that are a checked matrix already."""
        restore = self.scaler.invert if self.method.keeps_space else np.asarray
        return self._map(lambda z: restore(np.asarray(z)), matrix)

    def predict_proba(self, x: Any) -> np.ndarray:
        """The probability of each of `classes`, predicted from the encoding alone."""
        if self.classes is None:
            raise ValueError("this model was fitted without a label, so it predicts nothing")
        game = self.method.game(len(self.classes))
        matrix = to_matrix(self.columns, x)
        return self._map(lambda z: np.asarray(_probabilities(game, self.fitted.head, z)), matrix)

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest label of each row, as one of the values that `fit` was given."""
        return np.asarray(self.classes)[self.predict_proba(x).argmax(axis=1)]

    def selection(self, matrix: np.ndarray) -> dict[str, float]:
        """Each feature's mean mask weight, largest first; empty if the encoder has no mask."""
        if "selection" not in jax.eval_shape(lambda: self._release(matrix[:1])[1]):
            return {}
        weights = in_chunks(
            lambda rows: np.asarray(self._release(rows)[1]["selection"][0][:, 0]), matrix
        )
        names = [name for column in self.columns for name in column.feature_names]
        means = weights.mean(axis=0)
        return {names[index]: float(means[index]) for index in np.argsort(-means)}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, and its report if it has one, into the folder `path`."""
        manifest = {
            "method": self.method.name,
            "settings": self.method.settings,
            "columns": [dataclasses.asdict(column) for column in self.columns],
            "classes": None if self.classes is None else self.classes.tolist(),
            "private": self.private,
            "report": self.report and self.report.to_dict(),
        }
        arrays = self.fitted._asdict() | {"scaler": self.scaler._asdict(), "secret": self.secret}
        reports = self.report.files() if self.report else dict.fromkeys(Report.FILES)
        write_folder(Path(path), storage.pack(manifest, arrays) | reports, overwrite)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.method.settings.items())
        return f"<privjax.Model {self.method.name or 'custom'}({settings}) hiding {self.private}>"

    def _release(self, rows: np.ndarray) -> tuple[jax.Array, Any]:
        method, x = self.method, self.scaler.apply(rows)
        return release(method.front, method.players, self.fitted, self.secret, x)

    def _map(self, finish: Callable[[jax.Array], np.ndarray], matrix: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            result = in_chunks(lambda rows: finish(self._release(rows)[0]), matrix)
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise ValueError(
                f"row {finite.argmin()} (counting from 0) is too far outside the training data to "
                "be encoded"
            )
        return result


def load(path: str | Path, *, method: Method | None = None) -> Model:
    """Open a saved model. No code is read from it, so one built by hand needs its `method`."""
    manifest, arrays = storage.unpack(Path(path))
    if manifest["method"] is not None:
        method = from_recipe(manifest["method"], manifest["settings"])
    elif method is None:
        raise ValueError(f"{path} holds a method built by hand; pass it as load(path, method=...)")
    return Model(
        method=method,
        columns=[Column(**column) for column in manifest["columns"]],
        classes=manifest["classes"] and class_array(manifest["classes"]),
        private=manifest["private"],
        scaler=Scaler(**arrays["scaler"]),
        fitted=Fitted(*(arrays.get(part, {}) for part in Fitted._fields)),
        secret=arrays["secret"],
        report=manifest["report"] and Report.from_dict(manifest["report"]),
    )


@functools.partial(jax.jit, static_argnums=0)
def _probabilities(game: Game, params: Params, z: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.asarray(game.head.apply(params, z)))
