"""Drawing one density, in a window that a long tail cannot stretch."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from bettest.inference.draws import Draws
from bettest.values.distribution import Array, Distribution
from bettest.values.errors import BettestError
from bettest.values.families import Beta

Window = tuple[float, float]
Wanted = TypeVar("Wanted")
_LEVELS = np.linspace(0.001, 0.999, 250)


def window(distributions: Iterable[Distribution | Beta]) -> Window:
    """The range that shows the bulk of all of them."""
    ends = []
    for distribution in distributions:
        first, low, high, last = distribution.quantile([0.0005, 0.25, 0.75, 0.9995])
        reach = 2.5 * (high - low) or np.inf  # a spike may hold both quartiles
        ends += [max(first, low - reach), min(last, high + reach)]
    return min(ends), max(ends)


def floor_of(lift: Distribution) -> float:
    """The least lift worth showing: -100% for a rate, while a mean can fall further."""
    return -1.0 if lift.cdf(-1 - 1e-9) < 1e-6 else -np.inf


def curve(distribution: Distribution | Beta, within: Window) -> tuple[Array, Array]:
    """The density on an even grid and on its own quantiles, so that a narrow peak is not missed."""
    x = np.r_[np.linspace(*within, 302)[1:-1], distribution.quantile(_LEVELS)]
    x = np.unique(x[(x > within[0]) & (x < within[1])])
    y = distribution.pdf(x)
    # A density may be infinite at an end of its range, which would flatten the rest.
    return x, np.minimum(y, 3 * np.quantile(distribution.pdf(distribution.quantile(_LEVELS)), 0.8))


def draw_density(
    ax: Axes, exact: Distribution | Beta, within: Window, sampled: object = None, **line: Any
) -> None:
    """A density, over a histogram if `sampled` holds draws."""
    x, y = curve(exact, within)
    ax.plot(x, y, linewidth=2, **line)
    # Tints of several colours would mix to mud, so only the first curve has one.
    first = not (ax.collections or ax.patches)
    if isinstance(sampled, Draws):
        low, high = np.clip(exact.quantile([0.0005, 0.9995]), *within)
        counts, edges = np.histogram(sampled.values, 60, (low, high))
        heights = counts / len(sampled.values) / np.diff(edges)
        ax.stairs(heights, edges, fill=first, color=line["color"], alpha=0.25 if first else 0.7)
    elif first:
        ax.fill_between(x, y, color=line["color"], alpha=0.16, linewidth=0)


def finish_density(ax: Axes, within: Window) -> None:
    """The height of a density means little to a reader, so its axis goes."""
    ax.set_xlim(within)
    ax.set_ylim(bottom=0)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def present(part: Wanted | None, mend: str) -> Wanted:
    if part is None:
        raise BettestError(f"This result has nothing for that plot: {mend}.")
    return part


def wrong_result(result: object, wanted: str) -> BettestError:
    return BettestError(f"This plot takes the result of {wanted}, not a {type(result).__name__}.")
