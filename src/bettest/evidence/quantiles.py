"""A quantile as a mean, so that it has the noise of its users (Deng, Knoblich and Lu, 2018).

To first order, a sample's quantile is the mean of Q + s·(q − [x ≤ Q]) over its rows, where s is the
slope of the quantile function. Summed by user, these values are analyzed as any others are.

Tied values stand at their middle rank, and the quantile is interpolated between those (Parzen's
mid-quantile). It then moves smoothly with rounded data, and is NumPy's where there are no ties.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.values.distribution import Array

# A distribution is known exactly at the quantile, and every so far from it in log odds.
GRID_STEP = 0.05
# The slope is taken over this many standard errors on either side, but at most so far in log odds.
_REACH, WIDEST = 4, 1.0
FEWEST_BEYOND = 20  # rows


class Doubt(IntEnum):
    """Why a quantile cannot be judged."""

    NONE = 0
    FEW_BEYOND = 1
    TIES = 2


class Curve(NamedTuple):
    """Some distinct values of a sample of `size` rows, in order."""

    value: Array
    rank: Array  # the middle one of each value's rows, from 1
    rows: Array
    size: float

    def quantile(self, level: Array | float) -> Array:
        """The value below which this share of the rows lies."""
        return np.asarray(np.interp(self._rank_at(level), self.rank, self.value))

    def _rank_at(self, level: Array | float) -> Array | float:
        return (self.size - 1) * level + 1

    def around(self, level: float) -> tuple[float, float, float]:
        """The values on either side of a quantile, and how far it is from one to the other."""
        place = float(np.interp(self._rank_at(level), self.rank, np.arange(len(self.rank))))
        low, high = self.value[[int(place), int(np.ceil(place))]].tolist()
        return low, high, place % 1

    def linear_form(self, level: float) -> tuple[float, float]:
        """The offset and slope by which a row's `[x ≤ Q]` gives its first-order value."""
        spread = level * (1 - level)
        # On the scale of log odds a tail is nearly straight, so a wide difference has little bias.
        reach = GRID_STEP * np.ceil(min(_REACH / np.sqrt(self.size * spread), WIDEST) / GRID_STEP)
        low, high = self.quantile(special.expit(special.logit(level) + np.array([-reach, reach])))
        slope = (high - low) / (2 * reach * spread)
        share_below = (np.clip(self._rank_at(level), *self.rank[[0, -1]]) - 0.5) / self.size
        return float(self.quantile(level) + slope * share_below), float(-slope)

    def doubt(self, level: float) -> Doubt:
        """Too few rows lie beyond the quantile, or as many share its value as lie beyond it."""
        beyond = self.size * min(level, 1 - level)
        if beyond < FEWEST_BEYOND:
            return Doubt.FEW_BEYOND
        is_at = np.abs(self.rank - self._rank_at(level)) <= self.rows / 2
        return Doubt.TIES if self.rows[is_at].sum() >= beyond else Doubt.NONE
