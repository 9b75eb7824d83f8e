"""`scorecard`: join a protocol with the caller's options, read the data, analyze each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self, TypeGuard, Unpack

import numpy as np

from bettest.decision.scorecards import prior_of
from bettest.evidence.experiment import Experiment
from bettest.readers.options import ReadOptions, Source
from bettest.tasks.analyze.analysis import Analysis, analyze
from bettest.tasks.scorecard import Scorecard, under_policy, with_one_look
from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath
from bettest.values.metric import Metric, MetricLike, as_metric, told_apart
from bettest.values.options import AnalysisOptions
from bettest.values.policy import StoppingPolicy
from bettest.values.priors import DEFAULT_PRIOR, PriorLike, as_prior
from bettest.values.protocol import ADDITIVE, Protocol, added, check_metric_names, load_protocol
from bettest.values.rules import as_rule
from bettest.values.split import SplitLike, split_weights
from bettest.values.window import as_window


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
    request = Request.of(source, entries, protocol, options)
    return request.judge(request.read())


@dataclass(frozen=True, eq=False)
class Request:
    """A scorecard before its data are read, with the protocol's part and the caller's together."""

    source: Source
    entries: Sequence[Metric | Analysis]
    protocol: Protocol | None
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        source: Source,
        entries: Sequence[MetricLike | Analysis],
        protocol: Protocol | None,
        options: Mapping[str, Any],
    ) -> Self:
        """Check what was given, and add what the protocol says."""
        given = {name: value for name, value in options.items() if value is not None}
        check_option_names(given, "argument", "metrics")
        if protocol is not None:
            if protocol.metrics and (entries or given.get("lower_is_better")):
                raise BettestError("The protocol lists its metrics and their directions: add none.")
            given = _with_protocol(protocol, given)
            source = _with_tables(protocol, source, given)
            if policy := protocol.policy:
                planned = ["rule", "split"] + ["prior", "lower_is_better"] * (not protocol.metrics)
                given = {name: getattr(policy, name) for name in planned} | given
                if policy.window and not (protocol.metrics or are_totals(source)):
                    given.setdefault("window", str(policy.window))
            if protocol.metrics:
                entries = protocol.metrics
                given.pop("lower_is_better", None)
        listed = [_in_its_role(x) if isinstance(x, Analysis) else as_metric(x) for x in entries]
        metrics = [x for x in listed if isinstance(x, Metric)]
        listed = [told_apart(x, metrics) if isinstance(x, Metric) else x for x in listed]
        check_metric_names([x.label if isinstance(x, Metric) else x.metric for x in listed])
        return cls(source, listed, protocol, given)

    @property
    def metrics(self) -> list[Metric]:
        """Those that are still to be read."""
        return [entry for entry in self.entries if isinstance(entry, Metric)]

    @property
    def reading(self) -> dict[str, Any]:
        """The options that say how."""
        return {k: v for k, v in self.options.items() if k in ReadOptions.__annotations__}

    def read(self) -> list[Experiment]:
        """The data of each of the `metrics`, or of all that the table holds if none is listed."""
        if self.metrics or not self.entries:
            return _read(self.source, self.metrics, self.reading)
        if self.source is not None or self.options:
            raise BettestError("Every metric is analyzed already: give no source and no options.")
        return []

    def judge(self, experiments: Sequence[Experiment]) -> Scorecard:
        """The scorecard of what was read."""
        protocol = self.protocol
        analyses = _analyses(experiments, self.entries, self.options, protocol)
        if protocol is None or protocol.policy is None:
            card, looks = with_one_look(analyses), 1
        else:
            card, looks = under_policy(analyses, protocol.policy), protocol.policy.looks[-1].day
        inputs = [path for analysis in analyses for path in analysis.inputs]
        return replace(
            card,
            metrics=tuple(
                line.showing(card.treatment, len(analyses), looks) for line in card.metrics
            ),
            inputs=tuple(inputs) if protocol is None else (*protocol.files, *inputs),
        )


def check_option_names(options: Mapping[str, Any], what: str, *also: str) -> None:
    """Refuse a name that is no option of a scorecard, nor among those that it may `also` be."""
    for name in options:
        one_of(name, what, ["prior", *ScorecardOptions.__annotations__, *also])


def _with_protocol(protocol: Protocol, given: Mapping[str, Any]) -> dict[str, Any]:
    """The protocol's options and the caller's together."""
    try:
        check_option_names(protocol.options, "key", "metric", "sequential", "tables", "extends")
    except BettestError as error:
        raise BettestError(f"In the protocol {protocol.path.name}: {error}") from None
    merged = {**protocol.options, **given}
    for name in given.keys() & protocol.options.keys():
        written, passed = protocol.options[name], given[name]
        if name in ADDITIVE:
            merged[name] = added(written, passed)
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
    if not tables or are_totals(source):
        return source
    if source is None or isinstance(source, Mapping):
        return tables | dict(source or {})
    events = [name for name in tables if name != "assignments"] or ["events"]
    if len(events) > 1:
        raise BettestError(
            f"The protocol names its tables ({', '.join(events)}): give none, or give them by name."
        )
    return tables | {events[0]: source}


def are_totals(source: Source) -> TypeGuard[Mapping[Any, Any]]:
    """Whether the source holds arms by name, and not tables or lists of files."""
    return isinstance(source, Mapping) and all(
        isinstance(arm, tuple | list | np.ndarray)
        and not any(isinstance(part, str | PathLike) for part in arm)
        for arm in source.values()
    )


def _comparable(name: str, value: Any) -> object:
    if name == "prior":
        return as_prior(value)
    if name == "rule":
        return as_rule(value)
    if name == "window":
        window = as_window(value)
        return window and window[:2]
    if name == "split":
        return split_weights(value)
    return value if isinstance(value, int | float) else str(value)


def _analyses(
    experiments: Sequence[Experiment],
    entries: Sequence[Metric | Analysis],
    options: Mapping[str, Any],
    protocol: Protocol | None,
) -> list[Analysis]:
    analysis = {name: options[name] for name in options if name in AnalysisOptions.__annotations__}
    done = []
    for place, data in enumerate(experiments):
        own = dict(analysis)
        if protocol is not None and (policy := protocol.policy):
            own["split"] = _split_under(policy, len(data), own["split"])
            if policy.margin and not (place or protocol.metrics):
                data = _with_margin(data, policy.margin)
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


def _in_its_role(analysis: Analysis) -> Analysis:
    """The analysis of a guardrail under the guardrail's prior. A model's draws have their own."""
    metric = analysis.definition
    if metric is None or metric.role != "guardrail" or analysis.prior is None:
        return analysis
    prior = as_prior(prior_of(metric, None))
    if analysis.prior == prior:
        return analysis
    if analysis.prior != DEFAULT_PRIOR:
        raise BettestError(
            f"The guardrail {metric.label!r} was analyzed under a prior that is not its own, which "
            "may hide harm. Give analyze no prior, or state this one as Metric(prior=...)."
        )
    decision = analysis.decision.under(prior)
    return Analysis(decision, analysis.split, analysis.summaries, metric, analysis.inputs)


def _split_under(policy: StoppingPolicy, arms: int, split: SplitLike) -> SplitLike:
    """The split to test. Data may leave out dropped arms, if the others need no telling apart."""
    if arms == policy.arms:
        return split
    if arms < policy.arms and len(set(policy.split)) == 1:
        return None if split_weights(split) else split
    raise BettestError(
        f"The stopping policy is for {policy.arms} arms, and these data have {arms}. Give the arms "
        f"that it was planned for, as with --where, or plan again with --arms {arms}."
    )


def _with_margin(data: Experiment, margin: float) -> Experiment:
    """The data with the policy's margin, unless their metric has one of its own."""
    unnamed = Metric("conversion" if data.kind == "conversions" else "the metric")
    metric = data.metric or unnamed
    metric = replace(metric, margin=metric.margin or margin)
    return replace(data, archive=replace(data.archive, metric=metric))


def _read(source: Source, metrics: list[Metric], options: Mapping[str, Any]) -> list[Experiment]:
    if source is None:
        raise BettestError(
            "There are no data: give a table, or name it under [tables] in a protocol."
        )
    if not are_totals(source):
        from bettest.readers.experiment import read_experiments

        return read_experiments(source, metrics, **options)
    # A protocol may name the columns of a table that these totals came from, but not filter them.
    for name in ("where", "segments", "assignments", "aggregate", "as_of", "trigger"):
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
    asked = metrics[0] if metrics else None
    window = as_window((asked and asked.window) or options.get("window"))
    read_with = data.metric and data.metric.span
    if window and not window.is_open and _comparable("window", read_with) != window[:2]:
        raise BettestError(
            f"The window {window} needs to know when users joined, which arms' totals do not say: "
            "give the table that they came from."
        )
    # The reader fills in the aggregate that a column's name stands for, and the options' window.
    as_read = (
        asked
        and data.metric
        and replace(
            asked,
            aggregate=asked.aggregate or data.metric.aggregate,
            window=asked.window or data.metric.window,
        )
    )
    if asked is None or (len(metrics) == 1 and data.metric and as_read == data.metric):
        return [data]
    needs = (asked.per, asked.covariates, asked.cap, asked.where, asked.after, asked.lookback)
    if len(metrics) > 1 or data.metric or any(needs):
        raise BettestError(
            "These arms hold the plain totals of one metric, and the scorecard needs more: give "
            "the table that they came from."
        )
    return [replace(data, archive=replace(data.archive, metric=asked))]
