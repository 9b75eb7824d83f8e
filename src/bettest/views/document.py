"""The one description of a result, from which the terminal, notebook and report are drawn.

All strings are plain text. Each medium escapes them in its own way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from bettest.decision.thresholds import Thresholds
from bettest.values import words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LIFT_HEADER = ["Median lift", "95% interval", "Beats control"]
UNSAFE = " [unsafe]"  # follows a figure of a withheld verdict
TERMINAL_ROWS = 25
# A page of this many rows is 3 MB, which can still be sent by email.
PAGE_ROWS = 10_000


class Fact(NamedTuple):
    """One headline figure. `detail` stands beside it in small print."""

    label: str
    value: str
    detail: str = ""
    unsafe: bool = False  # whether it is of a verdict that is withheld


@dataclass(frozen=True)
class Facts:
    """Headline figures, side by side."""

    facts: Sequence[Fact]


@dataclass(frozen=True)
class Table:
    """The first column names the row, and the others hold formatted figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    terminal_rows: int | None = None  # the most that a terminal or a notebook shows

    def abridged(self) -> tuple["Table", str]:
        """The rows for a terminal or a notebook, and a sentence on any that are left out."""
        shown = self.rows[: self.terminal_rows]
        hidden = len(self.rows) - len(shown)
        more = f"And {words.counted(hidden, 'more row')}, which the report shows." if hidden else ""
        return Table(self.header, shown), more

    @property
    def least_width(self) -> int:
        """The letters across when every cell is wrapped between its words."""
        columns = zip(self.header, *self.rows, strict=True)
        names, *figures = (max(map(len, " ".join(cells).split()), default=0) for cells in columns)
        return min(names, 10) + sum(figures) + len(figures)


@dataclass(frozen=True)
class Bullets:
    """A list of sentences."""

    items: Sequence[str]


@dataclass(frozen=True)
class Notice:
    """Something that qualifies the result."""

    text: str


@dataclass(frozen=True)
class Code:
    """A command or a file, shown line for line."""

    text: str


@dataclass(frozen=True)
class Chart:
    """Drawn only for `--plot` and reports, so `draw` imports the plots when it is called."""

    alt: str
    draw: Callable[["Axes"], object]
    height: float = 3.6  # inches


Tone = Literal["good", "bad", "neutral", "warning"]


class Interval(NamedTuple):
    """One lift on a card. The bar's places run from 0 to 100, with no change at 50."""

    name: str
    detail: str
    lift: str
    ends: str
    status: str
    tone: Tone
    bar: tuple[float, float, float] | None  # the lower end, the lift and the upper end
    margin: float | None
    unsafe: bool = False


@dataclass(frozen=True)
class Card:
    """One of many results in brief. A report links to its `page`, which it writes too."""

    name: str
    badge: str
    detail: str
    text: str
    intervals: Sequence[Interval]
    tone: Tone
    page: Callable[[], "Document"]


# A bare string is a paragraph.
Block = str | Facts | Table | Bullets | Notice | Code | Chart | Card


@dataclass(frozen=True)
class Section:
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Block]
    unsafe: bool = False


@dataclass(frozen=True)
class Document:
    """All that is said of one result."""

    title: str  # what kind of result this is
    headline: str  # the answer, in one plain sentence
    lead: Sequence[Block] = ()  # what belongs on the first screen
    sections: Sequence[Section] = ()
    tone: Tone = "neutral"

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]

    @property
    def charts(self) -> list[Chart]:
        return [block for block in self.blocks if isinstance(block, Chart)]


def lift_cells(figures: Mapping[str, float], thresholds: Thresholds) -> list[str]:
    """The cells under `LIFT_HEADER`, in which every table shows a lift."""
    if not figures:
        return ["", "", ""]
    lower, upper = figures["lift_lower"], figures["lift_upper"]
    return [
        words.lift(figures["lift_median"], upper - lower),
        thresholds.interval(lower, upper),
        thresholds.chance(figures["prob_beats_control"]),
    ]


def marked_unsafe(section: Section) -> Section:
    """A section whose figures are those of a withheld verdict, for a reader who starts there."""
    return replace(section, unsafe=True)


def listing(
    header: Sequence[str], rows: Sequence[Sequence[str]], total: int, way_out: str
) -> list[Block]:
    """The first `PAGE_ROWS` of `total` rows, and the `way_out` to any that a page cannot hold."""
    blocks: list[Block] = [Table(header, rows[:PAGE_ROWS], TERMINAL_ROWS)]
    if total > PAGE_ROWS:
        blocks.append(f"A report holds the first {PAGE_ROWS:,} of the {total:,} rows. {way_out}")
    return blocks
