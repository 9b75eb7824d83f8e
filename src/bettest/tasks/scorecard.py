"""A scorecard: one verdict over the analyses of several metrics, at one look or under a policy."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from bettest.decision.case import Case
from bettest.decision.findings import STRICTER_BOUND
from bettest.decision.multiplicity import ONE_COMPARISON, Multiplicity
from bettest.decision.review import Review
from bettest.decision.scorecards import Outcome, multiplicity_of
from bettest.decision.verdicts import KEEP_CONTROL, UNDECIDED, VERDICTS, Verdict, best_of, merits
from bettest.evidence.experiment import Experiment
from bettest.lookahead.following import Judged, PolicyStatus, follow
from bettest.lookahead.standing import LATE
from bettest.lookahead.stopped_arms import (
    may_have_been_dropped,
    short_of_visitors,
    split_after_drops,
)
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Index
from bettest.values.errors import BettestError, one_of
from bettest.values.findings import Finding
from bettest.values.metric import Metric, Role
from bettest.values.policy import StoppingPolicy
from bettest.values.protocol import check_metric_names
from bettest.values.window import Window

Status = Literal["wins", "loses", "holds", "breached", "undecided", "withheld"]
ScorecardVerdict = Literal[Verdict, "continue"]
# What a metric calls each of `VERDICTS`.
_OF_GOAL: tuple[Status, ...] = ("wins", "loses", "undecided", "withheld")
_OF_GUARDRAIL: tuple[Status, ...] = ("holds", "breached", "undecided", "withheld")
_COLUMNS = ("lift_mean", "lift_lower", "lift_upper", "prob_beats_control", "observed_lift")


@dataclass(frozen=True, eq=False)
class Line:
    """One metric of a scorecard. Its role is that of a goal unless its `Metric` says otherwise.

    Attributes:
        analysis: Its analysis, with every treatment's posterior.
        among: The guardrails and looks that share its budget for luck.
        by_policy: What a stopping policy says of each treatment, if it is for this metric.
    """

    analysis: Analysis
    among: Multiplicity = ONE_COMPARISON
    by_policy: Index | None = None

    @cached_property
    def _metric(self) -> Metric:
        return self.analysis.definition or Metric(self.analysis.metric)

    @property
    def name(self) -> str:
        """What the metric is called."""
        return self._metric.label

    @property
    def role(self) -> Role:
        """One of "goal", "guardrail" and "watch"."""
        return self._metric.role

    @property
    def margin(self) -> float | None:
        """The harm that it accepts, if it states one."""
        return self._metric.margin

    @property
    def window(self) -> Window | None:
        """For how long it follows each user."""
        return self._metric.span

    @cached_property
    def case(self) -> Case:
        """The metric as it is decided here."""
        case, split = self.analysis.decision.case, self.analysis.split
        return replace(
            case,
            criterion=replace(case.criterion, accepted_harm=self.margin or 0.0),
            shares=None if split is None else np.array([split]),
            is_guardrail=self.role == "guardrail",
            among=self.among,
        )

    @cached_property
    def review(self) -> Review:
        """What the bounds say of each treatment, and the findings that may hold it back."""
        if self.role != "guardrail" and self.among == ONE_COMPARISON:
            return self.analysis.review
        return self.analysis.decision.review_as(self.case)

    @cached_property
    def verdicts(self) -> Index:
        """The verdict on each treatment, as its place in `VERDICTS`."""
        verdicts: Index = self.review.by_treatment[0]
        if self.by_policy is None:
            return verdicts
        # The rule may be met long before the policy's threshold is. Nor is a drop always a loss.
        lost = (verdicts == KEEP_CONTROL) & (
            (self.by_policy == KEEP_CONTROL) | (self.role == "guardrail")
        )
        unless_lost = np.where(self.by_policy == KEEP_CONTROL, UNDECIDED, self.by_policy)
        return np.where(lost, KEEP_CONTROL, unless_lost)

    @property
    def statuses(self) -> tuple[Status, ...]:
        """Each treatment "wins" or "loses", or for a guardrail "holds" or is "breached".

        Any may be "undecided" or "withheld".
        """
        names = _OF_GUARDRAIL if self.role == "guardrail" else _OF_GOAL
        return tuple(names[verdict] for verdict in self.verdicts)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Reasons to doubt the statuses."""
        found = self.review.findings + self.analysis.findings_of_reader
        if self.by_policy is None:
            return found
        return tuple(one for one in found if one.code != STRICTER_BOUND.code)

    @property
    def withheld_by(self) -> str | None:
        """The code of a finding that withholds any of the statuses, if one does."""
        rows = map(self.review.withheld_by, range(len(self.statuses)))
        return next(
            (row.code for row in rows if row), LATE if "withheld" in self.statuses else None
        )

    @property
    def part(self) -> str:
        """The role, with the direction wherever a reader might assume the other one."""
        if self.analysis.lower_is_better:
            return f"{self.role}, lower is better"
        return "guardrail, higher is better" if self.role == "guardrail" else self.role

    def showing(self, treatment: int, metrics: int, looks: int) -> "Line":
        """The line with the segments and ages of this treatment, among so many metrics and days."""
        analysis = self.analysis
        if treatment == analysis.decision.candidate and not getattr(
            analysis.data, "breakdowns", ()
        ):
            return self
        shown = replace(
            analysis,
            segments_of_treatment=treatment,
            segmented_metrics=metrics,
            segmented_looks=looks,
        )
        return replace(self, analysis=shown)


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Result):
    """What `scorecard` returns. `card["revenue"]` is the analysis of the metric of that name.

    Attributes:
        metrics: A line for each metric, with its `name`, `role`, `margin` and `analysis`.
        sequential: Where the test stands in its stopping policy, if the protocol has one.
        followed: The name of the metric that the policy is for.

    Examples:
        >>> import bettest as bt
        >>> card = bt.scorecard("examples/users.csv", ["converted", "revenue"])
        >>> card.verdict, card.status("revenue"), card["revenue"].kind
        ('undecided', 'undecided', 'continuous')
    """

    topic = "scorecard"

    metrics: tuple[Line, ...]
    sequential: PolicyStatus | None = None
    followed: str | None = None
    inputs: tuple[Path, ...] = field(default=())
    for_report: bool = False
    # Charts are slow to draw, so the pages of an overview have those of this metric alone.
    charted: str | None = None

    def __getitem__(self, name: str) -> Analysis:
        return self._line(name).analysis

    def __iter__(self) -> Iterator[str]:
        return (line.name for line in self.metrics)

    def status(self, name: str) -> Status:
        """Whether the candidate wins or loses a metric, or holds or breaches a guardrail."""
        return self._line(name).statuses[self.treatment]

    def _line(self, name: str) -> Line:
        lines = {line.name: line for line in self.metrics}
        return lines[one_of(name, "metric", lines)]

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' names, the control first. Data name them, where draws may not."""
        named = min(self.metrics, key=lambda line: line.analysis.data is None)
        return named.analysis.decision.names

    @cached_property
    def _outcome(self) -> Outcome:
        verdicts = np.array([line.verdicts for line in self.metrics])
        return Outcome.of_one_look(verdicts, [line.role for line in self.metrics])

    @cached_property
    def treatment(self) -> int:
        """The candidate's place among the treatments."""
        if self.sequential is not None:
            return self.sequential.advised.leader
        if len(self.arms) == 2:
            return 0
        first = min(self.metrics, key=lambda line: get_args(Role).index(line.role))
        shippable, rejected = self._outcome
        eligible = shippable if shippable.any() else ~rejected
        return int(best_of(merits(first.analysis.decision.gains, len(eligible))[0], eligible))

    @property
    def candidate(self) -> str:
        """The best treatment on the first goal, among those that can ship or else are still in."""
        return self.arms[self.treatment + 1]

    @property
    def withheld(self) -> Line | None:
        """The first goal or guardrail on which the candidate's figures are unsafe to act on."""
        deciding = (line for line in self.metrics if line.role != "watch")
        return next(
            (line for line in deciding if line.statuses[self.treatment] == "withheld"), None
        )

    @property
    def verdict(self) -> ScorecardVerdict:
        """One of the verdicts of an analysis. Under a policy, "continue" replaces "undecided"."""
        if self.sequential is not None:
            return self.sequential.verdict
        # A sound guardrail that is breached settles it, whatever is wrong with another metric.
        breached = np.any([np.equal(line.statuses, "breached") for line in self.metrics], axis=0)
        if self.withheld and not breached.all():
            return "withheld"
        return VERDICTS[int(self._outcome.verdict)]

    @property
    def waiting_for(self) -> tuple[str, ...]:
        """The goals that the candidate has not won, and the guardrails not yet shown to hold."""
        met = {"goal": "wins", "guardrail": "holds"}
        return tuple(
            line.name
            for line in self.metrics
            if line.role in met and line.statuses[self.treatment] != met[line.role]
        )

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Each finding once, after the names of its metrics unless all have it."""
        owners: dict[Finding, list[str]] = {}
        for line in self.metrics:
            segments = line.analysis.segments
            for found in line.findings + (segments.findings if segments else ()):
                owners.setdefault(found, []).append(words.quoted(line.name))
        findings = [
            found
            if len(names) == len(self.metrics)
            else found._replace(message=f"{', '.join(names)}: {found.message}")
            for found, names in owners.items()
        ]
        if self.sequential is None:
            return tuple(findings)
        if self.sequential.stopped and not self.withheld:
            findings = [found for found in findings if found.code != "split_changed"]
        return (*findings, *self.sequential.findings)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return tuple(dict.fromkeys(note for line in self.metrics for note in line.analysis.notes))

    def possible_harm(self, line: Line) -> float:
        """The most harm to a metric that the candidate's 95% interval allows; zero if none.

        It is NaN if the metric has no lift.
        """
        if line.analysis.problems[self.treatment]:
            return math.nan
        return max(-float(line.analysis.decision.gains[self.treatment].quantile(0.025)), 0.0)

    def in_full(self) -> "Scorecard":
        """The result with all that a report shows."""
        return replace(self, for_report=True)

    def _standing(self, line: Line) -> dict[str, Any]:
        return {
            "name": line.name,
            "role": line.role,
            "status": line.statuses[self.treatment],
            "margin": line.margin,
            "possible_harm": self.possible_harm(line),
            "problem": line.analysis.problems[self.treatment],
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [
            self._standing(line)
            | {column: line.analysis.arms[self.treatment + 1][column] for column in _COLUMNS}
            for line in self.metrics
        ]

    def _fields(self) -> dict[str, Any]:
        metrics = []
        for line in self.metrics:
            analysis = line.analysis.to_dict()
            for arm, status in zip(analysis["arms"][1:], line.statuses, strict=True):
                arm["status"] = status
            metrics.append(self._standing(line) | analysis | {"bounds": line.case.bounds})
        open_ended = self.verdict in ("undecided", "continue")
        return {
            "verdict": self.verdict,
            "candidate": self.candidate,
            "waiting_for": self.waiting_for if open_ended else (),
            "findings": [found._asdict() for found in self.findings],
            "metrics": metrics,
            "sequential": self.sequential and self.sequential.to_dict(),
        }


def with_one_look(analyses: Sequence[Analysis]) -> Scorecard:
    """Judge a test that is read once, with a budget for luck over its guardrails."""
    lines = _checked(analyses)
    among = multiplicity_of([line.role for line in lines], len(lines[0].analysis.problems))
    return Scorecard(
        tuple(replace(line, among=among) if line.role == "guardrail" else line for line in lines)
    )


def under_policy(analyses: Sequence[Analysis], policy: StoppingPolicy) -> Scorecard:
    """Follow the policy on its metric, with a budget for luck over its looks on the others."""
    lines = list(_checked(analyses))
    followed = _followed(lines, policy)
    days = policy.looks[0].day, policy.looks[-1].day
    among = multiplicity_of([line.role for line in lines], policy.arms - 1, days)
    deciding = [followed]
    for place, line in enumerate(lines):
        if place != followed and line.role != "watch":
            lines[place] = replace(line, among=among)
            deciding.append(place)
    if lines[followed].role == "guardrail":
        # The policy's thresholds allow for its looks, but a breach is not among them.
        lines[followed] = replace(lines[followed], among=replace(among, first_day=among.last_day))
    elif policy.arms > 2:
        lines[followed] = replace(lines[followed], among=Multiplicity(among.treatments))

    data, split = _data_of(lines[followed]), lines[followed].analysis.split
    stopped = short_of_visitors(policy, data)
    if stopped.any() and split is not None:
        others = [lines[place].case for place in deciding[1:]]
        stopped &= may_have_been_dropped(policy, data, stopped, others)
        for place, line in enumerate(lines):
            expected = split_after_drops(split, _data_of(line).archive.arms.count, stopped)
            lines[place] = replace(line, analysis=replace(line.analysis, split=expected))

    judged = [Judged(_data_of(lines[at]), lines[at].case, lines[at].verdicts) for at in deciding]
    status = follow(policy, judged, stopped)
    lines[followed] = replace(lines[followed], by_policy=status.advised.verdicts)
    return Scorecard(tuple(lines), status, lines[followed].name)


def _data_of(line: Line) -> Experiment:
    assert isinstance(line.analysis.data, Experiment)  # a protocol's metrics are read from data
    return line.analysis.data


def _followed(lines: Sequence[Line], policy: StoppingPolicy) -> int:
    """The place of the policy's metric: the one that it names, or else the first goal.

    With no goal, it is a guardrail with a margin.
    """
    places = {line.name: place for place, line in enumerate(lines) if line.role == "goal"}
    places = places or {line.name: place for place, line in enumerate(lines) if line.margin}
    place = next(iter(places.values()))
    if policy.goal is not None and lines[place].analysis.definition is not None:
        place = places[one_of(policy.goal, "goal of [sequential]", places)]

    line, analysis = lines[place], lines[place].analysis
    used: dict[str, object] = {
        "prior": analysis.prior,
        "rule": analysis.rule,
        "lower_is_better": analysis.lower_is_better,
        "margin": line.margin or 0.0,
    }
    for what, value in used.items():
        if value != (planned := getattr(policy, what)):
            raise BettestError(
                f"The stopping policy was planned with {what} = {planned}, but {line.name!r} has "
                f"{value}, so its thresholds do not apply. Plan again with --sequential --output."
            )
    for other in lines:
        if other.role != "watch" and other.window and other.window.is_open:
            raise BettestError(
                f"A stopping policy cannot follow {other.name!r}, whose window is open: early "
                "looks would favour a change that only hurries people. Give a window that ends, "
                "such as 14d."
            )
    if policy.window and (line.window and line.window[:2]) != policy.window[:2]:
        raise BettestError(
            f"The stopping policy was planned with window = {policy.window}, but {line.name!r} has "
            f"{line.window or 'none'}. Read a table of users or events with that window, or plan "
            "again with --sequential --output."
        )
    return place


def _checked(analyses: Sequence[Analysis]) -> tuple[Line, ...]:
    lines = tuple(map(Line, analyses))
    check_metric_names([line.name for line in lines])
    if not any(line.role == "goal" or line.margin is not None for line in lines):
        raise BettestError(
            "Nothing here could show that an arm should ship: add a goal, or give a guardrail a "
            "margin."
        )
    # The draws of a two-arm model need not name their arms.
    arms = {one.decision.names for one in analyses if one.data is not None or len(one.problems) > 1}
    if len(arms) > 1 or len({len(one.problems) for one in analyses}) > 1:
        found = " and ".join(sorted({str(list(one.decision.names)) for one in analyses}))
        raise BettestError(f"Every metric needs the same arms in the same order, not {found}.")
    return lines
