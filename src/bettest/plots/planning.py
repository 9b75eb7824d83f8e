"""Plans, power studies and stopping policies."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes

from bettest.evidence.arms import MAX_VISITORS
from bettest.lookahead.following import PolicyStatus
from bettest.lookahead.looks import probit
from bettest.plots import style
from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.power import Power, VerdictChances
from bettest.tasks.plan.sequential import SequentialPlan
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option

_SMOOTH, _SIMULATED = 30, 9  # sizes on a curve
_TICKS = np.array([0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999])
_SHOWN = 4.2  # on the probit scale: a more extreme chance is drawn at the edge


class HasPolicy(Protocol):
    """A sequential plan, or an analysis or a scorecard whose protocol has a policy."""

    @property
    def sequential(self) -> SequentialPlan | PolicyStatus | None: ...


def impact(
    plan: Plan, *, ax: Axes | None = None, label: str | None = None, color: str = style.BLUE
) -> Axes:
    """Expected impact by size, under its ceiling. Plans drawn on the same axes overlay.

    Args:
        plan: What `plan` returned.
        label: The curve's name in the legend.
        color: The curve's colour.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28)
        >>> bt.plots.impact(plan).get_xlabel()
        'Weeks, at 5,000 visitors a day'
    """
    capped = plan.planner.capped
    first = ax is None or not ax.lines
    title = f"Expected impact{', gains capped at +100%' * capped}"
    ax = _size_axes(ax, plan.setting, title, "Average gain from one test")
    points = _points(plan)
    sizes = _positions(plan.setting, points)
    impacts = [point.capped_impact if capped else point.expected_impact for point in points]
    ceiling = plan.planner.ceiling.capped if capped else plan.clairvoyant_impact
    if plan.setting.method == "simulate":
        name = "Simulated" + " ± 2 errors" * (not capped) if label is None else label
        ax.plot(sizes, impacts, "o", markersize=4, color=color, label=name)
        # Not `errorbar`, which stretches a logarithmic axis down to 1.
        for point in () if capped else points:
            ends = point.expected_impact + np.array([-2, 2]) * (point.expected_impact_mcse or 0)
            ax.plot(_positions(plan.setting, [point] * 2), ends, color=color, linewidth=1.2)
    else:
        ax.plot(
            sizes, impacts, color=color, linewidth=2, label="Expected" if label is None else label
        )
    if first:
        ax.axhline(ceiling, color=style.INK, linestyle="--", linewidth=1.2, label="Clairvoyant")
        ax.update_datalim([(sizes[0], 0), (sizes[0], 1.03 * ceiling)])
        ax.autoscale_view()
    if plan.target_share is not None and not plan.setting.margin:
        name = f"{words.stated(plan.target_share)} target"
        ax.axhline(plan.target_share * ceiling, color=style.GREY, linestyle=":", label=name)
    return _finish(plan, ax, columns=4)


def shipping(plan: Plan, *, ax: Axes | None = None) -> Axes:
    """By size: the share of true winners shipped, and the chances to ship and to ship harm.

    With a margin, it shows the chances to ship no change, and harm of exactly the margin.

    Args:
        plan: What `plan` returned.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.shipping(bt.plan(mean=31, sd=80)).get_title("left")
        'What gets shipped'
    """
    ax = _size_axes(ax, plan.setting, "What gets shipped", "Share")
    points = _points(plan)
    lines = [
        ("winners_shipped", "Of true winners", style.GREEN),
        ("ship_probability", "Of all tests", style.BLUE),
        ("harm_probability", "Harm, of all tests", style.RED),
    ]
    if margin := plan.setting.margin:
        lines = [
            ("null_ship_probability", "Of changes that do nothing", style.GREEN),
            ("margin_ship_probability", f"Of those that do {words.stated(margin)} harm", style.RED),
        ]
    for name, label, color in lines:
        shares = [getattr(point, name) for point in points]
        ax.plot(_positions(plan.setting, points), shares, color=color, linewidth=2, label=label)
    ax.set_ylim(-0.02, 1.02)
    return _finish(plan, ax, columns=2)


def total_gain(plan: Plan, *, ax: Axes | None = None) -> Axes:
    """What the whole population gains over the control alone, by the size of the test.

    Args:
        plan: A plan with a `population`.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(mean=31, sd=80, population=500_000, rule="mean")
        >>> bt.plots.total_gain(plan).get_title("left")
        'Total gain over 500,000 visitors'
    """
    if plan.best is None:
        raise BettestError(f"The total gain is over a population: give {option('population')}.")
    unit = "Conversions" if plan.setting.design.sd is None else "Sum of the metric"
    ax = _size_axes(ax, plan.setting, f"Total gain over {plan.planner.population:,} visitors", unit)
    points = _points(plan)
    gains = [point.total_gain or 0 for point in points]
    ax.plot(_positions(plan.setting, points), gains, color=style.BLUE, linewidth=2)
    _mark(ax, plan.setting, plan.best)
    style.legend(ax)
    return ax


def impacts(plan: Plan, *, ax: Axes | None = None, visitors: int | None = None) -> Axes:
    """The histogram of simulated impacts at one size. Tests that do not ship stand at zero.

    Args:
        plan: What `plan` returned.
        visitors: The size of the tests. By default, that of the plan's answer.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.1, visitors=20_000, draws=1000)
        >>> bt.plots.impacts(plan).get_title("left")
        'Impact with 20,000 visitors'
    """
    drawn = plan.impacts(visitors)
    title = f"Impact with {visitors or plan.visitors:,} visitors"
    ax = style.canvas(ax, title, "True gain if shipped, zero if not", "Share of tests")
    # Bins of one width at every size, with an edge at zero.
    low, high = np.sort(
        plan.setting.criterion.gain_sign * plan.setting.truth.quantile([0.001, 0.999])
    )
    width = (max(high, 0) - min(low, 0)) / 70
    low = max(low, min(drawn.min(), -high / 2))
    edges = np.arange(min(np.floor(low / width), -1), max(np.ceil(high / width), 1) + 1) * width
    for chosen, label, color in (
        (drawn[drawn > 0], "Shipped a gain", style.BLUE),
        (drawn[drawn < 0], "Shipped harm", style.RED),
    ):
        shares = np.histogram(chosen, edges)[0] / len(drawn)
        name = f"{label}: {words.chance(len(chosen) / len(drawn))}"
        ax.stairs(shares, edges, fill=True, color=color, label=name)
    held = float((drawn == 0).mean())
    ax.plot(
        [0, 0], [0, held], color=style.GREY, linewidth=3, label=f"Not shipped: {words.chance(held)}"
    )
    name = f"Mean: {words.lift(drawn.mean(), 0.005)}"
    ax.axvline(drawn.mean(), color=style.INK, linestyle="--", linewidth=1.2, label=name)
    ax.set_yscale("log")
    ax.set_ylim(0.5 / len(drawn), 1)
    style.percent_axis(ax.xaxis, signed=True)
    style.percent_axis(ax.yaxis)
    style.legend(ax, columns=2)
    return ax


def power(study: Power, *, ax: Axes | None = None) -> Axes:
    """The chance to ship: by size for each true lift, or each verdict by lift at a single size.

    Args:
        study: What `power` returned.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.power(bt.power(baseline=0.1, visitors=20_000)).get_xlabel()
        'True lift'
    """
    if len(study.sizes) == 1:
        title = f"Verdicts with {study.sizes[0]:,} visitors"
        ax = style.canvas(ax, title, "True lift", "Chance")
        chances = np.array([row[2:5] for row in study.curve]).T
        lines = {"Ship": style.GREEN, "Keep control": style.RED, "Undecided": style.GREY}
        for chance, (label, color) in zip(chances, lines.items(), strict=True):
            ax.plot(study.lifts, chance, "o-", markersize=4, color=color, label=label)
        style.percent_axis(ax.xaxis, signed=True)
    else:
        ax = _size_axes(ax, study.setting, "The chance to ship, by true lift", "Chance")
        colors = colormaps["viridis"](np.linspace(0.85, 0, len(study.lifts)))
        for index, lift in enumerate(study.lifts):
            rows = [row for row in study.curve if row.lift == lift]
            ships = [row.ship_probability for row in rows]
            label = words.stated(lift, signed=True) if lift else "A/A"
            labelled = lift == 0 or index % (len(study.lifts) // 12 + 1) == 0
            ax.plot(
                _positions(study.setting, rows),
                ships,
                "o-" if lift else "o--",
                markersize=3,
                color=colors[index] if lift else style.GREY,
                label=label if labelled else None,
            )
    ax.set_ylim(-0.02, 1.02)
    style.percent_axis(ax.yaxis)
    style.legend(ax, columns=6)
    return ax


def corridor(result: HasPolicy | PolicyStatus, *, ax: Axes | None = None) -> Axes:
    """The thresholds of a stopping policy by week, with a running test's path between them.

    Args:
        result: A plan with `sequential=True`, or an analysis or a scorecard that follows one.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> bt.plots.corridor(plan).get_title("left")
        'When to stop'
    """
    found = result if isinstance(result, PolicyStatus) else _sequential(result)
    policy = found.policy
    path = found.path if isinstance(found, PolicyStatus) else ()
    per_week = 7 * policy.per_day
    xlabel = f"Weeks of planned traffic ({words.amount(policy.per_day)} visitors a day)"
    ylabel = "Chance to be within the margin" if policy.margin else "Chance to beat the control"
    if policy.arms > 2:
        ylabel += ",\nby the data alone"
    ax = style.canvas(ax, "When to stop", xlabel, ylabel)

    _, visitors, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    steps = [(point.effective_visitors, point.prob_beats_control) for point in path]
    walked = np.array(steps, dtype=float).reshape(-1, 2)
    heights = _height(np.r_[ship_above, stop_below, walked[:, 1]])
    bottom, top = min(np.nanmin(heights), 0) - 0.7, np.nanmax(heights) + 0.6
    end = 1.05 * max([visitors[-1], *walked[:, 0]]) / per_week
    # The last look's threshold stays in force for a test that has run past it.
    weeks = np.r_[visitors / per_week, end]
    marked = len(visitors) <= 16
    for chances, edge, color, label in (
        (ship_above, top, style.GREEN, "Ship"),
        (stop_below, bottom, style.RED, "Keep the control" if policy.arms == 2 else "Drop the arm"),
    ):
        line = _height(np.r_[chances, chances[-1]])
        ax.fill_between(weeks, line, edge, color=color, alpha=0.18, linewidth=0, label=label)
        ax.plot(weeks[:-1], line[:-1], "o-" if marked else "-", color=color, markersize=4)
    if path:
        xs, ys = walked[:, 0] / per_week, _height(walked[:, 1])
        ax.plot(xs, ys, ".-", color=style.INK, linewidth=1.4, label="This test")
        ax.plot(xs[-1:], ys[-1:], "o", color=style.INK, markersize=8)
    else:
        middle = len(visitors) // 4
        height = _height(np.array([ship_above[middle], stop_below[middle]])).mean()
        if len(visitors) > 3 and np.isfinite(height):
            ax.text(weeks[middle], height, "Continue", ha="center", va="center", color=style.INK)

    ticks = _TICKS[(probit(_TICKS) > bottom) & (probit(_TICKS) < top)]
    ax.set_yticks(probit(ticks), [words.stated(tick) for tick in ticks])
    ax.set(xlim=(0, end), ylim=(bottom, top))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    style.legend(ax)
    return ax


def run_times(plan: Plan, *, ax: Axes | None = None) -> Axes:
    """The share of tests that have ended by each week of a sequential plan, and how they ended.

    Args:
        plan: A plan with `sequential=True`.
        ax: The axes to draw on. New ones unless given.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> bt.plots.run_times(plan).get_xlabel()
        'Weeks'
    """
    found = _sequential(plan)
    if not isinstance(found, SequentialPlan):
        raise BettestError("Run times are those of a plan: give what bettest.plan returned.")
    ax = style.canvas(ax, "How long tests run", "Weeks", "Share of tests that have ended")
    days = [time.day for time in found.run_times]
    end = 1.05 * max(days[-1], found.fixed_days) / 7
    edges = np.r_[np.divide(days, 7), end]
    stopped = np.cumsum([time.keep_control_probability for time in found.run_times])
    ended = stopped + np.cumsum([time.ship_probability for time in found.run_times])
    ax.stairs(stopped, edges, fill=True, color=style.RED, alpha=0.35, label="Kept the control")
    ax.stairs(
        ended, edges, baseline=stopped, fill=True, color=style.GREEN, alpha=0.5, label="Shipped"
    )
    for length, name, color, dashes in (
        (found.expected_days, "On average", style.INK, "-"),
        (found.fixed_days, "The fixed test", style.PURPLE, "--"),
    ):
        label = f"{name}: {words.counted(round(length, 1), 'day')}"
        ax.axvline(length / 7, color=color, linestyle=dashes, linewidth=1.5, label=label)
    ax.set(xlim=(0, end), ylim=(0, 1.02))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    style.percent_axis(ax.yaxis)
    style.legend(ax, columns=2)
    return ax


def _sequential(result: HasPolicy) -> SequentialPlan | PolicyStatus:
    found = getattr(result, "sequential", None)
    if not isinstance(found, SequentialPlan | PolicyStatus):
        raise BettestError(
            f"This result has no stopping policy: plan with {option('sequential')}, or analyze "
            "with a protocol that holds one."
        )
    return found


def _height(chance: Array) -> Array:
    return probit(chance).clip(-_SHOWN, _SHOWN)


def _points(plan: Plan) -> Sequence[Point]:
    """The plan's own curve if that is dense enough, and else one around its sizes."""
    count = _SIMULATED if plan.setting.method == "simulate" else _SMOOTH
    if len(plan.curve) >= count:
        return plan.curve
    marked = [point.visitors for point in (plan.answer, plan.needed, plan.best) if point]
    shown = [point.visitors for point in plan.curve]
    low = max(min(shown + [size / 30 for size in marked]), 2)
    # Weeks are on a linear axis, which has less room past the answer.
    high = max(shown + [size * (10 if plan.setting.per_day is None else 2) for size in marked])
    high = plan.planner.population or min(high, MAX_VISITORS)
    sizes = {2 * int(size / 2 + 1e-6) for size in np.geomspace(low, high, count)}
    return [plan.planner.at(size) for size in sorted({*sizes, *marked})]


def _finish(plan: Plan, ax: Axes, columns: int) -> Axes:
    if plan.answer is not None:
        _mark(ax, plan.setting, plan.answer)
    style.percent_axis(ax.yaxis)
    style.legend(ax, columns)
    return ax


def _positions(setting: Setting, rows: Sequence[Point | VerdictChances]) -> list[float]:
    """Where sizes go on the axis: in weeks if the traffic is known, and else in visitors."""
    per_week = 1 if setting.per_day is None else 7 * setting.per_day
    return [row.visitors / per_week for row in rows]


def _size_axes(ax: Axes | None, setting: Setting, title: str, ylabel: str) -> Axes:
    """Axes with the size of a test across."""
    if setting.per_day is not None:
        traffic = words.amount(setting.per_day)
        weeks = "Weeks" if setting.window is None else "Weeks of enrolment"
        ax = style.canvas(ax, title, f"{weeks}, at {traffic} visitors a day", ylabel)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        return ax
    ax = style.canvas(ax, title, "Visitors, all arms together", ylabel)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(lambda size, _: _in_short(size))
    ax.xaxis.set_minor_formatter(_MinorSizes(minor_thresholds=(1, 0.4)))
    return ax


def _in_short(size: float) -> str:
    return ticker.EngFormatter(sep="")(size).replace("G", "B")


class _MinorSizes(ticker.LogFormatter):
    """Labels between the powers of ten when the range is short, written as those are."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return _in_short(x) if super().__call__(x, pos) else ""


def _mark(ax: Axes, setting: Setting, point: Point) -> None:
    """A line at the size of a plan's answer."""
    days = setting.days(point.visitors)
    size = (point.visitors, "visitor") if days is None else (days, "day")
    (place,) = _positions(setting, [point])
    ax.axvline(place, color=style.PURPLE, linewidth=1.5, label=words.counted(*size))
