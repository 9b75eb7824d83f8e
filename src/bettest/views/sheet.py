"""A result's charts on one sheet, for the command's `--plot`."""

import math
import warnings
from pathlib import Path

from matplotlib import style
from matplotlib.figure import Figure

from bettest.plots.style import WIDTH
from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, replacing
from bettest.views.describe import describe

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def save_charts(result: Result, path: FilePath) -> None:
    """Lay every chart of the result on one sheet, in matplotlib's own style.

    That is a setting of the whole process, which the command has to itself. The library's own
    functions must not come this way.
    """
    if Path(path).suffix.lower() not in _FORMATS:
        raise BettestError(f"Cannot save a plot as {path}: end its name in .png, .svg or .pdf.")
    charts = describe(result).charts
    if not charts:
        raise BettestError("This result has nothing to plot: drop --plot.")
    columns = min(len(charts), 2)
    rows = range(math.ceil(len(charts) / columns))
    heights = [max(c.height for c in charts[columns * row :][:columns]) + 0.4 for row in rows]
    with style.context("default"), warnings.catch_warnings(), replacing(path) as scratch:
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=((WIDTH + 0.4) * columns, sum(heights)))
        figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.15)
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for index, chart in enumerate(charts):
            chart.draw(figure.add_subplot(grid[index]))
        figure.savefig(scratch, dpi=150)
