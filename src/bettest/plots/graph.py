"""The graph of a PyMC model, drawn without Graphviz."""

from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bettest.plots import style
from bettest.values.distribution import Array
from bettest.values.errors import BettestError

if TYPE_CHECKING:
    from pymc import Model

# A variable's name, or the parent, the child and the level of an arrow that is passing through.
_Node = str | tuple[str, str, int]

# Past this many boxes, arrows drawn level by level are a tangle.
_MOST_VARIABLES = 60
# A box is as wide as its letters, and an arrow that passes through a level as wide as these.
_GAP_LETTERS, _ARROW_LETTERS = 5, 4
_FONT_SIZE, _LETTER_INCHES, _LEVEL_INCHES = 10, 0.085, 1.1
_HALF_BOX = 0.2  # of a level: arrows turn only in the gaps between the rows of boxes


@style.literal_text
def model_graph(model: "Model", *, ax: Axes | None = None) -> Axes:
    """Draw each variable of any PyMC model under those that it depends on, without Graphviz.

    Args:
        model: A `pm.Model`. Random variables are rounded, observed ones are shaded, and
            each `pm.Data` hangs under the variables that use it.
        ax: The axes to draw on, to which the text shrinks; new ones that fit it if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.model_graph(bt.revenue_model()).get_title("left")
        'The model'
    """
    parents = _parents(model)
    labels = {name: _label(model, name) for name in parents}
    data = {name for name in parents if _is_data(model, name)}
    arrows, places, inches = _layout(parents, labels, data)

    own_figure = ax is None
    ax = style.canvas(ax, "The model")
    ax.set_axis_off()
    if own_figure and isinstance(ax.figure, Figure):
        ax.figure.set_size_inches(*np.maximum(inches + 0.5, [style.WIDTH, 0]))
    room = np.array(ax.bbox.size) / ax.figure.dpi
    size = _FONT_SIZE * (1 if own_figure else min(1, *(room / inches)))
    boxes: dict[_Node, Patch | None] = {}
    for name, label in labels.items():
        look = _look(model, name)
        text = ax.text(*places[name], label, ha="center", va="center", size=size, bbox=look)
        boxes[name] = text.get_bbox_patch()
    for source, target in arrows:
        (x, y), (to_x, to_y) = places[source], places[target]
        ends = (to_x, to_y + _HALF_BOX / (2 if target in data else 1)), (x, y - _HALF_BOX)
        head = "-|>" if target in boxes and target not in data else "-"
        arrow = {"arrowstyle": head, "patchA": boxes.get(source), "patchB": boxes.get(target)}
        ax.annotate(
            "", *ends, arrowprops={**arrow, "color": style.GREY, "shrinkA": 0, "shrinkB": 0}
        )
        if target not in boxes:
            ax.vlines(to_x, to_y - _HALF_BOX, to_y + _HALF_BOX, style.GREY, linewidth=1)
    ax.set(xlim=(0, 1), ylim=(min(y for _, y in places.values()) - 0.45, 0.45))
    return ax


def _layout(
    parents: dict[str, set[str]], labels: dict[str, str], data: set[str]
) -> tuple[list[tuple[_Node, _Node]], dict[_Node, tuple[float, float]], Array]:
    """The arrows from each level to the next, every node's place, and the inches that they need."""
    levels: dict[_Node, int] = {}
    for name in TopologicalSorter(parents).static_order():
        levels[name] = 1 + max((levels[parent] for parent in parents[name]), default=-1)
    # An arrow that passes a level takes a place in it, so that it crosses no box.
    arrows: list[tuple[_Node, _Node]] = []
    for name in parents:
        for parent in sorted(parents[name]):
            passed = range(levels[parent] + 1, levels[name])
            waypoints: dict[_Node, int] = {(parent, name, level): level for level in passed}
            levels |= waypoints
            arrows += pairwise([parent, *waypoints, name])
    sources: dict[_Node, list[_Node]] = {name: [] for name in parents}
    for source, target in arrows:
        sources.setdefault(target, []).append(source)

    leading_on = {source for source, target in arrows if target not in data}
    places: dict[_Node, tuple[float, float]] = {}
    depth, letters = max(levels.values()) + 1, 0
    for level in range(depth):
        row = [node for node in sources if levels[node] == level]
        row.sort(key=lambda node: node not in leading_on)
        row.sort(key=lambda node: fmean([places[source][0] for source in sources[node]] or [0]))
        widths = np.array(
            [_width(labels[node]) if isinstance(node, str) else _ARROW_LETTERS for node in row]
        )
        letters = max(letters, widths.sum())
        centres = (widths.cumsum() - widths / 2) / widths.sum()
        places |= {node: (centre, -level) for node, centre in zip(row, centres, strict=True)}
    return arrows, places, np.array([letters * _LETTER_INCHES, depth * _LEVEL_INCHES])


def _parents(model: "Model") -> dict[str, set[str]]:
    """For each variable, those drawn above it: what it is computed from, or what uses its data."""
    from pytensor.graph.traversal import ancestors

    from bettest.inference.stack import pm

    if not isinstance(model, pm.Model):
        raise BettestError(f"The graph is of a pm.Model, not of a {type(model).__name__}.")
    variables = list(model.named_vars.values())
    if not 0 < len(variables) <= _MOST_VARIABLES:
        raise BettestError(
            f"The model has {len(variables)} variables, and this draws from 1 to "
            f"{_MOST_VARIABLES}. For more, use pm.model_to_graphviz."
        )
    names = {variable: name for name, variable in model.named_vars.items()}
    parents: dict[str, set[str]] = {name: set() for name in model.named_vars}
    for variable, name in names.items():
        if _is_data(model, name):
            continue
        observed = [model.rvs_to_values[variable]] if variable in model.observed_RVs else []
        for source in ancestors([*variable.owner.inputs, *observed], variables):
            if source in names and _is_data(model, names[source]):
                parents[names[source]].add(name)
            elif source in names:
                parents[name].add(names[source])
    return parents


def _is_data(model: "Model", name: str) -> bool:
    return model[name] in model.data_vars


def _label(model: "Model", name: str) -> str:
    from pymc.printing import str_for_dist

    variable = model[name]
    if _is_data(model, name):
        return style.short(name, 36)
    kind = "potential" if variable in model.potentials else "deterministic"
    if variable in model.basic_RVs:
        kind = "~ " + str_for_dist(variable, include_params=False).rpartition(" ~ ")[2]
    if dims := model.named_vars_to_dims.get(name):
        kind += f"\nby {style.short(', '.join(str(dim or '?') for dim in dims), 30)}"
    return f"{style.short(name, 36)}\n{kind}"


def _width(label: str) -> int:
    return max(map(len, label.split("\n"))) + _GAP_LETTERS


def _look(model: "Model", name: str) -> dict[str, str]:
    random = model[name] in model.basic_RVs
    return {
        "boxstyle": "round,pad=0.5" if random else "square,pad=0.5",
        "facecolor": style.GRID if model[name] in model.observed_RVs else "white",
        "edgecolor": style.BLUE if random else style.GREY,
        "linestyle": ":" if _is_data(model, name) else "-",
    }
