"""The flags that commands share, made from the options that the library declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import click

from bettest.readers.options import ArchiveOptions
from bettest.values.errors import BettestError
from bettest.values.metric import Metric
from bettest.values.options import AnalysisOptions, Option, options_of
from bettest.values.words import read_count, read_number, read_proportion

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class _Number(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A kind of number, with the same reading and the same errors as in Python."""

    def __init__(self, name: str, read: Callable[[str], float]) -> None:
        self.name, self._read = name, read

    def convert(
        self, value: str | float, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return self._read(value) if isinstance(value, str) else value
        except BettestError as error:
            self.fail(str(error), param, ctx)


PROPORTION = _Number("percent", read_proportion)
COUNT = _Number("n", read_count)
NUMBER = _Number("number", read_number)

_ANALYSIS = options_of(AnalysisOptions)
# Python takes these as the arguments of a `Metric`.
_OF_A_METRIC = {
    "per": Option("The denominator of a ratio, or 'row' for the number of rows."),
    "covariates": Option(
        "Measured before assignment, to remove its noise (CUPED).", "texts", flag="--covariate"
    ),
    "quantile": Option("Compare this quantile, as 95%: with --per row, over rows.", "proportion"),
    "after": Option("Count only events that follow one like this.", metavar="CONDITION"),
    "lookback": Option(
        "Remove noise with the same events before assignment, as 28d.", metavar="TIME"
    ),
    "cap": Option("Winsorise at this quantile, as 99.9%.", "proportion"),
}
# These are for all metrics or, as revenue=sum, for one.
_FOR_ONE_OR_ALL = ("aggregate", "window")
_READING = {
    "metric": Option("The outcome, or a condition on rows such as 'spent>0'.", "texts"),
    **_OF_A_METRIC,
    **options_of(ArchiveOptions),
}
# Each command says for itself what these two mean: `analyze` takes numbers for them too.
del _READING["lift"], _READING["standard_error"]

prior = click.option("--prior", metavar="FILE", help="A prior file, 'flat' or 'default'.")
baseline = click.option("--baseline", type=PROPORTION, help="The control's known rate, as 2.4%.")


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, in the order in which the help lists them."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def declared(*names: str) -> Decorator:
    """The flags for these options of an analysis, or of reading a table."""
    return together(*(_click_option(name, (_READING | _ANALYSIS)[name]) for name in names))


def all_of(group: type) -> Decorator:
    """The flags for every option of a group."""
    return together(*(_click_option(name, one) for name, one in options_of(group).items()))


def reworded(name: str, text: str) -> Decorator:
    """The flag for an option of an analysis, in a command that puts it to another use."""
    return _click_option(name, replace(_ANALYSIS[name], help=text))


def given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, so that the library's own defaults hold."""
    return {name: value for name, value in arguments.items() if value not in (None, ())}


def with_reading(command: Command) -> Command:
    """Add the options that say how to read a table, and hand over those given as `reading`.

    They are keyword arguments of `read_archive` and, but for `by`, of `read_experiment`. Its
    `metric` is a `Metric`, or a tuple of them if `--metric` is repeated. What was given for one
    guardrail alone is left under `of_guardrails`.
    """

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        reading = given({name: arguments.pop(name) for name in _READING})
        command(reading=_with_metrics(reading, arguments.get("guardrails", ())), **arguments)

    return together(*(_click_option(name, one) for name, one in _READING.items()))(wrapper)


def _with_metrics(reading: dict[str, Any], guardrails: Sequence[str]) -> dict[str, Any]:
    """Gather the flags that describe a metric into a `Metric` for each `--metric`."""
    own: dict[str, dict[str, Any]] = {}  # by metric
    for name in _FOR_ONE_OR_ALL:
        texts = reading.pop(name, ())
        values = dict(text.rpartition("=")[::2] for text in texts)
        if len(values) < len(texts):
            raise BettestError(f"--{name} is given more than once for one metric: keep one.")
        if "" in values:
            reading[name] = values.pop("")
        for column, value in values.items():
            if column not in (*reading.get("metric", ()), *guardrails):
                raise BettestError(f"Unknown metric for --{name} {column!r}: add it as --metric.")
            own.setdefault(column, {})[name] = value
    settings = {name: reading.pop(name) for name in _OF_A_METRIC if name in reading}
    if "metric" in reading:
        metrics = tuple(
            Metric(column, **own.pop(column, {}), **settings) for column in reading["metric"]
        )
        reading["metric"] = metrics[0] if len(metrics) == 1 else metrics
    elif settings:
        name = next(iter(settings))
        flag = _flag(name, _OF_A_METRIC[name])
        raise BettestError(f"{flag} applies to a metric: name one with --metric.")
    if own:
        reading["of_guardrails"] = own
    return reading


def _click_option(name: str, option: Option) -> Decorator:
    is_by_metric = name in _FOR_ONE_OR_ALL and option is _READING[name]  # a plan has one window
    repeatable = option.kind == "texts" or name in ("where", "past") or is_by_metric
    text = option.help.partition(" In Python")[0]
    by_kind: dict[str, dict[str, Any]] = {
        "switch": {"is_flag": True},
        "proportion": {"type": PROPORTION},
        "count": {"type": COUNT},
        "number": {"type": NUMBER},
        "seed": {"type": click.IntRange(0), "metavar": "N"},
    }
    return click.option(
        _flag(name, option),
        name,
        default=None,
        help=f"{text} Repeatable." if repeatable else text,
        **by_kind.get(option.kind, {"metavar": option.metavar, "multiple": repeatable}),
    )


def _flag(name: str, option: Option) -> str:
    return option.flag or f"--{name.replace('_', '-')}"
