"""The lift and its interval by arm, by prior and by day."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from bettest.decision.verdicts import VERDICT_WORDS, central_lift
from bettest.plots import style
from bettest.plots.curves import present
from bettest.tasks.analyze.result import Analysis
from bettest.values import words

_VERDICT_LOOKS = {
    "ship": (style.GREEN, "^"),
    "keep_control": (style.RED, "v"),
    "undecided": (style.GREY, "o"),
}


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
    ax.set_yticks(places, list(style.distinct(rows, 20).values()))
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
    better = "lower" if result.lower_is_better else "higher"
    ax = style.canvas(ax, "Each arm against the control", f"Lift ({better} is better)")
    ci_prob, ci_kind = result.summaries[:2]
    rows = {
        name: (central_lift(lift)[1], *lift.interval(ci_prob, ci_kind))
        for name, lift in result.lifts.items()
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
    xlabel = "Scale of the lift prior (the one used is in bold)"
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
            label = f"flips at {words.percent(flip.scale)}"
            ax.axvline(place, color=style.INK, linestyle="--", linewidth=1.2, label=label)
    # With few conversions the flat prior's interval would dwarf all the others.
    widest = scaled[-1].figures
    ceiling = max(widest["lift_upper"], 0) + 1.5 * (widest["lift_upper"] - widest["lift_lower"])
    if ax.get_ylim()[1] > ceiling:
        ax.set_ylim(max(ax.get_ylim()[0], -1.05), ceiling)
    names = [f"{100 * case.scale:.3g}%" if case.scale else case.label[:5] for case in found.cases]
    ax.set_xticks(places, names)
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
    dated = isinstance(found.days[0].day, datetime.date)
    title = f"The lift of {style.short(found.arm, 22)}, day by day"
    ax = style.canvas(ax, title, "Date" if dated else "Time since the start", "Lift")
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
    if dated:
        calendar: Any = dates
        locator = calendar.AutoDateLocator(minticks=3, maxticks=7)
        if (days[-1] - days[0]).days < 7:
            locator = calendar.DayLocator()
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(calendar.DateFormatter("%b %d"))
    ax.margins(x=0.02)
    style.percent_axis(ax.yaxis, signed=True)
    style.legend(ax)
    return ax
