"""`scorecard`: read the data once, analyze each metric, and give one verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeGuard, Unpack

from bettest.evidence.experiment import Experiment
from bettest.readers.options import ReadOptions, Source
from bettest.tasks.analyze.analysis import Analysis, analyze
from bettest.tasks.scorecard.result import GUARDRAIL_PRIOR, Line, Scorecard, line_of
from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath
from bettest.values.metric import Metric, MetricLike, as_metric
from bettest.values.options import AnalysisOptions
from bettest.values.priors import PriorLike, as_prior
from bettest.values.protocol import Protocol, load_protocol
from bettest.values.rules import as_rule

MAX_METRICS = 100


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
    from bettest.tasks.scorecard.result import under_policy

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
    return isinstance(source, Mapping) and all(isinstance(arm, tuple) for arm in source.values())


def _as_list(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{column}={wanted}" for column, wanted in value.items()]
    return [value] if isinstance(value, str) else list(value)


def _comparable(name: str, value: Any) -> object:
    if name == "prior":
        return as_prior(value)
    return as_rule(value) if name == "rule" else str(value)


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
        done.append(analyze(replace(data, may_wait=True), _prior_of(data.metric, options), **own))
    if not entries:
        return done
    return [entry if isinstance(entry, Analysis) else done.pop(0) for entry in entries]


def _prior_of(metric: Metric | None, options: Mapping[str, Any]) -> PriorLike:
    if metric is not None and metric.prior is not None:
        return metric.prior
    return GUARDRAIL_PRIOR if metric and metric.role == "guardrail" else options.get("prior")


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
