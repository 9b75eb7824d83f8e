"""Whether the lift is different in some segment, and whether any is harmed.

The split is tested within each segment too, since a fault on one platform hides in the total.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.checks import MISMATCH_BELOW
from bettest.decision.criterion import Criterion
from bettest.decision.multiplicity import tail_at_each_look
from bettest.evidence.archive import Archive
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.pairs import observed_lift
from bettest.inference.contrasts import contrasts
from bettest.inference.segments import (
    arm_sizes,
    is_stratified,
    overall_lift_prior,
    pool,
    segment_pairs,
    segment_visitors,
    spread_scale,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Mask
from bettest.values.errors import one_of
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.split import Split

Comparison = Literal["differs", "cannot_tell", "about_the_same"]

# The most tests in which luck makes any segment differ. Half as many show a false harm. It is
# under 5% to leave room for the chi-square approximation.
_FALSE_ALARMS = 0.04
# Lifts within this, and within the lift prior's scale, are about the same.
_ABOUT_THE_SAME = 0.05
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
    lift_lower: float  # with `lift_upper`, the 95% interval, which is stretched if it differs
    lift_upper: float
    prob_beats_control: float
    typical_lift: float  # what the column's segments are pooled towards
    difference_lower: float  # with the next, the unpooled 95% interval of its lift minus the rest's
    difference_upper: float
    comparison: Comparison  # with the rest
    harmed: bool
    split_mismatch: bool

    @property
    def differs(self) -> bool:
        """Whether its lift has been shown to differ from that of the rest."""
        return self.comparison == "differs"

    @property
    def label(self) -> str:
        """The value, or "(blank)"."""
        return self.value or "(blank)"

    @property
    def shown_lift(self) -> str:
        """The pooled lift, to the digits that its interval warrants."""
        return words.lift(self.lift_mean, self.lift_upper - self.lift_lower)


@dataclass(frozen=True, repr=False, eq=False)
class Segments(Result):
    """One treatment's partially pooled lift in each segment: what `Analysis.segments` holds.

    Attributes:
        treatment: The arm that is compared with the control.
        lower_is_better: Whether a fall is the gain.
        segments: Each value of each column in turn. `to_frame` gives them as a table.
        findings: The segments that are harmed, that differ, or in which the split is off.
        metric: What was measured, if it has a name.

    Examples:
        >>> import bettest as bt
        >>> data = bt.read_experiment("examples/platforms.csv", segments="platform")
        >>> result = bt.analyze(data)
        >>> [segment.value for segment in result.segments.differing]
        ['ios']
        >>> result.segments.comparison("platform")
        'differs'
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
        """The segments whose lift differs from that of the rest."""
        return tuple(segment for segment in self.segments if segment.differs)

    @property
    def harmed(self) -> tuple[Segment, ...]:
        """The segments in which the treatment is clearly worse than the control, worst first."""
        return _harmed(self.segments)

    def of_column(self, column: str) -> tuple[Segment, ...]:
        """One column's segments: those that differ or are harmed first, and then the largest."""
        column = one_of(column, "column", self.columns)
        own = (segment for segment in self.segments if segment.column == column)
        return tuple(sorted(own, key=lambda one: (not one.differs, not one.harmed, -one.visitors)))

    def comparison(self, column: str) -> Comparison:
        """Says "differs" if any segment does, "about_the_same" if all are, or "cannot_tell"."""
        found = {segment.comparison for segment in self.of_column(column) if segment.visitors}
        if "differs" in found:
            return "differs"
        return "about_the_same" if found == {"about_the_same"} else "cannot_tell"

    def _rows(self) -> list[dict[str, Any]]:
        of_column = {column: self.comparison(column) for column in self.columns}
        return [
            one._asdict() | {"differs": one.differs, "column_comparison": of_column[one.column]}
            for one in self.segments
        ]

    def _fields(self) -> dict[str, Any]:
        return {
            "treatment": self.treatment,
            "lower_is_better": self.lower_is_better,
            "segments": self._rows(),
            "findings": [found._asdict() for found in self.findings],
        }


def segments_of(
    data: Experiment,
    criterion: Criterion,
    treatment: int,
    split: Split | None,
    metrics: int = 1,
    looks: int = 1,
) -> Segments:
    """Pool the segments of each column for one treatment, given by its place among them.

    A scorecard's `metrics` and its policy's daily `looks` share one budget of false alarms.
    """
    # Bonferroni's correction keeps false alarms as rare as they are in a single test.
    count = sum(len(breakdown.values) for breakdown in data.breakdowns)
    level = _FALSE_ALARMS / (metrics * len(data.breakdowns))
    segments: list[Segment] = []
    findings: list[Finding] = []
    for breakdown in data.breakdowns:
        mismatch = _off_split(breakdown.archive, split, is_stratified(data), MISMATCH_BELOW / count)
        tails = 2 * len(breakdown.values)
        a_look = tails * tail_at_each_look(level / tails, 1, looks, laxest=level / tails)
        own = _of_column(data, breakdown, treatment, criterion, a_look, mismatch)
        segments += own
        findings += findings_of((breakdown, own), CHECKS)
    name, metric = data.names[1 + treatment], data.metric.label if data.metric else None
    return Segments(name, criterion.lower_is_better, tuple(segments), tuple(findings), metric)


def _of_column(
    data: Experiment,
    breakdown: Breakdown,
    treatment: int,
    criterion: Criterion,
    level: float,
    mismatch: Mask,
) -> list[Segment]:
    prior, visitors = overall_lift_prior(criterion.prior), segment_visitors(breakdown, treatment)
    pairs = segment_pairs(data, breakdown, treatment)
    pooled = pool(prior, spread_scale(prior, visitors), pairs)
    found = contrasts(pooled, visitors, level)
    is_close = np.maximum(-found.lower, found.upper) < min(_ABOUT_THE_SAME, prior.sigma)
    is_gain = (pooled.edges[1:] > 0) == (criterion.gain_sign > 0)
    figures = {
        "observed_lift": np.where(pooled.has_data, observed_lift(pairs), np.nan),
        "lift_mean": pooled.mean(pooled.lifts),
        "lift_median": pooled.quantile(pooled.lifts, 0.5),
        "lift_lower": found.lift_lower,
        "lift_upper": found.lift_upper,
        "prob_beats_control": np.minimum(pooled.lifts @ is_gain, 1.0),
        "difference_lower": found.lower,
        "difference_upper": found.upper,
        "comparison": np.select(
            [found.differs, is_close], ["differs", "about_the_same"], "cannot_tell"
        ),
        "harmed": found.sign * criterion.gain_sign < 0,
        "split_mismatch": mismatch,
    }
    typical = pooled.quantile(pooled.overall, 0.5).item()
    return [
        Segment(
            breakdown.column,
            value,
            visitors=round(visitors[place]),
            typical_lift=typical,
            **{name: column[place].item() for name, column in figures.items()},
        )
        for place, value in enumerate(breakdown.values)
    ]


def differing_lifts(column: Sequence[Segment]) -> str:
    """As in '-30% in "ios", against +5% in the rest', for a column in which some differ."""
    largest_first = sorted(column, key=lambda segment: -segment.visitors)
    named = [
        f"{one.shown_lift} in {words.quoted(one.label)}" for one in largest_first if one.differs
    ]
    rest = lift_of_rest(column)
    against = "" if rest is None else f", against {words.lift(rest)} in the rest"
    return words.listed(named, MOST_NAMED) + against


def lift_of_rest(column: Sequence[Segment]) -> float | None:
    """The average pooled lift over the visitors of the segments that do not differ, if any."""
    rest = [one for one in column if not one.differs]
    visitors = sum(one.visitors for one in rest)
    return sum(one.lift_mean * one.visitors for one in rest) / visitors if visitors else None


def _harmed(segments: Sequence[Segment]) -> tuple[Segment, ...]:
    harmed = (segment for segment in segments if segment.harmed)
    return tuple(sorted(harmed, key=lambda segment: -abs(segment.lift_mean)))


def _harm(column: tuple[Breakdown, list[Segment]]) -> dict[str, object] | None:
    breakdown, segments = column
    named = [
        f"{words.quoted(one.label)} "
        f"(95% interval {words.lift_range(one.lift_lower, one.lift_upper)})"
        for one in _harmed(segments)
    ]
    if not named:
        return None
    return {"column": breakdown.column, "segments": words.listed(named, MOST_NAMED)}


def _difference(column: tuple[Breakdown, list[Segment]]) -> dict[str, object] | None:
    breakdown, segments = column
    if not any(segment.differs and not segment.harmed for segment in segments):
        return None
    return {"column": breakdown.column, "lifts": differing_lifts(segments)}


def _split_mismatch(column: tuple[Breakdown, list[Segment]]) -> dict[str, object] | None:
    breakdown, segments = column
    named = [
        f"{words.quoted(segment.label)} ({' to '.join(f'{size:,.0f}' for size in sizes)} visitors)"
        for segment, sizes in zip(segments, arm_sizes(breakdown), strict=True)
        if segment.split_mismatch
    ]
    if not named:
        return None
    return {"column": breakdown.column, "segments": words.listed(named, MOST_NAMED)}


CHECKS = (
    Check(
        "segment_harmed",
        "the treatment is clearly worse than the control in a segment",
        _harm,
        "The treatment does harm in {column} = {segments}. The verdict is for all users together: "
        "look for a fault there, or leave those users out of a launch.",
    ),
    Check(
        "segment_differs",
        "the lift in a segment that is not harmed differs from that of the rest",
        _difference,
        "The lift differs by {column}: {lifts}. The overall lift is an average over them.",
    ),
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
