"""Where the visitors of a broken split went missing: from which arm, and on which days or segments.

The shortest arm is set against the fullest, which holds whatever happened to any other arms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.experiment import Experiment
from bettest.evidence.moments import TINY
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask

_FALSE_LEADS = 0.01  # how often an even loss is put down to some days or segments
_MOST_RUNS = 20
_MOST_NAMED = 4
_MOST_EDGES = 200  # the days on which a run may start or end, spread over a longer test
# A day is left out of a run that it is unlike, if it is within so many standard errors of the rest.
_ORDINARY = 2.5


@dataclass(frozen=True, eq=False)
class Shortfall:
    """An experiment's visitors by day or by segment, against the planned split.

    Attributes:
        visitors: A row for each day or segment, and a column for each arm.
        split: Each arm's planned share.
        short: The arm that lacks visitors.
        full: The arm that it is set against.
        in_order: Whether the rows are days, so that a fault may last for a run of them.
    """

    visitors: Array
    split: Array
    short: int
    full: int
    in_order: bool = False

    @classmethod
    def of(cls, visitors: Array, split: ArrayLike) -> Self:
        """Of each arm's visitors in all."""
        shares = np.asarray(split, dtype=float)
        filled = visitors / shares
        return cls(visitors[None], shares, int(filled.argmin()), int(filled.argmax()))

    def by(self, visitors: Array, in_order: bool = False) -> Self:
        """The same two arms in other rows."""
        return type(self)(visitors, self.split, self.short, self.full, in_order)

    def by_day(self, data: Experiment) -> Self | None:
        """With a row for each of the experiment's days, if it has several."""
        if (cells := data.archive.days) is None or len(data.days) < 2:
            return None
        cells, visitors = cells.select(~np.isnan(cells.day)), np.zeros((len(data.days), len(data)))
        visitors[np.searchsorted(data.days, cells.day), cells.arm] = cells.moments.count.clip(0)
        return self.by(visitors, in_order=True)

    @property
    def due(self) -> Array:
        """The visitors that the short arm should have, going by the full one."""
        due: Array = self.visitors[:, self.full] * self.split[self.short] / self.split[self.full]
        return due

    @property
    def missing(self) -> Array:
        """How many of those it lacks."""
        missing: Array = self.due - self.visitors[:, self.short]
        return missing

    @cached_property
    def stands_out(self) -> Mask:
        """The rows that lack more than the others beyond chance. The worst run is taken in turn."""
        rows, counts = len(self.visitors), self.visitors[:, [self.short, self.full]]
        first, last = _runs(rows) if self.in_order else (np.arange(rows),) * 2
        bound = -special.ndtri(_FALSE_LEADS / len(first))
        planned = self.split[self.short] / self.split[self.full]
        found = np.zeros(rows, dtype=bool)
        for _ in range(_MOST_RUNS if self.in_order else rows):
            running = np.r_[np.zeros((1, 2)), (counts * ~found[:, None]).cumsum(axis=0)]
            runs = running[last + 1] - running[first]
            rests = running[-1] - runs
            deficits = _deficit(runs, rests) * (runs[:, 0] < planned * runs[:, 1])
            if deficits[worst := deficits.argmax()] < bound:
                break
            span = np.s_[first[worst] : last[worst] + 1]
            is_ordinary = _deficit(counts[span], rests[worst]) < _ORDINARY
            is_ordinary &= _deficit(counts[span], runs[worst]) < -bound
            found[span] |= ~is_ordinary
        return found

    @property
    def periods(self) -> list[slice]:
        """The rows in runs that all stand out, or of which none does."""
        edges = [0, *(np.diff(self.stands_out).nonzero()[0] + 1).tolist(), len(self.visitors)]
        return list(map(slice, edges, edges[1:]))

    def days_in_words(self, data: Experiment) -> str:
        """As in "on 2026-03-02 and from 2026-03-05 to 2026-03-09"; empty if none stands out."""
        named = [
            f"{'from' if run.stop - run.start > 1 else 'on'} {period_in_words(data, run)}"
            for run in self.periods
            if self.stands_out[run.start]
        ]
        return words.listed(named, _MOST_NAMED) if named else ""


def period_in_words(data: Experiment, run: slice) -> str:
    """A run of an experiment's days, by its ends."""
    ends = dict.fromkeys([data.days[run][0], data.days[run][-1]])
    return " to ".join(words.day(data.day_named(day)) for day in ends)


def _runs(days: int) -> tuple[Index, Index]:
    """The first and the last day of each run that is tried."""
    edges = np.unique(np.linspace(0, days - 1, _MOST_EDGES).round().astype(np.intp))
    first, last = (np.r_[np.arange(days), edges[end]] for end in np.triu_indices(len(edges), 1))
    return first, last


def _deficit(counts: Array, others: Array) -> Array:
    """By how many standard errors the first of two arms has a smaller share than in `others`.

    It is the signed root of the G statistic, which keeps to the normal tail for small counts too.
    """
    table = np.stack(np.broadcast_arrays(counts, others), axis=-2)
    rows, columns = table.sum(axis=-1, keepdims=True), table.sum(axis=-2, keepdims=True)
    expected = rows * columns / (rows.sum(axis=-2, keepdims=True) + TINY)
    statistic = 2 * special.xlogy(table, table / (expected + TINY)).sum(axis=(-2, -1))
    return np.asarray(np.sign(expected - table)[..., 0, 0] * np.sqrt(statistic.clip(0)))
