"""A chart as SVG for a report, the same anywhere, and drawn without touching a global setting.

All threads share matplotlib's `rcParams`, so they cannot be switched for the time of a drawing.
That rules out `savefig`, which turns text into outlines unless `svg.fonttype` says otherwise, and
`style.context`, which would keep the caller's style out of the chart.
"""

# Matplotlib has no annotations for its back ends.
# mypy: allow-untyped-calls

import io
import re
import threading
import unicodedata
from typing import Literal

from matplotlib import artist, colors, font_manager, rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from bettest.plots.style import INK, PAGE_WIDTH, PageFigure, fonts
from bettest.views.document import Chart

_POINTS_AN_INCH = 72
_PAD = 3 / _POINTS_AN_INCH  # around a chart, in inches
_BROWSER_FONTS = "'DejaVu Sans', Verdana, sans-serif"
# For each alignment, SVG's name for it and how far along the text its anchor lies.
_ANCHORS = {"left": ("start", 0), "center": ("middle", 0.5), "right": ("end", 1)}
_RANDOM_ID = r'(?<= id=")\w*[0-9a-f]{10}\w*(?=")'
# The kind of artist, its property, and the setting that the property starts from.
_INHERITED = (
    (Text, "fontsize", "font.size"),
    (Text, "fontweight", "font.weight"),
    (Text, "fontstyle", "font.style"),
    (Text, "fontvariant", "font.variant"),
    (Text, "usetex", "text.usetex"),
    (Line2D, "linewidth", "lines.linewidth"),
    (Line2D, "markersize", "lines.markersize"),
    (Line2D, "markeredgewidth", "lines.markeredgewidth"),
    (Line2D, "solid_capstyle", "lines.solid_capstyle"),
    (LineCollection, "linewidth", "lines.linewidth"),
    (Patch, "linewidth", "patch.linewidth"),
)
# Matplotlib's caches of fonts and formulas are not safe in threads.
_DRAWING = threading.Lock()


def chart_svg(chart: Chart) -> bytes:
    """The same chart always gives the same bytes."""
    with _DRAWING:
        figure = PageFigure(
            (PAGE_WIDTH, chart.height), _POINTS_AN_INCH, facecolor="white", edgecolor="white"
        )
        figure.set_layout_engine("constrained", w_pad=_PAD, h_pad=_PAD)
        _Canvas(figure)
        ax = figure.add_subplot()
        _reset_axes(ax)
        chart.draw(ax)
        _reset_artists(figure)
        output = io.StringIO()
        renderer = _Renderer(figure, output)
        figure.draw(renderer)
        renderer.finalize()
    svg = output.getvalue()
    for number, random_id in enumerate(re.findall(_RANDOM_ID, svg)):
        svg = svg.replace(random_id, f"id{number}")
    return svg.encode()


class _Renderer(RendererSVG):
    """Leaves text for the browser to set, in any script."""

    def __init__(self, figure: Figure, output: io.StringIO) -> None:
        super().__init__(*figure.bbox.size, output, metadata={"Date": None, "Creator": None})

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: bool | Literal["TeX"] = False,
        mtext: Text | None = None,
    ) -> None:
        """Anchor the text where it is aligned, since the browser's font may be wider."""
        if ismath:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        anchor, along = _ANCHORS[mtext.get_horizontalalignment() if mtext else "left"]
        width, _, _ = self.get_text_width_height_descent(s, prop, ismath)
        font = f"{prop.get_weight()} {prop.get_size_in_points():g}px {_BROWSER_FONTS}"
        self.writer.element(
            "text",
            s,
            x=f"{along * width:.2f}",
            transform=f"translate({x:.2f} {y:.2f}) rotate({-angle:g})",
            fill=colors.to_hex(gc.get_rgb()),
            style=f"font: {font}; text-anchor: {anchor}",
        )

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: bool | Literal["TeX"]
    ) -> tuple[float, float, float]:
        """Measure a letter that the font lacks by one of its width, in place of a warning."""
        if not s.isascii():
            font = font_manager.get_font(font_manager.findfont(prop))
            s = "".join(x if font.get_char_index(ord(x)) else _stand_in(x) for x in s)
        width, height, descent = super().get_text_width_height_descent(s, prop, ismath)
        return width, height, descent


class _Canvas(FigureCanvasSVG):
    def get_renderer(self) -> _Renderer:
        """What the layout measures text with."""
        return _Renderer(self.figure, io.StringIO())


def _stand_in(letter: str) -> str:
    return "W" if unicodedata.east_asian_width(letter) in "WF" else "n"


def _reset_axes(ax: Axes) -> None:
    """Undo what the caller's style set on new axes, before a plot changes some of it."""
    ax.margins(rcParamsDefault["axes.xmargin"], rcParamsDefault["axes.ymargin"])
    ax.minorticks_off()
    ax.spines[:].set(visible=True, linewidth=rcParamsDefault["axes.linewidth"])
    ax.tick_params(which="both", direction="out", top=False, right=False, bottom=True, left=True)
    for which in "major", "minor":
        size, width, pad = (rcParamsDefault[f"xtick.{which}.{x}"] for x in ("size", "width", "pad"))
        ax.tick_params(which=which, length=size, width=width, pad=pad)
    ax.tick_params(which="both", grid_linestyle="-", grid_alpha=1)
    ax.grid(False, which="both")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(ScalarFormatter(useMathText=False, useLocale=False, usetex=False))


def _reset_artists(figure: Figure) -> None:
    """Undo what the caller's style set on all that has been drawn.

    A property with the value of the caller's setting is taken to have come from it. So a label
    that a plot itself set in bold turns plain under a style whose text is all bold.
    """
    # An axis keeps spare ticks, which are not among its children until the layout needs them.
    spare = [tick for axis in figure.findobj(Axis) for tick in axis.majorTicks]
    changed = [one for one in _INHERITED if rcParams[one[2]] != rcParamsDefault[one[2]]]
    for drawn in {part for whole in (figure, *spare) for part in whole.findobj()}:
        drawn.set_path_effects([])
        drawn.set_sketch_params(None)
        for kind, name, setting in changed:
            if isinstance(drawn, kind) and artist.getp(drawn, name) == rcParams[setting]:
                drawn.set(**{name: rcParamsDefault[setting]})
        if isinstance(drawn, Text):
            drawn.set_fontfamily(fonts())
            if colors.same_color(drawn.get_color(), rcParams["text.color"]):
                drawn.set_color(INK)
