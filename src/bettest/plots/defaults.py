"""Take the caller's matplotlib style out of a figure, so that a report looks the same anywhere.

An artist reads its defaults from `rcParams` when it is made. All threads share those settings, so
they cannot be switched for the time of a drawing. Instead, a property that has the value of the
caller's setting is taken to have come from it, and gets matplotlib's own default. So a label that
a plot itself set in bold turns plain under a style whose text is all bold.
"""

from matplotlib import artist, colors, rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from bettest.plots.style import INK, fonts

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


def reset_axes(ax: Axes) -> None:
    """What a style sets on new axes. Call it before drawing on them, since plots change some."""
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


def reset_artists(figure: Figure) -> None:
    """What a style set on all that has been drawn."""
    # An axis keeps spare ticks, which are not among its children until the layout needs them.
    spare = [tick for axis in figure.findobj(Axis) for tick in axis.majorTicks]
    for drawn in {part for whole in (figure, *spare) for part in whole.findobj()}:
        drawn.set(path_effects=[], sketch_params=None)
        for kind, name, setting in _INHERITED:
            if isinstance(drawn, kind) and artist.getp(drawn, name) == rcParams[setting]:
                drawn.set(**{name: rcParamsDefault[setting]})
        if isinstance(drawn, Text):
            drawn.set_fontfamily(fonts())
            if colors.same_color(drawn.get_color(), rcParams["text.color"]):
                drawn.set_color(INK)
