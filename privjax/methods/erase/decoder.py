"""The last stage of `erase`: a linear map that gives the encoding the geometry of x."""

import jax
import numpy as np

from privjax.data.dataset import Dataset
from privjax.data.scaling import Scaler
from privjax.kernels.gram import gram, ridge_regression
from privjax.methods.erase.probes import predict
from privjax.methods.erase.residual import values_of
from privjax.methods.method import Constants

_SCORES_WEIGHT = 0.2  # Enough to be read, and too little to bend the geometry.
_MAX_UNIT = 4.0  # Against the median column's. Beyond it, columns have units of their own.
_MAX_OFFSET = 2.0  # Against the spread. Beyond it, cosines rank as distances do.


def fit_decoder(
    z: np.ndarray, dataset: Dataset, constants: Constants, scaler: Scaler | None, keep_space: bool
) -> Constants:
    """The map `z @ slopes + offset`. As a function of z, it reveals nothing more than z.

    With `keep_space` it is the best linear estimate of x. Otherwise the label stays one-hot, and
    the estimate goes into the user's units and onto its own leading axes, which keeps its cosines
    in as many columns as z has.
    """
    chances = jax.device_get(predict(constants["probes"], dataset.x))
    values = values_of(constants, np.asarray(dataset.x), chances)
    features, classes = dataset.x.shape[1], dataset.sizes[0]
    given = np.hstack([z, np.ones((len(z), 1), np.float32)])
    slopes = ridge_regression(given, values, np.full(given.shape[1], 1e-3))[0]
    if keep_space:
        slopes = slopes[:, :features]
    else:
        slopes[:, features:] *= _SCORES_WEIGHT
        if scaler:
            slopes[:, :features] = _in_units(slopes[:, :features], values[:, :features], scaler)
        root = np.linalg.cholesky(gram(given) / len(z) + 1e-9 * np.eye(len(slopes)))
        _, lengths, axes = np.linalg.svd(root.T @ slopes, full_matrices=False)
        width = z.shape[1] - classes
        slopes = slopes @ axes[:width].T / np.sqrt(np.mean(lengths[:width] ** 2))
        slopes = np.hstack([np.eye(len(slopes), classes), slopes])
    return {"slopes": slopes[:-1].astype(np.float32), "offset": slopes[-1:].astype(np.float32)}


def _in_units(slopes: np.ndarray, x: np.ndarray, scaler: Scaler) -> np.ndarray:
    """Undo the scaling, as far as that leaves columns of comparable size."""
    varies = scaler.spread > 0
    typical = np.median(scaler.spread[varies])
    units = (scaler.spread / typical).clip(1 / _MAX_UNIT, _MAX_UNIT)
    offset = units * scaler.centre / np.where(varies, scaler.spread, np.inf)
    most = _MAX_OFFSET * np.linalg.norm(units * x.std(axis=0))
    slopes = slopes * units
    slopes[-1] += offset * min(1, most / (np.linalg.norm(offset) + 1e-30))
    return slopes
