"""What a reader should know before acting on a plan."""

from collections.abc import Iterator, Sequence

from bettest.decision.criterion import lift_before_data
from bettest.evidence.arms import MAX_VISITORS
from bettest.inference import normal
from bettest.inference.outcomes import lift_given
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.values.distribution import Distribution, gain_of
from bettest.values.errors import option
from bettest.values.findings import Finding
from bettest.values.priors import CorrelatedPrior

_LONGEST_WEEKS = 52
_MOST_VISITORS = 10**8  # that are within reach when the traffic is unknown
_FEWEST_SHIPPED = 30


def of_setting(setting: Setting) -> Iterator[Finding]:
    decision = setting.decision
    gain = gain_of(_before_data(setting), decision.lower_is_better)
    # Truncation tilts a centred prior by a hair, which is no lean towards shipping.
    if decision.rule.ships(gain) and gain.mean() >= 0.01 * gain.expected_gain():
        yield Finding(
            "ships_without_data",
            f"The rule {decision.rule} would ship with no data, on the prior alone, so a small "
            "test ships nearly everything and a larger one can deliver less. If the prior is not "
            "to decide, use a stricter rule or a prior centred on zero.",
        )
    rate = decision.prior.control_rate
    if setting.sd is None and rate.informative and not 0.025 < rate.cdf(setting.level) < 0.975:
        lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
        yield Finding(
            "baseline_conflict",
            f"The baseline of {words.stated(setting.level)} is outside the {lower} to {upper} that "
            "the analysis's prior expects. That biases the lift, and the analysis may withhold "
            "its verdict. Correct the baseline or the prior.",
        )


def _before_data(setting: Setting) -> Distribution:
    prior = setting.decision.prior
    if setting.method == "normal" or setting.decision.method == "normal":
        if isinstance(prior, CorrelatedPrior):
            return normal.update(prior.lift, normal.Gaussian(prior.lift.mu, 1e4))
        return normal.Gaussian(0.0, 1e4)
    if setting.sd is not None:
        return lift_given(prior, None)
    return lift_before_data(prior, True)


def of_tail(planner: Planner) -> Iterator[Finding]:
    if not planner.capped:
        return
    message = (
        f"Gains above +100% make up {words.chance(planner.ceiling.share_above_cap)} of the "
        "clairvoyant impact. Any test finds those, so they would make a plan too short: "
        "sizes go by the impact with each gain capped at +100%."
    )
    if not isinstance(planner.setting.prior, CorrelatedPrior):
        message += (
            " If you do not expect such lifts, plan with a prior on the lift, and give this one "
            f"as {option('analysis_prior')}."
        )
    yield Finding("heavy_tail", message)


def of_target(planner: Planner, share: float, needed: Point | None) -> Iterator[Finding]:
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
    yield Finding(
        "out_of_reach",
        f"A share of {words.stated(share)} is out of practical reach: {cost}. Lower "
        f"{option('share')}, use a less strict rule, or test a less noisy metric.",
    )


def of_sampling(setting: Setting, points: Sequence[Point]) -> Iterator[Finding]:
    shipped, visitors = min((point.ship_probability, point.visitors) for point in points)
    if setting.method == "simulate" and (count := round(shipped * setting.draws)) < _FEWEST_SHIPPED:
        yield Finding(
            "few_draws",
            f"Only {count} of {setting.draws:,} simulated tests of {visitors:,} visitors shipped, "
            f"too few to trust that impact or its error. Raise {option('draws')}, or use the "
            "exact method.",
        )
