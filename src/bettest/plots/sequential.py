"""Sequential tests: the corridor of a stopping policy, and how long tests run under it."""

from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bettest.lookahead.following import PolicyStatus
from bettest.lookahead.stopping import probit
from bettest.plots import style
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.sequential import SequentialPlan
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option

_TICKS = np.array([0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999])
_SHOWN = 4.2  # on the probit scale: a more extreme chance is drawn at the edge


class HasPolicy(Protocol):
    """A sequential plan, or an analysis or a scorecard whose protocol has a policy."""

    @property
    def sequential(self) -> SequentialPlan | PolicyStatus | None: ...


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
    ax = style.canvas(ax, "When to stop", xlabel, "Chance to beat the control")

    _, visitors, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    walked = np.array([(point.visitors, point.prob_beats_control) for point in path], dtype=float)
    walked = walked.reshape(-1, 2)
    heights = _height(np.r_[ship_above, stop_below, walked[:, 1]])
    bottom, top = min(np.nanmin(heights), 0) - 0.7, np.nanmax(heights) + 0.6
    end = 1.05 * max([visitors[-1], *walked[:, 0]]) / per_week
    # The last look's threshold stays in force for a test that has run past it.
    weeks = np.r_[visitors / per_week, end]
    marked = len(visitors) <= 16
    for chances, edge, color, label in (
        (ship_above, top, style.GREEN, "Ship"),
        (stop_below, bottom, style.RED, "Keep the control"),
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
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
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
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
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
