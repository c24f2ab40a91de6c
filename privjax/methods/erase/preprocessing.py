"""The frozen stage of `erase`: probes, and the residual that their predictions leave."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from privjax.attacks.probe import Probe
from privjax.data.dataset import Dataset
from privjax.data.rows import blocks
from privjax.data.targets import Ordered, Target
from privjax.kernels.gram import gram
from privjax.losses import SoftLabels
from privjax.methods.erase.networks import Summary
from privjax.methods.method import Constants
from privjax.optimizers import Variables

if TYPE_CHECKING:
    from privjax.methods.erase.validation import Validation

_PROBE = Probe((256,), jitter=0.4, weight_decay=0.1)
_WHITENING = 0.7  # 0 leaves the components' variances as they are, and 1 makes them equal.
_WHITENING_WITHOUT_LABEL = 0.2  # The strong components then carry what a label would.
_MARGIN_WEIGHT = 0.3
_ROWS_PER_PRODUCT = 2**16


def summarise(constants: Constants, x: jax.Array, key: jax.Array) -> Summary:
    label, probabilities, values = _probe(constants, x, key)
    explained = jnp.hstack([label, probabilities]) @ constants["explained"]
    noise, mixing = (jnp.tile(constants[name], (len(x), 1)) for name in ("noise", "mixing"))
    return Summary(label, probabilities, values @ constants["basis"] - explained, noise, mixing)


def fit_summary(validation: "Validation", width: int) -> Constants:
    """The constants of `summarise`, but for the noise and the mixing."""
    dataset, x, rows = validation.dataset, validation.dataset.x, (validation.train, validation.test)

    def fit(target: Target) -> Variables:
        labels, known = SoftLabels.of(target.soft_labels[:1]), tuple(map(target.known, rows))
        return _PROBE.fit(validation.seed, x, labels, [known])[0][0]  # type: ignore[list-item]

    probes: Constants = {
        "private": {f"{i:04}": fit(t) for i, t in enumerate(dataset.private.values())}
    }
    if dataset.label:
        probes["label"] = fit(dataset.label)
        logits = _PROBE.predict(probes["label"], x, np.arange(len(x)))
        probes["temperature"] = np.float32(validation.temperature(logits))
    key = jax.random.key(np.uint32(validation.seed))
    return probes | _fit_basis(dataset, probes, validation.train, width, key)


def with_tails(dataset: Dataset) -> Dataset:
    """Make the two tails of each number or date an attribute of their own."""
    ordered = {name: t for name, t in dataset.private.items() if isinstance(t, Ordered)}
    tails = {f"{name}, in its tails": target.tails for name, target in ordered.items()}
    return dataclasses.replace(dataset, private=dataset.private | tails)


def impute(dataset: Dataset, constants: Constants, train: np.ndarray) -> Dataset:
    """Let the probes guess the missing attribute values, for the game only.

    Otherwise the encoder learns to fool the adversaries on the labelled rows and on no others.
    """
    private = dict(dataset.private)
    for (name, target), probe in zip(private.items(), constants["private"].values(), strict=True):
        if (missing := target.codes < 0).any():
            prior = np.log(target.prior(train))
            logits = (_PROBE.predict(probe, x, np.arange(len(x))) for x in blocks(dataset.x))
            guesses = np.concatenate([(part - prior).argmax(axis=1) for part in logits])
            codes = np.where(missing, guesses, target.codes).astype(np.int32)
            private[name] = dataclasses.replace(target, codes=codes)
    return dataclasses.replace(dataset, private=private)


def _probe(constants: Constants, x: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
    """The predicted label, the attributes' probabilities, and x beside the label's log odds."""
    probes = constants["private"].values()
    probabilities = jnp.hstack([jax.nn.softmax(_PROBE.logits(params, x)) for params in probes])
    if "label" not in constants:
        return x[:, :0], probabilities, x
    logits = _PROBE.logits(constants["label"], x)
    gumbel = jax.random.gumbel(key, logits.shape, mode="low")
    label = jax.nn.one_hot(
        jnp.argmax(logits + constants["temperature"] * gumbel, 1), logits.shape[1]
    )
    others = jax.nn.logsumexp(logits, axis=1, where=label == 0, keepdims=True)
    margin = (logits * label).sum(axis=1, keepdims=True) - others
    return label, probabilities, jnp.hstack([x, _MARGIN_WEIGHT * margin])


def _fit_basis(
    dataset: Dataset, probes: Constants, rows: np.ndarray, width: int, key: jax.Array
) -> Constants:
    """The leading components of what the probes' predictions leave unexplained.

    They are partly whitened: the noise then spares the strong ones without drowning the weak.
    """
    parts = -(-len(rows) // _ROWS_PER_PRODUCT)
    rows = rows[: len(rows) - len(rows) % parts]  # Parts of one size share a compilation.
    designs = (_design(probes, dataset.x, key, part) for part in np.split(rows, parts))
    moments = functools.reduce(np.add, map(gram, designs)) / len(rows)
    classes, attributes = dataset.sizes
    known = classes + sum(attributes)
    cross = moments[:known, known:]
    slopes = np.linalg.pinv(moments[:known, :known], rcond=1e-6, hermitian=True) @ cross
    variance, axes = np.linalg.eigh(moments[known:, known:] - cross.T @ slopes)
    width = int(np.clip((variance > 1e-6 * variance[-1]).sum(), 1, width))
    variance, axes = np.maximum(variance[::-1][:width], 1e-6), axes[:, ::-1][:, :width]
    gain = variance ** (-(_WHITENING if classes else _WHITENING_WITHOUT_LABEL) / 2)
    basis = axes * gain / np.sqrt(np.mean(variance * gain**2))
    return {"basis": basis.astype(np.float32), "explained": (slopes @ basis).astype(np.float32)}


@jax.jit
def _design(probes: Constants, x: jax.Array, key: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.hstack(_probe(probes, x[rows], key))
