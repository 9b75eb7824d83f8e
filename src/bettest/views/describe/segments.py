"""The lift by segment, in words."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bettest.tasks.analyze.segments import MOST_NAMED, MOST_ROWS, Segment, Segments, differing_lifts
from bettest.values import words
from bettest.views.describe import description
from bettest.views.document import Block, Chart, Document, Notice, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TERMINAL_ROWS = 15
_NAMED_IN_A_HEADLINE = 2
# Inches. Past MOST_ROWS the chart has no rows, and keeps one height.
_ROW_HEIGHT, _CHART_MARGIN, _SCATTER_HEIGHT = 0.24, 2.0, 4.2


@description.register
def document(result: Segments) -> Document:
    """For each column, a sentence on whether its segments differ, a chart and a table."""
    explanation = (
        f"Each segment's lift for {words.quoted(result.treatment)} is pulled towards the typical "
        "segment's by as much as noise explains, so trust the pooled lift over the observed one."
    )
    return Document(
        "Segments",
        " ".join(_comparison(result, column) for column in result.columns),
        [*(Notice(found.message) for found in result.findings), explanation],
        [Section(f"By {column}", _blocks(result, column)) for column in result.columns],
        "warning" if result.findings else "neutral",
    )


def harm_beside_verdict(verdict: str, of_metrics: Iterable[Segments | None]) -> str:
    """A sentence to follow a verdict's, with its leading space, if any segment is harmed."""
    if verdict == "withheld":
        return ""
    results = [result for result in of_metrics if result]
    named = [
        f"{segment.column} = {words.quoted(segment.label)} "
        f"({result.metric if len(results) > 1 else 'lift'} {segment.shown_lift})"
        for result in results
        for segment in result.harmed
    ]
    if not named:
        return ""
    subject = "But it" if verdict == "ship" else words.quoted(results[0].treatment)
    return f" {subject} harms {words.listed(named, _NAMED_IN_A_HEADLINE)}."


def _comparison(result: Segments, column: str) -> str:
    segments = [segment for segment in result.of_column(column) if segment.visitors]
    if result.comparison(column) == "differs":
        return f"The lift differs by {column}: {differing_lifts(segments)}."
    same = [segment for segment in segments if segment.comparison == "about_the_same"]
    unknown = [segment for segment in segments if segment.comparison == "cannot_tell"]
    if not unknown:
        return (
            f"The lift is about the same in every segment by {column}: each is within "
            f"{_points(max(map(_reach, same)))} of the rest."
        )
    sentence = f"The data cannot tell whether the lift differs by {column}"
    if same:
        return (
            f"{sentence} in {_names(unknown)}. In {_names(same)} it is within "
            f"{_points(max(map(_reach, same)))} of the rest."
        )
    closest = min(unknown, key=_reach)
    if _reach(closest) > 1:
        return f"{sentence}."
    name = words.quoted(closest.label)
    return f"{sentence}: even {name} could be {_points(_reach(closest))} from the rest."


def _reach(segment: Segment) -> float:
    """The largest difference from the rest that the segment's data allow."""
    return max(-segment.difference_lower, segment.difference_upper)


def _points(difference: float) -> str:
    return words.percent(difference).replace("%", " points")


def _names(segments: list[Segment]) -> str:
    return words.listed([words.quoted(segment.label) for segment in segments], MOST_NAMED)


def _blocks(result: Segments, column: str) -> list[Block]:
    segments = result.of_column(column)

    def draw(ax: "Axes") -> None:
        from bettest.plots import intervals

        intervals.segments(result, column=column, ax=ax)

    header = [column, "Visitors", "Observed", "Pooled lift", "95% interval", "Beats control"]
    rows = [_cells(segment) for segment in segments]
    height = _CHART_MARGIN + _ROW_HEIGHT * len(rows) if len(rows) <= MOST_ROWS else _SCATTER_HEIGHT
    return [
        Chart(f"Observed and pooled lifts by {column}", draw, height),
        Table([*header, "Versus the rest"], rows, terminal_rows=_TERMINAL_ROWS),
    ]


def _cells(segment: Segment) -> list[str]:
    observed, width = segment.observed_lift, segment.lift_upper - segment.lift_lower
    return [
        segment.label,
        f"{segment.visitors:,}",
        words.lift(observed, max(width, abs(observed))) if math.isfinite(observed) else "none",
        segment.shown_lift,
        words.lift_range(segment.lift_lower, segment.lift_upper),
        words.chance(segment.prob_beats_control),
        segment.comparison.replace("_", " ")
        + ", harmed" * segment.harmed
        + ", split off" * segment.split_mismatch,
    ]
