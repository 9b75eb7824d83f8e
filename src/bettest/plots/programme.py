"""What a programme's shipped tests claimed, beside what they likely delivered."""

import numpy as np
from matplotlib.axes import Axes

from bettest.plots import style
from bettest.plots.curves import wrong_result
from bettest.tasks.learn.impact_result import TotalImpact
from bettest.values import words

_MOST_TESTS = 20  # more labels than this cannot be read


@style.literal_text
def claimed_impact(result: TotalImpact, *, ax: Axes | None = None) -> Axes:
    """Each shipped test's observed lift against its likely one, the largest claims first.

    Args:
        result: What `total_impact` returned. Past 20 tests, the 20 largest claims are drawn.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> impact = bt.total_impact("examples/quarter.csv", shipped="shipped", by="experiment")
        >>> bt.plots.claimed_impact(impact).get_xlabel()
        'Lift'
    """
    if not isinstance(result, TotalImpact):
        raise wrong_result(result, "total_impact")
    tests = sorted(result.tests, key=lambda test: -abs(test.observed_lift))[:_MOST_TESTS]
    if not tests:
        return style.canvas(ax, "Nothing shipped", "Lift")
    claimed, likely = words.lift(result.observed_total), words.lift(result.total_mean)
    cut = f" (the {len(tests)} largest claims of {len(result.tests):,})"
    xlabel = "Lift" + cut * (len(tests) < len(result.tests))
    ax = style.canvas(ax, f"Claimed {claimed}, likely {likely}", xlabel)

    rows = np.arange(len(tests))
    observed, mean, lower, upper = np.array([test[1:] for test in tests]).T
    ax.axvline(0, color=style.INK, linewidth=1)
    ax.hlines(rows, lower, upper, color=style.BLUE, alpha=0.35, linewidth=6, label="95% interval")
    ax.plot(mean, rows, "o", color=style.BLUE, label="likely")
    ax.plot(observed, rows, "D", color=style.ORANGE, markersize=5.5, label="claimed")
    labels = style.distinct([test.name for test in tests], 28)
    ax.set_yticks(rows, [labels[test.name] for test in tests])
    ax.set_ylim(len(tests) - 0.4, -0.6)
    ax.grid(False, axis="y")
    style.percent_axis(ax.xaxis, signed=True)
    style.legend(ax)
    return ax
