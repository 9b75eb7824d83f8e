"""Each segment's observed lift against its partially pooled one."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from bettest.plots import style
from bettest.plots.curves import present, wrong_result
from bettest.tasks.analyze.result import Analysis
from bettest.tasks.analyze.segments import MOST_ROWS, Segment, Segments
from bettest.values.distribution import Array
from bettest.values.errors import one_of

# A tiny segment's observed lift may be +500%. One that is beyond all the intervals by over this
# many times their range is drawn at the end of the axis.
_ROOM = 1.0
_MOST_LABELS = 5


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
    ax.axvline(own[0].typical_lift, color=style.GREY, linestyle="--", label="typical segment")
    _draw(ax, own, places, across=True)
    ax.set_yticks(places, list(style.distinct((segment.label for segment in own), 20).values()))
    ax.set_ylim(-0.6, len(own) - 0.4)
    ax.grid(axis="y", visible=False)
    style.percent_axis(ax.xaxis, signed=True)


def _by_size(ax: Axes, own: Sequence[Segment]) -> None:
    visitors = np.array([segment.visitors for segment in own], dtype=float)
    if visitors.max() > 10 * visitors.min():
        ax.set_xscale("log")
        ax.set_xlim(visitors.min() / 1.5, visitors.max() * 3)
    ax.axhline(0, color=style.INK, linewidth=1)
    ax.axhline(own[0].typical_lift, color=style.GREY, linestyle="--", label="typical segment")
    _draw(ax, own, visitors, across=False)
    for segment in own[:_MOST_LABELS]:
        if segment.differs:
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

    def mark(lifts: Array, at: Array, marker: str, colour: str, label: str, zorder: int) -> None:
        if len(lifts):
            x, y = (lifts, at) if across else (at, lifts)
            ax.plot(x, y, marker, color=colour, markersize=size, label=label, zorder=zorder)

    lines = ax.hlines if across else ax.vlines
    for chosen, marker, colour, label in (
        (~differs, "o", style.BLUE, "pooled, with 95% interval"),
        (differs, "D", style.RED, "pooled, and differs"),
    ):
        lines(places[chosen], lower[chosen], upper[chosen], color=colour, linewidth=width)
        mark(mean[chosen], places[chosen], marker, colour, label, 4)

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
