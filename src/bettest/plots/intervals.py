"""Lifts with their intervals side by side: by arm, prior, day, metric and segment."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bettest.decision.verdicts import VERDICT_WORDS, central_lift
from bettest.plots import style
from bettest.plots.style import present, wrong_result
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.analyze.segments import MOST_ROWS, Segment, Segments, lift_of_rest
from bettest.tasks.scorecard import Scorecard
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, one_of

_VERDICT_LOOKS = {
    "ship": (style.GREEN, "^"),
    "keep_control": (style.RED, "v"),
    "undecided": (style.GREY, "o"),
}
_STATUS_LOOKS = {
    "wins": (style.GREEN, "o"),
    "holds": (style.GREEN, "o"),
    "loses": (style.RED, "X"),
    "breached": (style.RED, "X"),
    "undecided": (style.GREY, "s"),
    "withheld": (style.ORANGE, "D"),
}
# One very uncertain metric may not squeeze the others: its interval then runs off the chart.
_WIDEST_BESIDE_TYPICAL = 6
# A tiny segment's observed lift may be +500%. One that is beyond all the intervals by over this
# many times their range is drawn at the end of the axis.
_ROOM = 1.0
_MOST_LABELS = 5


def draw_rows(
    ax: Axes, rows: Mapping[str, tuple[float, ...]], observed: Mapping[str, float], interval: str
) -> None:
    """A row an arm, with its estimate, lower end and upper end, and what was observed."""
    places = -np.arange(len(rows))
    centre, lower, upper = np.array(list(rows.values())).T
    ax.plot(centre, places, "o", color=style.BLUE, label="estimate", zorder=3)
    ax.hlines(places, lower, upper, color=style.BLUE, linewidth=2, label=interval)
    seen = [observed.get(name, math.nan) for name in rows]
    if np.isfinite(seen).any():
        ax.plot(seen, places, "x", color=style.RED, markeredgewidth=1.8, label="observed", zorder=4)
    ax.set_yticks(places, style.row_labels(rows))
    ax.set_ylim(places[-1] - 0.6, 0.6)
    ax.grid(axis="y", visible=False)
    style.legend(ax)


@style.literal_text
def arms(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """Each treatment's posterior lift against its observed one, the best first.

    Args:
        result: What `analyze` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> arms = {"control": (200, 9000), "blue": (230, 9000), "green": (250, 9000)}
        >>> ax = bt.plots.arms(bt.analyze(arms))
    """
    if all(result.problems):
        raise BettestError(f"There is no lift of {result.metric} to draw. {result.problem}")
    better = "lower" if result.lower_is_better else "higher"
    ax = style.canvas(ax, "Each arm against the control", f"Lift ({better} is better)")
    ci_prob, ci_kind = result.summaries[:2]
    rows = {
        name: (central_lift(lift)[1], *map(float, lift.interval(ci_prob, ci_kind)))
        for (name, lift), problem in zip(result.lifts.items(), result.problems, strict=True)
        if not problem
    }
    observed = {arm["name"]: arm["observed_lift"] for arm in result.arms[1:]}
    ranked = sorted(rows.items(), key=lambda row: row[1], reverse=not result.lower_is_better)
    ax.axvline(0, color=style.INK, linewidth=1)
    draw_rows(ax, dict(ranked), observed, f"{words.stated(ci_prob)} interval")
    style.percent_axis(ax.xaxis, signed=True)
    return ax


@style.literal_text
def sensitivity(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """The lift and the verdict under narrower and wider priors.

    Args:
        result: What `analyze` returned with `sensitivity=True`.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> result = bt.analyze({"control": (200, 9000), "new": (250, 9000)}, sensitivity=True)
        >>> ax = bt.plots.sensitivity(result)
    """
    found = present(result.sensitivity, "analyze with sensitivity=True")
    xlabel = f"{found.scale_name} (the one used is in bold)"
    ax = style.canvas(ax, "The result under other priors", xlabel, "Lift, with 95% interval")
    ax.axhline(0, color=style.INK, linewidth=1)
    places = [place + 0.5 * (case.scale is None) for place, case in enumerate(found.cases)]
    for verdict, (colour, marker) in _VERDICT_LOOKS.items():
        own = [
            [place, *(case.figures[f"lift_{name}"] for name in ("median", "lower", "upper"))]
            for place, case in zip(places, found.cases, strict=True)
            if case.verdict == verdict
        ]
        if own:
            x, median, lower, upper = np.array(own).T
            ax.vlines(x, lower, upper, color=colour, linewidth=2)
            ax.plot(x, median, marker, color=colour, markersize=8, label=VERDICT_WORDS[verdict])
    scaled = [case for case in found.cases if case.scale]
    for flip in found.flips:
        place = math.log2(flip.scale / (scaled[0].scale or 1))
        if -0.5 < place < len(scaled) - 0.3:
            label = f"flips at {found.in_words(float(f'{flip.scale:.2g}'))}"
            ax.axvline(place, color=style.INK, linestyle="--", linewidth=1.2, label=label)
    # With few conversions the flat prior's interval would dwarf all the others.
    widest = scaled[-1].figures
    ceiling = max(widest["lift_upper"], 0) + 1.5 * (widest["lift_upper"] - widest["lift_lower"])
    if ax.get_ylim()[1] > ceiling:
        ax.set_ylim(max(ax.get_ylim()[0], -1.05), ceiling)
    names = [found.in_words(case.scale) if case.scale else case.label[:5] for case in found.cases]
    ax.set_xticks(places, names, rotation=45 * isinstance(ax.figure, style.PageFigure))
    for tick, case in zip(ax.get_xticklabels(), found.cases, strict=True):
        tick.set_fontweight("bold" if case.used else "normal")
    ax.grid(axis="x", visible=False)
    style.percent_axis(ax.yaxis, signed=True)
    style.legend(ax, 4)
    return ax


@style.literal_text
def course(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """The posterior lift at the end of each day.

    Args:
        result: What `analyze` returned for data with dates.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> ax = bt.plots.course(bt.analyze(bt.read_experiment("examples/daily.csv")))
    """
    found = present(result.course, "read data that have a date column")
    title = f"The lift of {style.arm_in_title(found.arm, result.decision.names)}, day by day"
    ax = style.canvas(ax, title, ylabel="Lift")
    days: Any = [standing.day for standing in found.days]
    median, lower, upper = (
        [standing.figures.get(f"lift_{name}", np.nan) for standing in found.days]
        for name in ("median", "lower", "upper")
    )
    ax.axhline(0, color=style.INK, linewidth=1)
    ax.plot(days, median, color=style.BLUE, linewidth=2, label="posterior median")
    ax.fill_between(days, lower, upper, color=style.BLUE, alpha=0.18, lw=0, label="95% interval")
    failed: Any = found.split_failed_on
    if failed is not None:
        ax.axvline(failed, color=style.RED, linestyle="--", label="the split changes")
    style.day_axis(ax, days)
    style.percent_axis(ax.yaxis, signed=True)
    style.legend(ax)
    return ax


@style.literal_text
def scorecard(result: Scorecard, *, ax: Axes | None = None) -> Axes:
    """Draw each metric's lift and interval for the candidate, with the guardrails' margins.

    Args:
        result: What `scorecard` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> ax = bt.plots.scorecard(bt.scorecard("examples/users.csv", ["converted", "revenue"]))
    """
    if not isinstance(result, Scorecard):
        raise wrong_result(result, "scorecard")
    mass = words.stated(result.metrics[0].analysis.summaries.ci_prob)
    title = f"{style.arm_in_title(result.candidate, result.arms)} against the control"
    ax = style.canvas(ax, title, f"Lift, with its {mass} interval")
    ax.axvline(0, color=style.INK, linewidth=1)
    names = style.row_labels(line.name for line in result.metrics)
    labels, reaches, marks = [], [], [0.0]
    for place, line in enumerate(result.metrics):
        analysis, status = line.analysis, line.statuses[result.treatment]
        arm = analysis.arms[result.treatment + 1]
        colour, marker = _STATUS_LOOKS[status]
        if analysis.problems[result.treatment]:
            across = ax.get_yaxis_transform()
            note = {"color": colour, "ha": "center", "va": "center", "backgroundcolor": "white"}
            ax.text(0.5, place, "no lift", note, transform=across)
        else:
            centre = central_lift(analysis.posterior.lifts[result.treatment])[1]
            reaches.append((arm["ci_lower"], arm["ci_upper"]))
            marks.append(centre)
            ax.hlines(place, *reaches[-1], color=colour, linewidth=2.6, zorder=3)
            ax.plot(centre, place, marker, color=colour, markersize=8, zorder=4)
        if line.margin is not None:
            marks.append(line.margin if analysis.lower_is_better else -line.margin)
            ax.vlines(marks[-1], place - 0.36, place + 0.36, color=style.RED, linestyle="--")
        labels.append(
            f"{names[place]}\n({line.role})" + "\nlower is better" * analysis.lower_is_better
        )
        look = {"color": colour, "fontsize": 10, "fontweight": "bold", "va": "center"}
        ax.text(1.02, place, status, look, transform=ax.get_yaxis_transform())

    reaches = reaches or [(-0.1, 0.1)]
    widths = sorted(upper - lower for lower, upper in reaches)
    most = _WIDEST_BESIDE_TYPICAL * widths[(len(widths) - 1) // 2]
    low = max(min(*marks, *(lower for lower, _ in reaches)), min(marks) - most)
    high = min(max(*marks, *(upper for _, upper in reaches)), max(marks) + most)
    ax.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(axis="y", visible=False)
    style.percent_axis(ax.xaxis, signed=True)
    if any(line.margin is not None for line in result.metrics):
        ax.plot([], [], color=style.RED, linestyle="--", label="the most harm that is accepted")
        style.legend(ax)
    return ax


@style.literal_text
def segments(
    result: Analysis | Segments, *, column: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each segment's observed lift against its pooled lift and 95% interval.

    Up to 30 segments get a row each. More are drawn against their number of visitors.

    Args:
        result: An analysis of data that were read with `segments=`, or its `segments`.
        column: The column of segments to draw; the first if left out.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> data = bt.read_experiment("examples/platforms.csv", segments="platform")
        >>> bt.plots.segments(bt.analyze(data)).get_title(loc="left")
        'The lift by platform'
    """
    if isinstance(result, Analysis):
        result = present(result.segments, "read the data with segments=")
    if not isinstance(result, Segments):
        raise wrong_result(result, "analyze")
    column = result.columns[0] if column is None else one_of(column, "column", result.columns)
    own = result.of_column(column)
    title = f"The lift by {style.short(column, 30)}"
    of_metric = f" of {style.short(result.metric, 24)}" if result.metric else ""
    label = f"Lift{of_metric} ({'lower' if result.lower_is_better else 'higher'} is better)"
    if len(own) <= MOST_ROWS:
        ax = style.canvas(ax, title, label)
        _as_rows(ax, sorted(own, key=lambda segment: segment.lift_mean))
    else:
        ax = style.canvas(ax, title, "Visitors in the segment", label)
        _by_size(ax, [segment for segment in own if segment.visitors])
    style.legend(ax)
    return ax


def _as_rows(ax: Axes, own: Sequence[Segment]) -> None:
    places = np.arange(len(own), dtype=float)
    ax.axvline(0, color=style.INK, linewidth=1)
    _draw(ax, own, places, across=True)
    ax.set_yticks(places, style.row_labels(segment.label for segment in own))
    ax.set_ylim(-0.6, len(own) - 0.4)
    ax.grid(axis="y", visible=False)
    style.percent_axis(ax.xaxis, signed=True)


def _by_size(ax: Axes, own: Sequence[Segment]) -> None:
    visitors = np.array([segment.visitors for segment in own], dtype=float)
    if visitors.max() > 10 * visitors.min():
        ax.set_xscale("log")
        ax.set_xlim(visitors.min() / 1.5, visitors.max() * 3)
    ax.axhline(0, color=style.INK, linewidth=1)
    _draw(ax, own, visitors, across=False)
    for segment in own[:_MOST_LABELS]:
        if segment.differs or segment.harmed:
            name, spot = style.short(segment.label, 20), (segment.visitors, segment.lift_mean)
            ax.annotate(name, spot, (5, 3), textcoords="offset points", color=style.INK)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    style.percent_axis(ax.yaxis, signed=True)


def _draw(ax: Axes, own: Sequence[Segment], places: Array, across: bool) -> None:
    """The marks of all segments, with the lift on the horizontal axis if `across`."""
    observed, mean, lower, upper = np.array(
        [(one.observed_lift, one.lift_mean, one.lift_lower, one.lift_upper) for one in own]
    ).T
    differs = np.array([segment.differs for segment in own])
    size, width = (6, 2.0) if across else (3.5, 0.8)

    def mark(
        lifts: Array, at: Array, marker: str, colour: str, label: str, zorder: int, **look: Any
    ) -> None:
        if len(lifts):
            x, y = (lifts, at) if across else (at, lifts)
            look.setdefault("ms", size)
            ax.plot(x, y, marker, color=colour, label=label, zorder=zorder, **look)

    if (rest := lift_of_rest(own)) is not None:
        name = "average of the rest" if differs.any() else "average"
        (ax.axvline if across else ax.axhline)(rest, color=style.GREY, linestyle="--", label=name)
    lines = ax.hlines if across else ax.vlines
    for chosen, marker, colour, label in (
        (~differs, "o", style.BLUE, "pooled, with 95% interval"),
        (differs, "D", style.ORANGE, "pooled, and differs"),
    ):
        lines(places[chosen], lower[chosen], upper[chosen], color=colour, linewidth=width)
        mark(mean[chosen], places[chosen], marker, colour, label, 4)
    harmed = np.array([segment.harmed for segment in own])
    mark(mean[harmed], places[harmed], "o", style.RED, "harmed", 5, ms=2.4 * size, mfc="none")

    room = _ROOM * (upper.max() - lower.min())
    near = observed[(observed >= lower.min() - room) & (observed <= upper.max() + room)]
    ends = np.r_[near, lower, upper, 0.0]
    shown = observed.clip(ends.min() - 0.05 * np.ptp(ends), ends.max() + 0.05 * np.ptp(ends))
    inside, low, high = shown == observed, shown > observed, shown < observed
    mark(shown[inside], places[inside], "x", style.INK, "observed", 3)
    name = "observed, off the scale"
    for chosen, marker, label in (
        (high, ">" if across else "^", name),
        (low, "<" if across else "v", "" if high.any() else name),
    ):
        mark(shown[chosen], places[chosen], marker, style.GREY, label, 3)
