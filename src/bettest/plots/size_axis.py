"""The axis of a test's size: weeks if the traffic is known, and else visitors on a log scale."""

from collections.abc import Sequence

from matplotlib import ticker
from matplotlib.axes import Axes

from bettest.plots import style
from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.power_study import VerdictChances
from bettest.tasks.plan.setting import Setting
from bettest.values import words


def positions(setting: Setting, rows: Sequence[Point | VerdictChances]) -> list[float]:
    """Where sizes go on the axis: in weeks if the traffic is known, and else in visitors."""
    per_week = 1 if setting.per_day is None else 7 * setting.per_day
    return [row.visitors / per_week for row in rows]


def canvas(ax: Axes | None, setting: Setting, title: str, ylabel: str) -> Axes:
    """Axes with the size of a test across."""
    if setting.per_day is not None:
        traffic = words.amount(setting.per_day)
        ax = style.canvas(ax, title, f"Weeks, at {traffic} visitors a day", ylabel)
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


def mark(ax: Axes, setting: Setting, point: Point) -> None:
    """A line at the size of a plan's answer."""
    size = (point.visitors, "visitor") if point.days is None else (point.days, "day")
    (place,) = positions(setting, [point])
    ax.axvline(place, color=style.PURPLE, linewidth=1.5, label=words.counted(*size))
