"""One experiment, from any table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from bettest.evidence.experiment import Experiment
from bettest.readers.assembly import build_archive, build_breakdowns, find_arms
from bettest.readers.groups import ARCHIVE_ADVICE, Groups, raise_first
from bettest.readers.loading import opened, read_groups
from bettest.readers.names import listing, words
from bettest.readers.options import ReadOptions, Source
from bettest.readers.request import Request
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding, finding
from bettest.values.metric import Metric, MetricLike, as_metric


def read_experiment(
    source: Source,
    *,
    metric: MetricLike | None = None,
    variant: str | None = None,
    control: object = None,
    first_is_control: bool | None = None,
    unit: str | None = None,
    date: str | None = None,
    assignments: Source = None,
    segments: str | Sequence[str] | None = None,
    where: Mapping[str, object] | str | Sequence[str] | None = None,
    visitors: str | None = None,
    conversions: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    variance: str | None = None,
    cumulative: bool | None = None,
    add_over: str | Sequence[str] | None = None,
    blank_as_zero: bool | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Experiment:
    """Reduce a table to what `analyze` needs to know of each arm.

    The rows may be users, their sessions or events, or totals. Columns with usual names are found,
    and the result's `notes` say what was read as what. Where the rows could mean two things, the
    error names the option that settles it.

    Args:
        source: A path, a glob, a list of paths, "-" for standard input, or a pandas, Polars,
            PyArrow, DuckDB, Ibis or PySpark table.
        metric: A `Metric`, the column of each user's outcome, or a condition on rows such as
            `"spent>0"`. In totals that have a column of metrics, it is one of its values.
        variant: The column of the arms' names; "file" or "sheet" if each of those holds one arm.
        control: The control's name, unless that says so itself, as control, holdout and A do.
        first_is_control: Take the first arm of a table of totals for the control.
        unit: The column of the ids that were assigned to arms, by which rows are combined. One
            that is named like `user_id` is found; "" makes each row a user.
        date: The column of dates, timestamps or days since the start; "" for none.
        assignments: The table of who was in which arm, if `source` holds their events. Users with
            no events count as zero.
        segments: Columns for each of whose values the lift is to be estimated too.
        where: Conditions that the rows must meet, such as `"platform!=web"`, or values by column.
        visitors: The column of visitors in a table of totals.
        conversions: The column of the visitors who converted.
        mean: The column of means, in place of `conversions`.
        sd: The column of standard deviations, beside `mean`.
        variance: The column of variances, in place of `sd`.
        cumulative: Whether dated rows are running totals, or each day's own.
        add_over: Columns whose values each count different visitors, so that totals can be added.
            The column of ids says that a user's equal amounts are no copies.
        blank_as_zero: Whether a blank outcome is zero, or leaves its user out.
        day_first: Whether 01/02/2024 is in February.
        decimal: The decimal mark, "." or ",", where a number such as 1,234 leaves a doubt.
        encoding: That of a text file, unless it is UTF-8, UTF-16 or Windows-1252.
        sheet: The sheet of a workbook that has several.

    Returns:
        The experiment, which is also a mapping from each arm's name to its totals.

    Examples:
        >>> import bettest as bt
        >>> dict(bt.read_experiment("examples/checkout.csv"))["control"]
        Counts(conversions=2000, visitors=50000)
        >>> bt.read_experiment("examples/users.csv", metric="revenue>0").kind
        'conversions'
    """
    options: dict[str, Any] = {
        name: value for name, value in locals().items() if name in ReadOptions.__annotations__
    }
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
    one outcome that is found. The options are those of `read_experiment`.
    """
    checked: list[Metric] = [as_metric(metric) for metric in metrics]
    request = Request.of(options, checked, archive=False)
    with opened(source, options.get("assignments"), request) as tables:
        files = tuple(path for table in tables for path in table.files)
        return [_experiment(groups, request, files) for groups in read_groups(tables, request)]


def _experiment(groups: Groups, request: Request, files: tuple[Path, ...]) -> Experiment:
    """An archive of one, in which any problem is an error."""
    arms = find_arms(groups, request)
    raise_first(arms.problems)
    usable = arms.usable()
    archive = build_archive(groups, arms, usable)
    names = tuple(arms.labels.names[code] for code in arms.labels.codes[usable])
    findings = (*groups.remarks.findings, *_similar_variants(names))
    breakdowns = tuple(build_breakdowns(groups, arms, usable, archive))
    return Experiment(names, archive, tuple(groups.remarks.notes), findings, files, breakdowns)


def _similar_variants(names: Sequence[str]) -> list[Finding]:
    seen: dict[str, str] = {}
    findings = []
    for name in names:
        letters = words(name).replace(" ", "")
        twin = seen.setdefault(letters, name)
        if twin != name and letters and not letters.isdigit():
            findings.append(finding("similar_variants", first=twin, second=name))
    return findings
