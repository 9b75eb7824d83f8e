"""Plots of what an archive teaches: a learnt prior, its backtest, and the total impact."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from bettest.plots import style
from bettest.plots.style import Window, curve, finish_density, wrong_result
from bettest.tasks.learn.backtesting import Backtest
from bettest.tasks.learn.impact import TotalImpact
from bettest.tasks.learn.learning import LearntPrior, Shrinkage
from bettest.values import words

_PRIOR_LEVELS = (np.arange(400) + 0.5) / 400
_MOST_TESTS = 20  # more labels than this cannot be read


def _learnt(result: LearntPrior | Backtest) -> LearntPrior:
    if isinstance(result, Backtest):
        return result.learnt
    if not isinstance(result, LearntPrior):
        raise wrong_result(result, "learn_prior or backtest")
    return result


def _view(lifts: Shrinkage, most: float) -> tuple[Window, str]:
    """A range that outliers cannot stretch past `most` interquartile ranges, and its label."""
    observed = lifts.observed
    low, first, third, high = np.quantile(np.r_[observed, 0.0], [0, 0.25, 0.75, 1])
    reach = most * (third - first)
    low, high = max(low, min(first - reach, 0)), min(high, max(third + reach, 0))
    spare = (high - low) / 20 or 0.05
    low, high = max(low - spare, -1 if lifts.of_rates else -np.inf), high + spare
    outside = float(np.mean((observed < low) | (observed > high)))
    return (low, high), f" ({words.percent(outside)} lie outside this range)" if outside else ""


def prior_fit(result: LearntPrior | Backtest, *, ax: Axes | None = None) -> Axes:
    """The observed lifts, the prior on true lifts, and what it predicts once noise is added.

    Args:
        result: What `learn_prior` or `backtest` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> result = bt.learn_prior("examples/quarter.csv", by="experiment")
        >>> bt.plots.prior_fit(result).get_title("left")
        'Observed lifts are true lifts plus noise'
    """
    learnt = _learnt(result)
    observed, errors, _, of_rates = lifts = learnt.shrinkage
    within, outside = _view(lifts, 4)
    ax = style.canvas(ax, "Observed lifts are true lifts plus noise", f"Lift{outside}")
    bins = int(np.clip(2.5 * len(observed) ** 0.5, 8, 60))
    counts, edges = np.histogram(observed, bins, within)
    heights = counts / len(observed) / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=style.GREY, alpha=0.35, label="observed")

    lift = learnt.lift
    x = np.linspace(*within, 202)[1:-1]
    scaled = np.log1p if of_rates else np.asarray  # the scale that the errors are on
    true = scaled(lift.quantile(_PRIOR_LEVELS))[:, None]
    noise = np.quantile(errors, (np.arange(25) + 0.5) / 25)[:, None, None]
    below = special.ndtr((scaled(x) - true) / noise).mean(axis=(0, 1))
    # Averaged over a bin's width, as the histogram is.
    half = (edges[1] - edges[0]) / 2
    predicted = (np.interp(x + half, x, below) - np.interp(x - half, x, below)) / (2 * half)
    inner = (x - half >= x[0]) & (x + half <= x[-1])
    ax.plot(x[inner], predicted[inner], color=style.ORANGE, linewidth=2.2, label="prior plus noise")
    x, density = curve(lift, within)
    ax.plot(x, density, color=style.BLUE, linewidth=2, label="learnt prior")
    tallest = max(heights.max(), predicted.max())
    ax.set_ylim(0, 1.05 * np.clip(density.max(), tallest, 2.5 * tallest))
    finish_density(ax, within)
    style.percent_axis(ax.xaxis, signed=True)
    style.legend(ax)
    return ax


def shrinkage(result: LearntPrior | Backtest, *, ax: Axes | None = None) -> Axes:
    """Each comparison's observed lift against its posterior mean under the learnt prior.

    Args:
        result: What `learn_prior` or `backtest` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> result = bt.learn_prior("examples/quarter.csv", by="experiment")
        >>> bt.plots.shrinkage(result).get_title("left")
        'Noisy lifts shrink the most'
    """
    observed, errors, shrunk, _ = lifts = _learnt(result).shrinkage
    within, outside = _view(lifts, 5)
    title = "Noisy lifts shrink the most"
    ax = style.canvas(ax, title, f"Observed lift{outside}", "Posterior mean lift")
    ax.plot(within, within, color=style.INK, linewidth=1, linestyle="--", label="no shrinkage")
    middle = np.median(errors)
    size = float(np.clip(4000 / len(observed), 7, 30))
    for rows, colour, marker, label in (
        (errors > middle, style.ORANGE, "^", "noisier tests"),
        (errors <= middle, style.BLUE, "o", "more precise tests"),
    ):
        x, y = observed[rows], shrunk[rows]
        ax.scatter(x, y, size, color=colour, marker=marker, alpha=0.6, linewidths=0, label=label)
    ax.set(xlim=within, ylim=within)
    for axis in (ax.xaxis, ax.yaxis):
        style.percent_axis(axis, signed=True)
    style.legend(ax)
    return ax


def _by_prior(result: Backtest, ax: Axes | None, title: str, xlabel: str) -> Axes:
    if not isinstance(result, Backtest):
        raise wrong_result(result, "backtest")
    ax = style.canvas(ax, title, xlabel)
    ax.set_yticks(range(len(result.scores)), list(result.scores))
    ax.set_ylim(len(result.scores) - 0.4, -0.6)
    ax.grid(False, axis="y")
    return ax


def backtest_errors(result: Backtest, *, ax: Axes | None = None) -> Axes:
    """Each prior's squared error on held-out experiments, as a share of the observed lift's.

    Args:
        result: What `backtest` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> result = bt.backtest("examples/quarter.csv", by="experiment", family="normal")
        >>> bt.plots.backtest_errors(result).get_title("left")
        'The error of the estimated lift'
    """
    xlabel = "Squared error as a share of the observed lift's, ± its SE"
    ax = _by_prior(result, ax, "The error of the estimated lift", xlabel)
    ratios = np.array([score.error_ratio for score in result.scores.values()])
    colours = [style.BLUE if name == "learnt" else style.GREY for name in result.scores]
    margins = np.array([score.error_ratio_se for score in result.scores.values()])
    bars = ax.barh(range(len(ratios)), ratios, 0.6, xerr=margins, color=colours, ecolor=style.INK)
    ax.bar_label(bars, [f"{ratio:.0%}" for ratio in ratios], padding=4, color=style.INK)
    ax.set_xlim(0, 1.15 * max((ratios + margins).max(), 1))
    style.percent_axis(ax.xaxis)
    return ax


def winners_curse(result: Backtest, *, ax: Axes | None = None) -> Axes:
    """The winner's curse: the mean gain that shipped arms claimed, and what they delivered.

    Args:
        result: What `backtest` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> result = bt.backtest("examples/quarter.csv", by="experiment", family="normal")
        >>> bt.plots.winners_curse(result).get_title("left")
        'What winners claimed, and delivered'
    """
    ax = _by_prior(result, ax, "What winners claimed, and delivered", "Mean gain of what shipped")
    first = [score.rules[0] for score in result.scores.values()]
    rows = np.arange(len(first))
    ax.barh(rows - 0.18, [s.claimed for s in first], 0.34, color=style.ORANGE, label="claimed")
    ax.barh(rows + 0.18, [s.delivered for s in first], 0.34, color=style.BLUE, label="delivered")
    for row in rows[[not shipping.shipped for shipping in first]]:
        ax.text(0, row, " nothing shipped", va="center", color=style.GREY)
    ax.axvline(0, color=style.INK, linewidth=1)
    style.percent_axis(ax.xaxis, signed=True)
    style.legend(ax)
    return ax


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
    labels = style.distinct([test.name for test in tests], 22)
    ax.set_yticks(rows, [labels[test.name] for test in tests])
    ax.set_ylim(len(tests) - 0.4, -0.6)
    ax.grid(False, axis="y")
    style.percent_axis(ax.xaxis, signed=True)
    style.legend(ax)
    return ax
