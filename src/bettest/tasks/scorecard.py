"""`scorecard` and its result: read the data once, analyze each metric, and give one verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeGuard, Unpack, get_args

import numpy as np

from bettest.decision.review import Review
from bettest.decision.scorecards import prior_of
from bettest.decision.verdicts import Verdict, best_of, merits
from bettest.evidence.experiment import Experiment
from bettest.lookahead.following import PolicyStatus, follow
from bettest.readers.options import ReadOptions, Source
from bettest.tasks.analyze.analysis import Analysis, analyze
from bettest.tasks.analyze.course import daily_likelihoods
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath
from bettest.values.findings import Finding
from bettest.values.metric import Metric, MetricLike, Role, as_metric
from bettest.values.options import AnalysisOptions
from bettest.values.policy import StoppingPolicy
from bettest.values.priors import PriorLike, as_prior
from bettest.values.protocol import Protocol, load_protocol
from bettest.values.rules import as_rule
from bettest.values.split import split_weights

MAX_METRICS = 100

Status = Literal["wins", "loses", "holds", "breached", "undecided", "withheld"]
ScorecardVerdict = Literal[Verdict, "continue"]
# What a metric calls each of `VERDICTS`.
_OF_GOAL: tuple[Status, ...] = ("wins", "loses", "undecided", "withheld")
_OF_GUARDRAIL: tuple[Status, ...] = ("holds", "breached", "undecided", "withheld")
_COLUMNS = ("lift_mean", "lift_lower", "lift_upper", "prob_beats_control", "observed_lift")


@dataclass(frozen=True, eq=False)
class Line:
    """One metric of a scorecard.

    Attributes:
        name: What the metric is called.
        role: "goal", "guardrail" or "watch".
        margin: The harm that a guardrail accepts, if it states one.
        analysis: Its analysis, with every treatment's posterior.
        statuses: For each treatment: a goal or a watched metric "wins" or "loses", a guardrail
            "holds" or is "breached", and any may be "undecided" or "withheld".
        review: The decision behind them.
    """

    name: str
    role: Role
    margin: float | None
    analysis: Analysis
    statuses: tuple[Status, ...]
    review: Review

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Reasons to doubt the statuses."""
        return self.review.findings + self.analysis.findings_of_reader

    @property
    def withheld_by(self) -> str | None:
        """The code of a finding that withholds any of the statuses, if one does."""
        rows = map(self.review.withheld_by, range(len(self.statuses)))
        return next((row.code for row in rows if row), None)

    @property
    def part(self) -> str:
        """The role, with the direction wherever a reader might assume the other one."""
        if self.analysis.lower_is_better:
            return f"{self.role}, lower is better"
        return "guardrail, higher is better" if self.role == "guardrail" else self.role

    def with_segments_of(self, treatment: int) -> "Line":
        """The line with the segments of this treatment, which need not be the metric's best."""
        if treatment == self.analysis.decision.candidate:
            return self
        return replace(self, analysis=replace(self.analysis, segments_of_treatment=treatment))


def line_of(analysis: Analysis) -> Line:
    """Judge a metric by its role, which is that of a goal unless its `Metric` says otherwise."""
    metric = analysis.definition or Metric(analysis.metric)
    if metric.role == "guardrail":
        case, split = analysis.decision.case, analysis.split
        case = replace(
            case,
            criterion=replace(case.criterion, accepted_harm=metric.margin or 0.0),
            shares=None if split is None else np.array([split]),
            is_guardrail=True,
        )
        review, names = analysis.decision.review_as(case), _OF_GUARDRAIL
    else:
        review, names = analysis.review, _OF_GOAL
    statuses = tuple(names[verdict] for verdict in review.by_treatment[0])
    return Line(metric.label, metric.role, metric.margin, analysis, statuses, review)


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Result):
    """What `scorecard` returns. `card["revenue"]` is the analysis of the metric of that name.

    Attributes:
        metrics: A line for each metric, with its `name`, `role`, `margin` and `analysis`.
        sequential: Where the test stands in its stopping policy, if the protocol has one.
        followed: The name of the goal that the policy is for.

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

    def _have(self, role: Role, status: Status) -> Mask:
        """A row for each metric of this role, and a column for each treatment."""
        statuses = [line.statuses for line in self.metrics if line.role == role]
        have: Mask = np.array(statuses, dtype=str).reshape(-1, len(self.arms) - 1) == status
        return have

    @cached_property
    def _shippable(self) -> Mask:
        needed = np.vstack([self._have("goal", "wins"), self._have("guardrail", "holds")])
        return np.asarray(needed.all(axis=0))

    @cached_property
    def _breached(self) -> Mask:
        return np.asarray(self._have("guardrail", "breached").any(axis=0))

    @cached_property
    def _rejected(self) -> Mask:
        lost = self._have("goal", "loses").any(axis=0) & ~self._have("goal", "wins").any(axis=0)
        rejected: Mask = self._breached | lost
        return rejected

    @cached_property
    def treatment(self) -> int:
        """The candidate's place among the treatments."""
        first = min(self.metrics, key=lambda line: get_args(Role).index(line.role))
        eligible = self._shippable if self._shippable.any() else ~self._rejected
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
        # A sound guardrail that is breached settles it, whatever is wrong with another metric.
        if self._breached.all():
            return "keep_control"
        if self.withheld:
            return "withheld"
        if self.sequential is not None:
            if self.sequential.verdict == "ship":
                return "continue" if self.waiting_for else "ship"
            return self.sequential.verdict
        if self._shippable.any():
            return "ship"
        return "keep_control" if self._rejected.all() else "undecided"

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
        return (*findings, *(self.sequential.findings if self.sequential else ()))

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
            metrics.append(self._standing(line) | analysis)
        open_ended = self.verdict in ("undecided", "continue")
        return {
            "verdict": self.verdict,
            "candidate": self.candidate,
            "waiting_for": self.waiting_for if open_ended else (),
            "findings": [found._asdict() for found in self.findings],
            "metrics": metrics,
            "sequential": self.sequential and self.sequential.to_dict(),
        }


def under_policy(card: Scorecard, policy: StoppingPolicy) -> Scorecard:
    """The scorecard with the standing of the policy's goal: the one it names, or else the first."""
    goals = {line.name: line for line in card.metrics if line.role == "goal"}
    if not goals:
        raise BettestError("A stopping policy is for a goal, and the protocol has none: add one.")
    goal = next(iter(goals.values()))
    if policy.goal is not None and goal.analysis.definition is not None:
        goal = goals[one_of(policy.goal, "goal of [sequential]", goals)]
    data = _followed_data(goal, policy)

    days, visitors, path = None, data.archive.arms.count.sum(keepdims=True), data.likelihood.pairs
    if data.days:
        days, so_far, earlier, _ = daily_likelihoods(data, 0)
        # Today is the whole of the data, which includes any units with no date.
        visitors = np.r_[so_far[:-1], visitors]
        path = type(path)(*(np.r_[past[:-1], now] for past, now in zip(earlier, path, strict=True)))
    standing = follow(policy, path, visitors, days)
    lines = card.metrics
    if standing.verdict == "continue" and not goal.withheld_by:
        # The rule alone may be met long before the policy's threshold is.
        lines = tuple(
            replace(one, statuses=("undecided",)) if one is goal else one for one in lines
        )
    return replace(card, metrics=lines, sequential=standing, followed=goal.name)


def _followed_data(goal: Line, policy: StoppingPolicy) -> Experiment:
    analysis = goal.analysis
    assert isinstance(analysis.data, Experiment)  # a protocol's metrics are read from data
    for what in ("prior", "rule", "lower_is_better"):
        if (used := getattr(analysis, what)) != (planned := getattr(policy, what)):
            raise BettestError(
                f"The stopping policy was planned with {what} = {planned}, but {goal.name!r} has "
                f"{used}, so its thresholds do not apply. Plan again with --sequential --output."
            )
    return analysis.data


class ScorecardOptions(ReadOptions, AnalysisOptions, total=False):
    """The keywords of `read_experiment` and of `analyze`, which are a protocol's keys too."""


def scorecard(
    source: Source,
    metrics: FilePath | Sequence[MetricLike | Analysis] | None = None,
    prior: PriorLike = None,
    **options: Unpack[ScorecardOptions],
) -> Scorecard:
    """Give one verdict over the goals and guardrails of an experiment.

    An arm ships when it wins every goal and every guardrail holds. The control is kept when a
    guardrail is breached, or when a goal loses and none wins. Otherwise the scorecard is
    undecided, and says what it is waiting for.

    Args:
        source: A table or files, as `read_experiment` takes them, which are read once; or
            several tables of events by name. For one metric it may be arms by name, as `analyze`
            takes them. It is `None` if a protocol names the tables, or if every metric is an
            analysis already.
        metrics: The path of a protocol, or a list. Each entry is a `Metric`, the name of a goal,
            or what `analyze` returned, as for a model of your own. If left out, each metric of a
            table of totals with a metric column is a goal.
        prior: The prior of each goal and watched metric that has none of its own. A guardrail
            with none gets a wide one, `StudentT(3, 0, 0.3)`.
        **options: Those of `read_experiment` and `analyze`. They add to a protocol's, and may
            not contradict them. `lower_is_better` applies to the goals.

    Returns:
        The verdict, the candidate arm, and each metric's status and analysis.

    Examples:
        >>> import bettest as bt
        >>> revenue = bt.Metric("revenue", role="guardrail", margin=0.05)
        >>> card = bt.scorecard("examples/users.csv", ["converted", revenue])
        >>> card.verdict, card.waiting_for
        ('undecided', ('converted', 'revenue'))
    """
    if isinstance(metrics, str | PathLike):
        return scorecard_of(source, (), load_protocol(metrics), {"prior": prior, **options})
    if not isinstance(metrics, Sequence | None):
        raise BettestError(f"Give the metrics in a list, or a protocol's path, not {metrics!r}.")
    return scorecard_of(source, metrics or (), None, {"prior": prior, **options})


def scorecard_of(
    source: Source,
    entries: Sequence[MetricLike | Analysis],
    protocol: Protocol | None,
    options: Mapping[str, Any],
) -> Scorecard:
    """`scorecard`, where a protocol that lists no metrics may be given some."""
    given = {name: value for name, value in options.items() if value is not None}
    _check_names(given, "argument", "metrics")
    if protocol is not None:
        if protocol.metrics and (entries or given.get("lower_is_better")):
            raise BettestError("The protocol lists its metrics and their directions: add none.")
        given = _with_protocol(protocol, given)
        source = _with_tables(protocol, source, given)
        if policy := protocol.policy:
            planned = ["rule", "split", *([] if protocol.metrics else ["prior", "lower_is_better"])]
            given = {name: getattr(policy, name) for name in planned} | given
        if protocol.metrics:
            entries = protocol.metrics
            given.pop("lower_is_better", None)

    listed = [one if isinstance(one, Analysis) else as_metric(one) for one in entries]
    card = Scorecard(_checked(_analyses(source, listed, given, protocol)))
    card = replace(
        card,
        metrics=tuple(line.with_segments_of(card.treatment) for line in card.metrics),
        inputs=tuple(path for line in card.metrics for path in line.analysis.inputs),
    )
    if protocol is None:
        return card
    card = replace(card, inputs=(protocol.path, *card.inputs))
    if protocol.policy is None:
        return card
    return under_policy(card, protocol.policy)


def _check_names(options: Mapping[str, Any], what: str, *also: str) -> None:
    for name in options:
        one_of(name, what, ["prior", *ScorecardOptions.__annotations__, *also])


def _with_protocol(protocol: Protocol, given: Mapping[str, Any]) -> dict[str, Any]:
    """The protocol's options and the caller's together."""
    try:
        _check_names(protocol.options, "key", "metric", "sequential", "tables")
    except BettestError as error:
        raise BettestError(f"In the protocol {protocol.path.name}: {error}") from None
    merged = {**protocol.options, **given}
    for name in given.keys() & protocol.options.keys():
        written, passed = protocol.options[name], given[name]
        if name in ("where", "segments"):
            merged[name] = list(dict.fromkeys([*_as_list(written), *_as_list(passed)]))
        elif _comparable(name, written) != _comparable(name, passed):
            raise BettestError(
                f"The protocol sets {name} to {written}, and {passed} was given too. A protocol "
                "is the analysis as it was agreed: change it there, or drop the option."
            )
    return merged


def _with_tables(protocol: Protocol, source: Source, options: Mapping[str, Any]) -> Source:
    """The protocol's tables. One that the caller gives takes the place of that of its name."""
    tables: dict[str, Source] = dict(protocol.tables)
    if "assignments" in options:
        tables.pop("assignments", None)
    if not tables or _are_totals(source):
        return source
    if source is None or isinstance(source, Mapping):
        return tables | dict(source or {})
    events = [name for name in tables if name != "assignments"] or ["events"]
    if len(events) > 1:
        raise BettestError(
            f"The protocol names its tables ({', '.join(events)}): give none, or give them by name."
        )
    return tables | {events[0]: source}


def _are_totals(source: Source) -> TypeGuard[Mapping[Any, Any]]:
    """Whether the source holds arms by name, and not tables or lists of files."""
    return isinstance(source, Mapping) and all(
        isinstance(arm, tuple | list | np.ndarray)
        and not any(isinstance(part, str | PathLike) for part in arm)
        for arm in source.values()
    )


def _as_list(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{column}={wanted}" for column, wanted in value.items()]
    return [value] if isinstance(value, str) else list(value)


def _comparable(name: str, value: Any) -> object:
    if name == "prior":
        return as_prior(value)
    if name == "rule":
        return as_rule(value)
    if name == "split":
        return split_weights(value)
    return value if isinstance(value, int | float) else str(value)


def _analyses(
    source: Source,
    entries: Sequence[Metric | Analysis],
    options: Mapping[str, Any],
    protocol: Protocol | None,
) -> list[Analysis]:
    if len(entries) > MAX_METRICS:
        raise BettestError(f"There are {len(entries):,} metrics, past the limit of {MAX_METRICS}.")
    metrics = [entry for entry in entries if isinstance(entry, Metric)]
    ready = [entry for entry in entries if isinstance(entry, Analysis)]
    if ready and not metrics:
        if source is not None or options:
            raise BettestError("Every metric is analyzed already: give no source and no options.")
        return ready

    reading = {name: options[name] for name in options if name in ReadOptions.__annotations__}
    analysis = {name: options[name] for name in options if name in AnalysisOptions.__annotations__}
    done = []
    for data in _read(source, metrics, reading):
        if protocol is not None and protocol.policy is not None and len(data) > 2:
            raise BettestError(
                f"A stopping policy is for two arms, and these data have {len(data)}. Pick two "
                "with --where, or drop [sequential] from the protocol."
            )
        own = dict(analysis)
        if data.metric is not None and data.metric.role != "goal":
            own.pop("lower_is_better", None)
        done.append(
            analyze(
                replace(data, may_wait=True), prior_of(data.metric, options.get("prior")), **own
            )
        )
    if not entries:
        return done
    return [entry if isinstance(entry, Analysis) else done.pop(0) for entry in entries]


def _read(source: Source, metrics: list[Metric], options: Mapping[str, Any]) -> list[Experiment]:
    if source is None:
        raise BettestError(
            "There are no data: give a table, or name it under [tables] in a protocol."
        )
    if not _are_totals(source):
        from bettest.readers.experiment import read_experiments

        return read_experiments(source, metrics, **options)
    # A protocol may name the columns of a table that these totals came from, but not filter them.
    for name in ("where", "segments", "assignments", "aggregate"):
        if name in options:
            raise BettestError(f"{name} needs a table, and these are arms' totals: give the table.")
    data = source
    if not isinstance(data, Experiment):
        data = Experiment.of_arms(source, options.get("control"))
    elif (control := options.get("control")) and data.names[0] not in (str(control), "control"):
        raise BettestError(
            f"The control is set to {control!r}, but that of these arms is {data.names[0]!r}: "
            f"name the arms, as {control}=200/10000."
        )
    # The reader fills in the aggregate that a column's name stands for.
    as_asked = data.metric and replace(data.metric, aggregate=None)
    if metrics in ([], [data.metric], [as_asked]):
        return [data]
    first = metrics[0]
    if len(metrics) > 1 or data.metric or first.per or first.covariates or first.cap or first.where:
        raise BettestError(
            "These arms hold the plain totals of one metric, and the scorecard needs more: give "
            "the table that they came from."
        )
    return [replace(data, archive=replace(data.archive, metric=metrics[0]))]


def _checked(analyses: Sequence[Analysis]) -> tuple[Line, ...]:
    lines = tuple(map(line_of, analyses))
    names = [line.name for line in lines]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BettestError(f"Two metrics are called {repeated[0]!r}: give one of them a name.")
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
