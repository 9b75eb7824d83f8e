"""Each segment's lift against that of the other segments, and against no lift at all.

A claim that a segment differs, or has a lift, needs both kinds of evidence. A likelihood-ratio test
on its own data bounds the false alarms under any prior, and its pooled posterior must agree, which
silences the small segments that such a test misjudges. How large a difference may still be is taken
from the data alone, since pooling would make any segments look alike.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.inference.segments import PooledLifts
from bettest.values.distribution import Array, Mask

TAIL = 0.025  # beyond each end of a 95% interval
_POINTS_PER_ERROR = 8  # on the grid of lifts, to a standard error of any likelihood
# Segments whose deviance is over this share of the largest are equally to blame for it.
_NEAR_TIE = 0.8


class Contrasts(NamedTuple):
    """By segment. "The rest" are the other segments, less any that differ more plainly."""

    differs: Mask
    lower: Array  # with `upper`, the unpooled 95% interval of its lift minus that of the rest
    upper: Array
    sign: Array  # that of its lift where this is clear, and else 0
    lift_lower: Array  # with `lift_upper`, the 95% interval of its own lift
    lift_upper: Array


def contrasts(pooled: PooledLifts, visitors: Array, level: float) -> Contrasts:
    """Test every segment, with two-sided levels that add up to `level`.

    Half of it is shared equally and half by size, so that a tail of small segments cannot hide a
    difference between the large ones. One broken segment makes all the others differ from their
    rest, so those that differ most are set aside, and the others compared again among themselves.
    """
    count = len(visitors)
    differs, sign = np.zeros(count, dtype=bool), np.zeros(count)
    bounds = np.repeat([[-np.inf], [np.inf]], count, axis=1)
    posterior = np.array([pooled.quantile(pooled.lifts, q) for q in (TAIL, 0.5, 1 - TAIL)])
    ends = posterior[::2].copy()
    kept = pooled.has_data.nonzero()[0]
    if not len(kept):
        return Contrasts(differs, bounds[0], bounds[1], sign, ends[0], ends[1])

    lifts, logs = _log_likelihoods(pooled)
    critical = special.chdtri(1, level * (1 / len(kept) + visitors / visitors[kept].sum()) / 2)
    pooled_sign = 1.0 * (posterior[0, kept] > 0) - (posterior[2, kept] < 0)
    own = _likelihood_intervals(lifts, logs)
    has_lift = -2 * logs[:, lifts.searchsorted(0.0)] > critical[kept]
    sign[kept] = np.where(has_lift & (pooled_sign * own[1] > 0), pooled_sign, 0.0)

    while len(kept) > 1:
        together = logs.sum(axis=0)
        of_rest = together - logs
        bounds[:, kept] = _difference(own, _likelihood_intervals(lifts, of_rest))
        deviance = 2 * (of_rest.max(axis=1) - together.max())
        apart = deviance > critical[kept]
        apart &= _apart_when_pooled(posterior[:, kept], visitors[kept])
        if not apart.any():
            break
        worst = apart & (deviance > _NEAR_TIE * deviance[apart].max())
        differs[kept[worst]] = True
        ends[:, kept[worst]] = _stretched(posterior[:, kept[worst]], own[:, worst])
        kept, logs, own = kept[~worst], logs[~worst], own[:, ~worst]
    return Contrasts(differs, bounds[0], bounds[1], sign, ends[0], ends[1])


def _stretched(posterior: Array, own: Array) -> Array:
    """Pooled intervals, with the end away from the rest moved out to that of the data alone.

    Pooling pulls a lone outlier towards the rest, so that its interval would too often fall short.
    """
    lower, median, upper = posterior
    own_lower, observed, own_upper = np.where(np.isfinite(own), own, posterior)
    return np.array(
        [
            np.where(observed < median, np.minimum(lower, own_lower), lower),
            np.where(observed > median, np.maximum(upper, own_upper), upper),
        ]
    )


def _log_likelihoods(pooled: PooledLifts) -> tuple[Array, Array]:
    """Lifts that resolve every peak, and log likelihoods by (segment, lift) that peak at zero."""
    peaks = pooled.likelihoods.edges_of_peaks()
    places = np.arange(_POINTS_PER_ERROR * len(peaks)) / _POINTS_PER_ERROR
    # Many segments together have a narrower peak, where the posterior's cells are fine.
    lifts = np.unique(np.r_[np.interp(places, np.arange(len(peaks)), peaks), pooled.edges, 0.0])
    logs = np.log(np.maximum(pooled.likelihoods.at(lifts), np.finfo(float).tiny))
    return lifts, logs - logs.max(axis=1, keepdims=True)


def _likelihood_intervals(lifts: Array, logs: Array) -> Array:
    """Each row's lower end, peak and upper end. The 95% interval is rounded outwards."""
    inside = 2 * (logs.max(axis=1, keepdims=True) - logs) < special.chdtri(1, 2 * TAIL)
    lower = np.r_[-np.inf, lifts][inside.argmax(axis=1)]
    upper = np.r_[np.inf, lifts[::-1]][inside[:, ::-1].argmax(axis=1)]
    return np.array([lower, lifts[logs.argmax(axis=1)], upper])


def _difference(first: Array, second: Array) -> Array:
    """The ends of the interval of a difference, from two skewed ones, by Newcombe's method."""
    (below, above), (other_below, other_above) = np.diff([first, second], axis=1)
    reach = np.array([-np.hypot(below, other_above), np.hypot(above, other_below)])
    ends: Array = first[1] - second[1] + reach
    return ends


def _apart_when_pooled(posterior: Array, visitors: Array) -> Mask:
    """Whether each pooled lift is clear of the others' average, which is taken as independent."""
    lower, median, upper = posterior
    others = visitors.sum() - visitors
    total, squares = visitors * median, (visitors * (upper - lower) / 2) ** 2
    centre, reach = (total.sum() - total) / others, np.sqrt(squares.sum() - squares) / others
    low, high = _difference(posterior, np.array([centre - reach, centre, centre + reach]))
    return np.asarray((low > 0) | (high < 0))
