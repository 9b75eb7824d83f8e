"""Plots of how outcomes come about: by the time since joining, and by the steps of a funnel."""

import numpy as np
from matplotlib.axes import Axes

from bettest.plots import style
from bettest.tasks.analyze.ages import ByAge
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.funnel import funnels_of
from bettest.tasks.scorecard import Scorecard
from bettest.values import words

_MOST_ARMS = len(style.PALETTE)


@style.literal_text
def by_age(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """Each arm's cumulative outcome against the days since its users joined.

    Curves that part and meet again show a change that only hurries people. Of many arms, the
    control, the candidate and the first few others are drawn.

    Args:
        result: An analysis of a metric with a window, on events that have times.
        ax: Where to draw.

    Examples:
        >>> import bettest as bt
        >>> events, users = "examples/trial_events.csv", "examples/trial_users.csv"
        >>> data = bt.read_experiment(events, assignments=users, metric="event=pay", window="14d")
        >>> bt.plots.by_age(bt.analyze(data)).get_xlabel()
        'Days since joining'
    """
    found, ax = _start(result, ax, "What each arm adds up to", "So far")
    names = list(found.ages[0].levels)
    shown = list(dict.fromkeys([names[0], found.arm, *names]))[:_MOST_ARMS]
    ages, labels = [one.age for one in found.ages], style.distinct(shown, 30)
    is_ratio = bool(result.definition and result.definition.per)
    for name, look in zip(shown, style.looks(), strict=False):
        levels = [one.levels[name] for one in found.ages]
        points = (ages, levels) if is_ratio else ([found.start, *ages], [0, *levels])
        ax.plot(*points, linewidth=2, marker="o", markersize=4, label=labels[name], **look)
    if found.is_rate:
        style.percent_axis(ax.yaxis)
    ax.set_ylabel(
        "Converted so far" if found.is_rate else "Ratio so far" if is_ratio else "Mean so far"
    )
    style.legend(ax)
    return ax


@style.literal_text
def lift_by_age(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """The candidate's observed lift up to each age, with its 95% interval and no prior.

    Args:
        result: An analysis of a metric with a window, on events that have times.
        ax: Where to draw.

    Examples:
        >>> import bettest as bt
        >>> events, users = "examples/trial_events.csv", "examples/trial_users.csv"
        >>> data = bt.read_experiment(events, assignments=users, metric="event=pay", window="14d")
        >>> bt.plots.lift_by_age(bt.analyze(data)).get_ylabel()
        'Observed lift'
    """
    found, ax = _start(result, ax, "The lift by age", "Observed lift")
    ages, lift, lower, upper = np.array([(one.age, *one[2:]) for one in found.ages]).T
    ax.axhline(0, color=style.INK, linewidth=1)
    ax.fill_between(ages, lower, upper, color=style.ORANGE, alpha=0.2, lw=0, label="95% interval")
    label = style.distinct(result.decision.names, 30)[found.arm]
    ax.plot(ages, lift, color=style.ORANGE, linewidth=2, marker="o", markersize=4, label=label)
    style.percent_axis(ax.yaxis, signed=True)
    style.legend(ax)
    return ax


def _start(result: Analysis, ax: Axes | None, title: str, ylabel: str) -> tuple[ByAge, Axes]:
    """The figures, and axes that span the whole window, with what is still unknown shaded."""
    if not isinstance(result, Analysis):
        raise style.wrong_result(result, "analyze")
    found = style.present(result.by_age, "give the metric a window, on events that have times")
    assert result.follow_up is not None
    since = "the trigger" if result.over_all_users else "joining"
    ax, end = style.canvas(ax, title, f"Days since {since}", ylabel), result.follow_up.window.end
    if (last := found.ages[-1].age) < end:
        ax.axvspan(last, end, color=style.GRID, label="Too few users are this far")
    margin = (end - found.start) / 50
    ax.set_xlim(found.start - margin, end + margin)
    return found, ax


@style.literal_text
def funnel(result: Scorecard, *, ax: Axes | None = None, number: int = 0) -> Axes:
    """The share of all users who reach each step, in the control and in the candidate.

    Args:
        result: A scorecard in which one metric's `after` is the condition of another.
        ax: Where to draw.
        number: Which funnel, if it has several.

    Examples:
        >>> import bettest as bt
        >>> events, users = "examples/trial_events.csv", "examples/trial_users.csv"
        >>> steps = ["event=checkout", bt.Metric("event=pay", after="event=checkout")]
        >>> card = bt.scorecard(events, steps, assignments=users, window="14d")
        >>> bt.plots.funnel(card).get_xlabel()
        'Share of all users'
    """
    if not isinstance(result, Scorecard):
        raise style.wrong_result(result, "scorecard")
    chosen = next(iter(funnels_of(result)[number:]), None)
    steps = style.present(chosen, "make one metric's after= the condition of another")
    ax = style.canvas(ax, "The funnel", "Share of all users")
    rows, arms = np.arange(len(steps)), style.distinct([result.arms[0], result.candidate], 30)
    rates = np.array([(step.control, step.treatment) for step in steps]).T
    for own, offset, label, colour in zip(
        rates, (-0.2, 0.2), arms.values(), style.PALETTE, strict=False
    ):
        bars = ax.barh(rows + offset, np.nan_to_num(own), 0.38, color=colour, label=label)
        texts = ["" if np.isnan(rate) else words.percent(rate) for rate in own]
        ax.bar_label(bars, texts, padding=4, fontsize=10, color=style.INK)
    ax.set_yticks(rows, style.row_labels(step.name for step in steps))
    ax.invert_yaxis()
    ax.margins(x=0.22)
    ax.grid(False, axis="y")
    style.percent_axis(ax.xaxis)
    style.legend(ax)
    return ax
