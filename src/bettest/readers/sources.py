"""From a source to cells: open its tables, find their schema, and read users or totals."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bettest.readers.cells import Cells
from bettest.readers.conditions import OPERATOR, where_texts
from bettest.readers.names import is_usual, key
from bettest.readers.options import ArchiveOptions, Source
from bettest.readers.schema import TotalsSchema, UnitSchema, schema_of
from bettest.readers.tables import ASSIGNMENTS, EVENTS, Table, open_tables
from bettest.readers.totals import read_totals
from bettest.readers.users import read_users
from bettest.values.errors import BettestError, option
from bettest.values.metric import Metric


def read_cells(
    source: Source,
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    *,
    many: bool,
    carry: str | None = None,
) -> tuple[list[Cells], tuple[Path, ...]]:
    """The cells of each metric, and the files that they came from.

    `many` says that there may be several experiments, and `carry` names a column to hand back.
    """
    with opened(source, [(metrics, options)], carry) as tables:
        schema = schema_in(tables, metrics, options, many=many, carry=carry)
        return with_sources(cells_of(schema, many=many), tables)


@contextmanager
def opened(
    source: Source,
    requests: Sequence[tuple[Sequence[Metric], ArchiveOptions]],
    carry: str | None = None,
) -> Iterator[Mapping[str, Table]]:
    """The tables for some metrics with their options, which agree on how the files are written."""
    options = requests[0][1]
    if options.get("decimal") not in (None, ".", ","):
        raise BettestError(f"{option('decimal')} must be '.' or ',', not {options['decimal']!r}.")
    known = set().union(*(_given_names(*request, carry) for request in requests))
    with open_tables(
        _named_sources(source, options), options, lambda cell: is_usual(cell) or key(cell) in known
    ) as tables:
        yield tables


def schema_in(
    tables: Mapping[str, Table],
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    *,
    many: bool,
    carry: str | None = None,
) -> UnitSchema | TotalsSchema:
    """The schema, or an error that also says which columns some of the files lack."""
    if options.get("first_is_control") and "control" in options:
        raise BettestError(f"Give {option('control')} or --first-is-control, not both.")
    if len(tables.get(ASSIGNMENTS, next(iter(tables.values()))).sample) == 0:
        raise BettestError("The table has a header but no rows of data.")
    try:
        return schema_of(tables, metrics, options, many=many, carry=carry)
    except BettestError as error:
        lacks = (note for table in tables.values() for note in table.notes if "lack" in note)
        raise BettestError(" ".join([str(error), *lacks])) from None


def cells_of(schema: UnitSchema | TotalsSchema, *, many: bool) -> list[Cells]:
    """The cells of each of a schema's metrics."""
    if isinstance(schema, TotalsSchema):
        return read_totals(schema, many=many)
    return read_users(schema, many=many)


def with_sources(
    found: Sequence[Cells], tables: Mapping[str, Table]
) -> tuple[list[Cells], tuple[Path, ...]]:
    """The cells with the tables' own notes, and the files that they came from."""
    notes = [note for table in tables.values() for note in table.notes]
    noted = [
        replace(one, notes=[*dict.fromkeys([*one.notes[:1], *notes, *one.notes])]) for one in found
    ]
    return noted, tuple(dict.fromkeys(path for table in tables.values() for path in table.files))


def _named_sources(source: Source, options: ArchiveOptions) -> dict[str, Source]:
    is_named = isinstance(source, Mapping) and all(isinstance(name, str) for name in source)
    sources = (
        dict(source) if isinstance(source, Mapping) and is_named and source else {EVENTS: source}
    )
    if "assignments" in options:
        if ASSIGNMENTS in sources:
            raise BettestError("The assignments are given twice: keep one.")
        sources[ASSIGNMENTS] = options["assignments"]
    if len(sources) > 1 and ASSIGNMENTS not in sources:
        raise BettestError(
            f"Several tables need {option('assignments')}, the table of who was in which arm. To "
            "analyze totals by arm, pass them to analyze."
        )
    return sources


def _given_names(metrics: Sequence[Metric], options: ArchiveOptions, carry: str | None) -> set[str]:
    """What the caller may have called columns, by which a header is told from a title."""
    given: list[object] = [carry, *options.values(), *where_texts(options.get("where"))]
    given += [text for one in metrics for text in (one.column, one.per, one.where, one.after)]
    given += [one.covariates for one in metrics]
    texts = [text for one in given for text in (one if isinstance(one, tuple) else [one])]
    parts = (
        re.split(rf"{OPERATOR.pattern}| and ", text) for text in texts if isinstance(text, str)
    )
    return {key(part) for some in parts for part in some} - {""}
