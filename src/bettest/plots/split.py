"""The chart of a broken split, for reports."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bettest.decision.shortfall import Shortfall
from bettest.evidence.experiment import Experiment
from bettest.plots import style

_ERRORS = 3  # the half width of what chance allows


@style.literal_text
def share_by_day(data: Experiment, daily: Shortfall, ax: Axes) -> Axes:
    """The short arm's share of two arms' visitors each day, within what chance allows."""
    pair = [daily.short, daily.full]
    short, full = (style.arm_in_title(data.names[arm], data.names) for arm in pair)
    among = f" (beside {full})" * (len(data) > 2)
    ax = style.canvas(ax, f"The share of visitors in {short}{among}")
    days: Any = np.array([data.day_named(day) for day in data.days])
    visitors = daily.visitors[:, pair].sum(axis=1)
    visitors = np.where(visitors > 0, visitors, np.nan)
    shares = daily.visitors[:, daily.short] / visitors
    planned = daily.split[daily.short] / daily.split[pair].sum()
    reach = _ERRORS * np.sqrt(planned * (1 - planned) / visitors)
    lower, upper = np.clip([planned - reach, planned + reach], 0, 1)
    ax.axhline(planned, color=style.INK, linewidth=1, label="planned")
    ax.fill_between(days, lower, upper, color=style.GREY, alpha=0.2, lw=0, label="within chance")
    ax.plot(days, shares, ".-", color=style.BLUE, linewidth=1.4)
    if (off := daily.stands_out).any():
        ax.plot(days[off], shares[off], "o", color=style.RED, label="stands out")
    style.day_axis(ax, days)
    style.percent_axis(ax.yaxis)
    style.legend(ax)
    return ax
