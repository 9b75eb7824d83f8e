"""How long to run a test, by its expected impact: `plan`, its result and its findings."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, Unpack

from bettest.decision.criterion import AnalysisMethod
from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan.choices import WayToDecide, choices_for
from bettest.tasks.plan.figures import ProtocolOptions
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.protocol_file import save_policy
from bettest.tasks.plan.sequential import PolicyOptions, SequentialPlan, sequential_plan
from bettest.tasks.plan.setting import CHECKS as SETTING_CHECKS
from bettest.tasks.plan.setting import (
    OneOrSeveral,
    PlanMethod,
    PlanOptions,
    Setting,
    make_setting,
    sizes_of,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, flag, fraction, option, positive, whole
from bettest.values.files import FilePath
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.options import documented
from bettest.values.priors import CorrelatedPrior, PriorLike
from bettest.values.progress import track

_DEFAULT_SHARE = 0.8
_DEFAULT_HORIZON = 365.0
_LEAST_CHANCE_OF_GAIN = 1e-6
_WEEKS_SHOWN = (1, 2, 3, 4, 6, 8, 12)
_MULTIPLES_SHOWN = (0.1, 0.25, 0.5, 2, 4)  # of the answer's size, when the traffic is unknown
_CROSS_CHECKS: tuple[tuple[PlanMethod, AnalysisMethod], ...] = (
    ("exact", "exact"),
    ("simulate", "exact"),
    ("normal", "normal"),
    ("simulate", "normal"),
)
# The thresholds of the findings.
_LONGEST_WEEKS = 52
_MOST_VISITORS = 10**8  # that are within reach when the traffic is unknown
_FEWEST_SHIPPED = 30
_LEAST_SHARE_OF_FIXED = 0.98
_FEWEST_OUTCOMES = 20
# Keys that `to_dict` has even when the plan has no single answer.
_ALWAYS = ("visitors", "expected_impact", "ship_probability", "harm_probability")

Number = TypeVar("Number", int, float)


class PointByMethod(NamedTuple):
    """One size, worked out by one of the methods of a cross-check."""

    method: PlanMethod
    analysis_method: AnalysisMethod
    point: Point


class _Figure(Generic[Number]):
    """A figure of the plan's answer, as an attribute of the plan."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, plan: "Plan | None", owner: type) -> Number | None:
        return None if plan is None or plan.answer is None else getattr(plan.answer, self._name)


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """How long to run a test, and what that delivers.

    The answer's `visitors`, `days`, `weeks`, `expected_impact`, `share`, `ship_probability`,
    `harm_probability` and `winners_shipped` are attributes of the plan too. They are those of the
    fixed test, and `None` for a curve of given sizes, which has no single answer.

    Attributes:
        planner: The assumptions, and the figures of any other size.
        answer: The one size that was asked for, or else the best or the needed one.
        curve: The figures by size.
        target_share: The share of the clairvoyant impact that was asked for, if any.
        needed: The size from which that share stays met, if there is one.
        best: The size that gains most over the population, if that was given.
        cross_check: The answer by each method, if that was asked for.
        sequential: The stopping policy and what it delivers, if that was asked for.
        findings: What to know before acting on the plan.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28)
        >>> plan.visitors, round(plan.expected_impact, 4)
        (140000, 0.0153)
        >>> [(choice.name, round(choice.days)) for choice in plan.choices]
        [('no_test', 0), ('fixed', 28), ('sequential', 11), ('boldest', 3)]
    """

    topic = "plan"

    planner: Planner
    answer: Point | None
    curve: tuple[Point, ...]
    target_share: float | None
    needed: Point | None
    best: Point | None
    cross_check: tuple[PointByMethod, ...]
    sequential: SequentialPlan | None
    findings: tuple[Finding, ...]

    visitors, days, weeks = _Figure[int](), _Figure[int](), _Figure[int]()
    expected_impact, share, winners_shipped = _Figure[float](), _Figure[float](), _Figure[float]()
    ship_probability, harm_probability = _Figure[float](), _Figure[float]()

    @property
    def setting(self) -> Setting:
        """The assumptions."""
        return self.planner.setting

    @property
    def clairvoyant_impact(self) -> float:
        """What knowing every true lift would deliver."""
        return self.planner.ceiling.impact

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.setting.files

    @cached_property
    def choices(self) -> tuple[WayToDecide, ...]:
        """Not testing, the fixed and the sequential test and the boldest rule, given traffic."""
        if self.answer is None or self.answer.days is None:
            return ()
        return tuple(choices_for(self.planner, self.answer, self.sequential))

    @cached_property
    def with_true_prior(self) -> Point | None:
        """The answer's size, analyzed under the true prior, where the analysis uses another."""
        if self.answer is None or self.setting.criterion.prior == self.setting.prior:
            return None
        criterion = replace(self.setting.criterion, prior=self.setting.prior)
        return self.planner.deciding_with(criterion).at(self.answer.visitors)

    def impacts(self, visitors: int | None = None) -> Array:
        """The impact of each simulated test: its true gain if it ships, and zero if not.

        Args:
            visitors: The size of the tests. By default, that of the answer.
        """
        size = self.visitors if visitors is None else visitors
        if size is None:
            raise BettestError("This plan has no single size: say for how many visitors.")
        simulator = (
            self.planner if self.setting.method == "simulate" else self.planner.by("simulate")
        )
        return simulator.impacts(whole(size, "The number of visitors", 2, MAX_VISITORS))

    def save(self, path: FilePath, *, goal: str | None = None) -> None:
        """Write the stopping policy into a protocol, for `analyze --protocol` to follow.

        A protocol that is there keeps all else that it holds, and must agree with the plan on the
        prior, the rule, the direction and the split. Any other file is left alone.

        Args:
            path: The protocol, which is made if there is none.
            goal: The name of the metric that the policy is for, if the protocol has several goals.
        """
        if self.sequential is None:
            raise BettestError(f"Only a stopping policy can be saved: add {option('sequential')}.")
        save_policy(self.sequential.policy, path, goal)

    def _fields(self) -> dict[str, Any]:
        planner = self.planner
        return {
            **self.setting.to_dict(),
            **(_row(self.answer) or dict.fromkeys(_ALWAYS)),
            "clairvoyant_impact": self.clairvoyant_impact,
            "capped_clairvoyant_impact": planner.ceiling.capped,
            "capped": planner.capped,
            "target_share": self.target_share,
            "needed": _row(self.needed),
            "population": planner.population,
            "best": _row(self.best),
            "with_true_prior": _row(self.with_true_prior),
            "value": planner.value,
            "horizon": planner.horizon,
            "choices": [choice._asdict() for choice in self.choices],
            "sequential": self.sequential and self.sequential.to_dict(),
            "curve": self._rows(),
            "cross_check": [
                {"method": method, "analysis_method": analysis, **(_row(point) or {})}
                for method, analysis, point in self.cross_check
            ],
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [row for point in self.curve if (row := _row(point))]


def _row(point: Point | None) -> dict[str, Any] | None:
    return None if point is None else {k: v for k, v in point._asdict().items() if v is not None}


class _Options(PlanOptions, ProtocolOptions, total=False):
    """The keywords of `plan` that are declared for the command too."""


@documented(_Options)
def plan(
    prior: PriorLike = None,
    *,
    visitors: OneOrSeveral = None,
    days: OneOrSeveral = None,
    share: float | None = None,
    population: int | None = None,
    value: float | None = None,
    horizon: float | None = None,
    sequential: bool = False,
    min_days: int | None = None,
    max_days: int | None = None,
    look_every: int | None = None,
    day_cost: float | None = None,
    cross_check: bool = False,
    progressbar: bool = True,
    **options: Unpack[_Options],
) -> Plan:
    """Plan a test by its expected impact: the true gain if it ships, and zero if not.

    Args:
        prior: Where true lifts come from: a prior, a prior file, or `None` for the default.
        visitors: One size or several, in all arms together, to learn what they deliver.
        days: The same as lengths of enrolment, with `per_day`.
        share: Find the size from which this share of the clairvoyant impact stays met. That is
            the question, at 80%, when no other is asked. With a `margin`, it is the chance to
            ship a change that does nothing.
        population: Find the size that gains most over this many visitors, test phase included.
        value: The worth of one conversion, or of one unit of a continuous metric.
        horizon: The days over which a shipped change pays: 365, unless there is a population.
        sequential: Also find the stopping policy that has the fixed test's impact, and no greater
            chance to ship harm, in the fewest expected days. It needs `per_day`. With over two
            arms, it also says each day which to drop.
        min_days: The policy's first look: at 7 days of data unless given.
        max_days: Its last look: twice the fixed length unless given.
        look_every: The days between its looks: 1 unless given, and 7 for weekly looks.
        day_cost: What a day of testing costs, in the money of `value`. The policy then gains the
            most money net of that cost, in place of matching the fixed test.
        cross_check: Work out the answer by every method.
        progressbar: Whether long work shows its progress on a terminal.
        **options:

    Returns:
        The plan. With a `protocol`, its figures are those of the whole scorecard, and its
        `scorecard` says what each metric does to them.

    Examples:
        >>> import bettest as bt
        >>> bt.plan(baseline=0.024, per_day=5000).weeks
        13
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> round(plan.sequential.expected_days), plan.sequential.max_days
        (11, 56)
    """
    if options.keys() & ProtocolOptions.__annotations__:
        arguments = dict(locals())
        # It calls this function for the metric that a policy follows.
        from bettest.tasks.plan.protocol_plan import plan_protocol

        return plan_protocol(arguments.pop("options") | arguments)
    setting = make_setting(prior, options)
    asked = sizes_of(setting, visitors, days)
    planner = _planner(setting, population, value, horizon)
    policy_options = PolicyOptions(min_days, max_days, look_every, day_cost)
    policy_options = policy_options.checked(planner, flag(sequential, "sequential"))
    if asked and planner.population is not None and asked[-1] > planner.population:
        raise BettestError(
            f"A test of {asked[-1]:,} visitors is larger than the population of "
            f"{planner.population:,}: raise the one or lower the other."
        )
    if cross_check and setting.arms > 2:
        raise BettestError(f"Over two arms can only be simulated: drop {option('cross_check')}.")

    target = None if share is None else fraction(share, "The share")
    if target is None and not asked and population is None:
        target = _DEFAULT_SHARE
    needed = None if target is None else planner.size_for(target, progressbar)
    best = None if planner.population is None else planner.best(planner.population, progressbar)
    answer = planner.at(asked[0]) if len(asked) == 1 else best or needed
    for size in (*asked, *(point.visitors for point in (needed, best) if point)):
        setting.refuse_unless_reproduced(size)
    sizes = asked or list(filter(setting.reproduces_analysis, _sizes_to_show(planner, answer)))
    curve = tuple(planner.at(size) for size in track(sizes, "Planning", progressbar))

    checked = [answer] if answer else curve
    others = [(how, planner.by(*how)) for how in _CROSS_CHECKS] if cross_check else []
    checks = tuple(
        PointByMethod(*how, other.at(point.visitors))
        for point in track(checked, "Cross-checking", progressbar and cross_check)
        for how, other in others
    )
    if sequential and answer is None:
        raise BettestError(
            "A stopping policy replaces one fixed test, and this plan has no single size: give "
            f"one length with {option('days')}."
        )
    policy = None
    if sequential and answer:
        policy, measured = sequential_plan(planner, answer, policy_options)
        if setting.arms > 2:
            curve = tuple(measured if point is answer else point for point in curve)
            answer, needed, best = (measured if p is answer else p for p in (answer, needed, best))
    found = Plan(planner, answer, curve, target, needed, best, checks, policy, ())
    findings = findings_of(setting, SETTING_CHECKS) + findings_of(found, CHECKS)
    return replace(found, findings=findings)


def _planner(
    setting: Setting, population: int | None, value: float | None, horizon: float | None
) -> Planner:
    if setting.true_gain.prob_above(0.0) < _LEAST_CHANCE_OF_GAIN:
        raise BettestError(
            f"The prior ({setting.prior}) gives a gain next to no chance, so no test can have an "
            f"impact. Check its sign, the baseline and {option('lower_is_better')}."
        )
    if population is not None and setting.margin:
        raise BettestError(
            "The best size for a population is the one that gains most, and a test with a margin "
            f"looks for no gain: drop {option('population')} or the margin."
        )
    if population is not None:
        population = whole(population, "The population", 2, MAX_VISITORS)
    if value is None:
        if horizon is not None:
            raise BettestError(f"A horizon is for money: add {option('value')}, or drop it.")
        return Planner(setting, population)
    value = positive(value, "The value of a conversion")
    if horizon is None and population is not None:
        return Planner(setting, population, value)
    if setting.per_day is None:
        raise BettestError(f"Money over a horizon needs the traffic: add {option('per_day')}.")
    days = _DEFAULT_HORIZON if horizon is None else positive(horizon, "The horizon in days")
    return Planner(setting, population, value, days)


def _sizes_to_show(planner: Planner, answer: Point | None) -> list[int]:
    per_day = planner.setting.per_day
    if per_day is not None and planner.population is None:
        days = planner.setting.days(answer.visitors) if answer else None
        weeks = {*_WEEKS_SHOWN, math.ceil((days or 1) / 7)}
        sizes = [7 * count * per_day for count in weeks]
    elif answer is not None:
        others = (float(f"{answer.visitors * multiple:.2g}") for multiple in _MULTIPLES_SHOWN)
        sizes = [answer.visitors, *others]
    else:
        sizes = [10**power for power in range(3, 11)]
    largest = planner.population or MAX_VISITORS
    return sorted({min(max(round(size), 2), largest) for size in sizes})


def _heavy_tail(plan: Plan, prior_on_lift: bool) -> dict[str, object] | None:
    if plan.setting.margin:
        return None
    if plan.planner.capped and isinstance(plan.setting.prior, CorrelatedPrior) == prior_on_lift:
        return {"share": words.chance(plan.planner.ceiling.share_above_cap)}
    return None


def _out_of_reach(plan: Plan) -> dict[str, object] | None:
    planner, needed = plan.planner, plan.needed
    usual_limit = _MOST_VISITORS if plan.setting.per_day is None else MAX_VISITORS
    if plan.target_share is None:
        return None
    if needed is None:
        share = planner.sizing_share(planner.at(MAX_VISITORS))
        most = words.percent(share, against=[plan.target_share])
        cost = f"even {MAX_VISITORS:,} visitors give {most}"
    elif needed.weeks is not None and needed.weeks > _LONGEST_WEEKS:
        cost = f"it takes {needed.weeks:,} weeks"
    elif needed.visitors > (planner.population or usual_limit):
        cost = f"it takes {needed.visitors:,} visitors"
    else:
        return None
    return {"share": words.stated(plan.target_share), "cost": cost}


def _few_draws(plan: Plan) -> dict[str, object] | None:
    if plan.setting.method != "simulate":
        return None
    points, draws = [plan.answer] if plan.answer else plan.curve, plan.setting.draws
    count, visitors = min((round(at.ship_probability * draws), at.visitors) for at in points)
    fields: dict[str, object] = {"count": count, "draws": draws, "visitors": visitors}
    return fields if count < _FEWEST_SHIPPED else None


def _falls_short(plan: Plan) -> dict[str, object] | None:
    found = plan.sequential
    if not (found and found.day_cost is None and found.share_of_fixed < _LEAST_SHARE_OF_FIXED):
        return None
    return {
        "days": words.counted(found.max_days, "day"),
        "share": words.chance(found.share_of_fixed),
        "value": "chance to ship" if plan.setting.margin else "impact",
    }


def _is_no_sooner(plan: Plan) -> dict[str, object] | None:
    found = plan.sequential
    return {"day": found.min_days} if found and found.min_days >= found.fixed_days else None


def _few_conversions(plan: Plan) -> dict[str, object] | None:
    if plan.sequential is None or (policy := plan.sequential.policy).sd is not None:
        return None
    rarer = min(policy.baseline, 1 - policy.baseline)
    count = plan.sequential.days_until(0.5) * policy.per_day * min(policy.split) * rarer
    outcomes = "conversions" if policy.baseline < 0.5 else "misses"
    return {"count": count, "outcomes": outcomes} if count < _FEWEST_OUTCOMES else None


_HEAVY_TAIL = (
    "Gains above +100% make up {share} of the clairvoyant impact. Any test finds those, so they "
    "would make a plan too short: sizes go by the impact with each gain capped at +100%."
)
CHECKS: tuple[Check[Plan], ...] = (
    Check(
        "heavy_tail",
        "over a quarter of the ceiling comes from gains above +100%",
        lambda plan: _heavy_tail(plan, prior_on_lift=True),
        _HEAVY_TAIL,
    ),
    Check(
        "heavy_tail",
        "the same, under a prior on each rate",
        lambda plan: _heavy_tail(plan, prior_on_lift=False),
        _HEAVY_TAIL + " If you do not expect such lifts, plan with a prior on the lift, and give "
        "this one as --analysis-prior (analysis_prior= in Python).",
    ),
    Check(
        "out_of_reach",
        "the share is never met, or takes over a year, the population or 100 million visitors",
        _out_of_reach,
        "A share of {share} is out of practical reach: {cost}. Lower --share (share= in Python), "
        "use a less strict rule, or test a less noisy metric.",
    ),
    Check(
        "few_draws",
        "fewer than 30 simulated tests shipped",
        _few_draws,
        "Only {count} of {draws:,} simulated tests of {visitors:,} visitors shipped, too few to "
        "trust that impact or its error. Raise --draws (draws= in Python).",
    ),
    Check(
        "sequential_falls_short",
        "the policy has under 98% of the fixed test's impact",
        _falls_short,
        "Within {days}, no policy was found that has the fixed test's {value} without shipping "
        "more harm. This one has {share} of it. Raise --max-days (max_days= in Python).",
    ),
    Check(
        "sequential_is_no_sooner",
        "the policy's first look is no earlier than the end of the fixed test",
        _is_no_sooner,
        "The policy's first look is on day {day}, and the fixed test is over by then. If whole "
        "weeks do not matter for this metric, lower --min-days (min_days= in Python).",
    ),
    Check(
        "few_conversions_a_look",
        "an arm expects fewer than 20 conversions, or misses, by a typical last look",
        _few_conversions,
        "An arm expects only {count:.2g} {outcomes} by the time a typical test ends. The "
        "thresholds are made for Gaussian evidence, so a quicker policy may exist.",
    ),
)
