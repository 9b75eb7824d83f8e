"""The funnels among a scorecard's metrics: conversions that each come `after` the one before."""

import math
from typing import NamedTuple

from bettest.evidence.experiment import Experiment
from bettest.evidence.pairs import as_means, rows_of
from bettest.tasks.scorecard import Line, Scorecard


class Step(NamedTuple):
    """The shares of all users who reach a step: NaN if they are not known yet."""

    name: str
    control: float
    treatment: float  # in the candidate
    line: Line


def funnels_of(card: Scorecard) -> list[list[Step]]:
    """Each longest chain of steps, from its first."""
    metrics = {
        line: line.analysis.definition
        for line in card.metrics
        if line.analysis.definition and line.analysis.kind == "conversions"
    }
    by_condition = {_plain(metric.column): line for line, metric in reversed(metrics.items())}
    before = {line: by_condition.get(_plain(metric.after)) for line, metric in metrics.items()}
    funnels = []
    for last in (line for line in metrics if before[line] and line not in before.values()):
        chain = [last]
        while (earlier := before[chain[0]]) and earlier not in chain:
            chain.insert(0, earlier)
        funnels.append([_step(line, card.treatment) for line in chain])
    return funnels


def _plain(condition: str | None) -> str:
    return "".join((condition or "").casefold().split())


def _step(line: Line, treatment: int) -> Step:
    data = line.analysis.data
    if line.analysis.problems[treatment] or not isinstance(data, Experiment):
        return Step(line.name, math.nan, math.nan, line)
    rates = as_means(rows_of(data.likelihood.pairs, treatment))
    return Step(line.name, float(rates.control_mean), float(rates.treatment_mean), line)
