"""The frozen stage of `erase`: from a row to its label, its lean and its residual."""

import jax
import jax.numpy as jnp
import numpy as np

from privjax.data.dataset import Dataset
from privjax.kernels.gram import ridge_regression
from privjax.methods.erase import rare
from privjax.methods.erase.label import fit_rule, released_label
from privjax.methods.erase.lean import expected, fit_lean, means, strata
from privjax.methods.erase.pooling import safe_width
from privjax.methods.erase.probes import Chances, learned, predict
from privjax.methods.erase.strength import MIN_WIDTH, Strength
from privjax.methods.erase.transport import Row
from privjax.methods.method import Constants

_WHITENING = 0.25  # 0 leaves the components' variances as they are, and 1 makes them equal.
_SCORES_SHARE = 0.06  # The variance of the label's log probabilities, as a share of x's.
_LEAST_CHANCE = 0.01
_RIDGE = 1e-3
_FAR_OUTSIDE, _FAR_RADIUS = 2.0, 1.5  # Beyond the columns' ranges, and times a long residual.


def prepare(constants: Constants, x: jax.Array, uniform: jax.Array) -> Row:
    """`uniform` is a column of draws, in case the label is randomised.

    Noise takes the place of a residual that cannot be moved safely: that of a row far from the
    training rows, and that of a likely member of a rare class, of which few rows were seen.
    """
    inside = x.clip(constants["low"][None], constants["high"][None])
    chances = predict(constants["probes"], inside)
    label = released_label(constants.get("rule", {}), chances, uniform)
    private = jnp.hstack(chances.private)
    lean = (private - expected(constants, label, chances)) * constants["weights"][None]
    values = jnp.hstack([inside, constants["scores"] * jnp.log(chances.label + _LEAST_CHANCE)])
    explained = jnp.hstack([strata(label), lean]) @ constants["explained"]
    residual = values @ constants["basis"] - explained

    outside, length = (jnp.square(a).sum(axis=1, keepdims=True) for a in (x - inside, residual))
    near = (outside < _FAR_OUTSIDE**2) & (length < constants["radius"] ** 2)
    kept = jax.lax.stop_gradient(near * rare.share_kept(constants, private, length))
    filling = jnp.sqrt((1 - kept) * constants["signal"][None])
    noise, rate = (jnp.full((len(x), 1), constants[name]) for name in ("noise", "rate"))
    lean *= near * rare.lean_scale(constants["exposed"])
    return Row(label, lean, residual * jnp.sqrt(kept), filling, noise, rate)


def fit_residual(
    dataset: Dataset, probes: Constants, strength: Strength, width: int | None, seed: int
) -> Constants:
    """The constants of `prepare`, but for the noise and the rate.

    The residual is what the label and the lean leave of `values_of` a row, in as many principal
    components as the `strength` allows, or else `width`. They are partly whitened, from their
    "variance" to their "signal": the noise then spares the strong ones without drowning the weak.
    """
    x, chances = np.asarray(dataset.x), jax.device_get(predict(probes, dataset.x))
    rule = fit_rule(dataset, chances, strength.allowance, seed)
    uniform = np.random.default_rng(seed).random((len(x), 1), np.float32)
    label = np.asarray(released_label(rule, chances, uniform))
    truths = learned(dataset, probes)
    constants = fit_lean(label, chances, dataset.label, truths)
    lean = (np.hstack(chances.private) - expected(constants, label, chances)) * constants["weights"]

    classes, scores = strata(label), np.log(chances.label + _LEAST_CHANCE)
    spread = np.square(scores - classes @ means(classes, scores)).sum() + 0.1 * len(x)
    constants["scores"] = np.float32(np.sqrt(_SCORES_SHARE * np.square(x).sum() / spread))
    given, values = np.hstack([classes, lean]), values_of(constants, x, chances)
    ridge = np.repeat([1e-9, _RIDGE], [classes.shape[1], lean.shape[1]])
    slopes, covariance = ridge_regression(given, values, ridge)

    variance, axes = np.linalg.eigh(covariance)
    variance, axes = np.maximum(variance[::-1], 1e-6), axes[:, ::-1]
    enough = 1 + np.searchsorted(variance.cumsum(), strength.share * variance.sum())
    kept = min(enough, width or strength.width)
    if strength.pooled > 1 and not width:
        residual = (values - given @ slopes) @ axes[:, :kept]
        safe = safe_width(residual, truths, dataset.groups, strength.mirror)
        kept = min(kept, max(safe, MIN_WIDTH))
    variance = variance[:kept]
    gain = variance ** (-_WHITENING / 2) / np.sqrt(np.mean(variance ** (1 - _WHITENING)))
    basis = (axes[:, : len(variance)] * gain).astype(np.float32)
    explained = (slopes @ basis).astype(np.float32)
    lengths = np.linalg.norm(values @ basis - given @ explained, axis=1)
    return (
        constants
        | ({"rule": rule} if rule else {})
        | {
            "probes": probes,
            "low": x.min(axis=0),
            "high": x.max(axis=0),
            "basis": basis,
            "explained": explained,
            "radius": np.float32(_FAR_RADIUS * max(np.quantile(lengths, 0.999), 1)),
            "long": rare.long_residual(lengths),
            "exposed": rare.exposure(np.hstack(chances.private)),
            "variance": variance.astype(np.float32),
            "signal": (variance * gain**2).astype(np.float32),
        }
    )


def values_of(constants: Constants, x: np.ndarray, chances: Chances) -> np.ndarray:
    """What is worth keeping of each row: x, and then the label's log probabilities."""
    return np.hstack([x, constants["scores"] * np.log(chances.label + _LEAST_CHANCE)])
