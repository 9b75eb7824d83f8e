"""Any table as groups of units, by way of what its columns and first rows show it to be."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bettest.readers.columns import ColumnFinder
from bettest.readers.files.scans import Origin, connect
from bettest.readers.filters.where import filtered, where_conditions
from bettest.readers.groups import Groups, Remarks
from bettest.readers.names import USUAL, is_id, matching_columns
from bettest.readers.options import Source
from bettest.readers.request import Request
from bettest.readers.shapes import has_ids, no_figures, totals_of
from bettest.readers.sources import open_tables
from bettest.readers.tables import SAMPLE, Sample, SourceTable
from bettest.readers.totals.metrics import column_of_metrics, read_listed_metrics, read_metrics
from bettest.readers.users.grouping import group_users
from bettest.readers.users.roles import open_events, open_users
from bettest.values.errors import BettestError
from bettest.values.metric import Metric


@contextmanager
def opened(source: Source, assignments: Source, request: Request) -> Iterator[list[SourceTable]]:
    """The table and any assignments, each without the rows that `where` leaves out of it."""
    origins: dict[str, Origin] = {"file": "file", "sheet": "sheet"}
    origin = origins.get(request.named.get("variant", ""))
    sources = [source] if assignments is None else [source, assignments]
    with open_tables(request, *sources, origin=origin) as tables:
        names = list(dict.fromkeys(name for table in tables for name in table.names))
        conditions = where_conditions(request.where, names)
        yield [
            filtered(table, request, [test for test in conditions if test.column in table.names])
            for table in tables
        ]


def read_groups(tables: list[SourceTable], request: Request) -> list[Groups]:
    """The groups of each metric in a table, or in events and their assignments."""
    import narwhals as nw

    table, samples = tables[0], [_first_rows(one, request) for one in tables]
    remarks = Remarks(list(dict.fromkeys(note for one in tables for note in one.notes)))
    if len(tables) == 1:
        finder = ColumnFinder(table.names, request)
        if (found := _read_totals(table, samples[0], finder, remarks)) is not None:
            return found
    with ExitStack() as stack:
        in_memory = isinstance(table.frame, nw.DataFrame)
        connection = stack.enter_context(connect()) if in_memory else None
        if len(tables) == 1:
            roles = open_users(table, samples[0], request, connection, remarks)
        else:
            roles = open_events(tables, samples, request, connection, remarks)
        return group_users(roles, request, remarks)


def _first_rows(table: SourceTable, request: Request) -> Sample:
    sample = table.fetch(_readable(table, request), SAMPLE)
    if not any(map(len, sample.values())):
        raise BettestError("The table has a header but no rows of data.")
    return sample


def _readable(table: SourceTable, request: Request) -> list[str]:
    """The columns of text, numbers and dates, and any others that will have to be refused."""
    import narwhals as nw

    schema = table.frame.collect_schema()
    plain = [nw.String, nw.Categorical, nw.Enum, nw.Boolean, nw.Date, nw.Datetime]
    # pandas holds dates, and any mixture of text and numbers, as objects.
    plain += [nw.Object, nw.Unknown] if table.frame.implementation.is_pandas() else []
    finder = ColumnFinder(table.names, request)
    needed = [name for given in request.columns for name in matching_columns(table.names, given)]
    needed += [name for role in USUAL if role != "date" for name in finder.usual(role)]
    kinds = {name: schema[table.alias(name)] for name in table.names}
    return [
        name
        for name, kind in kinds.items()
        if name in needed
        or kind in plain
        or (kind.is_numeric() and kind not in (nw.Int128, nw.UInt128))
        or (kind == nw.Unknown and is_id(name))
    ]


def _read_totals(
    table: SourceTable, sample: Sample, finder: ColumnFinder, remarks: Remarks
) -> list[Groups] | None:
    """The groups of each metric, or None if the rows are users."""
    if has_ids(finder, sample):
        return None
    if (listed := column_of_metrics(finder, sample)) is not None:
        return read_listed_metrics(table, _all_rows(table, sample), listed, finder, remarks)
    metrics: list[Metric | None] = [*finder.request.metrics] or [None]
    found = [totals_of(metric, finder, sample) for metric in metrics]
    if not any(found):
        return None
    if None in found:
        raise no_figures(metrics[found.index(None)], finder)
    pairs = list(zip(metrics, filter(None, found), strict=True))
    return read_metrics(table, _all_rows(table, sample), pairs, finder, remarks)


def _all_rows(table: SourceTable, sample: Sample) -> Sample:
    return table.fetch(list(sample)) if len(next(iter(sample.values()))) == SAMPLE else sample
