"""The classifiers that tell `erase` each row's label, and the chances of its attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax

from privjax.attacks.probe import Probe
from privjax.attacks.suite import Fold
from privjax.data.dataset import Dataset
from privjax.data.targets import Target
from privjax.losses import SoftLabels
from privjax.methods.erase.ridges import on_clusters, on_rows, prior
from privjax.methods.method import Constants
from privjax.optimizers import Variables

_HIDDEN = 256
# A sharp signal needs the first, and a faint one in many features the second.
_MLPS = (
    Probe((_HIDDEN,), jitter=0.2, weight_decay=0.3, patience=16, tolerance=0.001),
    Probe((_HIDDEN,), jitter=0.4, weight_decay=3.0, tolerance=0.001),
)
_LINEAR = Probe(())
_MLP_EDGE = 0.01  # In nats. An MLP remembers more of its training rows, which then leak.
_FEW_CLASSES = 8  # Each class of each probe costs the encoding about one direction.
_PAIR_INFORMATION = 0.05  # In nats, beyond that about either of its attributes.


class Chances(NamedTuple):
    """Each row's probabilities: of the label, with no columns without one, and by private probe."""

    label: Any
    private: list[Any]


class _Fitted(NamedTuple):
    """One or two probes, and what the last and better one tells about held-out rows, in nats."""

    probes: list[Variables]
    information: float


def fit_probes(dataset: Dataset, fold: Fold, seed: int) -> Constants:
    """A probe for the label, each form of each attribute, and pairs that show more together.

    The private ones are named by their places in `_forms`. A network is surer of its training
    rows than it can be of new ones, so for few classes the linear probe stays beside it.
    """

    def fit(*targets: Target) -> list[_Fitted]:
        labels = [form for target in targets for form in target.soft_labels]
        return _fit(dataset.x, labels, fold, seed) if labels else []

    singles, pairs = {name: fit(t) for name, t in dataset.private.items()}, dataset.pairs()
    private = dict(enumerate(each for forms in singles.values() for each in forms))
    together = zip(pairs, fit(*pairs.values()), strict=True)
    for place, (names, pair) in enumerate(together, len(private)):
        if pair.information > max(singles[n][0].information for n in names) + _PAIR_INFORMATION:
            private[place] = pair._replace(probes=pair.probes[-1:])
    probes = {
        "private": {
            f"{place:04} {kind}": params
            for place, each in private.items()
            for kind, params in enumerate(each.probes)
        }
    }
    return probes | ({"label": fit(dataset.label)[0].probes[-1]} if dataset.label else {})


def learned(dataset: Dataset, probes: Constants) -> list[np.ndarray]:
    """The soft labels that each private probe was fitted to."""
    forms = _forms(dataset)
    return [forms[int(name.split()[0])] for name in sorted(probes["private"])]


@jax.jit
def predict(probes: Constants, x: jax.Array) -> Chances:
    def chances(params: Variables) -> jax.Array:
        return jax.nn.softmax(_kind(params).logits(params, x))

    label = chances(probes["label"]) if "label" in probes else x[:, :0]
    return Chances(label, [chances(probes["private"][p]) for p in sorted(probes["private"])])


def _forms(dataset: Dataset) -> list[np.ndarray]:
    targets = *dataset.private.values(), *dataset.pairs().values()
    return [form for target in targets for form in target.soft_labels]


def _fit(x: jax.Array, labels: Sequence[np.ndarray], fold: Fold, seed: int) -> list[_Fitted]:
    """For each of the `labels`, the probe that tells most about it on the fold's test rows."""
    known = np.hstack(labels).sum(axis=1) > 0
    train, test = (rows[known[rows]] for rows in fold)
    train = train if len(train) else np.concatenate(fold)
    test = test if len(test) else train

    def scored(params: Variables, values: np.ndarray) -> _Fitted:
        guesses = log_softmax(_kind(params).predict(params, x, test), axis=1)
        gain = guesses - np.log(prior(values[train]))
        return _Fitted([params], (values[test] * gain).sum() / max(values[test].sum(), 1))

    fits = [probe.fit(seed, x, SoftLabels.of(labels), [(train, test)])[0] for probe in _MLPS]
    rows, taught, best = np.asarray(x)[train], [values[train] for values in labels], []

    def best_ridge(ridges: list[Variables], values: np.ndarray) -> _Fitted:
        """The next weaker than the best predicts as well, and takes less of x away with it."""
        informations = [scored(params, values).information for params in ridges[1:]]
        return _Fitted([ridges[np.argmax(informations)]], max(informations))

    kinds = on_rows(rows, taught), on_clusters(rows, taught, _HIDDEN, seed)
    for values, *mlps, plain, clustered in zip(labels, *fits, *kinds, strict=True):
        linear, local = best_ridge(plain, values), best_ridge(clustered, values)
        mlp = max((scored(params, values) for params in mlps), key=lambda each: each.information)
        ridges = max(linear.information, local.information)
        other = mlp if mlp.information > ridges + _MLP_EDGE else local
        if values.shape[1] <= _FEW_CLASSES:
            other = other._replace(probes=linear.probes + other.probes)
        best.append(other if other.information > linear.information else linear)
    return best


def _kind(params: Variables) -> Probe:
    return _MLPS[0] if "trunk" in params["params"] else _LINEAR
