"""The share of a lift prior that leaves the treatment's rate between 0 and 1."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from bettest.values.distribution import Array, Numbers
from bettest.values.errors import BettestError
from bettest.values.families import LiftFamily, Normal, StudentT

# The table of a Student-t's share, by asinh of the standardised headroom: its step and its end.
_STEP = 1 / 64
_REACH = 40.0
_NORMAL_ENDS = 6.5  # standard deviations, past which lies under 1e-10


def log_kept_from(lift: LiftFamily, least_headroom: float) -> float | None:
    """`log_kept`, if it is the same for every headroom from this one up."""
    if isinstance(lift, Normal) and least_headroom > lift.mu + _NORMAL_ENDS * lift.sigma:
        return math.log(math.erfc((-1 - lift.mu) / lift.sigma / math.sqrt(2)) / 2)
    return None


def log_kept(lift: LiftFamily, headroom: Array) -> Numbers:
    """log P(-1 < lift < headroom), where headroom = 1 / control rate - 1."""
    if isinstance(lift, Normal):
        lost = special.log_ndtr((-1 - lift.mu) / lift.sigma)
        kept = np.full(headroom.shape, np.log(-np.expm1(lost)))
        cut = np.flatnonzero(headroom < lift.mu + _NORMAL_ENDS * lift.sigma)
        below = special.log_ndtr((headroom.take(cut) - lift.mu) / lift.sigma)
        kept.put(cut, below + np.log(-np.expm1(lost - below)))
        return kept

    # Student's cdf costs ten times the rest of the kernel, so it is read from cubic pieces.
    start, cubics = _student_table(lift)
    place = (headroom - lift.mu) * (1 / lift.sigma)
    np.arcsinh(place, out=place)
    place -= start
    place *= 1 / _STEP
    np.minimum(place, len(cubics[0]) - 1, out=place)
    cell = place.astype(np.intp)
    place -= cell
    value = cubics[0].take(cell)
    for coefficient in cubics[1:]:
        value *= place
        value += coefficient.take(cell)
    return value


@lru_cache(maxsize=64)
def _student_table(lift: StudentT) -> tuple[float, tuple[Array, ...]]:
    """Hermite cubics on an even grid of asinh((headroom - mu) / sigma), highest power first."""
    start = float(np.arcsinh(-lift.mu / lift.sigma))
    grid = np.arange(start, _REACH, _STEP)
    headroom = lift.mu + lift.sigma * np.sinh(grid)
    kept = lift.cdf(headroom) - lift.cdf(-1.0)
    if kept[0] < 1e-300:
        raise BettestError(f"{lift} is too close to a Normal to compute: use a Normal prior.")
    value = np.log(kept)
    slope = lift.pdf(headroom) * lift.sigma * np.cosh(grid) * _STEP / kept
    rise, before, after = np.diff(value), slope[:-1], slope[1:]
    return start, (before + after - 2 * rise, 3 * rise - 2 * before - after, before, value[:-1])
