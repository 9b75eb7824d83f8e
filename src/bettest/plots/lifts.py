"""The distribution of the lift: under a prior, under several, and before and after the data."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from bettest.decision.bets import size_within
from bettest.inference.tabulated import LOG_RATIO
from bettest.plots import style
from bettest.plots.style import (
    Window,
    curve,
    draw_density,
    finish_density,
    floor_of,
    window,
    wrong_result,
)
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.check.prior_check import PriorCheck, PriorComparison
from bettest.values import words
from bettest.values.distribution import Array, Distribution

# Past a lift of this many times, the axis is the logarithm of the ratio of the rates.
_LONGEST_LINEAR = 20


@style.literal_text
def lift(
    result: PriorCheck | PriorComparison | Analysis,
    *,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    ax: Axes | None = None,
) -> Axes:
    """Draw the density of the lift: a prior's, several priors', or a posterior's over its prior.

    Args:
        result: What `check`, `compare_priors` or `analyze` returned.
        quantiles: The quantiles to mark on a single prior.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.lift(bt.check()).get_title("left")
        'What the prior says about the lift'
    """
    if isinstance(result, Analysis):
        ax, within = _prior_and_posterior(result, ax)
    elif isinstance(result, PriorComparison):
        ax, within = _priors(result, ax)
    elif isinstance(result, PriorCheck):
        ax, within = _prior(result, quantiles, ax)
    else:
        raise wrong_result(result, "check, compare_priors or analyze")
    finish_density(ax, within)
    style.percent_axis(ax.xaxis, signed=True)
    return ax


def _prior(check: PriorCheck, levels: Sequence[float], ax: Axes | None) -> tuple[Axes, Window]:
    exact = check.exact.lift
    marks = np.atleast_1d(exact.quantile(levels))
    low, high = window([exact])
    spare = (high - low) / 20
    if marks.size and marks.max() < high + 2 * (high - low):
        low, high = (
            min(low, max(marks.min() - spare, floor_of(exact))),
            max(high, marks.max() + spare),
        )
    which = "" if check.coordinate is None else f" of {style.short(check.coordinate, 20)}"
    ax = style.canvas(ax, f"What the prior says about the lift{which}", _label(exact, (low, high)))
    draw_density(ax, exact, (low, high), check.lift, color=style.BLUE)
    for level, mark, dashes in zip(levels, marks, cycle([":", "-", "--"])):
        label = f"{words.stated(level)} below {words.lift(mark, min(high - low, 1))}"
        ax.axvline(mark, color=style.INK, linewidth=1.1, linestyle=dashes, label=label)
    style.legend(ax)
    return ax, (low, high)


def _label(distribution: Distribution, within: Window) -> str:
    outside = 1 - distribution.prob_within(*within)
    return "Lift" if outside < 0.02 else f"Lift ({outside:.0%} lies outside this range)"


def _priors(comparison: PriorComparison, ax: Axes | None) -> tuple[Axes, Window]:
    checks, labels = comparison.checks, style.distinct(comparison.checks)
    low, high = window(one.exact.lift for one in checks.values())
    within = max(low, -1.0), min(high, 1.0)
    if within[0] >= within[1]:
        within = low, high
    peaks = [curve(one.exact.lift, window([one.exact.lift]))[1].max() for one in checks.values()]
    # One very narrow prior would press the others flat onto the axis.
    uneven = max(peaks) > 25 * min(peaks)
    xlabel = "Lift; curves drawn to the same height" if uneven else "Lift"
    ax = style.canvas(ax, "What each prior says about the lift", xlabel)
    for (name, one), peak, look in zip(checks.items(), peaks, style.looks(), strict=False):
        if uneven:
            x, y = curve(one.exact.lift, within)
            ax.plot(x, y / peak, linewidth=2, label=labels[name], **look)
        else:
            draw_density(ax, one.exact.lift, within, one.lift, label=labels[name], **look)
    style.legend(ax)
    return ax, within


def _prior_and_posterior(result: Analysis, ax: Axes | None) -> tuple[Axes, Window]:
    posterior = result.lift
    if result.method == "pymc":
        posterior = result.exact_posterior.lifts[result.decision.candidate]
    prior, observed = result.prior_lift, result.observed_lift
    lower, upper = map(float, result.lift.interval(*result.summaries[:2]))
    low, high = _view(posterior, upper, prior, observed)
    when = "after the data" if prior is None else "before and after"
    title = f"The lift of {style.arm_in_title(result.candidate, result.decision.names)}, {when}"
    better = "lower" if result.lower_is_better else "higher"
    note = "" if prior is None else "; curves drawn to the same height"
    ax = style.canvas(ax, title, f"Lift ({better} is better){note}")
    # With next to no conversions in the control, a flat prior leaves only the order of magnitude.
    by_ratio = high > _LONGEST_LINEAR and floor_of(posterior) == -1
    if by_ratio:
        low, high = max(min(low, lower, 0), -0.95), max(high, upper)
        ax.set_xscale("function", functions=(LOG_RATIO.axis, LOG_RATIO.value))
        powers = np.arange(-1, np.log10(1 + high))
        ax.set_xticks(10 ** powers[:: len(powers) // 5 + 1] - 1)

    def heights(distribution: Distribution) -> tuple[Array, Array]:
        if by_ratio:
            x = np.geomspace(1 + low, 1 + high, 600) - 1
            y = distribution.pdf(x) * (1 + x)
        else:
            spans = (low, high), window([distribution])
            x, y = np.hstack([curve(distribution, span) for span in spans])
        return np.sort(x), y[x.argsort()] / y.max()

    if prior is not None:
        ax.plot(*heights(prior), color=style.GREY, linewidth=2, label="prior")
    x, y = heights(posterior)
    ax.plot(x, y, color=style.BLUE, linewidth=2.2, label="posterior")
    inside = np.unique(x.clip(lower, upper))
    label = f"{words.stated(result.summaries.ci_prob)} interval"
    ax.fill_between(
        inside, np.interp(inside, x, y), label=label, color=style.BLUE, alpha=0.2, linewidth=0
    )
    ax.axvline(0, color=style.INK, linewidth=1, label="no change" + _off(0, low, high))
    if math.isfinite(observed):
        label = f"observed {words.lift(observed, upper - lower)}{_off(observed, low, high)}"
        ax.axvline(observed, color=style.RED, linewidth=1.8, linestyle="--", label=label)
    style.legend(ax)
    return ax, (low, high)


def _view(
    posterior: Distribution, upper: float, prior: Distribution | None, observed: float
) -> Window:
    """Zero, the observed lift and the prior join the posterior, unless they would squeeze it."""
    low, high = window([posterior])
    low = min(low, max(float(posterior.quantile(0.02)), low - 2 * (high - low)))
    high = max(high, min(upper, high + 2 * (high - low)))
    width = high - low
    prior_window = [math.nan] if prior is None else window([prior])
    for points, most in (([0.0], 10), ([observed], 10), (prior_window, 4.5)):
        ends = [low, high, *points]
        if np.isfinite(points).all() and max(ends) - min(ends) < most * width:
            low, high = min(ends), max(ends)
    floor = floor_of(posterior) if low >= -1 else -math.inf
    return max(low - (high - low) / 30, floor), high + (high - low) / 30


def _off(point: float, low: float, high: float) -> str:
    return " (far left)" if point < low else " (far right)" if point > high else ""


@style.literal_text
def shares(result: PriorCheck | PriorComparison, *, ax: Axes | None = None) -> Axes:
    """Draw the share of tests whose lift is at least each size, with the belief marked.

    Args:
        result: What `check` or `compare_priors` returned. Sampled shares have bars of two Monte
            Carlo errors.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.shares(bt.compare_priors(["flat", "default"])).get_ylabel()
        'Share of tests'
    """
    if not isinstance(result, PriorCheck | PriorComparison):
        raise wrong_result(result, "check or compare_priors")
    if isinstance(result, PriorComparison):
        checks = result.checks
    elif 0 < len(result.coordinates) <= len(style.PALETTE):
        checks = result.coordinates
    else:
        checks = {result.coordinate or "prior": result}
    belief = next(iter(checks.values())).belief
    widest = max(size_within(one.exact.lift, 0.99) for one in checks.values())
    reach = max(min(widest, 1.0), 1.5 * belief.within)
    ax = style.canvas(
        ax,
        "How often a test moves the metric this much",
        "Size of the lift, up or down",
        "Share of tests",
    )
    sizes, marks = reach * np.linspace(0, 1, 201) ** 2, np.linspace(0, reach, 11)
    labels = style.distinct(checks)
    for (name, one), look in zip(checks.items(), style.looks(), strict=False):
        ax.plot(sizes, one.exact.share(sizes), linewidth=2, label=labels[name], **look)
        if one.method == "pymc":
            errors = 2 * one.share_error(marks)
            ax.errorbar(marks, one.share(marks), errors, fmt="o", markersize=4, color=look["color"])
    label = "your belief about size" if belief.mass else "your belief's limit on size"
    ax.plot(belief.within, 1 - (belief.mass or 0.5), "D", color=style.INK, label=label)
    ax.set(xlim=(0, reach), ylim=(-0.02, 1.02))
    style.percent_axis(ax.xaxis)
    style.percent_axis(ax.yaxis)
    style.legend(ax)
    return ax
