"""The options that say how to read a table, shared by `analyze`, `learn` and `impact`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from bettest.cli.options import PROPORTION
from bettest.readers.options import ArchiveOptions
from bettest.values.errors import BettestError
from bettest.values.metric import Metric
from bettest.values.options import Option, options_of

_OPTIONS = {
    "metric": Option("The outcome, or a condition on rows such as 'spent>0'.", "texts"),
    "per": Option("The denominator of a ratio, or 'row' for the number of rows."),
    "covariates": Option(
        "Measured before assignment, to remove its noise (CUPED).", "texts", flag="--covariate"
    ),
    "cap": Option("Winsorise at this quantile, as 99.9%.", metavar="PERCENT"),
    **{
        n: one
        for n, one in options_of(ArchiveOptions).items()
        if n not in ("lift", "standard_error")
    },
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
        aggregates = dict(text.rpartition("=")[::2] for text in given["aggregate"])
        if len(aggregates) < len(given["aggregate"]):
            raise BettestError("--aggregate is given more than once for one metric: keep one.")
        given["aggregate"] = aggregates.pop("", None)
        columns = {name: value for name, value in given.items() if value not in (None, ())}
        settings = {name: columns.pop(name) for name in _OF_A_METRIC if name in columns}
        if "metric" in columns:
            metrics = tuple(
                Metric(column, aggregate=aggregates.pop(column, None), **settings)
                for column in columns["metric"]
            )
            columns["metric"] = metrics[0] if len(metrics) == 1 else metrics
        elif settings:
            flag = _flag(next(iter(settings)))
            raise BettestError(f"{flag} applies to a metric: name one with --metric.")
        if aggregates:
            columns["aggregates"] = aggregates
        command(columns=columns, **arguments)

    for name, option in reversed(_OPTIONS.items()):
        repeatable = option.kind == "texts" or name in ("where", "aggregate")
        kinds: dict[str, Any] = {"metavar": option.metavar, "multiple": repeatable}
        click.option(
            _flag(name),
            name,
            default=None,
            help=option.help + " Repeatable." * repeatable,
            type=PROPORTION if name == "cap" else None,
            **({"is_flag": True} if option.kind == "switch" else kinds),
        )(wrapper)
    return wrapper


def _flag(name: str) -> str:
    return _OPTIONS[name].flag or f"--{name.replace('_', '-')}"
