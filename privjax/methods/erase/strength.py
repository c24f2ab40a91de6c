"""How hard `erase` hides: at first from the data's size and spectrum, and then from what leaks."""

import dataclasses

import numpy as np

from privjax.data.dataset import Dataset
from privjax.methods.method import Constants

ALLOWANCE = 0.005
_TOLERANCE, _POOLED_TOLERANCE = 0.01, 0.045  # Less than this cannot be told from nothing.
MAX_POOLED_ROWS = 25
_DROPPED, _DROWNED = 0.03, 0.1  # Shares of the variance, by the width and by the noise.
_DIRECTIONS_PER_ROW = 0.025
_COMPONENTS_PER_DIRECTION, MIN_WIDTH, _MAX_WIDTH = 2.5, 16, 512
_MIRROR = 0.22
_ROWS_TO_CHECK, _MAX_FEW = 3000, 5  # With fewer labelled rows, a check often passes by luck.
_NOISES = np.geomspace(0.001, 100, 600)


@dataclasses.dataclass(frozen=True)
class Strength:
    """What may leak, and the measures against more.

    Attributes:
      allowance: the user's.
      caution: above 1 in a second try. It multiplies the first noise, and narrows the encoding.
      allowed: the balanced accuracy that an attacker on one row may gain over its label.
      pooled: how many rows of one person an attacker has.
      labelled: how many rows have a value of the attribute that fewest have.
      rate: the share of each transport step that is taken. It is below 1 for an allowance above
        the default, and then scales the noise and what the width leaves out.
      noise: its standard deviation.
    """

    allowance: float
    caution: float
    allowed: float
    pooled: float
    labelled: int
    rate: float
    noise: float = 0.0

    @classmethod
    def of(cls, allowance: float, caution: float, dataset: Dataset) -> "Strength":
        """Over m rows of one person, a leak grows by up to the root of m."""
        groups = dataset.groups
        labelled = min((target.codes >= 0).sum() for target in dataset.private.values())
        pooled, spare = min(np.bincount(groups)[groups].mean(), MAX_POOLED_ROWS), max(allowance, 0)
        allowed = min(spare + _TOLERANCE, (spare + _POOLED_TOLERANCE) / np.sqrt(pooled))
        rate = min((ALLOWANCE + _TOLERANCE) / allowed, 1) ** 1.3
        return cls(allowance, caution, allowed, pooled, labelled, rate)

    @property
    def share(self) -> float:
        """Of the variance, which the residual's components hold."""
        return 1 - _DROPPED * self.rate**0.5

    @property
    def directions(self) -> float:
        """How many clear directions may be released."""
        return _DIRECTIONS_PER_ROW * self.labelled / self.rate**2

    @property
    def width(self) -> int:
        """More components than this would be mostly noise."""
        return int(np.clip(_COMPONENTS_PER_DIRECTION * self.directions, MIN_WIDTH, _MAX_WIDTH))

    @property
    def mirror(self) -> float:
        """The bound of `safe_width`. The fewer rows a person has, the more the noise covers."""
        return _MIRROR / (self.rate * self.caution * (1 - 1 / self.pooled))

    def with_first_noise(self, constants: Constants) -> "Strength":
        """The noise also has to cover what the probes miss, which no check on these rows sees.

        A direction that is cleared with n labelled rows keeps a squared correlation of about 1/n.
        So noise leaves at most a set number of clear directions for each such row.
        """
        variance, signal = constants["variance"], constants["signal"]
        clear = signal / (signal + _NOISES[:, None] ** 2)
        drowned = 1 - clear @ variance / variance.sum()
        few = min(_ROWS_TO_CHECK / self.labelled, _MAX_FEW)
        harder = max(self.pooled**0.55, 1 + constants["exposed"], few)
        enough = drowned >= _DROWNED * harder * self.rate**2
        enough &= (clear**2).sum(axis=1) <= self.directions
        noise = _NOISES[enough].min(initial=_NOISES[-1])
        return dataclasses.replace(self, noise=self.caution * noise)

    def raised(self, excess: float) -> "Strength":
        """After attackers have gained `excess`. What they find falls about as the noise squared."""
        factor = float(np.clip((excess / self.allowed) ** 0.4, 1.1, 1.4))
        return dataclasses.replace(
            self, rate=min(self.rate * factor**2, 1), noise=self.noise * factor
        )

    @property
    def constants(self) -> Constants:
        return {"noise": np.float32(self.noise), "rate": np.float32(self.rate)}


def importance(constants: Constants) -> np.ndarray:
    """The gain that turns each noisy component into the best estimate of its part of x."""
    variance, signal = constants["variance"], constants["signal"]
    return np.sqrt(variance * signal) / (signal + constants["noise"] ** 2)
