"""The differentially private release: integers on a grid, and discrete noise from OpenDP."""

import numpy as np

from privjax.layers.laplace import SENSITIVITY

GRID = 2**16  # Steps per unit.


def to_grid(z: np.ndarray) -> np.ndarray:
    """Integer rows of L1 norm at most `GRID`, whatever `z` holds.

    The bound is enforced after the rounding and in exact arithmetic, so the guarantee rests on
    nothing that floating-point code computed.
    """
    steps = (np.clip(np.nan_to_num(z.astype(float)), -1, 1) * GRID).astype(np.int64)
    norm = np.maximum(np.abs(steps).sum(axis=1, keepdims=True), GRID)
    return np.sign(steps) * (np.abs(steps) * GRID // norm)


def laplace_release(z: np.ndarray, epsilon: float) -> np.ndarray:
    """Each row under epsilon-local differential privacy. No two calls give the same noise."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l1_distance(T="i64")
    mechanism = measurements.make_laplace(*space, SENSITIVITY * GRID / epsilon * (1 + 1e-9))
    if not mechanism.check(SENSITIVITY * GRID, epsilon):
        raise ValueError(f"OpenDP does not confirm epsilon = {epsilon} for this noise")
    # The noise is independent for each value, so one call for all rows is one call for each.
    noisy = np.array(mechanism(to_grid(z).ravel()), np.int64)
    return (noisy.reshape(z.shape) / GRID).astype(np.float32)
