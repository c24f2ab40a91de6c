"""Centring and scaling of feature columns."""

from typing import NamedTuple

import numpy as np

_SPREADS_PER_RANGE = 6


class Scaler(NamedTuple):
    """Maps each column to about unit size, whatever its units. A constant column maps to zero."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def standard(cls, x: np.ndarray) -> "Scaler":
        """To mean zero and variance one."""
        varies = x.max(axis=0) > x.min(axis=0)
        return cls(x.mean(axis=0, dtype=float), x.std(axis=0, dtype=float) * varies)

    @classmethod
    def tempered(cls, x: np.ndarray) -> "Scaler":
        """As `standard`, but rare categories and seldom active units are not blown up."""
        centre, spread = cls.standard(x)
        extent = x.max(axis=0).astype(float) - x.min(axis=0)
        return cls(centre, np.maximum(spread, extent / _SPREADS_PER_RANGE))

    def apply(self, x: np.ndarray) -> np.ndarray:
        gain = np.divide(1, self.spread, out=np.zeros_like(self.spread), where=self.spread > 0)
        return np.multiply(x - self.centre, gain, out=np.empty(x.shape, np.float32))

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        return (scaled * self.spread + self.centre).astype(np.float32)
