"""What the plots share: colours, labels, legends and the drawing of a density.

The look is set on the axes, never in matplotlib's global settings.
"""

import datetime
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, wraps
from itertools import cycle
from typing import Any, ParamSpec, TypeVar

import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from bettest.inference.draws import Draws
from bettest.values import words
from bettest.values.distribution import Array, Distribution
from bettest.values.errors import BettestError
from bettest.values.priors import Beta

# Okabe and Ito's palette, which stays apart under the common colour blindnesses.
BLUE, ORANGE, GREEN = "#0072B2", "#E69F00", "#009E73"
RED, PURPLE, SKY = "#D55E00", "#CC79A7", "#56B4E9"
INK, GREY, GRID = "#1F2933", "#7B8794", "#E8EBEE"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY)
WIDTH = 6.4  # inches, in reports and sheets
_LEVELS = np.linspace(0.001, 0.999, 250)  # the quantiles at which a density is drawn
_MOST_DATES = 5
_LEGEND_LETTERS = 80  # that fit across a figure
_SCRIPT_FONTS = ("Noto Sans CJK", "PingFang", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode")

Window = tuple[float, float]  # the range of an axis
Arguments = ParamSpec("Arguments")
Wanted = TypeVar("Wanted")


def canvas(ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    """`ax`, or new axes, in the house style."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.2, 4.2), layout="constrained", facecolor="white")
    ax.set_facecolor("white")
    ax.set_title(title, loc="left", fontsize=12.5, fontweight="bold", color=INK, pad=10)
    ax.set_xlabel(xlabel, fontsize=11, fontweight="normal", color=INK, labelpad=4)
    ax.set_ylabel(ylabel, fontsize=11, fontweight="normal", color=INK, labelpad=4)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=10.5)
    ax.grid(color=GRID, linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


def percent_axis(axis: Axis, *, signed: bool = False) -> None:
    """Label an axis in percent. Call it after setting the scale."""
    if axis.get_scale() == "linear":
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(lambda value, _: words.stated(round(value, 12), signed=signed))
    axis.set_minor_formatter(ticker.NullFormatter())


def day_axis(ax: Axes, days: Sequence[Any]) -> None:
    """Label the horizontal axis with a few of a test's days, which are dates or times."""
    ax.margins(x=0.03)
    if not isinstance(days[0], datetime.date):
        ax.set_xlabel("Time since the start")
        return
    ax.set_xlabel("Date")
    span = (days[-1] - days[0]).days
    step = span // _MOST_DATES + 1
    ticks: Any = [days[0] + datetime.timedelta(day) for day in range(0, span + 1, step)]
    ax.set_xticks(ticks, [f"{tick:%b %d}" for tick in ticks])


def looks() -> Iterator[dict[str, Any]]:
    """A colour and a line style for each of several curves, so that equal ones both show."""
    for colour, dashes in zip(cycle(PALETTE), cycle(["-", "--", "-.", "-", ":"])):
        yield {"color": colour, "linestyle": dashes}


def short(name: str, most: int = 48) -> str:
    """A user's label, cut in the middle if it would crowd out the plot."""
    name = words.printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def distinct(names: Iterable[str], most: int = 48) -> dict[str, str]:
    """Short labels by name that can still be told apart: what long names share goes first."""
    own = {name: name for name in names}
    if long := [name for name in own if len(name) > most]:
        letters = enumerate(zip(*long, strict=False))
        start = next((place for place, column in letters if len(set(column)) > 1), 0)
        start = long[0].rfind(" ", 0, start) + 1 or start
        own |= {name: "…" * (start > 0) + name[start:] for name in long}
    labels = {name: short(label, most) for name, label in own.items()}
    if len(set(labels.values())) < len(labels):
        return {name: f"{n}. {label}" for n, (name, label) in enumerate(labels.items(), 1)}
    return labels


def legend(ax: Axes, columns: int = 3) -> None:
    """A legend under the axes, where it can hide nothing."""
    # Matplotlib would leave out a label that starts with an underscore, so labels are passed on.
    drawn: list[Any] = [*ax.lines, *ax.patches, *ax.collections, *ax.containers]
    handles = [
        artist
        for artist in drawn
        if not str(artist.get_label() or "_no").startswith(("_child", "_no", "_container"))
    ]
    longest = max((len(handle.get_label()) for handle in handles), default=0)
    below = ax.xaxis.get_label_text() != ""
    offset = -(40 if below else 24) / 72  # points, to clear the tick labels and any axis label
    box = ax.legend(
        handles,
        [""] * len(handles),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, offset, ax.figure.dpi_scale_trans),
        ncols=max(1, min(columns, _LEGEND_LETTERS // (longest + 6))),
        frameon=False,
        fontsize=10,
        labelcolor=INK,
        borderaxespad=0,
        columnspacing=1.4,
        handlelength=1.6,
        # Matplotlib's defaults, which the caller's style may have changed.
        handletextpad=0.8,
        labelspacing=0.5,
        borderpad=0.4,
        numpoints=1,
        scatterpoints=1,
    )
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set_text(handle.get_label())


def literal_text(plot: Callable[Arguments, Axes]) -> Callable[Arguments, Axes]:
    """Keep a plot's labels as written: `$5 off $20` is no formula, and 对照 finds a font."""

    @wraps(plot)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Axes:
        ax = plot(*args, **kwargs)
        for text in ax.findobj(Text):
            text.set_parse_math(False)
            text.set_fontfamily(fonts())
        return ax

    return wrapper


@cache
def fonts() -> list[str]:
    """Matplotlib's own font, and then one for East Asian scripts if there is one."""
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    scripts = [name for name in installed if name.startswith(_SCRIPT_FONTS)]
    return ["DejaVu Sans", *scripts[:1], "sans-serif"]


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
    """The part of a result that a plot needs. `mend` tells the user how to get it."""
    if part is None:
        raise BettestError(f"This result has nothing for that plot: {mend}.")
    return part


def wrong_result(result: object, wanted: str) -> BettestError:
    """The error for a plot that was given something other than the result of `wanted`."""
    return BettestError(f"This plot takes the result of {wanted}, not a {type(result).__name__}.")
