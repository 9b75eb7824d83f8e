"""`bettest analyze` with several metrics or a protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

import click

from bettest.tasks.result import Result
from bettest.values.errors import BettestError, one_of
from bettest.values.metric import Metric
from bettest.values.words import read_proportion

_OPTIONS = [
    click.option(
        "--protocol", metavar="FILE", help="Follow the analysis that this file lays down."
    ),
    click.option(
        "--guardrail",
        "guardrails",
        metavar="COLUMN",
        multiple=True,
        help="A metric that must not be harmed, beside the goals of --metric. Repeatable.",
    ),
    click.option(
        "--margin",
        "margins",
        metavar="[GUARDRAIL=]HARM",
        multiple=True,
        help="The harm that one guardrail accepts, as refunds=10%, or that all do. Repeatable.",
    ),
    click.option(
        "--lower",
        metavar="METRIC",
        multiple=True,
        help="One of several metrics for which lower is better. Repeatable.",
    ),
]


class ScorecardRequest(NamedTuple):
    """The options that make a scorecard."""

    protocol: str | None
    guardrails: tuple[str, ...]
    margins: tuple[str, ...]
    lower: tuple[str, ...]

    @property
    def is_asked_for(self) -> bool:
        """Whether any of them was given."""
        return any(self)

    def run(self, source: Any, columns: Mapping[str, Any], given: Mapping[str, Any]) -> Result:
        """Score the source, with the command's reading and analysis options."""
        from bettest.tasks.scorecard.scoring import scorecard_of
        from bettest.values.protocol import load_protocol

        options = {**columns, **given}
        goals = options.pop("metric", ())
        if self.guardrails and options.get("lower_is_better"):
            raise BettestError("Lower is better for which metric? Name each with --lower METRIC.")
        goals = goals if isinstance(goals, tuple) else [goals]
        metrics = self._metrics(goals, options.pop("aggregates", {}))
        protocol = None if self.protocol is None else load_protocol(self.protocol)
        return scorecard_of(source, metrics, protocol, options)

    def _metrics(self, goals: Sequence[Metric], aggregates: Mapping[str, Any]) -> list[Metric]:
        for name in aggregates:
            one_of(
                name, "metric for --aggregate", [*(goal.column for goal in goals), *self.guardrails]
            )
        accepted = _margins(self.margins, self.guardrails)
        guardrails = (
            Metric(
                column,
                role="guardrail",
                margin=accepted.get(column),
                aggregate=aggregates.get(column),
            )
            for column in self.guardrails
        )
        metrics = [*goals, *guardrails]
        for name in self.lower:
            one_of(name, "metric for --lower", [metric.column for metric in metrics])
        return [replace(metric, lower_is_better=metric.column in self.lower) for metric in metrics]


def with_scorecard(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and hand them to the command as `scorecard`."""

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        request = ScorecardRequest._make(map(arguments.pop, ScorecardRequest._fields))
        command(scorecard=request, **arguments)

    for option in reversed(_OPTIONS):
        option(wrapper)
    return wrapper


def _margins(texts: Sequence[str], guardrails: Sequence[str]) -> Mapping[str, float]:
    if texts and not guardrails:
        raise BettestError("--margin is the harm that a guardrail accepts: add --guardrail.")
    margins: dict[str, float] = {}
    for text in texts:
        name, _, harm = text.rpartition("=")
        for column in [one_of(name, "guardrail for --margin", guardrails)] if name else guardrails:
            if column in margins:
                raise BettestError(f"--margin is given twice for {column!r}: keep one.")
            margins[column] = read_proportion(harm)
    return margins
