"""Finding the stopping policy that matches a fixed test, and how the tests that follow it end.

For two arms, backward induction gives the corridor. Several treatments each take the corridor of a
two-arm problem, whose targets are adjusted until simulated tests match the fixed one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision.multiplicity import Multiplicity
from bettest.lookahead.delay import Timing
from bettest.lookahead.design import SmallMeanTrial
from bettest.lookahead.impact import CAP, Impact, shipped_mean
from bettest.lookahead.looks import (
    SMALLEST_CHANCE,
    Corridor,
    Endings,
    ScoreScale,
    Truths,
    score_suffices,
    simulate_looks,
)
from bettest.lookahead.many_arms import simulate_once, simulate_policy
from bettest.lookahead.stopping import DECISIVE_SCORE, Figures, Outcomes, StoppingProblem, worst_of
from bettest.lookahead.thresholds import exits_of
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.setting import DAILY_OUTCOMES, DEFAULT_DRAWS, FIXED_OUTCOMES, Setting
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option
from bettest.values.policy import Look, StoppingPolicy
from bettest.values.rules import EvidenceRule, FunctionRule

_DIGITS = 5  # of a threshold's distance from 0 or 1
# A chance to ship or to ship harm is taken as none below this, which the grid cannot resolve.
_NEGLIGIBLE = 1e-7
_SURE = 0.995  # a policy need not ship a harmless change more often, whatever the fixed test does
_OF_BUDGET = 0.95  # the share of luck's budget that is spent: the rest is for rough data
# Simulated tests that follow a policy. Small arms take a posterior for every test at every look.
_TESTS, _TESTS_OF_SMALL_ARMS = 100_000, 20_000
# Beyond chance, they may miss the value by the first share, and exceed the harm by the second.
_VALUE_MISSED, _HARM_EXCEEDED = 0.05, 0.1
# With several treatments: the lifts that a round simulates, if it has up to so many looks.
_LIFTS, _USUAL_LOOKS, _FEWEST_TESTS, _MOST_ROUNDS = 100_000, 120, 3000, 5
_SAME_DAYS = 0.01  # another round is not worth it if the last saved no more than this share
# A round aims past the fixed test by two or three times its noise: in the log odds of the share of
# the ceiling, and as a share of the harm.
_VALUE_ROOM, _HARM_ROOM = 0.05, 0.2
_FAINT_HARM = 0.1  # of one simulated test: less is too little to measure


class NoPolicyError(BettestError):
    """A test for which there is no stopping policy."""


class Calendar(NamedTuple):
    """When the looks fall, if outcomes have a certain timing."""

    days: Array
    skipped: int = 0  # the first looks, whose information has come before a verdict can
    lag: float = 0.0

    @classmethod
    def of(cls, timing: Timing, days_of_data: Array, first: int) -> "Calendar":
        """For looks at these days of data, and the first day that can have a verdict."""
        passed = int(days_of_data.searchsorted(timing.days_of_data(first) + 0.5))
        days = np.maximum(timing.day_with(days_of_data), first)
        days[:passed] = first
        return cls(days, max(passed - 1, 0), timing.lag)


class Found(NamedTuple):
    """A policy, with the fixed test as it was measured for the comparison."""

    policy: StoppingPolicy
    fixed: Point
    outcomes: Outcomes  # under the first of the calendars
    expected_days: list[float]  # under each of them
    tests: int  # that were simulated, if any


def for_two_arms(
    planner: Planner, fixed: Point, days: Array, calendars: Sequence[Calendar], cost: float | None
) -> Found:
    """The quickest policy that matches `fixed`, or the one that pays most at this cost of a day."""
    planner = planner.by("exact") if planner.setting.method == "simulate" else planner
    setting, visitors = planner.setting, _visitors(planner.setting, days)
    # Noisy targets would give a policy that depends on the seed.
    exact = planner.at(fixed.visitors)
    scale, problem = _problem(planner, visitors, calendars)
    if cost is None:
        corridor = problem.quickest_corridor(_target(planner, exact))
    else:
        luck = _allowed_luck(setting, fixed.visitors)
        corridor = problem.richest_corridor(cost / planner.worth_of_impact(), luck)
    chances = [scale.chance(visitors, scores) for scores in _within_reach(corridor)]
    policy = _policy(setting, days, corridor, chances)

    computed = [problem.outcomes(corridor, calendar.skipped) for calendar in calendars]
    outcomes, true_lifts, tests = computed[0], problem.true_lifts, 0
    exits, known = exits_of(policy), problem.known_lifts
    if not score_suffices(scale, visitors, corridor, exits, setting.truth, known):
        true_lifts = _evenly_spread_lifts(setting, visitors[0])
        tests, skipped = len(true_lifts[0]), calendars[0].skipped
        fewer = tests // 2 // len(known)
        others = [(np.full(fewer, lift), np.full(fewer, 1 / fewer)) for lift in known]
        truths = Truths.of([true_lifts, *others], scale.criterion.gain_sign, setting.margin)
        closed = (Look(*look[:2], None, None) for look in policy.looks[:skipped])
        exits[:skipped] = exits_of(replace(policy, looks=(*closed, policy.looks[-1])))[:-1]
        rng = np.random.default_rng(0)
        outcomes = Outcomes(*simulate_looks(scale, visitors, exits, truths, rng))
        _refuse_broken_promise(computed[0], outcomes, fewer if setting.margin else tests)

    lengths = [
        own.prior.mean_length(calendar.days)
        for own, calendar in zip([outcomes, *computed[1:]], calendars, strict=True)
    ]
    whole = outcomes.prior.expected_impact + _gain_past(setting, *true_lifts)
    outcomes = outcomes._replace(prior=outcomes.prior._replace(expected_impact=whole))
    return Found(policy, exact, outcomes, lengths, tests)


def for_several_arms(
    planner: Planner, fixed: Point, days: Array, calendars: Sequence[Calendar]
) -> Found:
    """The policy that matches `fixed` on the same simulated true lifts."""
    setting, treatments = planner.setting, planner.setting.arms - 1
    effort = min(_USUAL_LOOKS / len(days), 1) ** 0.5
    asked = setting.draws if setting.draws > DEFAULT_DRAWS else 0
    tests = max(round(effort * _LIFTS / treatments), _FEWEST_TESTS, asked)
    lifts = replace(setting, draws=tests).drawn_lifts
    best = (setting.criterion.gain_sign * lifts).max(axis=1).clip(min=0)
    ceiling = float(best.clip(max=CAP).mean())

    def follow(policy: StoppingPolicy, lifts: Array, calendar: Calendar) -> Endings:
        rng = setting.random(DAILY_OUTCOMES)
        return simulate_policy(policy, lifts, rng, setting.prior, calendar.skipped, calendar.lag)

    def against_ceiling(found: Endings) -> Endings:
        """As shares of the ceiling of the same lifts, impacts lose most of their noise."""
        return found._replace(
            expected_impact=found.expected_impact / float(best.mean()) * planner.ceiling.impact,
            capped_impact=found.capped_impact / ceiling * planner.ceiling.capped,
        )

    scale, rng = ScoreScale(setting.design, setting.criterion), setting.random(FIXED_OUTCOMES)
    once = simulate_once(scale, fixed.visitors, lifts, rng, setting.prior)
    if once.capped_impact <= 0:
        raise _nothing_to_match(fixed)
    pair, share = _one_comparison(planner)
    _, problem = _problem(pair, _visitors(setting, days) * share, calendars)
    size = max(round(fixed.visitors * share), 2)
    aim = _target(pair, pair.at(size))._replace(luck=_allowed_luck(pair.setting, size, setting))

    pair_ceiling = pair.ceiling.capped if pair.capped else pair.ceiling.impact
    odds = _log_odds(aim.value / pair_ceiling) + _VALUE_ROOM
    aim = aim._replace(harm=aim.harm * (1 - _HARM_ROOM))
    rounds, days_before = [], math.inf
    for _ in range(_MOST_ROUNDS):
        aim = aim._replace(value=pair_ceiling * float(special.expit(odds)))
        corridor = problem.quickest_corridor(aim)
        policy = _policy(setting, days, corridor, special.ndtr(corridor))
        # The extreme timings bound the others.
        cases = [follow(policy, lifts, calendar) for calendar in calendars[1:] or calendars]
        found = worst_of([Figures(case.capped_impact, case.harm_probability, 0) for case in cases])
        lead = _log_odds(found.value / ceiling) - _log_odds(once.capped_impact / ceiling)
        harm = max(found.harm, _NEGLIGIBLE) / (once.harm_probability + _FAINT_HARM / tests)
        # Best is a round with no more harm and then with enough impact, and least to spare.
        rounds.append(((max(harm, 1), max(_VALUE_ROOM / 2 - lead, 0), lead), policy, cases))
        length = cases[0].mean_length(days)
        is_settled = abs(length / days_before - 1) < _SAME_DAYS
        is_safe = harm <= 1 - _HARM_ROOM / 4 and lead >= _VALUE_ROOM / 2
        if is_safe and (lead <= 2.5 * _VALUE_ROOM or is_settled):
            break
        days_before = length
        odds += _VALUE_ROOM - lead
        aim = aim._replace(harm=aim.harm * float(np.clip((1 - _HARM_ROOM) / harm, 0.1, 2)))

    (harm, *_), policy, cases = min(rounds, key=lambda one: one[0])
    if harm > 1 + _HARM_EXCEEDED:
        raise _broken_promise(f"ship {harm:.2g} times the harm")
    if len(calendars) > 1:
        cases = [follow(policy, lifts, calendars[0]), *cases]
    no_lift = follow(policy, np.zeros((tests // 3, treatments)), calendars[0])
    lengths = [case.mean_length(own.days) for case, own in zip(cases, calendars, strict=True)]
    fixed = _remeasured(planner, fixed, against_ceiling(once), tests)
    return Found(policy, fixed, Outcomes(against_ceiling(cases[0]), no_lift), lengths, tests)


def _one_comparison(planner: Planner) -> tuple[Planner, float]:
    """A typical treatment against the control under the stricter bound, and their traffic share."""
    setting, treatments = planner.setting, planner.setting.arms - 1
    control = setting.design.split[0]
    share = control + (1 - control) / treatments
    design = replace(setting.design, split=(control / share, 1 - control / share))
    rule = Multiplicity(treatments).to_win(setting.criterion.rule)
    criterion = replace(setting.criterion, rule=rule, method="exact")
    return Planner(replace(setting, design=design, criterion=criterion, method="exact")), share


def _log_odds(share: float) -> float:
    return float(special.logit(np.clip(share, _NEGLIGIBLE, 1 - _NEGLIGIBLE)))


def _remeasured(planner: Planner, fixed: Point, once: Endings, tests: int) -> Point:
    """The fixed test with the figures of more simulated tests."""
    ships, harm = once.ship_probability, once.harm_probability
    found = Impact(once.expected_impact, once.capped_impact, ships, harm, fixed.winners_shipped)
    return planner.point_of(fixed.visitors, found)._replace(
        # Errors that are, if anything, too large.
        expected_impact_mcse=(fixed.expected_impact_mcse or 0)
        * math.sqrt(planner.setting.draws / tests),
        ship_probability_mcse=math.sqrt(ships * (1 - ships) / tests),
        harm_probability_mcse=math.sqrt(harm / tests),
    )


def _visitors(setting: Setting, days: Array) -> Array:
    visitors: Array = np.round(days * (setting.per_day or 0))
    if visitors[0] < setting.arms or not np.diff(visitors).all():
        raise NoPolicyError(
            f"At {setting.per_day:g} visitors a day, some looks would see nobody new: raise "
            f"{option('look_every')}."
        )
    return visitors


def _problem(
    planner: Planner, visitors: Array, calendars: Sequence[Calendar]
) -> tuple[ScoreScale, StoppingProblem]:
    setting, skipped = planner.setting, max(calendar.skipped for calendar in calendars)
    scale = ScoreScale(setting.design, replace(setting.criterion, method="exact"))
    # Waiting for a look costs no time if it would have been skipped anyway.
    days = np.mean([calendar.days for calendar in calendars], axis=0)
    problem = StoppingProblem(scale, setting.truth, days, visitors, planner.capped, skipped)
    _refuse_other_rules(scale, problem.hurdles[-1], visitors[-1])
    return scale, problem


def _target(planner: Planner, fixed: Point) -> Figures:
    """What a two-arm policy must deliver to stand for the fixed test."""
    value, harm = planner.sizing_impact(fixed), fixed.harm_probability
    if planner.setting.margin:
        value, harm = (
            min(fixed.null_ship_probability or 0, _SURE),
            fixed.margin_ship_probability or 0,
        )
    if value <= 0 or fixed.ship_probability <= _NEGLIGIBLE:
        raise _nothing_to_match(fixed)
    return Figures(value, max(harm, _NEGLIGIBLE), _allowed_luck(planner.setting, fixed.visitors))


def _allowed_luck(pair: Setting, visitors: int, whole: Setting | None = None) -> float:
    """How often luck may ship the treatment of a `pair`, which may be one of a `whole` test's.

    That is its share of the rule's budget, unless a hopeful prior has the fixed test ship more.
    """
    whole = whole or pair
    if not isinstance(rule := whole.criterion.rule, EvidenceRule):
        return 1.0
    (fixed,) = pair.chance(visitors)(np.array([pair.lift_at_margin]))
    return max(_OF_BUDGET * 2 * rule.tail / (whole.arms - 1), float(fixed))


def _nothing_to_match(fixed: Point) -> NoPolicyError:
    return NoPolicyError(
        f"A fixed test of {fixed.visitors:,} visitors has no impact for a policy to match: plan a "
        "larger test, or use a less strict rule."
    )


def _within_reach(corridor: Corridor) -> Array:
    return np.asarray(np.clip(corridor, -2 * DECISIVE_SCORE, 3 * DECISIVE_SCORE))


def _policy(
    setting: Setting, days: Array, corridor: Corridor, chances: Sequence[Array]
) -> StoppingPolicy:
    """The policy whose thresholds are the chances at a corridor's scores."""
    stop_below, ship_above = (
        list(map(_threshold, *columns)) for columns in zip(corridor, chances, strict=True)
    )
    design, criterion, visitors = setting.design, setting.criterion, _visitors(setting, days)
    return StoppingPolicy(
        looks=tuple(map(Look, map(round, days), map(round, visitors), ship_above, stop_below)),
        baseline=design.level,
        sd=design.sd,
        per_day=setting.per_day or 0.0,
        prior=criterion.prior,
        rule=criterion.rule,
        lower_is_better=criterion.lower_is_better,
        split=design.split,
        variance_reduction=design.variance_reduction,
        margin=setting.margin,
        window=setting.window,
    )


def _threshold(score: float, chance: float) -> float | None:
    if math.isinf(score) or math.isnan(chance):
        return None
    chance = min(max(float(chance), SMALLEST_CHANCE), 1 - SMALLEST_CHANCE)
    return round(chance, _DIGITS - 1 - math.floor(math.log10(min(chance, 1 - chance))))


def _evenly_spread_lifts(setting: Setting, first_look: float) -> tuple[Array, Array]:
    """Quantiles of the true lift and their chances, which leave far less noise than draws."""
    small = isinstance(setting.design.trial(first_look), SmallMeanTrial)
    tests = _TESTS_OF_SMALL_ARMS if small else _TESTS
    return setting.truth.quantile((np.arange(tests) + 0.5) / tests), np.full(tests, 1 / tests)


def _gain_past(setting: Setting, lifts: Array, weights: Array) -> float:
    """The part of a very heavy tail that lies past the last lift, and is sure to ship."""
    sign = setting.criterion.gain_sign
    wins = (sign * lifts > 0).astype(float)
    return sign * float(
        shipped_mean(setting.truth, lifts, weights, wins) - weights @ (lifts * wins)
    )


def _refuse_other_rules(scale: ScoreScale, hurdle: float, visitors: float) -> None:
    """A policy's thresholds are chances to beat the control, so its rule must act like one."""
    rule = scale.criterion.rule
    if hurdle == np.inf:
        raise NoPolicyError(
            f"Under this prior, next to no test of {visitors:,.0f} visitors meets the rule {rule}, "
            "so there is nothing for a policy to weigh. Plan a larger test, or use a less strict "
            "rule."
        )
    (chance,) = scale.chance(np.array([visitors]), np.array([max(hurdle, -DECISIVE_SCORE)]))
    if chance > 1 - SMALLEST_CHANCE:
        raise NoPolicyError(
            "A policy's thresholds are chances to beat the control, and here that chance is all "
            f"but 100% before the rule {rule} holds. Use a less strict rule, a smaller test, or a "
            "prior that allows for harm."
        )
    if isinstance(rule, FunctionRule):
        scores = max(hurdle, -DECISIVE_SCORE) + np.geomspace(0.1, 20, 30)
        if not (scale.margin(scores, np.full(len(scores), visitors)) > 0).all():
            raise NoPolicyError(
                f"The rule {rule} ships on some data and not on better data, so no threshold "
                "describes it: use a written rule, such as prob:0.95."
            )


def _refuse_broken_promise(computed: Outcomes, simulated: Outcomes, tests: int) -> None:
    """Thresholds made for a Gaussian score may do much worse under the analysis itself."""

    def noise(chance: float) -> float:
        """Three standard errors of a simulated chance, as a share of it."""
        return 3 / math.sqrt(max(chance * tests, 1))

    promised, found = computed.figures(capped=True), simulated.figures(capped=True)
    least = promised.value * (1 - _VALUE_MISSED - noise(computed.prior.ship_probability))
    harm = max(promised.harm, 1 / tests)
    if found.value < least < promised.value:
        what = "impact" if computed.at_margin is None else "chance to ship"
        raise _broken_promise(f"have {words.percent(found.value / promised.value)} of the {what}")
    if found.harm > harm * (1 + _HARM_EXCEEDED + noise(harm)):
        raise _broken_promise(f"ship {found.harm / harm:.2g} times the harm")


def _broken_promise(fault: str) -> NoPolicyError:
    return NoPolicyError(
        f"Simulated tests that follow the policy {fault} that it is made for, since its early "
        "looks have too few data or lean on the prior of the control's rate. Raise "
        f"{option('min_days')}, or widen that prior."
    )
