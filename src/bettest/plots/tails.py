"""The plot of a quantile metric: how much of each arm lies beyond each value."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from scipy import special

from bettest.evidence.experiment import Experiment
from bettest.plots import style
from bettest.tasks.analyze.analysis import Analysis
from bettest.values import words

_FEWEST_BEYOND = 5  # rows, past which a tail is only noise
_REACH = 3  # how far past the quantile to draw, in log odds


@style.literal_text
def tails(result: Analysis, *, ax: Axes | None = None) -> Axes:
    """The share of the control and of the candidate beyond each value, with the quantile marked.

    Args:
        result: An analysis of a metric with a `quantile`.
        ax: Where to draw.

    Examples:
        >>> import bettest as bt
        >>> metric = bt.Metric("revenue", quantile=0.9)
        >>> data = bt.read_experiment("examples/users.csv", metric=metric)
        >>> bt.plots.tails(bt.analyze(data)).get_ylabel()
        'Share of users above'
    """
    if not isinstance(result, Analysis):
        raise style.wrong_result(result, "analyze")
    known = result.data.tails if isinstance(result.data, Experiment) else {}
    curves, metric = style.present(known or None, "give the metric a quantile"), result.definition
    assert metric is not None and metric.quantile is not None
    is_upper, beyond = metric.quantile >= 0.5, min(metric.quantile, 1 - metric.quantile)
    ylabel = f"Share of {'rows' if metric.per else 'users'} {'above' if is_upper else 'below'}"
    ax = style.canvas(ax, "The tails of the two arms", style.short(metric.column), ylabel)
    names = [name for name in (result.decision.names[0], result.shown_arm) if name in curves]
    for (name, label), look in zip(style.distinct(names, 30).items(), style.looks(), strict=False):
        curve = curves[name]
        least = max(special.expit(special.logit(beyond) - _REACH), _FEWEST_BEYOND / curve.size)
        shares = np.geomspace(0.9, min(least, beyond), 200)
        values = curve.quantile(1 - shares if is_upper else shares)
        at = float(curve.quantile(metric.quantile))
        ax.plot(values, shares, linewidth=2, label=f"{label}: {words.amount(at)}", **look)
        ax.plot(at, beyond, "o", color=look["color"])
    label = f"the {words.percentile(metric.quantile)}"
    ax.axhline(beyond, color=style.GREY, linewidth=1, linestyle=":", label=label)
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    style.percent_axis(ax.yaxis)
    style.amount_axis(ax.xaxis)
    style.legend(ax)
    return ax
