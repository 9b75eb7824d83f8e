"""The lift by segment, in words."""

import math
from typing import TYPE_CHECKING

from bettest.tasks.analyze.segments import MOST_NAMED, MOST_ROWS, Segment, Segments
from bettest.values import words
from bettest.views.describe import description
from bettest.views.document import Block, Chart, Document, Notice, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TERMINAL_ROWS = 15
# Inches. Past MOST_ROWS the chart has no rows, and keeps one height.
_ROW_HEIGHT, _CHART_MARGIN, _SCATTER_HEIGHT = 0.24, 2.0, 4.2


@description.register
def document(result: Segments) -> Document:
    """One sentence on whether the segments differ, then a chart and a table for each column."""
    explanation = (
        f"Each segment's lift for {words.quoted(result.treatment)} is pulled towards the typical "
        "segment's by as much as noise explains, so trust the pooled lift over the observed one."
    )
    return Document(
        "Segments",
        _headline(result),
        [*(Notice(found.message) for found in result.findings), explanation],
        [Section(f"By {column}", _blocks(result, column)) for column in result.columns],
        "warning" if result.differing or result.findings else "neutral",
    )


def _headline(result: Segments) -> str:
    if not result.differing:
        return (
            "The lift is about the same everywhere: no segment by "
            f"{' or '.join(result.columns)} differs beyond noise."
        )
    named = [
        f"{segment.column} = {words.quoted(segment.label)} (lift {_pooled_lift(segment)})"
        for segment in sorted(result.differing, key=lambda segment: -segment.visitors)
    ]
    subject = "This segment differs" if len(named) == 1 else "These segments differ"
    return f"{subject} from the overall lift: {words.listed(named, MOST_NAMED)}."


def _blocks(result: Segments, column: str) -> list[Block]:
    segments = result.of_column(column)

    def draw(ax: "Axes") -> None:
        from bettest.plots import intervals

        intervals.segments(result, column=column, ax=ax)

    header = [column, "Visitors", "Observed", "Pooled lift", "95% interval", "Beats control"]
    rows = [_cells(segment) for segment in segments]
    notes = [_note(segment) for segment in segments]
    if any(notes):
        header, rows = (
            [*header, "Note"],
            [[*row, note] for row, note in zip(rows, notes, strict=True)],
        )
    height = _CHART_MARGIN + _ROW_HEIGHT * len(rows) if len(rows) <= MOST_ROWS else _SCATTER_HEIGHT
    return [
        Chart(f"Observed and pooled lifts by {column}", draw, height),
        Table(header, rows, terminal_rows=_TERMINAL_ROWS),
    ]


def _cells(segment: Segment) -> list[str]:
    observed, width = segment.observed_lift, segment.lift_upper - segment.lift_lower
    return [
        segment.label,
        f"{segment.visitors:,}",
        words.lift(observed, max(width, abs(observed))) if math.isfinite(observed) else "none",
        _pooled_lift(segment),
        words.lift_range(segment.lift_lower, segment.lift_upper),
        words.chance(segment.prob_beats_control),
    ]


def _pooled_lift(segment: Segment) -> str:
    return words.lift(segment.lift_mean, segment.lift_upper - segment.lift_lower)


def _note(segment: Segment) -> str:
    return ", ".join(["differs"] * segment.differs + ["split off"] * segment.split_mismatch)
