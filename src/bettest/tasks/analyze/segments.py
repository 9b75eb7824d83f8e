"""Whether the lift is different in some segment, by partial pooling.

The split is tested within each segment too, since a fault on one platform hides in the total.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.checks import MISMATCH_BELOW
from bettest.decision.criterion import Criterion
from bettest.evidence.archive import Archive
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.pairs import Pairs, observed_lift
from bettest.inference.segments import (
    PooledLifts,
    informative,
    is_stratified,
    overall_lift_prior,
    pool,
    segment_pairs,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Mask
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.split import Split

# The chance beyond each end of a 95% interval, and of the other side for a segment that differs.
_TAIL = 0.025
MOST_NAMED = 5  # in a sentence
MOST_ROWS = 30  # in a chart that names each segment


class Segment(NamedTuple):
    """The lift among the users who have one value of a column."""

    column: str
    value: str  # "" for a blank
    visitors: int  # in the control and the treatment together
    observed_lift: float  # after any adjustment; not finite if the segment has none
    lift_mean: float
    lift_median: float
    lift_lower: float  # with `lift_upper`, the 95% equal-tailed interval
    lift_upper: float
    prob_beats_control: float
    typical_lift: float  # what the column's segments are pooled towards, and differ from
    differs: bool
    split_mismatch: bool

    @property
    def label(self) -> str:
        """The value, or "(blank)"."""
        return self.value or "(blank)"


@dataclass(frozen=True, repr=False, eq=False)
class Segments(Result):
    """One treatment's partially pooled lift in each segment: what `Analysis.segments` holds.

    Attributes:
        treatment: The arm that is compared with the control.
        lower_is_better: Whether a fall is the gain.
        segments: Each value of each column in turn. `to_frame` gives them as a table.
        findings: The segments in which the split is off.
        metric: What was measured, if it has a name.

    Examples:
        >>> import bettest as bt
        >>> data = bt.read_experiment("examples/platforms.csv", segments="platform")
        >>> result = bt.analyze(data)
        >>> [segment.value for segment in result.segments.differing]
        ['ios']
    """

    topic = "segments"

    treatment: str
    lower_is_better: bool
    segments: tuple[Segment, ...]
    findings: tuple[Finding, ...]
    metric: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns, each of which was pooled on its own."""
        return tuple(dict.fromkeys(segment.column for segment in self.segments))

    @property
    def differing(self) -> tuple[Segment, ...]:
        """The segments whose lift differs from the overall one."""
        return tuple(segment for segment in self.segments if segment.differs)

    def of_column(self, column: str) -> tuple[Segment, ...]:
        """One column's segments: those that differ first, and then the largest."""
        own = (segment for segment in self.segments if segment.column == column)
        return tuple(sorted(own, key=lambda segment: (not segment.differs, -segment.visitors)))

    def _rows(self) -> list[dict[str, Any]]:
        return [segment._asdict() for segment in self.segments]

    def _fields(self) -> dict[str, Any]:
        return {
            "treatment": self.treatment,
            "lower_is_better": self.lower_is_better,
            "segments": self._rows(),
            "findings": [found._asdict() for found in self.findings],
        }


def segments_of(
    data: Experiment, criterion: Criterion, treatment: int, split: Split | None
) -> Segments:
    """Pool the segments of each column for one treatment, given by its place among them."""
    # Bonferroni's correction keeps false alarms as rare as for the whole experiment's split.
    level = MISMATCH_BELOW / sum(len(breakdown.values) for breakdown in data.breakdowns)
    segments: list[Segment] = []
    findings: list[Finding] = []
    for breakdown in data.breakdowns:
        mismatch = _off_split(breakdown.archive, split, is_stratified(data), level)
        pairs = segment_pairs(data, breakdown, treatment)
        pooled = pool(overall_lift_prior(criterion.prior), pairs)
        own = _summarised(breakdown, treatment, pairs, pooled, criterion, mismatch)
        segments += own
        findings += findings_of((breakdown, own), CHECKS)
    name, metric = data.names[1 + treatment], data.metric.label if data.metric else None
    return Segments(name, criterion.lower_is_better, tuple(segments), tuple(findings), metric)


def _summarised(
    breakdown: Breakdown,
    treatment: int,
    pairs: Pairs,
    pooled: PooledLifts,
    criterion: Criterion,
    mismatch: Mask,
) -> list[Segment]:
    counts = _arm_sizes(breakdown)
    visitors = counts[:, 0] + counts[:, 1 + treatment]
    mean = pooled.mean(pooled.lifts)
    lower, median, upper = (pooled.quantile(pooled.lifts, q) for q in (_TAIL, 0.5, 1 - _TAIL))
    is_gain = (pooled.edges[1:] > 0) == (criterion.gain_sign > 0)
    above = pooled.prob_above_overall
    differs = np.minimum(above, 1 - above) <= _TAIL
    overall = pooled.quantile(pooled.overall, 0.5).item()
    if not differs.any() and lower.max() > upper.min():
        # Two or three segments can plainly disagree while the model cannot tell which is the odd
        # one out. The overall lift is then their average over visitors.
        overall = float(np.average(mean, weights=visitors))
        differs = (lower > overall) | (upper < overall)
    figures = {
        "observed_lift": np.where(informative(pairs), observed_lift(pairs), np.nan),
        "lift_mean": mean,
        "lift_median": median,
        "lift_lower": lower,
        "lift_upper": upper,
        "prob_beats_control": np.minimum(pooled.lifts @ is_gain, 1.0),
        "differs": differs,
        "split_mismatch": mismatch,
    }
    return [
        Segment(
            breakdown.column,
            value,
            visitors=round(visitors[place]),
            typical_lift=overall,
            **{name: column[place].item() for name, column in figures.items()},
        )
        for place, value in enumerate(breakdown.values)
    ]


def _arm_sizes(breakdown: Breakdown) -> Array:
    """By (segment, arm)."""
    return breakdown.archive.arms.count.reshape(len(breakdown.values), -1)


def _split_mismatch(column: tuple[Breakdown, list[Segment]]) -> dict[str, object] | None:
    breakdown, segments = column
    named = [
        f"{words.quoted(segment.label)} ({' to '.join(f'{size:,.0f}' for size in sizes)} visitors)"
        for segment, sizes in zip(segments, _arm_sizes(breakdown), strict=True)
        if segment.split_mismatch
    ]
    if not named:
        return None
    return {"column": breakdown.column, "segments": words.listed(named, MOST_NAMED)}


CHECKS = (
    Check(
        "segment_split_mismatch",
        "an arm's share of a segment is off the split",
        _split_mismatch,
        "The split is off in {column} = {segments}. Users may have been lost from one arm there, "
        "which would bias that segment's lift and the overall one: check its assignment and "
        "logging.",
    ),
)


def _off_split(archive: Archive, split: Split | None, by_day: bool, level: float) -> Mask:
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
