"""A chart as SVG for a report, drawn without touching any global setting.

`savefig` takes its options for SVG from matplotlib's `rcParams`, which all threads share, so the
figure is drawn here on a renderer that has those options built in.
"""

# Matplotlib has no annotations for its back ends.
# mypy: allow-untyped-calls

import io
import re
import threading
import unicodedata
from typing import Any

from matplotlib import font_manager
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from bettest.plots.style import WIDTH, reset_artists, reset_axes
from bettest.views.document import Chart

_POINTS_AN_INCH = 72
_IMAGE_DPI = 150
_PAD = 3 / _POINTS_AN_INCH  # around a chart, in inches
_FONT_LIST = r"font-family: 'DejaVu Sans', [^;\"<>]*sans-serif(?=[;\"])"
_RANDOM_ID = r'(?<= id=")\w*[0-9a-f]{10}\w*(?=")'
# Matplotlib's caches of fonts and formulas are not safe in threads.
_DRAWING = threading.Lock()


class _Renderer(RendererSVG):
    """Leaves text for the browser to set, in any script."""

    def __init__(self, figure: Figure, output: io.StringIO) -> None:
        width, height = figure.get_size_inches() * _POINTS_AN_INCH
        metadata = {"Date": None, "Creator": None}
        super().__init__(width, height, output, image_dpi=_IMAGE_DPI, metadata=metadata)

    def _draw_text_as_path(self, *arguments: Any, **keywords: Any) -> None:
        self._draw_text_as_text(*arguments, **keywords)

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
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


def chart_svg(chart: Chart) -> bytes:
    """The same chart always gives the same bytes."""
    with _DRAWING:
        size = (WIDTH, chart.height)
        figure = Figure(size, _POINTS_AN_INCH, facecolor="white", edgecolor="white")
        figure.set_layout_engine("constrained", w_pad=_PAD, h_pad=_PAD)
        _Canvas(figure)
        ax = figure.add_subplot()
        reset_axes(ax)
        chart.draw(ax)
        reset_artists(figure)
        output = io.StringIO()
        renderer: Any = MixedModeRenderer(figure, *size, _IMAGE_DPI, _Renderer(figure, output))
        figure.draw(renderer)
        renderer.finalize()
    # Matplotlib names the fonts of this machine and of the caller's style. A browser has its own.
    svg = re.sub(_FONT_LIST, "font-family: 'DejaVu Sans', Verdana, sans-serif", output.getvalue())
    for number, random_id in enumerate(re.findall(_RANDOM_ID, svg)):
        svg = svg.replace(random_id, f"id{number}")
    return svg.encode()


def _stand_in(letter: str) -> str:
    return "W" if unicodedata.east_asian_width(letter) in "WF" else "n"
