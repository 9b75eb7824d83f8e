"""What a reader should know before acting on a plan."""

from collections.abc import Iterator, Sequence

from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.sequential import SequentialPlan
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.values.findings import Finding, finding
from bettest.values.priors import CorrelatedPrior

_LONGEST_WEEKS = 52
_MOST_VISITORS = 10**8  # that are within reach when the traffic is unknown
_FEWEST_SHIPPED = 30
_LEAST_SHARE_OF_TARGET = 0.98
_FEWEST_OUTCOMES = 20


def of_setting(setting: Setting) -> Iterator[Finding]:
    """A prior that decides alone, or that does not expect the baseline."""
    criterion, design = setting.criterion, setting.design
    if criterion.ships_without_data(design.sd is None):
        name = "ships_without_data.held_back" if criterion.claims_evidence else "ships_without_data"
        yield finding(name, rule=criterion.rule)
    rate = criterion.prior.control_rate
    if design.sd is None and rate.informative and not 0.025 < rate.cdf(design.level) < 0.975:
        lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
        baseline = words.stated(design.level)
        yield finding("baseline_conflict.plan", baseline=baseline, lower=lower, upper=upper)


def of_tail(planner: Planner) -> Iterator[Finding]:
    """A prior whose rare huge gains would set the size."""
    if planner.capped:
        on_lift = isinstance(planner.setting.prior, CorrelatedPrior)
        share = words.chance(planner.ceiling.share_above_cap)
        yield finding("heavy_tail" if on_lift else "heavy_tail.rate_prior", share=share)


def of_target(planner: Planner, share: float, needed: Point | None) -> Iterator[Finding]:
    """A share of the ceiling that takes too long."""
    usual_limit = _MOST_VISITORS if planner.setting.per_day is None else MAX_VISITORS
    if needed is None:
        most = words.percent(planner.sizing_share(planner.at(MAX_VISITORS)))
        cost = f"even {MAX_VISITORS:,} visitors give {most}"
    elif needed.weeks is not None and needed.weeks > _LONGEST_WEEKS:
        cost = f"it takes {needed.weeks:,} weeks"
    elif needed.visitors > (planner.population or usual_limit):
        cost = f"it takes {needed.visitors:,} visitors"
    else:
        return
    yield finding("out_of_reach", share=words.stated(share), cost=cost)


def of_sampling(setting: Setting, points: Sequence[Point]) -> Iterator[Finding]:
    """A simulation in which too few tests shipped."""
    shipped, visitors = min((point.ship_probability, point.visitors) for point in points)
    if setting.method == "simulate" and (count := round(shipped * setting.draws)) < _FEWEST_SHIPPED:
        draws = f"{setting.draws:,}"
        yield finding("few_draws", count=count, draws=draws, visitors=f"{visitors:,}")


def of_policy(found: SequentialPlan) -> Iterator[Finding]:
    """A stopping policy that falls short of the fixed test, or whose figures are rough."""
    policy = found.policy
    if found.day_cost is None and found.share_of_fixed < _LEAST_SHARE_OF_TARGET:
        days = words.counted(found.max_days, "day")
        yield finding("sequential_falls_short", days=days, share=words.chance(found.share_of_fixed))
    if found.min_days >= found.fixed_days:
        yield finding("sequential_is_no_sooner", day=found.min_days)
    rarer = min(policy.baseline, 1 - policy.baseline)
    count = found.days_until(0.5) * policy.per_day * min(policy.split) * rarer
    if policy.sd is None and count < _FEWEST_OUTCOMES:
        outcomes = "conversions" if policy.baseline < 0.5 else "misses"
        yield finding("few_conversions_a_look", count=f"{count:.2g}", outcomes=outcomes)
