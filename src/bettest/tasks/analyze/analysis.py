"""`analyze` and its result: from one experiment, or a model's draws, to a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from bettest.decision.bets import Bet, posterior_bets
from bettest.decision.case import Case
from bettest.decision.criterion import Criterion, lift_before_data
from bettest.decision.review import Review
from bettest.decision.verdicts import VERDICTS, Verdict
from bettest.evidence.arms import Counts
from bettest.evidence.experiment import (
    Data,
    DataLike,
    Experiment,
    FollowUp,
    arm_names,
    as_data,
    likelihood_for,
)
from bettest.evidence.moments import TINY
from bettest.evidence.pairs import lift_with_error
from bettest.inference.posterior import ExactPosterior, Posterior, Sampling
from bettest.models.variables import Names, Variable
from bettest.tasks.analyze.ages import ByAge, by_age_of
from bettest.tasks.analyze.course import Course, KeepRunning, course_of, keep_running_of
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.analyze.dilution import OverAllUsers, over_all_users
from bettest.tasks.analyze.own_draws import OwnPosterior, Trace, is_trace
from bettest.tasks.analyze.power_scaling import can_be_scaled, power_scaling_of
from bettest.tasks.analyze.sensitivity import (
    CrossCheck,
    Sensitivity,
    cross_check_of,
    sensitivity_of,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import INTERVAL_KINDS, Distribution, IntervalKind
from bettest.values.errors import (
    BettestError,
    RandomSeed,
    finite,
    flag,
    fraction,
    one_of,
    positive,
    whole,
)
from bettest.values.findings import Finding
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import Metric, MetricLike, as_metric
from bettest.values.options import METHODS, AnalysisOptions, Method, documented
from bettest.values.priors import DEFAULT_PRIOR, Prior, PriorLike, as_prior, prior_files
from bettest.values.rules import IntervalRule, RopeRule, Rule, RuleLike, as_rule
from bettest.values.split import Split, SplitLike, as_split

if TYPE_CHECKING:
    from arviz import InferenceData

    from bettest.tasks.analyze.segments import Segments

_PARTS = ("sensitivity", "keep_running", "course", "by_age", "cross_check")
_SECOND_LOOKS = {"baseline_conflict": "flat_control_prior", "outliers": "without_outliers"}


class Summaries(NamedTuple):
    """Which summaries of the lift to show."""

    ci_prob: float
    ci_kind: IntervalKind
    worthwhile: float | None
    rope: tuple[float, float] | None


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """What `analyze` returns: the verdict, the findings and the posterior.

    With several treatments, `lift`, `prob_beats_control` and the like are the candidate's. The
    verdict and the findings are worked out when they are first asked for.

    Attributes:
        split: The planned share of each arm, or `None` if any was taken.
        definition: What was measured, if it has a name.
        sensitivity: The result under narrower and wider priors, if it was asked for.
        keep_running: What more weeks would add, if the daily traffic was given.
        cross_check: The three methods side by side, if that was asked for.

    Examples:
        >>> import bettest as bt
        >>> result = bt.analyze({"control": (200, 10_000), "new": (230, 10_000)})
        >>> result.verdict, round(result.observed_lift, 2), round(result.lift.mean(), 2)
        ('undecided', 0.15, 0.04)
    """

    topic = "analysis"

    decision: Decision
    split: Split | None
    summaries: Summaries
    definition: Metric | None = None
    inputs: tuple[Path, ...] = field(default=())
    sensitivity: Sensitivity | None = None
    keep_running: KeepRunning | None = None
    cross_check: CrossCheck | None = None
    for_report: bool = False
    # The treatment whose segments are shown, where a scorecard's is not this metric's candidate.
    segments_of_treatment: int | None = None
    # A scorecard's metrics and its policy's daily looks share one budget of false alarms in those.
    segmented_metrics: int = 1
    segmented_looks: int = 1

    @property
    def posterior(self) -> Posterior:
        """The posterior of all the arms."""
        return self.decision.posterior

    @cached_property
    def data(self) -> Data | None:
        """The data; `None` for the draws of your own model."""
        return None if isinstance(self.posterior, OwnPosterior) else self.posterior.data

    @property
    def prior(self) -> Prior | None:
        """The prior; `None` for the draws of your own model."""
        return None if isinstance(self.posterior, OwnPosterior) else self.posterior.prior

    @cached_property
    def kind(self) -> Literal["conversions", "continuous", "estimate", "draws"]:
        """What the data are."""
        if isinstance(self.data, Experiment):
            return self.data.kind
        return "draws" if self.data is None else "estimate"

    @property
    def metric(self) -> str:
        """What the metric is called."""
        if self.definition is not None:
            return self.definition.label
        kind = self.posterior.arm_kind if isinstance(self.posterior, OwnPosterior) else self.kind
        return "conversion" if kind == "conversions" else "the metric"

    @property
    def measured(self) -> str:
        """The metric, with the way in which each user's rows were combined."""
        return self.metric if self.definition is None else self.definition.measured

    @property
    def rule(self) -> Rule:
        """When to ship."""
        return self.decision.criterion.rule

    @property
    def method(self) -> str:
        """One of "exact", "normal" and "pymc", or "draws" for your own."""
        return self.posterior.method

    @property
    def lower_is_better(self) -> bool:
        """Whether a fall is the gain."""
        return self.decision.criterion.lower_is_better

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self.data.notes if isinstance(self.data, Experiment) else ()

    @cached_property
    def review(self) -> Review:
        """What the rule says of each treatment, and the findings that may hold it back."""
        return self.decision.review(self.split)

    @property
    def withheld_by(self) -> str | None:
        """The code of the first finding that withholds the verdict, if any does."""
        row = self.review.withheld_by(self.decision.candidate)
        return row.code if row and self.verdict == "withheld" else None

    @property
    def verdict(self) -> Verdict:
        """One of "ship", "keep_control", "undecided" and "withheld"."""
        return VERDICTS[int(self.review.verdict[0])]

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Reasons to doubt the data or the prior."""
        of_segments = self.segments.findings if self.segments else ()
        return self.review.findings + self.findings_of_reader + of_segments

    @property
    def findings_of_reader(self) -> tuple[Finding, ...]:
        """Rows and users that were left out, and why."""
        return self.data.findings if isinstance(self.data, Experiment) else ()

    @property
    def candidate(self) -> str:
        """The treatment with the best posterior mean among those that meet the rule, or of all."""
        return self.decision.name

    @cached_property
    def problems(self) -> tuple[str | None, ...]:
        """For each treatment, why it has no lift to show, or `None` if it has one.

        The posterior of such a lift is only the prior, so its figures are NaN.
        """
        if not isinstance(self.data, Experiment):
            return (None,) * len(self.posterior.lifts)
        informative = self.data.likelihood.informative.tolist()
        if all(informative) and not self.data.may_wait:
            return (None,) * len(informative)
        return tuple(_problem(self.data, *each) for each in enumerate(informative, start=1))

    @property
    def problem(self) -> str | None:
        """Why the candidate has no lift to show, or `None` if it has one."""
        return self.problems[self.decision.candidate]

    @property
    def lift(self) -> Distribution:
        """The posterior of `(treatment − control) / abs(control)`.

        Raises:
            BettestError: For a metric of a scorecard that cannot be analyzed.
        """
        self._refuse_placeholder(self.problem)
        return self.decision.lift

    def _refuse_placeholder(self, *problems: str | None) -> None:
        """The likelihood of a faulty arm is made up so as to say nothing, and must not be shown."""
        if any(problems) and likelihood_for(self.posterior.data).faults:
            problem = next(filter(None, problems))
            raise BettestError(f"There is no posterior of {self.metric}. {problem}")

    @property
    def prob_beats_control(self) -> float:
        """The chance that the gain is above zero."""
        return math.nan if self.problem else float(self.decision.gain.prob_above(0.0))

    @property
    def expected_loss(self) -> float:
        """The lift that shipping is expected to lose to the control, counting a gain as no loss."""
        return math.nan if self.problem else float(self.decision.gain.expected_loss())

    @property
    def observed_lift(self) -> float:
        """The lift in the data, after any adjustment and before the prior; NaN if there is none."""
        return self._observed[self.decision.candidate][0]

    @property
    def lifts(self) -> Mapping[str, Distribution]:
        """Each treatment's lift over the control. That of one with a problem is the prior's."""
        return FrozenMapping(zip(self.decision.names[1:], self.posterior.lifts, strict=True))

    @property
    def rates(self) -> Mapping[str, Distribution]:
        """Each arm's conversion rate, or its mean for a continuous metric."""
        self._refuse_placeholder(*self.problems)
        return FrozenMapping(zip(self.decision.names, self.posterior.levels, strict=True))

    @property
    def bets(self) -> tuple[Bet, ...]:
        """The posterior restated as fair bets."""
        return posterior_bets(self.lift, words.quoted(self.candidate), self.decision.criterion)

    @cached_property
    def prior_lift(self) -> Distribution | None:
        """The lift before the data. Draws have one if their container has a `prior` group."""
        if isinstance(self.posterior, OwnPosterior):
            lifts = self.posterior.prior_lifts
            return lifts[self.decision.candidate] if lifts else None
        return lift_before_data(self.posterior.prior, self.kind == "conversions")

    @cached_property
    def course(self) -> Course | None:
        """The lift at the end of each day, if the data have dates."""
        data = self.data
        if isinstance(data, Experiment) and data.days[1:] and not self.problem:
            return course_of(data, self.decision, self.split)
        return None

    @property
    def follow_up(self) -> FollowUp | None:
        """How many users of each arm have completed the window, and when a verdict can come."""
        return self.data.follow_up if isinstance(self.data, Experiment) else None

    @cached_property
    def by_age(self) -> ByAge | None:
        """Each arm's cumulative outcome and the lift by age, if there are a window and times."""
        data = self.data
        return by_age_of(data, self._shown_treatment) if isinstance(data, Experiment) else None

    @cached_property
    def over_all_users(self) -> OverAllUsers | None:
        """With a trigger, the share of users who met it, and the lift over all users."""
        if not isinstance(self.data, Experiment) or self.data.trigger is None:
            return None
        treatment = self._shown_treatment
        lift = None if self.problems[treatment] else self.posterior.lifts[treatment]
        return over_all_users(self.data, lift, self._observed[treatment][0])

    @property
    def shown_arm(self) -> str:
        """The treatment that the details are of: the candidate, or else that of its scorecard."""
        return self.decision.names[self._shown_treatment + 1]

    @property
    def _shown_treatment(self) -> int:
        chosen = self.segments_of_treatment
        return self.decision.candidate if chosen is None else chosen

    @cached_property
    def segments(self) -> "Segments | None":
        """The candidate's partially pooled lift in each segment, if the data were read by any."""
        if not isinstance(self.data, Experiment) or not self.data.breakdowns:
            return None
        from bettest.tasks.analyze.segments import segments_of

        if self.problems[treatment := self._shown_treatment]:
            return None
        return segments_of(
            self.data,
            self.decision.criterion,
            treatment,
            self.split,
            self.segmented_metrics,
            self.segmented_looks,
        )

    @cached_property
    def exact_posterior(self) -> ExactPosterior:
        """The same prior and data by the exact method, which plots draw under sampled results."""
        self._refuse_placeholder(*self.problems)
        if isinstance(self.posterior, ExactPosterior):
            return self.posterior
        return ExactPosterior(self.posterior.prior, self.posterior.data)

    def to_arviz(
        self, draws: int = 1000, chains: int = 4, random_seed: RandomSeed = 0
    ) -> "InferenceData":
        """Joint draws in ArviZ's container: independent ones, or the NUTS run's own."""
        draws, chains = whole(draws, "draws", 1, 10**6), whole(chains, "chains", 1, 256)
        self._refuse_placeholder(*self.problems)
        return self.posterior.to_arviz(draws, chains, random_seed)

    def in_full(self) -> "Analysis":
        """The result with all that a report shows."""
        own = self.posterior
        if isinstance(own, OwnPosterior) and not self.sensitivity and can_be_scaled(own):
            return replace(self, sensitivity=power_scaling_of(self.decision, own), for_report=True)
        if self.data is None or self.problem:
            return replace(self, for_report=True)
        keep_running = self.keep_running
        if keep_running is None and self.course and (per_day := self.course.recent_per_day):
            keep_running = keep_running_of(self.decision, round(per_day) or per_day)
        quick_methods = dict.fromkeys(["exact", "normal", self.method])
        return replace(
            self,
            sensitivity=self.sensitivity or sensitivity_of(self.decision),
            keep_running=keep_running,
            cross_check=self.cross_check
            or cross_check_of(self.decision, quick_methods, Sampling()),
            for_report=True,
        )

    @cached_property
    def arms(self) -> tuple[Mapping[str, Any], ...]:
        """Each arm's totals and figures, the control first."""
        return tuple(map(FrozenMapping, self._rows()))

    def _rows(self) -> list[dict[str, Any]]:
        posterior, unknown = self.posterior, [math.nan] * len(self.decision.names)
        # An arm with no lift would take its place among the others by its prior alone.
        sign = self.decision.criterion.gain_sign
        ranking = (unknown, unknown) if any(self.problems) else posterior.ranking(sign)
        rows = [
            {"name": name, **self._totals(name), "rate_mean": mean}
            | {"prob_best": best, "expected_loss_if_chosen": loss}
            for name, mean, best, loss in zip(
                self.decision.names, posterior.means, *ranking, strict=True
            )
        ]
        for treatment, row in enumerate(rows[1:]):
            row["observed_lift"], row["standard_error"] = self._observed[treatment]
            figures = self._lift_figures(posterior.lifts[treatment])
            row |= figures | self._adjustment(treatment)
            if problem := self.problems[treatment]:
                row |= dict.fromkeys([*figures, "rate_mean"], math.nan) | {"problem": problem}
        if follow_up := self.follow_up:
            for row, closed, rest in zip(rows, follow_up.closed, follow_up.still_open, strict=True):
                row |= {"window_closed": closed, "window_open": rest}
        if all(self.problems):
            rows[0]["rate_mean"] = math.nan
        return rows

    @cached_property
    def _observed(self) -> list[tuple[float, float]]:
        """Each treatment's observed lift and its standard error."""
        if self.data is None:
            return [(math.nan, math.nan)] * len(self.posterior.lifts)
        likelihood = likelihood_for(self.data)
        lifts, errors = (figures.tolist() for figures in lift_with_error(likelihood.pairs))
        return [
            (lift, error) if informative else (math.nan, math.nan)
            for lift, error, informative in zip(lifts, errors, likelihood.informative, strict=True)
        ]

    def _totals(self, name: str) -> dict[str, Any]:
        if not isinstance(self.data, Experiment):
            return {"conversions": None, "visitors": None}
        arm = self.data[name]
        return arm._asdict() if isinstance(arm, Counts) else {"conversions": None, **arm._asdict()}

    def _adjustment(self, treatment: int) -> dict[str, float]:
        if not isinstance(self.data, Experiment) or self.data.likelihood.variance_removed is None:
            return {}
        removed = float(self.data.likelihood.variance_removed[treatment])
        return {"variance_removed": removed, "traffic_multiple": 1 / max(1 - removed, TINY)}

    def _lift_figures(self, lift: Distribution) -> dict[str, Any]:
        ci_prob, ci_kind, worthwhile, rope = self.summaries
        criterion = self.decision.criterion
        numbers = criterion.figures(lift)
        shown = numbers["lift_lower"], numbers["lift_upper"]
        if (ci_prob, ci_kind) != (0.95, "eti"):
            shown = lift.interval(ci_prob, ci_kind)
        numbers["ci_lower"], numbers["ci_upper"] = shown
        if worthwhile is not None:
            numbers["prob_worthwhile"] = criterion.gain(lift).prob_above(worthwhile)
        if rope is not None:
            numbers["prob_in_rope"] = lift.prob_within(*rope)
        return numbers

    def _fields(self) -> dict[str, Any]:
        fields = {
            "verdict": self.verdict,
            "candidate": self.candidate,
            "findings": [finding._asdict() for finding in self.findings],
            "metric": self.metric,
            "metric_definition": self.definition and self.definition.to_dict(),
            "arms": self._rows(),
            "segments": self.segments._rows() if self.segments else [],
            "prior": self.prior and self.prior.to_dict(),
            "rule": str(self.rule),
            "margin": self.definition and self.definition.margin,
            "bounds": self.decision.case.bounds,
            "method": self.method,
            "lower_is_better": self.lower_is_better,
            "split": self.split,
            **self.summaries._asdict(),
        }
        if isinstance(self.data, Experiment):
            fields["as_of"] = self.data.as_of
        if follow_up := self.follow_up:
            fields["first_verdict"] = follow_up.first_verdict
            fields["days_to_verdict"] = follow_up.days_to_verdict
        if self.over_all_users:
            overall = self.over_all_users._asdict()
            fields["trigger"] = {name: overall.pop(name) for name in OverAllUsers._fields[:3]}
            fields["trigger"]["lift_over_all_users"] = overall
        if self.kind == "estimate":
            fields["standard_error"] = self._observed[0][1]
        for found in self.review.found:
            if found.row.code in _SECOND_LOOKS and found.second is not None:
                fields[_SECOND_LOOKS[found.row.code]] = _second_look(found.second)
        if self.posterior.diagnostics:
            fields["diagnostics"] = self.posterior.diagnostics._asdict()
        return fields | {name: part._fields() for name in _PARTS if (part := getattr(self, name))}


@documented(AnalysisOptions)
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
        metric: What the data measure, where they were not read from a table: a name, or a
            `Metric` with its direction and its role in a scorecard.
        control: Among arms by name, the control, if its name does not say so. For draws, the
            variable that holds the control's rate or mean.
        treatment: For draws, the variable that holds the treatment's rate or mean.
        lift: For draws, in place of those two: the variable that holds the relative lift, or a
            function from the posterior's dataset to it.
        kind: For draws, "continuous" if `control` and `treatment` are means and not rates.
        **options:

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
    summaries = _summaries(decider, ci_prob, ci_kind, worthwhile, rope)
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

    # A guardrail's margin counts in a scorecard, where it has a status and not a verdict.
    margin = measured.margin if measured and measured.role == "goal" else None

    if is_trace(data):
        _refuse(
            "the draws of your own model",
            prior=prior,
            method=method != "exact",
            split=split,
            per_day=per_day,
            cross_check=cross_check,
        )
        own = OwnPosterior(data, Names(control=control, treatment=treatment, lift=lift, kind=kind))
        criterion = Criterion(DEFAULT_PRIOR, decider, lower, accepted_harm=margin or 0.0)
        decision = Decision(own, criterion, own.names)
        scaled = power_scaling_of(decision, own) if sensitivity else None
        return Analysis(decision, None, summaries, measured, sensitivity=scaled)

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
    criterion = Criterion(chosen, decider, lower, accepted_harm=margin or 0.0)
    decision = Decision.fit(criterion, checked, names, method, how)
    files = prior_files(prior) + (checked.files if isinstance(checked, Experiment) else ())
    result = Analysis(decision, planned, summaries, measured, files)
    if not (sensitivity or per_day or cross_check) or result.problem:
        return result
    return replace(
        result,
        sensitivity=sensitivity_of(decision) if sensitivity else None,
        keep_running=keep_running_of(decision, per_day) if per_day else None,
        cross_check=cross_check_of(decision, METHODS, how) if cross_check else None,
    )


def _summaries(
    rule: Rule,
    ci_prob: float | None,
    ci_kind: IntervalKind | None,
    worthwhile: float | None,
    rope: float | Sequence[float] | None,
) -> Summaries:
    """Check the options. By default the interval shown is the one that the rule looks at."""
    if ci_prob is None:
        ci_prob = rule.mass if isinstance(rule, IntervalRule) else 0.95
    if ci_kind is None:
        ci_kind = "hdi" if isinstance(rule, RopeRule) else "eti"
    one_of(ci_kind, "ci_kind", INTERVAL_KINDS)
    return Summaries(
        fraction(ci_prob, "ci_prob"),
        ci_kind,
        None if worthwhile is None else finite(worthwhile, "The worthwhile lift"),
        None if rope is None else _rope_bounds(rope),
    )


def _rope_bounds(rope: float | Sequence[float]) -> tuple[float, float]:
    if not np.iterable(rope):
        half_width = positive(rope, "The half width of the ROPE")
        return -half_width, half_width
    bounds = [finite(bound, "The ROPE") for bound in rope]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise BettestError(f"The ROPE takes a half width, or two rising bounds, not {rope}.")
    return bounds[0], bounds[1]


def _second_look(second: Case) -> dict[str, Any]:
    """The verdict and the candidate's figures when one thing is changed."""
    treatment = int(second.result.candidate[0])
    figures = second.criterion.figures(second.lifts[0][treatment])
    return {
        "verdict": VERDICTS[second.result.verdict[0]],
        "arm": second.names[treatment + 1],
        **(figures if second.informative[0, treatment] else dict.fromkeys(figures)),
    }


def _problem(data: Experiment, arm: int, informative: bool) -> str | None:
    """Why the comparison of this arm with the control has no lift to show."""
    totals = data.archive.arms[[0, arm]]
    if informative:
        # Alone, such an analysis says in its headline that nobody has converted.
        hidden = data.may_wait and not totals.total[:, 0].any()
        return "It is zero for everyone in both arms." if hidden else None
    if not totals.count.all():
        return f"The arm {data.names[arm if totals.count[0] else 0]!r} has no visitors."
    if fault := data.likelihood.faults.get(0):
        return fault.cause(data.names)
    return "The arms have no users that can be compared."


def _refuse(what: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise BettestError(f"{name}= does not apply to {what}: drop it.")
