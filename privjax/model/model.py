"""What `fit` and `load` return."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from privjax import sharding
from privjax.audits.leak import Verdict
from privjax.audits.report import Report
from privjax.data.dataset import Dataset, Names
from privjax.data.known import class_array
from privjax.data.labels import Output
from privjax.data.output import write_folder
from privjax.data.paths import any_path
from privjax.data.rows import blocks
from privjax.data.scaling import Scaler
from privjax.data.sequences import Sequences
from privjax.features.columns import Numbers
from privjax.features.featurizer import Context, Features, Featurizer
from privjax.features.pipeline import KINDS, Pipeline
from privjax.features.text import Pretrained
from privjax.game import Game, logits, probabilities
from privjax.layers.laplace import Laplace
from privjax.methods.method import Constants, Method, Params
from privjax.methods.recipes import from_recipe
from privjax.model import formats
from privjax.model.carrying import carried, with_columns
from privjax.model.first_erase import first_erase
from privjax.model.ranges import check_ranges
from privjax.release import keyed
from privjax.release.chunks import in_chunks
from privjax.release.secure import laplace_release
from privjax.split import client
from privjax.split.transport import Server


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted encoder and task head.

    Keep it as private as the data: it holds the key to the release's noise, and may hold
    classifiers for the attributes. Hand over only what `transform` returns.

    Attributes:
      classes: the task labels, in the order of `predict_proba`'s columns; None unless the task is
        one column of classes.
      private: the names of the attributes that it was trained to hide.
      report: the audit on held-out rows; None after `fit(audit=False)`.
      gated: the method promises to hide and the report says "leaks", so no encoding is given out
        without `allow_leak=True`.
      outputs: for a numeric target or several targets, how each is read from the head.
      withheld: the columns that held an attribute or a copy of one, which are never carried.
    """

    method: Method
    params: Params
    pipeline: Pipeline
    classes: np.ndarray | None
    private: list[str]
    noise_key: np.ndarray
    report: Report | None = None
    gated: bool = False
    outputs: Sequence[Output] = ()
    withheld: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        method: Method,
        params: Params,
        pipeline: Pipeline,
        dataset: Dataset,
        key: np.ndarray,
    ) -> "Model":
        outputs = dataset.label.outputs if dataset.label else []
        classes = dataset.label.classes if dataset.label and not outputs else None
        known: dict[str, Any] = {"outputs": outputs, "withheld": dataset.withheld}
        return cls(method, params, pipeline, classes, list(dataset.private), key, **known)

    def __getstate__(self) -> dict[str, Any]:
        """A recipe goes by its name, since Flax's layers hold local functions."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        recipe = {"method": self.method.name, "settings": self.method.settings}
        return state | ({"method": recipe} if self.method.name else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(recipe := state["method"], dict):
            vars(self)["method"] = _recipe(recipe, self.params.constants)

    def with_report(self, report: Report) -> "Model":
        gated = self.method.GATED and report.verdict is Verdict.LEAKS
        return dataclasses.replace(self, report=report, gated=gated)

    def check_release(self, allow_leak: bool) -> None:
        """Raise a `ValueError` if this model may give out no encoding."""
        if self.gated and not allow_leak:
            assert self.report
            raise ValueError(
                f"this model's own audit found a leak ({'; '.join(self.report.leaks)}), so it "
                "encodes nothing. Read its report, and pass allow_leak=True (--allow_leak) if you "
                "accept that."
            )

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

    def transform(
        self, x: Any, *, carry: Names = (), progress: bool = False, allow_leak: bool = False
    ) -> Any:
        """Encode rows, as float32. No labels are needed.

        A row always gets the same encoding, unless the model has an `epsilon`: then every call
        draws secure noise afresh. With columns of `x` to `carry`, such as an id, the result is a
        data frame of those and of z0, z1 and so on.

        Raises:
          ValueError: unless `allow_leak` is set, if the model is `gated`, or if many values of a
            column lie outside the range within which the method hides. And if a private column
            is to be carried.
        """
        self.check_release(allow_leak)
        beside = carried(x, carry, [*self.private, *self.withheld])
        z = self.encode(self._read(x, progress, check=not allow_leak))
        return with_columns(z, beside, x) if beside else z

    def apply(self, x: jax.typing.ArrayLike, *, allow_leak: bool = False) -> jax.Array:
        """`transform` of a matrix of numbers as a pure function, for `jit`, `vmap` and `grad`.

        It does not check the values, and works in float32 unless JAX has 64 bits enabled.
        """
        sharding.check_not_forked()
        self.check_release(allow_leak)
        if self.epsilon is not None:
            raise ValueError("a differentially private release needs secure noise; use transform")
        if not all(type(column) is Numbers for column in self.columns):
            raise ValueError("apply takes only numbers, and this model reads other columns too")
        x, numbers = jnp.asarray(x), Numbers.joined("x", self.columns)
        if x.shape[-1:] != (width := numbers.inputs,):
            raise ValueError(f"x has shape {x.shape}, but the model takes {width} features")
        rows = self.pipeline.scale(
            numbers.completed(x.reshape(-1, width).astype(jnp.promote_types(x.dtype, "f4")))
        )
        hashes = jnp.zeros((len(rows), 2), jnp.uint32)
        arrays = self.params, self.noise_key, self.pipeline.hashed
        z = _release(self.method.unweighted, "encoding", *arrays, rows[:, None], hashes)
        z = self._restore(z)
        return z.reshape(*x.shape[:-1], z.shape[1])

    def encode(self, features: Features) -> np.ndarray:
        """The encoding of rows that have been read already. It is for audits, and has no gate."""
        return self._map(self._restore, features, "encoding")

    def predict_proba(
        self, x: Any, *, server: Server | str | None = None, allow_leak: bool = False
    ) -> Any:
        """The probability of each of `classes`, from the encoding alone.

        For several targets it is a list of such matrices. A `server` is sent the encoding, so
        `allow_leak` then applies as in `transform`.
        """
        if any(output.classes is None for output in self.outputs):
            raise ValueError("a numeric target has no probabilities; use predict")
        if self.outputs:
            return [softmax(part, axis=1) for part in self._logits(x, server)]
        self.check_release(allow_leak or not server)
        if self.classes is None:
            raise ValueError("this model was fitted without a label, so it predicts nothing")
        features, head = self._read(x, check=bool(server) and not allow_leak), self.params.head
        if server:
            return client.predict(server, self.classes, self._map(np.asarray, features))
        return self._map(lambda z: np.asarray(probabilities(self._game, head, z)), features)

    def predict(
        self, x: Any, *, server: Server | str | None = None, allow_leak: bool = False
    ) -> np.ndarray:
        """The likeliest of the labels that `fit` was given, or the expected number.

        Several targets are a column each.
        """
        if not self.outputs:
            chances = self.predict_proba(x, server=server, allow_leak=allow_leak)
            return np.asarray(self.classes)[chances.argmax(axis=1)]
        parts = list(map(Output.predictions, self.outputs, self._logits(x, server)))
        if len({part.dtype.kind for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)

    def selection(self, features: Features) -> dict[str, float]:
        """Each feature's mean mask weight, largest first; empty if the encoder has no mask."""
        release = functools.partial(_release, self.method.unweighted, "selection", *self._arrays)
        x, hashes = features.x, features.row_hash
        row = np.zeros((1, 1, x.shape[1]), np.float32)
        if isinstance(x, Sequences) or not jax.eval_shape(release, row, hashes[:1]).size:
            return {}
        masks = in_chunks(lambda *a: np.asarray(release(*a)), x, hashes, self.pipeline.scale)
        means = masks.mean(axis=0)
        names = [name for column in self.columns for name in column.feature_names()]
        return {names[index]: float(means[index]) for index in np.argsort(-means)}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, and its report if it has one, into the folder `path`."""
        columns, scaler = [column.state() for column in self.columns], self.pipeline.scaler
        arrays = {
            "constants": self.params.constants,
            "encoder": self.params.encoder,
            "head": self.params.head,
            "noise_key": self.noise_key,
            "scaler": {"centre": scaler.centre, "spread": scaler.spread} if scaler else {},
            "columns": {
                str(index): each.pop("params", None) or {} for index, each in enumerate(columns)
            },
        }
        manifest = {
            "method": self.method.name,
            "settings": self.method.settings,
            "epsilon": self.epsilon,
            "columns": columns,
            "classes": _as_json(self.classes),
            "outputs": [
                each._asdict() | {"classes": _as_json(each.classes)} for each in self.outputs
            ],
            "withheld": list(self.withheld),
            "private": self.private,
            "report": self.report and self.report.to_dict(),
            "gated": self.gated,
        }
        reports = self.report.files() if self.report else dict.fromkeys(Report.FILES)
        files = formats.write(formats.Saved(manifest, arrays))
        write_folder(any_path(path), files | reports, overwrite, private=True)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.method.settings.items())
        return f"<privjax.Model {self.method.name or 'custom'}({settings}) hiding {self.private}>"

    @functools.cached_property
    def _game(self) -> Game:
        return self.method.game(self.params.classes)

    @functools.cached_property
    def _arrays(self) -> tuple[Params, jax.Array, jax.Array]:
        return sharding.place(
            (self.params, self.noise_key, self.pipeline.hashed), sharding.local_mesh()
        )

    def _read(self, x: Any, progress: bool = False, check: bool = False) -> Features:
        sharding.check_not_forked()
        # Under differential privacy a row must not show in the other rows' encodings either.
        features = self.pipeline.read(x, Context(progress, unpacked=self.epsilon is not None))
        if check and (limits := self.method.limits(self.params.constants)):
            check_ranges(self.pipeline, features, *limits)
        return features

    def _logits(self, x: Any, server: Server | str | None) -> list[np.ndarray]:
        """For each of the `outputs`."""
        if server:
            raise ValueError("a server predicts only one column of classes")
        head, ends = self.params.head, np.cumsum([output.size for output in self.outputs])
        values = self._map(lambda z: np.asarray(logits(self._game, head, z)), self._read(x))
        return np.split(values, ends[:-1], axis=1)

    def _restore(self, z: Any) -> Any:
        return self.pipeline.restore(z) if self.pipeline.scaler and self.method.keeps_space else z

    def _map(
        self, finish: Callable[[np.ndarray], np.ndarray], features: Features, output: str = "z"
    ) -> np.ndarray:
        def encode(*chunk: Any) -> np.ndarray:
            z = np.asarray(_release(self.method.unweighted, output, *self._arrays, *chunk))
            with np.errstate(over="ignore"):
                return finish(z if self.epsilon is None else laplace_release(z, self.epsilon))

        result = in_chunks(encode, features.x, features.row_hash, self.pipeline.scale)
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
    manifest, arrays = formats.read(any_path(path))
    if manifest["method"] is not None:
        method = _recipe(manifest, arrays.get("constants", {}))
    elif method is None:
        raise ValueError(f"{path} holds a method built by hand; pass it as load(path, method=...)")
    columns: list[Featurizer] = []
    for index, state in enumerate(manifest["columns"]):
        params = arrays.get("columns", {}).get(str(index))
        column = KINDS[state["kind"]].from_state(state | {"params": params})
        if isinstance(column, Pretrained):
            column = dataclasses.replace(column, model=str(text_model or column.model))
            column.load()
        columns.append(column)
    scaler = arrays.get("scaler")
    return Model(
        method=method,
        params=Params(*(arrays.get(part, {}) for part in ("constants", "encoder", "head"))),
        pipeline=Pipeline(columns, scaler and Scaler(scaler["centre"], scaler["spread"])),
        classes=manifest["classes"] and class_array(manifest["classes"]),
        private=manifest["private"],
        noise_key=arrays["noise_key"],
        report=manifest["report"] and Report.from_dict(manifest["report"]),
        gated=manifest.get("gated", False),
        outputs=[
            Output(**each | {"classes": each["classes"] and class_array(each["classes"])})
            for each in manifest.get("outputs", ())
        ],
        withheld=manifest.get("withheld", ()),
    )


def _recipe(manifest: dict[str, Any], constants: Constants) -> Method:
    return first_erase(manifest, constants) or from_recipe(manifest["method"], manifest["settings"])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _release(method: Method, output: str, params: Params, *rows: Any) -> jax.Array:
    """Each row's "encoding", the "z" that the head reads, or what was sown under another name.

    No row affects another. A `Laplace` encoder gives its bounded values, to which the caller must
    add secure noise. The `rows` are as `keyed.by_row` takes them.
    """
    part = "bounded" if isinstance(method.players.encoder, Laplace) else None

    def encode(row: Any, noise: keyed.RowNoise) -> jax.Array:
        z, sown = method.release(params, row, noise, method=part, mutable="intermediates")
        outputs = sown.get("intermediates", {}) | {"z": (z,)}
        outputs["encoding"] = (method.postprocess(params.constants, z),)
        return outputs[output][0][0] if output in outputs else z[0, :0]

    return keyed.by_row(encode, *rows)


def _as_json(classes: np.ndarray | None) -> list[Any] | None:
    """Classes that JSON has no type for, such as dates, are kept as their text."""
    if classes is None:
        return None
    return [name if isinstance(name, str | int | float) else str(name) for name in classes.tolist()]
