"""One experiment, from any table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack, cast

from bettest.evidence.experiment import Experiment, Trigger
from bettest.readers.assembly import Assembly
from bettest.readers.cells import ARCHIVE_ADVICE, CHECKS, Cells
from bettest.readers.names import listing
from bettest.readers.options import ArchiveOptions, ReadOptions, Source
from bettest.readers.schema import TotalsSchema, UnitSchema
from bettest.readers.sources import cells_of, opened, read_cells, schema_in, with_sources
from bettest.readers.together import read_alike
from bettest.values.errors import BettestError, option
from bettest.values.findings import findings_of
from bettest.values.metric import Metric, MetricLike, as_metric
from bettest.values.options import checked, documented

# The options that say how files are written, on which reads must agree to share their tables.
_OF_FILES = ("encoding", "sheet", "decimal")


@documented(ReadOptions)
def read_experiment(
    source: Source, *, metric: MetricLike | None = None, **options: Unpack[ReadOptions]
) -> Experiment:
    """Reduce a table to what `analyze` needs to know of each arm.

    The rows may be users, their sessions or events, or totals. The columns' names and types and
    the options decide what they mean, and the result's `notes` say what was read as what. Where
    those leave it open, the error names the option that settles it.

    Args:
        source: A path, a glob, a list of paths, "-" for standard input, or a pandas, Polars,
            PyArrow, DuckDB, Ibis or PySpark table. Beside `assignments`, it may be several tables
            of events by name.
        metric: A `Metric`, the column of each user's outcome, or a condition on rows such as
            `"spent>0"`. In totals that have a column of metrics, it is one of its values.
        **options:

    Returns:
        The experiment, which is also a mapping from each arm's name to its totals.

    Examples:
        >>> import bettest as bt
        >>> dict(bt.read_experiment("examples/checkout.csv"))["control"]
        Counts(conversions=2000, visitors=50000)
        >>> bt.read_experiment("examples/users.csv", metric="revenue>0").kind
        'conversions'
    """
    first, *others = read_experiments(source, [] if metric is None else [metric], **options)
    if others:
        names = [one.metric.column for one in (first, *others) if one.metric]
        raise BettestError(
            f"The table holds several metrics ({listing(names, 6)}), which must not be pooled: "
            f"pick one with {option('metric')}, or {ARCHIVE_ADVICE}."
        )
    return first


def read_experiments(
    source: Source, metrics: Sequence[MetricLike], **options: Unpack[ReadOptions]
) -> list[Experiment]:
    """Read the data once, and give an experiment for each metric.

    With no metrics there is one for each value of a totals table's column of metrics, or else the
    one outcome that is found.
    """
    given = cast(ArchiveOptions, checked(ReadOptions, options))
    found, files = read_cells(source, list(map(as_metric, metrics)), given, many=False)
    return [_experiment(cells, given, files) for cells in found]


def read_together(
    source: Source, requests: Sequence[tuple[Sequence[MetricLike], Mapping[str, object]]]
) -> list[list[Experiment] | BettestError]:
    """As `read_experiments` for each of several lists of metrics with their options.

    `source` holds all the tables by name. Requests for an `experiment` share one query if they
    keep the same rows of it. A bad request gets its error, and stops no other.
    """
    results: dict[int, list[Experiment] | BettestError] = {}
    groups: dict[str, dict[int, tuple[list[Metric], ArchiveOptions]]] = {}
    for number, (metrics, options) in enumerate(requests):
        try:
            given = cast(ArchiveOptions, checked(ReadOptions, options))
            by_file = given.get("variant") in ("file", "sheet") and given["variant"]
            group = groups.setdefault(repr([by_file, *map(given.get, _OF_FILES)]), {})
            group[number] = list(map(as_metric, metrics)), given
        except BettestError as error:
            results[number] = error
    for group in groups.values():
        try:
            results |= _read_group(source, group)
        except BettestError as error:
            # An engine's own error ends the whole read, and may be that of one request.
            for number in group:
                results[number] = (
                    error if len(group) == 1 else read_together(source, [requests[number]])[0]
                )
    return [results[number] for number in range(len(requests))]


def _read_group(
    source: Source, requests: Mapping[int, tuple[list[Metric], ArchiveOptions]]
) -> dict[int, list[Experiment] | BettestError]:
    results: dict[int, list[Experiment] | BettestError] = {}
    schemas: dict[int, UnitSchema | TotalsSchema] = {}
    with opened(source, list(requests.values())) as tables:
        for number, request in requests.items():
            try:
                schemas[number] = schema_in(tables, *request, many=False)
            except BettestError as error:
                results[number] = error
        shared = read_alike({n: one for n, one in schemas.items() if isinstance(one, UnitSchema)})
        for number, schema in schemas.items():
            try:
                found, files = with_sources(
                    shared.get(number) or cells_of(schema, many=False), tables
                )
                results[number] = [_experiment(cells, schema.options, files) for cells in found]
            except BettestError as error:
                results[number] = error
    return results


def _experiment(cells: Cells, options: ArchiveOptions, files: tuple[Path, ...]) -> Experiment:
    arms, trigger = Assembly(cells, options, many=False), None
    if cells.trigger is not None and cells.trigger.everyone is not None:
        trigger = Trigger(str(options["trigger"]), _experiment(cells.trigger.everyone, options, ()))
    return Experiment(
        tuple(arms.names),
        arms.archive(),
        tuple(cells.notes),
        findings_of(cells, CHECKS),
        files,
        tuple(arms.breakdowns()),
        has_history="day" in cells.frame and not cells.of_users,
        as_of=cells.as_of,
        trigger=trigger,
        tails=arms.tails(),
    )
