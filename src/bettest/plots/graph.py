"""The graph of a PyMC model, drawn without Graphviz."""

from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bettest.plots import style

_NO_GAPS: dict[str, Any] = {"shrinkA": 0, "shrinkB": 0}


@style.literal_text
def model_graph(model: Any, *, ax: Axes | None = None) -> Axes:
    """Each variable of a PyMC model under those that it depends on. Observed ones are shaded."""
    from bettest.inference.stack import pm

    parents = pm.model_graph.ModelGraph(model).make_compute_graph()
    depth: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depth[name] = 1 + max((depth[parent] for parent in parents[name]), default=-1)
    ax = style.canvas(ax, "The model")
    ax.set_axis_off()

    # An arrow that passes a level takes a place in it, so that it crosses no box.
    routes: list[list[Any]] = [
        [parent, *((parent, name, level) for level in range(depth[parent] + 1, depth[name])), name]
        for name in model.named_vars
        for parent in sorted(parents[name])
    ]
    sources: dict[Any, list[Any]] = {name: [] for name in model.named_vars}
    for route in routes:
        for source, target in pairwise(route):
            sources.setdefault(target, []).append(source)
    places: dict[Any, tuple[float, float]] = {}
    for level in range(max(depth.values()) + 1):
        row = [node for node in sources if depth.get(node, node[-1]) == level]
        row.sort(key=lambda node: not any(node in feeding for feeding in sources.values()))
        row.sort(key=lambda node: fmean([places[source][0] for source in sources[node]] or [0]))
        widths = np.array([1 if node in depth else 0.3 for node in row])
        centres = (widths.cumsum() - widths / 2) / widths.sum()
        places |= {node: (centre, -level) for node, centre in zip(row, centres, strict=True)}

    boxes = {name: _box(ax, model, name, *places[name]).get_bbox_patch() for name in depth}
    for route in routes:
        for source, target in pairwise(route):
            arrow: dict[str, Any] = {
                "arrowstyle": "-|>" if target in boxes else "-",
                "color": style.GREY,
            }
            arrow |= {"patchA": boxes.get(source), "patchB": boxes.get(target)}
            ax.annotate("", places[target], places[source], arrowprops=arrow | _NO_GAPS)
    ax.set(xlim=(0, 1), ylim=(-max(depth.values()) - 0.45, 0.45))
    return ax


def _box(ax: Axes, model: Any, name: str, x: float, y: float) -> Any:
    variable = model[name]
    random = variable in model.basic_RVs
    kind = "deterministic"
    if random:
        operation = variable.owner.op
        kind = "~ " + getattr(operation, "_print_name", [type(operation).__name__])[0]
    look = {
        "boxstyle": "round,pad=0.5" if random else "square,pad=0.5",
        "facecolor": style.GRID if variable in model.observed_RVs else "white",
        "edgecolor": style.BLUE if random else style.GREY,
    }
    return ax.text(x, y, f"{name}\n{kind}", ha="center", va="center", fontsize=10, bbox=look)
