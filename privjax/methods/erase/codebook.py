"""Hiding where different people have equal rows.

Equal rows get equal noise, so an attacker can look one person up by another. Only merging rows
cures that. The encoding is then rounded to a codebook with so few entries that many different rows
share each, and their leans cancel.
"""

import jax
import jax.numpy as jnp
import numpy as np

from privjax.attacks.suite import Fold
from privjax.data.dataset import Dataset
from privjax.data.targets import Target
from privjax.kernels.neighbours import closest, cluster
from privjax.methods.erase.strength import importance
from privjax.methods.method import Constants
from privjax.release.keyed import SKETCH

_RADIUS = 0.25  # In bandwidths. Rows this near have much the same noise.
_GAIN = 0.4  # Of balanced accuracy, for each unit of correlation with a balanced attribute.
_MAX_ROWS, _MAX_ENTRIES, _ROWS_PER_ENTRY = 20_000, 1024, 50
_LABEL_WEIGHT = 2.0


def size_needed(
    dataset: Dataset, fold: Fold, bandwidths: np.ndarray, allowed: float, seed: int
) -> int:
    """How many entries keep lookups to the `allowed` gain, or 0 if no codebook is needed.

    If two people's rows are equal with probability c, and their attributes then correlate by r,
    the entry of a codebook of size K tells an attribute with a correlation of `sqrt(K c r)`.
    """
    from scipy.spatial import KDTree

    pool, queries = fold.train[:_MAX_ROWS], fold.test
    directions = np.random.default_rng(seed).normal(size=(dataset.x.shape[1], SKETCH))
    directions /= SKETCH**0.5 * bandwidths[:, None]
    sketch = np.asarray(dataset.x) @ directions.astype(np.float32)
    tree = KDTree(sketch[pool])
    equal = tree.query_ball_point(sketch[queries], _RADIUS, return_length=True)
    if len(rows := queries[equal > 0]) < 2:
        return 0
    twins = pool[tree.query(sketch[rows], distance_upper_bound=2 * _RADIUS)[1]]
    agreement = max(_agreement(dataset.label, t, rows, twins) for t in dataset.private.values())
    if _GAIN * len(rows) / len(queries) * np.sqrt(agreement) <= allowed:
        return 0
    size = (allowed / _GAIN) ** 2 / (equal.mean() / len(pool) * agreement)
    return int(np.clip(min(size, len(pool) / _ROWS_PER_ENTRY), 1, _MAX_ENTRIES))


def fit_codebook(z: np.ndarray, constants: Constants, seed: int) -> Constants:
    """By k-means on what z tells of x, with the label weighted so that entries seldom span two."""
    weights, width = importance(constants), len(constants["signal"])
    weights /= np.linalg.norm(weights * z[:, -width:].std(axis=0))
    scale = np.r_[np.full(z.shape[1] - width, _LABEL_WEIGHT), weights].astype(np.float32)
    centres = cluster(z * scale, int(constants["codebook size"]), seed)
    return {
        "scale": scale[None],
        "centres": centres,
        "entries": (centres / scale)[:, -width:],
    }


def rounded(codebook: Constants, z: jax.typing.ArrayLike) -> jax.Array:
    """z with its own label, and the rest of its nearest entry."""
    z = jnp.asarray(z)
    entry = jnp.asarray(codebook["entries"])[closest(z * codebook["scale"], codebook["centres"])]
    return jnp.hstack([z[:, : -entry.shape[1]], entry])


def _agreement(label: Target | None, target: Target, rows: np.ndarray, twins: np.ndarray) -> float:
    """A lower bound on how the twins' classes correlate, beyond what their labels explain."""
    values, codes = target.soft_labels[0], label.codes if label else 0 * target.codes
    known = values.sum(axis=1, keepdims=True) > 0
    strata = (codes[:, None] == np.unique(codes)) * known
    means = strata.T @ values / np.maximum(strata.sum(axis=0), 1)[:, None]
    surprise = (values - strata @ means) / np.sqrt(values.sum(axis=0) / known.sum() + 1e-9)
    products = (surprise[rows] * surprise[twins]).sum(axis=1)[(known[rows] & known[twins])[:, 0]]
    if len(products) < 2:
        return 0.0
    return max(products.mean() - products.std() / np.sqrt(len(products)), 0) / (target.size - 1)
