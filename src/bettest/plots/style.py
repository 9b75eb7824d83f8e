"""What the plots share: colours, labels, legends and the drawing of a density.

The look is set on the axes, never in matplotlib's global settings.
"""

import datetime
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, wraps
from itertools import cycle
from typing import Any, ParamSpec, TypeVar
from unicodedata import east_asian_width

import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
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
WIDTH = 6.4  # inches, in sheets
# A report's charts are drawn for a phone, where their smallest text is then over 11 px.
PAGE_WIDTH = 4.6
_LEVELS = np.linspace(0.001, 0.999, 250)  # the quantiles at which a density is drawn
_MOST_DATES = 5
_LEGEND_LETTERS, _PAGE_LETTERS = 80, 58  # that fit across a sheet's figure, and a report's
_HANDLE_LETTERS = 7  # the room that a legend's mark takes
_LETTER_POINTS = 7.5  # the width of a tick's digit or sign
_ROW_LETTERS, _MOST_TALL_ROWS = 18, 6
# A word with what follows it. Capitals and numbers start one, as in "newFlow2", and a long
# run of letters is several.
_WORD = re.compile(r"(?:\d{1,8}|[A-Z]{1,8}[a-z]{0,11}|[a-z]{1,12}|.)[\s_\-/,.:]*", re.DOTALL)
_SCRIPT_FONTS = ("Noto Sans CJK", "PingFang", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode")

Window = tuple[float, float]  # the range of an axis
Arguments = ParamSpec("Arguments")
Wanted = TypeVar("Wanted")


class PageFigure(Figure):
    """A report's chart. It is narrow, so its title and legend take the whole figure's width."""


def canvas(ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    """`ax`, or new axes, in the house style."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.2, 4.2), layout="constrained", facecolor="white")
    ax.set_facecolor("white")
    label: dict[str, Any] = {"fontsize": 11, "fontweight": "normal", "color": INK, "labelpad": 4}
    if isinstance(ax.figure, PageFigure):
        ax.figure.suptitle(
            title, x=0.01, ha="left", wrap=True, fontsize=11.5, fontweight="bold", color=INK
        )
        label |= {"fontsize": 10.5, "wrap": True}
    else:
        ax.set_title(title, loc="left", fontsize=12.5, fontweight="bold", color=INK, pad=10)
    ax.set_xlabel(xlabel, **label)
    ax.set_ylabel(ylabel, **label)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=10.5)
    ax.grid(color=GRID, linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


class _Uncrowded(ticker.MaxNLocator):
    """As many ticks as there is room to label, however long the labels are."""

    def __call__(self) -> Sequence[float]:
        axis: Any = self.axis
        for bins in range(6, 1, -1):
            self.set_params(nbins=bins)
            ticks = super().__call__()
            letters = max(len(axis.get_major_formatter()(tick)) for tick in ticks)
            room = axis.axes.bbox.width * (ticks[1] - ticks[0]) / np.ptp(axis.get_view_interval())
            if room * 72 / axis.figure.dpi > _LETTER_POINTS * (letters + 1):
                break
        return ticks


def _round_ticks(axis: Axis) -> None:
    is_narrow = isinstance(axis.figure, PageFigure) and axis is axis.axes.xaxis
    locator = _Uncrowded if is_narrow else ticker.MaxNLocator
    axis.set_major_locator(locator(6, steps=[1, 2, 2.5, 5, 10]))


def amount_axis(axis: Axis) -> None:
    """Label an axis in a metric's own units."""
    _round_ticks(axis)
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")


def percent_axis(axis: Axis, *, signed: bool = False) -> None:
    """Label an axis in percent. Call it after setting the scale."""
    if axis.get_scale() == "linear":
        _round_ticks(axis)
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
    if _width(name) <= most:
        return name
    half = int(most * len(name) / _width(name)) // 2
    return f"{name[:half]}…{name[1 - half :]}"


def _width(text: str) -> float:
    """In ordinary letters, since some are nearly twice as wide."""
    return len(text) + 0.7 * sum(x in "MW" or east_asian_width(x) in "WF" for x in text)


def distinct(names: Iterable[str], most: int = 48) -> dict[str, str]:
    """Short labels by name that can still be told apart: the words that long names share go."""
    names = list(dict.fromkeys(names))
    labels = {name: short(name, most) for name in names}
    for name in (name for name in names if _width(name) > most):
        others = [other for other in names if other != name]
        alike = [other for other in others if other[:3] == name[:3]]
        alike = alike or [other for other in others if other[-3:] == name[-3:]]
        if alike:
            labels[name] = short(_abridged(name, alike, most), most)
    if len(set(labels.values())) < len(labels):
        return {name: f"{n}. {label}" for n, (name, label) in enumerate(labels.items(), 1)}
    return labels


def _abridged(name: str, others: Sequence[str], most: int) -> str:
    """The words of a name that not all others have, with as many more as fit."""
    parts = _WORD.findall(name)
    shared = set.intersection(*({part.strip() for part in _WORD.findall(x)} for x in others))
    kept = {place for place, part in enumerate(parts) if part.strip() not in shared}
    kept = kept or {len(parts) - 1}

    def joined(places: set[int]) -> str:
        text = "".join(part if place in places else "…" for place, part in enumerate(parts))
        return re.sub(r"[\s_\-/,]*…+", "…", text).strip()

    # A bare "2" means little without the word before it, and the start says what is named.
    wanted = [min(kept) - 1, *range(len(parts))]
    for place in (place for place in wanted if place >= 0):
        if _width(joined(kept | {place})) <= most:
            kept.add(place)
        elif place != wanted[0]:
            break
    return joined(kept)


def arm_in_title(name: str, arms: Iterable[str]) -> str:
    """One of these arms, in quotes and short enough for a title."""
    return words.quoted(distinct(arms, 26)[name])


def row_labels(names: Iterable[str]) -> list[str]:
    """Labels for the rows of a chart, which have room for two lines each if they are few."""
    names = list(names)
    if len(names) > _MOST_TALL_ROWS:
        return list(distinct(names, _ROW_LETTERS + 2).values())
    return [*map(_in_two_lines, distinct(names, 2 * _ROW_LETTERS - 4).values())]


def _in_two_lines(label: str) -> str:
    if _width(label) <= _ROW_LETTERS:
        return label
    breaks = [word.end() for word in _WORD.finditer(label)]
    fitting = [at for at in breaks if max(at - 1, len(label) - at) <= _ROW_LETTERS]
    at = min(fitting or [len(label) // 2], key=lambda at: abs(2 * at - len(label)))
    return f"{label[:at].rstrip()}\n{label[at:]}"


def legend(ax: Axes, columns: int = 3) -> None:
    """A legend under the axes, where it can hide nothing."""
    # Matplotlib would leave out a label that starts with an underscore, so labels are passed on.
    drawn: list[Any] = [*ax.lines, *ax.patches, *ax.collections, *ax.containers]
    handles = [
        artist
        for artist in drawn
        if not str(artist.get_label() or "_no").startswith(("_child", "_no", "_container"))
    ]
    owner: Axes | PageFigure = ax
    below = ax.xaxis.get_label_text() != ""
    offset = -(40 if below else 24) / 72  # points, to clear the tick labels and any axis label
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": ax.transAxes + ScaledTranslation(0, offset, ax.figure.dpi_scale_trans),
    }
    labels, letters = [str(handle.get_label()) for handle in handles], _LEGEND_LETTERS
    if isinstance(ax.figure, PageFigure):
        owner, place, letters = ax.figure, {"loc": "outside lower center"}, _PAGE_LETTERS
        labels = [textwrap.fill(label, letters - 2 * _HANDLE_LETTERS) for label in labels]
    box = owner.legend(
        handles,
        [""] * len(handles),
        **place,
        ncols=_columns_that_fit(labels, columns, letters),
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
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)


def _columns_that_fit(labels: Sequence[str], most: int, letters: int) -> int:
    widths = [_width(label) + _HANDLE_LETTERS for label in labels]
    for count in range(min(most, len(labels)), 1, -1):
        if sum(column.max() for column in np.array_split(widths, count)) <= letters:
            return count
    return 1


def literal_text(plot: Callable[Arguments, Axes]) -> Callable[Arguments, Axes]:
    """Keep a plot's labels as written: `$5 off $20` is no formula, and 对照 finds a font."""

    @wraps(plot)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Axes:
        ax = plot(*args, **kwargs)
        for text in (ax.figure if isinstance(ax.figure, PageFigure) else ax).findobj(Text):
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
