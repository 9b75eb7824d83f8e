"""All the metrics of a scorecard on one chart."""

from matplotlib.axes import Axes

from bettest.decision.verdicts import central_lift
from bettest.plots import style
from bettest.plots.curves import wrong_result
from bettest.tasks.scorecard.result import Scorecard
from bettest.values import words

_LOOKS = {
    "wins": (style.GREEN, "o"),
    "holds": (style.GREEN, "o"),
    "loses": (style.RED, "X"),
    "breached": (style.RED, "X"),
    "undecided": (style.GREY, "s"),
    "withheld": (style.ORANGE, "D"),
}
# One very uncertain metric may not squeeze the others: its interval then runs off the chart.
_WIDEST_BESIDE_TYPICAL = 6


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
    title = f"{style.short(result.candidate, 20)} against the control"
    ax = style.canvas(ax, title, f"Lift, with its {mass} interval")
    ax.axvline(0, color=style.INK, linewidth=1)
    names = style.distinct((line.name for line in result.metrics), 22)
    labels, reaches, marks = [], [], [0.0]
    for place, line in enumerate(result.metrics):
        analysis, status = line.analysis, line.statuses[result.treatment]
        arm = analysis.arms[result.treatment + 1]
        centre = central_lift(analysis.posterior.lifts[result.treatment])[1]
        colour, marker = _LOOKS[status]
        ax.hlines(place, arm["ci_lower"], arm["ci_upper"], color=colour, linewidth=2.6, zorder=3)
        ax.plot(centre, place, marker, color=colour, markersize=8, zorder=4)
        reaches.append((arm["ci_lower"], arm["ci_upper"]))
        marks.append(centre)
        if line.margin is not None:
            marks.append(line.margin if analysis.lower_is_better else -line.margin)
            ax.vlines(marks[-1], place - 0.36, place + 0.36, color=style.RED, linestyle="--")
        labels.append(
            f"{names[line.name]}\n({line.role})" + "\nlower is better" * analysis.lower_is_better
        )
        look = {"color": colour, "fontsize": 11, "fontweight": "bold", "va": "center"}
        ax.text(1.02, place, status, look, transform=ax.get_yaxis_transform())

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
