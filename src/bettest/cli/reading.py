"""The options that say how to read a table, shared by `analyze`, `learn` and `impact`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from bettest.cli.options import PROPORTION
from bettest.values.errors import BettestError
from bettest.values.metric import Metric


def _column(description: str, *, repeatable: bool = False) -> dict[str, Any]:
    return {
        "metavar": "COLUMN",
        "multiple": repeatable,
        "help": f"{description} Repeatable." if repeatable else description,
    }


# By the keyword that each has in Python.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "variant": ("--variant", _column("The arms' names; 'file' or 'sheet' if each holds one arm.")),
    "control": ("--control", {"metavar": "ARM", "help": "The control, unless its name says so."}),
    "first_is_control": (
        "--first-is-control",
        {"is_flag": True, "help": "In each experiment, the arm listed first is the control."},
    ),
    "metric": (
        "--metric",
        _column("The outcome, or a condition on rows such as 'spent>0'.", repeatable=True),
    ),
    "per": ("--per", _column("The denominator of a ratio, or 'row' for the number of rows.")),
    "covariates": (
        "--covariate",
        _column("Measured before assignment, to remove its noise (CUPED).", repeatable=True),
    ),
    "cap": ("--cap", {"type": PROPORTION, "help": "Winsorise at this quantile, as 99.9%."}),
    "unit": ("--unit", _column("The users' ids, by which rows are combined; '' for none.")),
    "assignments": (
        "--assignments",
        {"metavar": "FILE", "help": "Who was in which arm, beside a table of events."},
    ),
    "date": ("--date", _column("Dates, timestamps or days since the start; '' for none.")),
    "segments": ("--segment", _column("Show the lift for each of its values.", repeatable=True)),
    "where": (
        "--where",
        {
            "metavar": "CONDITION",
            "multiple": True,
            "help": "Read only the rows that meet it, as country=DE or 'age>=18'. Repeatable.",
        },
    ),
    "by": ("--by", _column("What tells an archive's experiments apart.", repeatable=True)),
    "visitors": ("--visitors", _column("The visitors, in a table of totals.")),
    "conversions": ("--conversions", _column("The conversions, in a table of totals.")),
    "mean": ("--mean", _column("The means, in a table of totals.")),
    "sd": ("--sd", _column("The standard deviations, beside --mean.")),
    "variance": ("--variance", _column("The variances, in place of --sd.")),
    "cumulative": ("--cumulative/--daily", {"help": "Rows are running totals, or each day's own."}),
    "add_over": (
        "--add-over",
        _column("Rows that differ in it, or share this id, may be added.", repeatable=True),
    ),
    "blank_as_zero": (
        "--blank-as-zero/--blank-as-missing",
        {"help": "A blank outcome is zero, or leaves its user out."},
    ),
    "day_first": ("--day-first/--month-first", {"help": "01/02/2024 is in February, or January."}),
    "decimal": ("--decimal", {"metavar": "MARK", "help": "The decimal mark, '.' or ','."}),
    "encoding": ("--encoding", {"metavar": "NAME", "help": "Of a text file, such as shift_jis."}),
    "sheet": ("--sheet", {"metavar": "NAME", "help": "The sheet of a workbook that has several."}),
}
_OF_A_METRIC = ("per", "covariates", "cap")


def with_columns(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and hand the command those that were given as the dict `columns`.

    They are keyword arguments of `read_archive` and, but for `by`, of `read_experiment`. Its
    `metric` is a `Metric`, or a tuple of them if `--metric` is repeated.
    """

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        columns = {name: value for name, value in given.items() if value not in (None, ())}
        settings = {name: columns.pop(name) for name in _OF_A_METRIC if name in columns}
        if "metric" in columns:
            metrics = tuple(Metric(column, **settings) for column in columns["metric"])
            columns["metric"] = metrics[0] if len(metrics) == 1 else metrics
        elif settings:
            flag = _OPTIONS[next(iter(settings))][0]
            raise BettestError(f"{flag} applies to a metric: name one with --metric.")
        command(columns=columns, **arguments)

    for name, (flag, settings) in reversed(_OPTIONS.items()):
        click.option(flag, name, default=None, **settings)(wrapper)
    return wrapper
