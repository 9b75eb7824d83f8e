"""`analyze`: from the data of one experiment, or a model's draws, to a posterior and a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bettest.evidence.experiment import DataLike, Experiment, arm_names, as_data
from bettest.inference.posterior import Sampling
from bettest.inference.selection import Variable
from bettest.inference.variables import Names
from bettest.tasks.analyze.cross_check import METHODS, cross_check_of, fit
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.analyze.keep_running import keep_running_of
from bettest.tasks.analyze.options import Method, summaries_for
from bettest.tasks.analyze.own_draws import OwnPosterior, Trace, is_trace
from bettest.tasks.analyze.result import Analysis
from bettest.tasks.analyze.sensitivity import sensitivity_of
from bettest.values.distribution import IntervalKind
from bettest.values.errors import BettestError, RandomSeed, flag, positive
from bettest.values.metric import MetricLike, as_metric
from bettest.values.priors import PriorLike, as_prior, prior_files
from bettest.values.rules import RuleLike, as_rule
from bettest.values.split import SplitLike, as_split


def analyze(
    data: DataLike | Trace,
    prior: PriorLike = None,
    *,
    rule: RuleLike = None,
    method: Method = "exact",
    split: SplitLike = None,
    lower_is_better: bool = False,
    metric: MetricLike | None = None,
    control: Variable | None = None,
    treatment: Variable | None = None,
    lift: Variable | None = None,
    kind: Literal["conversions", "continuous"] | None = None,
    ci_prob: float | None = None,
    ci_kind: IntervalKind | None = None,
    worthwhile: float | None = None,
    rope: float | Sequence[float] | None = None,
    per_day: float | None = None,
    sensitivity: bool = False,
    cross_check: bool = False,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    random_seed: RandomSeed = 0,
    progressbar: bool = False,
) -> Analysis:
    """Learn how large the lift probably is, and whether to ship.

    Args:
        data: Arms by name, each `(conversions, visitors)` or `Measurements`; what
            `read_experiment` returned; a `LiftEstimate`; or what `pm.sample` returned for a model
            of your own.
        prior: A prior or a prior file. If left out, the metric's own or `DEFAULT_PRIOR`.
        rule: When to ship: "interval:0.95" (the default), "prob:0.95", "mean", "loss:0.001",
            "rope:0.01", or a function of the gain's distribution.
        method: "exact", "normal" (the delta method) or "pymc" (NUTS).
        split: The planned weights of the arms, control first; even if left out. "any" skips the
            test for a sample ratio mismatch.
        lower_is_better: Whether a fall is the gain, as for churn. The lift keeps its sign.
        metric: What the data measure, where they were not read from a table: a name, or a
            `Metric` with its direction and its role in a scorecard.
        control: Among arms by name, the control, if its name does not say so. For draws, the
            variable that holds the control's rate or mean.
        treatment: For draws, the variable that holds the treatment's rate or mean.
        lift: For draws, in place of those two: the variable that holds the relative lift, or a
            function from the posterior's dataset to it.
        kind: For draws, "continuous" if `control` and `treatment` are means and not rates.
        ci_prob: The mass of the interval to show. By default the rule's own, or else 95%.
        ci_kind: "eti" for equal tails, or "hdi" for the shortest interval.
        worthwhile: The smallest gain worth having, to get the chance of exceeding it.
        rope: A region of practical equivalence, as a half width or two bounds of the lift.
        per_day: Visitors a day in all arms, to learn what running longer would add.
        sensitivity: Also analyze under narrower and wider priors.
        cross_check: Also set the three methods side by side.
        draws: For NUTS, the draws of each chain.
        tune: For NUTS, the tuning steps of each chain.
        chains: For NUTS, the number of chains.
        random_seed: Seeds NUTS.
        progressbar: Whether NUTS shows its progress.

    Returns:
        The verdict with its findings, and the posterior of each treatment's lift.

    Raises:
        BettestError: If the data are impossible, or have no lift to estimate.

    Examples:
        >>> import bettest as bt
        >>> result = bt.analyze({"control": (2_000, 50_000), "new": (2_185, 50_120)})
        >>> result.verdict, round(result.lift.mean(), 3), round(result.prob_beats_control, 3)
        ('ship', 0.069, 0.993)
    """
    decider = as_rule(rule)
    summaries = summaries_for(decider, ci_prob, ci_kind, worthwhile, rope)
    measured = None if metric is None else as_metric(metric)
    if isinstance(data, Experiment) and data.metric is not None:
        if measured not in (None, data.metric):
            raise BettestError(
                f"These data were read for the metric {data.metric.label!r}: give metric= to "
                "read_experiment, and not to analyze."
            )
        measured = data.metric
        if any(breakdown.column == measured.column for breakdown in data.breakdowns):
            raise BettestError(
                f"{measured.column!r} is the outcome, so it cannot be a segment too. Segment by "
                "something that was known before assignment."
            )
    lower = flag(lower_is_better, "lower_is_better") or bool(measured and measured.lower_is_better)

    if is_trace(data):
        _refuse(
            "the draws of your own model",
            prior=prior,
            method=method != "exact",
            split=split,
            per_day=per_day,
            sensitivity=sensitivity,
            cross_check=cross_check,
        )
        own = OwnPosterior(
            data, lower, Names(control=control, treatment=treatment, lift=lift, kind=kind)
        )
        return Analysis(Decision(own, decider, own.names), None, summaries, measured)

    if type(data).__module__.startswith("xarray."):
        raise BettestError(
            "These draws were taken out of their container, so the sampler cannot be checked: give "
            "all that pm.sample returned, and name the variable with lift=."
        )
    _refuse("anything but the draws of a model", treatment=treatment, lift=lift, kind=kind)
    if prior is None and measured is not None:
        prior = measured.prior
    checked, chosen = as_data(data, control), as_prior(prior)
    names = tuple(arm_names(checked))
    planned = as_split(split, names)
    if per_day is not None:
        per_day = positive(per_day, "The number of visitors a day")
    how = Sampling(draws, tune, chains, random_seed, progressbar)
    decision = Decision(fit(method, chosen, checked, lower, how), decider, names)
    files = prior_files(prior) + (checked.files if isinstance(checked, Experiment) else ())
    result = Analysis(decision, planned, summaries, measured, files)
    if not (sensitivity or per_day or cross_check):
        return result
    return replace(
        result,
        sensitivity=sensitivity_of(decision) if sensitivity else None,
        keep_running=keep_running_of(decision, per_day) if per_day else None,
        cross_check=cross_check_of(decision, METHODS, how) if cross_check else None,
    )


def _refuse(what: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise BettestError(f"{name}= does not apply to {what}: drop it.")
