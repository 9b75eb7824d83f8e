"""A broken split in words: the days and the segments in which visitors went missing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bettest.decision.checks import MISMATCH_BELOW, split_p_value
from bettest.decision.findings import MISMATCH, Row
from bettest.decision.shortfall import Shortfall, period_in_words
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.inference.segments import arm_sizes
from bettest.tasks.analyze.analysis import Analysis
from bettest.values import words
from bettest.values.findings import Finding
from bettest.views.document import Block, Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_A_BROKEN_SPLIT = {"sample_ratio_mismatch", "segment_split_mismatch"}
_TERMINAL_ROWS = 12
_MOST_NAMED = 4


def next_step(result: Analysis, row: Row[Any] | None) -> str:
    """A sentence to follow a headline, with its leading space, if this row is a broken split."""
    if row is not MISMATCH or not isinstance(data := result.data, Experiment) or not result.split:
        return ""
    short = Shortfall.of(data.archive.arms.count, result.split).short
    return f" First find out why {words.quoted(data.names[short])} has too few."


def sections(result: Analysis, findings: Sequence[Finding]) -> list[Section]:
    """Where visitors went missing, if the split is broken and the data have days or segments."""
    data, split = result.data, result.split
    is_broken = any(found.code in _OF_A_BROKEN_SPLIT for found in findings)
    if not (is_broken and split and isinstance(data, Experiment)):
        return []
    # A fault in one segment may hide in the totals.
    groups = np.vstack([data.archive.arms.count, *map(arm_sizes, data.breakdowns)])
    p_values = split_p_value(groups.T, np.array(split)[:, None])
    if p_values.min() >= MISMATCH_BELOW:
        return []
    worst = 0 if p_values[0] < MISMATCH_BELOW else p_values.argmin()
    shortfall, blocks = Shortfall.of(groups[worst], split), []
    for breakdown in data.breakdowns:
        blocks += _by_segment(data, breakdown, shortfall.by(arm_sizes(breakdown)))
    if (daily := shortfall.by_day(data)) and (worst == 0 or daily.stands_out.any()):
        blocks += _by_day(data, daily)
    return [Section("Where visitors went missing", blocks)] if blocks else []


def _by_day(data: Experiment, daily: Shortfall) -> list[Block]:
    def draw(ax: "Axes") -> None:
        from bettest.plots.split import share_by_day

        share_by_day(data, daily, ax)

    runs, days = daily.periods, daily.days_in_words(data)
    if not days:
        # With no periods to tell apart, the halves show that the gap was there in both.
        runs = [np.s_[: len(data.days) // 2], np.s_[len(data.days) // 2 :]]
    periods = daily.by(np.array([daily.visitors[run].sum(axis=0) for run in runs]))
    return [
        _located(data, daily, days, "On the other days") if days else _nowhere(data, daily, "day"),
        Chart("The short arm's share of each day's visitors, against the plan", draw, 3.2),
        _table(data, "Days", [period_in_words(data, run) for run in runs], periods),
    ]


def _by_segment(data: Experiment, breakdown: Breakdown, shortfall: Shortfall) -> list[Block]:
    order = np.lexsort([-shortfall.missing, ~shortfall.stands_out])
    labels = [breakdown.values[place] or "(blank)" for place in order]
    sentence = _nowhere(data, shortfall, f"segment by {breakdown.column}")
    if named := [words.quoted(label) for label in labels[: shortfall.stands_out.sum()]]:
        where = f"in {breakdown.column} = {words.listed(named, _MOST_NAMED)}"
        sentence = _located(data, shortfall, where, "In the other segments")
    return [
        sentence,
        _table(data, breakdown.column, labels, shortfall.by(shortfall.visitors[order])),
    ]


def _nowhere(data: Experiment, shortfall: Shortfall, part: str) -> str:
    name = words.quoted(data.names[shortfall.short])
    return f"No {part} stands out as the one where {name} lost visitors."


def _located(data: Experiment, shortfall: Shortfall, where: str, elsewhere: str) -> str:
    off, pair = shortfall.stands_out, [shortfall.short, shortfall.full]
    missing, due = shortfall.missing[off].sum(), shortfall.due[off].sum()
    rest, shares = shortfall.visitors[~off][:, pair].sum(axis=0), shortfall.split[pair]
    is_sound = split_p_value(rest, shares / shares.sum()) >= MISMATCH_BELOW
    return (
        f"{words.quoted(data.names[shortfall.short])} lacks {missing:,.0f} of {due:,.0f} visitors "
        f"{where}. {elsewhere} the split {'fits the plan' if is_sound else 'is off too'}."
    )


def _table(data: Experiment, heading: str, labels: Sequence[str], shortfall: Shortfall) -> Table:
    pair = sorted([shortfall.short, shortfall.full])
    rows = [
        [label, *(f"{count:,.0f}" for count in visitors[pair]), _lacking(missing, due)]
        for label, visitors, missing, due in zip(
            labels, shortfall.visitors, shortfall.missing, shortfall.due, strict=True
        )
    ]
    return Table([heading, *(data.names[arm] for arm in pair), "Missing"], rows, _TERMINAL_ROWS)


def _lacking(missing: float, due: float) -> str:
    return f"{missing:,.0f} ({words.percent(missing / due)})" if missing >= 1 else "none"
