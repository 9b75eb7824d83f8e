"""Each metric of a protocol as the keywords of a plan: typed there, or measured on past data."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np

from bettest.readers.options import ReadOptions, Source, Where
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, one_of, option
from bettest.values.files import FilePath
from bettest.values.metric import Metric
from bettest.values.options import AnalysisOptions, Option, options_of
from bettest.values.protocol import Protocol, check_metric_names

LEVEL = ("baseline", "mean", "sd")
TO_GIVE_FIGURES = (
    f"give past data with {option('past')}, or write baseline, or mean and sd, under each "
    "[[metric]]"
)
# A protocol's keys that are about the coming test's own data, and so not about the past.
_OF_THE_TEST = ("experiment", "as_of")
_READING = options_of(ReadOptions)


class ProtocolOptions(TypedDict, total=False):
    """The keywords of `plan` for the scorecard of a protocol."""

    protocol: Annotated[
        FilePath | None,
        Option("Plan for all the goals and guardrails of this protocol.", "other", "FILE"),
    ]
    goal: Annotated[
        str | None,
        Option(
            "The protocol's metric that the policy follows, and that the other options describe.",
            metavar="NAME",
        ),
    ]
    past: Annotated[
        Source,
        Option(
            "Past users or events, in which to measure the traffic and the protocol's metrics. "
            "They need no arms. Give several tables by name, as log=log.csv. In Python that is a "
            "dict.",
            "other",
            "FILE",
        ),
    ]
    assignments: Annotated[
        Source, Option("The past users and when they came, beside their events.", "other", "FILE")
    ]
    unit: Annotated[str | None, _READING["unit"]]
    date: Annotated[str | None, _READING["date"]]
    event_time: Annotated[str | None, _READING["event_time"]]
    time_zone: Annotated[str | None, _READING["time_zone"]]
    as_of: Annotated[object, _READING["as_of"]]
    where: Annotated[Where, _READING["where"]]


@dataclass(frozen=True)
class Figures:
    """What is known of a protocol's goals and guardrails before the test.

    Attributes:
        metrics: By name, each with its window.
        keywords: For each of them, those of `plan` that say its level, noise and delay.
        coverage: For each that was measured, the share of the users who have it.
        per_day: The users who come each day, if that is known.
        correlations: Between the noise in those metrics, by pairs of their names.
        notes: How the past was read.
        files: The files that it was read from.
    """

    metrics: Mapping[str, Metric]
    keywords: Mapping[str, Mapping[str, Any]]
    coverage: Mapping[str, float]
    per_day: float | None
    correlations: Mapping[tuple[str, str], float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    def correlations_of(self, names: Sequence[str]) -> Array:
        """As a matrix. Metrics that were not measured together are taken to be independent."""
        known = self.correlations
        return np.array(
            [[known.get((one, two), one == two) for two in names] for one in names], float
        )

    def has_level(self, name: str) -> bool:
        """Whether there is anything to plan this metric with."""
        return any(key in self.keywords[name] for key in LEVEL)


def figures_of(
    protocol: Protocol, windows: Mapping[str, str], past: Source, reading: Mapping[str, Any]
) -> Figures:
    """What the protocol says, and for the rest what any past data say, read with these options.

    `windows` take the place of the protocol's, for the metrics so named.
    """
    typed = _typed(protocol, windows)
    if past is None:
        if reading:
            raise BettestError(
                f"{option(next(iter(reading)))} is for reading past data: add {option('past')}."
            )
        return typed
    if not typed.metrics:
        raise BettestError(
            f"The protocol {protocol.path.name} has no goal or guardrail to measure in the past: "
            "list one, as [[metric]] with column = '...'."
        )
    return _with_past(typed, protocol, past, reading)


def _typed(protocol: Protocol, windows: Mapping[str, str]) -> Figures:
    names, window = [metric.label for metric in protocol.metrics], protocol.options.get("window")
    check_metric_names(names)
    known = [
        "prior",
        "metric",
        "sequential",
        "tables",
        "extends",
        *_READING,
        *options_of(AnalysisOptions),
    ]
    for key in protocol.options:
        one_of(key, f"key in the protocol {protocol.path.name}", known)
    metrics = {
        metric.label: replace(metric, window=windows.get(metric.label, metric.window or window))
        for metric in protocol.metrics
        if metric.role != "watch"
    }
    keywords = dict(zip(names, protocol.figures, strict=True))
    for name, metric in metrics.items():
        needs_closed_windows = metric.aggregate in ("mean", "max") or metric.quantile
        if needs_closed_windows and metric.span and not metric.span.is_open:
            keywords[name] = {**keywords[name], "delay": _in_days(metric.span.end)}
    return Figures(metrics, keywords, {}, protocol.options.get("per_day"))


def _in_days(age: float) -> str:
    """Rounded down, so as to stay within its window."""
    return f"{math.floor(age * 1e6) / 1e6:.6f}d"


def _with_past(
    typed: Figures, protocol: Protocol, past: Source, given: Mapping[str, Any]
) -> Figures:
    """Measure what was not typed. The past need not hold a metric whose level was."""
    from bettest.readers.past import read_past

    wanted = [name for name in typed.metrics if not typed.has_level(name)] or [*typed.metrics][:1]
    stated = {key: protocol.options[key] for key in protocol.options if key in _READING}
    reading = {key: value for key, value in stated.items() if key not in _OF_THE_TEST} | dict(given)
    tables = {typed.metrics[name].table for name in wanted} - {None}
    if len(tables) == 1 and not isinstance(past, Mapping):
        past = {tables.pop(): past}
    try:
        found = read_past(past, [typed.metrics[name] for name in wanted], **reading)
    except BettestError as error:
        asked = {flag.replace("-", "_") for flag in re.findall(r"--([a-z-]+)", str(error))}
        if asked <= {*ProtocolOptions.__annotations__}:
            raise
        raise BettestError(
            f"{error} For a plan, write what describes the metrics in the protocol, so that the "
            'analysis agrees: at its top for all, as window = "14d", or under one [[metric]].'
        ) from None

    keywords, coverage = dict(typed.keywords), {}
    for name, one in zip(wanted, found, strict=True):
        if typed.has_level(name):
            continue  # it was read for the traffic alone
        measured: dict[str, Any] = {
            "variance_reduction": min(round(one.variance_reduction, 3), 0.999)
        }
        if one.kind == "conversions":
            measured["baseline"] = one.level
        else:
            measured |= {"mean": one.level, "sd": one.sd}
        if (span := typed.metrics[name].span) and not span.is_open:
            # With no ages to go by, an analysis waits for each user's window to close.
            measured["delay"] = _in_days(span.end if one.mean_age is None else one.mean_age)
        keywords[name], coverage[name] = measured | dict(keywords[name]), one.coverage
    notes = tuple(dict.fromkeys(note for one in found for note in one.notes))
    per_day = found[0].per_day if typed.per_day is None else typed.per_day
    correlations = {
        (name, other): float(correlation)
        for name, one in zip(wanted, found, strict=True)
        for other, correlation in zip(wanted, one.correlations, strict=True)
    }
    return Figures(typed.metrics, keywords, coverage, per_day, correlations, notes, found[0].files)
