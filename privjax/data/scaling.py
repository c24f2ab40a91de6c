"""Centring and scaling of feature columns."""

from typing import Any, NamedTuple

import numpy as np

from privjax.data.rows import Matrix, map_blocks

_SPREADS_PER_RANGE = 6


class Scaler(NamedTuple):
    """Maps each column to about unit size, whatever its units. A constant column maps to zero.

    It takes NumPy and JAX matrices alike.
    """

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def standard(cls, x: Matrix) -> "Scaler":
        """To mean zero and variance one."""
        mean, deviation, extent = _moments(x)
        return cls(mean, deviation * (extent > 0))

    @classmethod
    def tempered(cls, x: Matrix) -> "Scaler":
        """As `standard`, but rare categories and seldom active units are not blown up."""
        mean, deviation, extent = _moments(x)
        return cls(mean, np.maximum(deviation * (extent > 0), extent / _SPREADS_PER_RANGE))

    def apply(self, x: Any) -> Any:
        gain = np.divide(1, self.spread, out=np.zeros_like(self.spread), where=self.spread > 0)
        # float32 is several times as fast, and enough once the centre's rounding is made up for.
        centre = self.centre.astype(np.promote_types(x.dtype, np.float32))
        scaled = x - centre[None]
        scaled *= gain.astype(centre.dtype)[None]
        scaled += ((centre - self.centre) * gain).astype(centre.dtype)[None]
        return scaled.astype(np.float32, copy=False)

    def invert(self, scaled: Any) -> Any:
        return (scaled * self.spread[None] + self.centre[None]).astype(np.float32)


def _moments(x: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, standard deviation and range, in one pass over blocks of rows."""
    parts = map_blocks(
        lambda b: (len(b), b.mean(0, dtype=float), b.var(0, dtype=float), b.min(0), b.max(0)), x
    )
    sizes, means, variances, lows, highs = map(np.array, zip(*parts, strict=True))
    shares = sizes / sizes.sum()
    mean = shares @ means
    variance = shares @ (variances + (means - mean) ** 2)
    return mean, np.sqrt(variance), highs.max(axis=0).astype(float) - lows.min(axis=0)
