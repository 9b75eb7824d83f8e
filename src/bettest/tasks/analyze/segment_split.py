"""The test of the split within each segment, since a fault on one platform hides in the total."""

import numpy as np
from scipy import special

from bettest.evidence.archive import Archive
from bettest.values.distribution import Array, Mask
from bettest.values.split import Split


def off_split(archive: Archive, split: Split | None, by_day: bool, level: float) -> Mask:
    """The segments in which an arm's share of the visitors is off, each tested at `level`.

    With no `split`, a segment is set against the shares in all segments. If the split changed
    (`by_day`), it is set against those of the days on which its own visitors came.
    """
    visitors = _visitors(archive, by_day)
    seen = visitors.sum(axis=1)
    if split is not None and not by_day:
        return _p_value(seen, np.array(split)) < level
    # A faulty segment moves the common shares, so the worst is set aside and the rest tested again.
    off = np.zeros(len(seen), dtype=bool)
    while True:
        daily = _shares(visitors[~off].sum(axis=0))
        p_value = np.where(off, 1.0, _p_value(seen, _shares(visitors.sum(axis=2) @ daily)))
        if p_value.min() >= level:
            return off
        # Far in the tail p-values are all zero, and the furthest share is the worst.
        distance = np.abs(_shares(seen) - _shares(seen[~off].sum(axis=0))).sum(axis=1)
        off[np.lexsort([-distance, p_value])[0]] = True


def _visitors(archive: Archive, by_day: bool) -> Array:
    """By (segment, day, arm). Unless `by_day`, all is one day."""
    counts = archive.arms.count[:, None]
    if by_day and archive.days is not None:
        days, day = np.unique(archive.days.day, return_inverse=True)
        counts = np.zeros((len(archive.arms), len(days)))
        counts[archive.days.arm, day] = np.maximum(archive.days.moments.count, 0)
    return counts.reshape(len(archive), -1, counts.shape[1]).transpose(0, 2, 1)


def _shares(visitors: Array) -> Array:
    """Of each arm, which is the last axis. They are even where there is nobody."""
    visitors = visitors + 1e-9
    shares: Array = visitors / visitors.sum(axis=-1, keepdims=True)
    return shares


def _p_value(visitors: Array, shares: Array) -> Array:
    """Exact Binomial tests of each arm against the rest, which hold for a handful of visitors too.

    Bonferroni's correction is over the arms' upper and lower tails, which two arms share.
    """
    others, arms = visitors.sum(axis=1, keepdims=True) - visitors, visitors.shape[1]
    at_least = np.where(visitors > 0, special.betainc(visitors, others + 1, shares), 1.0)
    at_most = np.where(others > 0, special.betainc(others, visitors + 1, 1 - shares), 1.0)
    p_value: Array = np.minimum(at_least, at_most).min(axis=1) * (2 if arms == 2 else 2 * arms)
    return p_value
