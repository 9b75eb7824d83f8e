"""Several experiments of the same tables, each with its own metrics and options, in few queries.

Each gets what it would get alone. One that fails is read again alone, so that its error is its own.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from bettest.readers import questions
from bettest.readers.assigned import Fate
from bettest.readers.cells import Cells
from bettest.readers.options import ArchiveOptions
from bettest.readers.parsing import text_of
from bettest.readers.schema import Picked, UnitSchema
from bettest.readers.users import Run, read_users, run_query
from bettest.values.errors import BettestError

# The options that do not change which rows count, or that the schema has taken in already.
_OWN = ("experiment", "control", "segments", "window", "aggregate")
# A query sums each of its metrics for all its experiments. With more of them that an experiment
# does not need, another pass over the tables is the quicker.
_MOST_SPARE = 6


class _Likeness(NamedTuple):
    """What schemas must have in common to share a query."""

    options: str
    keys: object
    unit: str | None
    column: str
    is_one_table: bool


def read_alike(schemas: Mapping[int, UnitSchema]) -> dict[int, list[Cells]]:
    """The cells of those schemas that could share a query with another."""
    groups: dict[_Likeness, list[int]] = {}
    for number, schema in schemas.items():
        if schema.picked is not None:
            options = repr(sorted(x for x in _but_tables(schema.options) if x[0] not in _OWN))
            keys, column = schema.keys._replace(segments=()), schema.picked.column
            likeness = _Likeness(options, keys, schema.unit, column, not schema.events)
            groups.setdefault(likeness, []).append(number)
    found = {}
    batches = (batch for group in groups.values() for batch in _batches(group, schemas))
    for numbers in (numbers for numbers in batches if len(numbers) > 1):
        query = _SharedQuery([schemas[number] for number in numbers])
        for number in numbers if query.is_sound() else ():
            with suppress(BettestError):
                schema = replace(schemas[number], events=query.schema.events)
                found[number] = read_users(schema, many=False, run=query.part_of)
    return found


def _batches(numbers: Sequence[int], schemas: Mapping[int, UnitSchema]) -> list[list[int]]:
    """Split schemas that are alike, if they have too few of their metrics in common."""
    batches: list[list[int]] = []
    for number in numbers:
        for batch in batches:
            measures = [set(schemas[one].measures) for one in (*batch, number)]
            if len(set().union(*measures)) <= min(map(len, measures)) + _MOST_SPARE:
                batch.append(number)
                break
        else:
            batches.append([number])
    return batches


def _but_tables(options: ArchiveOptions) -> list[tuple[str, object]]:
    return [(name, value) for name, value in options.items() if name != "assignments"]


class _SharedQuery:
    """The query of all the schemas' metrics and segments, by experiment."""

    def __init__(self, schemas: Sequence[UnitSchema]) -> None:
        first, picks = schemas[0], [schema.picked for schema in schemas if schema.picked]
        column = picks[0].column
        keys = first.keys._replace(
            by=(column,),
            subjects=tuple(name for name in first.keys.subjects if name != column),
            segments=tuple(dict.fromkeys(x for one in schemas for x in one.keys.segments)),
        )
        self.schema = replace(
            first,
            keys=keys,
            measures=tuple(dict.fromkeys(x for one in schemas for x in one.measures)),
            events={name: events for one in schemas for name, events in one.events.items()},
            picked=Picked(column, tuple(name for pick in picks for name in pick.names)),
        )
        self._run = cache(lambda trigger: run_query(replace(self.schema, trigger=trigger)))

    def is_sound(self) -> bool:
        """Whether the query runs, and the questions that take queries of their own are settled."""
        try:
            units, _, found = self._run(self.schema.trigger)
            questions.about_other_columns(units, found)
        except BettestError:
            return False
        return True

    def part_of(self, schema: UnitSchema) -> Run:
        """What one schema's own query would have given, in finer cells."""
        units, metrics, found = self._run(schema.trigger)
        assert schema.picked is not None
        labels = found[schema.table.alias(schema.picked.column)]
        own = labels.isin(
            [x for x in labels.dropna().unique() if text_of(x) in schema.picked.names]
        )
        of_nobody: pd.Series = labels.isna() & (found["fate"] == Fate.UNKNOWN)
        if not own.any():
            raise BettestError("The experiment has no rows.")
        units = copy(units)
        units.schema = schema
        sums = {one.measure: one for one in metrics}
        rows = found[own | of_nobody].reset_index(drop=True)
        return Run(units, [sums[measure] for measure in schema.measures], rows)
