"""The options that say how to read a table, for Python, the command and protocols alike."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypedDict

from bettest.values.options import Option

# A path, a glob, a list of paths, "-", or a pandas, Polars, PyArrow, DuckDB, Ibis or Spark table.
# The libraries are optional, so their types cannot be named.
Source = object
Where = Mapping[str, object] | str | Sequence[str] | None
_Text = str | None
_Texts = str | Sequence[str] | None


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_experiment` other than the metric."""

    variant: Annotated[
        _Text, Option("The arms' names; 'file' or 'sheet' if each of those holds one arm.")
    ]
    control: Annotated[
        object, Option("The control's name, unless that says so itself.", "other", "ARM")
    ]
    experiment: Annotated[
        _Text, Option("Which to read, of a table that has a column of experiments.", metavar="NAME")
    ]
    first_is_control: Annotated[
        bool | None, Option("In totals, the arm that is listed first is the control.", "switch")
    ]
    unit: Annotated[
        _Text,
        Option("The ids that were assigned to arms, by which rows are combined; '' for none."),
    ]
    aggregate: Annotated[
        _Text,
        Option(
            "How a user's rows are combined, for each metric that does not say: any, sum, count, "
            "mean or max. Ratios beside other metrics are left alone. The command also takes it "
            "for one metric, as tickets=sum.",
            metavar="[METRIC=]HOW",
        ),
    ]
    assignments: Annotated[
        Source,
        Option(
            "The table of who was in which arm, beside their events. Users with no events count "
            "as zero.",
            "other",
            "FILE",
        ),
    ]
    date: Annotated[
        _Text, Option("When users joined: dates, timestamps or days since the start; '' for none.")
    ]
    event_time: Annotated[_Text, Option("When events happened; '' to count every event.")]
    window: Annotated[
        _Text,
        Option(
            "For how long each user is followed, for each metric that does not say: 72h, 14d, "
            "7d..8d or open. The command also takes it for one metric, as revenue=14d.",
            metavar="[METRIC=]AGES",
        ),
    ]
    as_of: Annotated[
        object,
        Option(
            "The end of the data, to which every table is wound back. A date means the end of "
            "that day. By default, each table of events ends at its latest time.",
            "other",
            "TIME",
        ),
    ]
    trigger: Annotated[
        _Text,
        Option(
            "Keep the users who met the change, as event=saw_banner, and follow them from then.",
            metavar="CONDITION",
        ),
    ]
    time_zone: Annotated[
        _Text,
        Option(
            "The zone of times that have none, and in which days are cut, as Europe/Paris.",
            metavar="ZONE",
        ),
    ]
    segments: Annotated[
        _Texts, Option("Estimate the lift for each of its values too.", "texts", flag="--segment")
    ]
    where: Annotated[
        Where,
        Option(
            "Read only the rows that meet this, as 'country=DE and age>=18'. In Python it may "
            "also be values by column.",
            "other",
            "CONDITION",
        ),
    ]
    visitors: Annotated[_Text, Option("The visitors, in a table of totals.")]
    conversions: Annotated[_Text, Option("The visitors who converted, in a table of totals.")]
    mean: Annotated[_Text, Option("The means, in place of conversions.")]
    sd: Annotated[_Text, Option("The standard deviations, beside the means.")]
    variance: Annotated[_Text, Option("The variances, in place of standard deviations.")]
    cumulative: Annotated[
        bool | None,
        Option(
            "Whether dated totals are running totals, or each count that day's new users.",
            "switch",
            flag="--cumulative/--daily",
        ),
    ]
    add_over: Annotated[
        _Texts,
        Option("Totals that differ in this label count different users, and are added.", "texts"),
    ]
    blank_as_zero: Annotated[
        bool | None,
        Option(
            "Whether a blank outcome is zero, or leaves its user out.",
            "switch",
            flag="--blank-as-zero/--blank-as-missing",
        ),
    ]
    day_first: Annotated[
        bool | None,
        Option(
            "Whether 01/02/2024 is in February, or in January.",
            "switch",
            flag="--day-first/--month-first",
        ),
    ]
    decimal: Annotated[
        _Text, Option("The decimal mark, '.' or ',', where 1,234 leaves a doubt.", metavar="MARK")
    ]
    encoding: Annotated[
        _Text, Option("That of a text file, such as shift_jis, if it is unusual.", metavar="NAME")
    ]
    sheet: Annotated[_Text, Option("The sheet of a workbook that has several.", metavar="NAME")]


class ArchiveOptions(ReadOptions, total=False):
    """What the tasks on many experiments take besides."""

    by: Annotated[_Texts, Option("What tells an archive's experiments apart.", "texts")]
    lift: Annotated[_Text, Option("The lifts, if they stand for the counts.")]
    standard_error: Annotated[_Text, Option("The standard errors of the lifts.")]
