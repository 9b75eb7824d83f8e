"""What running a test for longer is worth, with today's posterior as the truth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.arms import MAX_VISITORS, Arm, Counts, Measurements
from bettest.evidence.pairs import CountPairs, Pairs
from bettest.inference import exact
from bettest.inference.joint import Joint
from bettest.inference.outcomes import outcome_of
from bettest.inference.quadrature import FAR
from bettest.lookahead.boundary import find_boundary
from bettest.lookahead.impact import lift_nodes, mean_of
from bettest.lookahead.shipping import hurdles
from bettest.lookahead.trials import CountTrial, MeanTrial, Trial
from bettest.values.distribution import Array, gain_of
from bettest.values.errors import positive, whole
from bettest.values.priors import Prior
from bettest.values.rules import MeanRule, Rule

_CONTROL_SCORES = np.linspace(-4.8, 4.8, 17)
_OUTCOMES_A_LEVEL = 600


class Horizon(NamedTuple):
    """Deciding after more weeks. Impacts are expected gains, as shares of the control's level."""

    weeks: float
    added_visitors: int
    expected_impact: float
    added_impact: float  # over deciding now by the rule; can be negative
    ship_probability: float
    keep_control_probability: float
    change_probability: float  # the verdict differs from today's
    information_value: float  # `added_impact` if both decisions went by the posterior mean


class MoreData(NamedTuple):
    impact_now: float  # the mean gain if the rule ships today, and zero if not
    perfect_information_value: float  # the limit of `information_value`
    horizons: tuple[Horizon, ...]


def value_of_more_data(
    prior: Prior,
    pairs: Pairs,
    *,
    visitors: tuple[float, float],
    per_day: float,
    rule: Rule,
    lower_is_better: bool,
    weeks: Sequence[float] = (1, 2, 4, 8),
) -> MoreData:
    """Look ahead from today's comparison. New traffic is split as `visitors` are."""
    per_day = positive(per_day, "The number of visitors a day")
    today = _Today(prior, pairs)
    gain = gain_of(today.lift, lower_is_better)
    decision = Criterion(prior, rule, lower_is_better)
    by_mean = replace(decision, rule=MeanRule())
    ships_now, keeps_now = bool(rule.ships(gain)), bool(rule.ships(-gain))
    impact_now = float(gain.mean()) if ships_now else 0.0
    perfect = float(min(gain.expected_gain(), gain.expected_loss()))

    horizons = []
    for span in weeks:
        added = whole(
            max(round(7 * span * per_day), 2), f"The traffic of {span:g} weeks", 2, MAX_VISITORS
        )
        trial = _continued(pairs, visitors, added)
        ships, if_shipped, if_not = today.look_ahead(trial, decision)
        keeps = min(today.look_ahead(trial, decision.reversed())[0], 1 - ships)
        _, mean_if_shipped, mean_if_not = today.look_ahead(trial, by_mean)
        # Only the tests whose decision changes add anything, which keeps small values accurate.
        added_impact = -if_not if ships_now else if_shipped
        information = -mean_if_not if by_mean.rule.ships(gain) else mean_if_shipped
        change = 1 - ships if ships_now else 1 - keeps if keeps_now else ships + keeps
        horizons.append(
            Horizon(
                span,
                added,
                impact_now + added_impact,
                added_impact,
                ships,
                keeps,
                change,
                min(max(information, 0.0), perfect),
            )
        )
    return MoreData(impact_now, perfect, tuple(horizons))


def _continued(pairs: Pairs, visitors: tuple[float, float], added: int) -> Trial:
    growth = added / sum(visitors)
    if isinstance(pairs, CountPairs):
        control = min(max(round(growth * visitors[0]), 1), added - 1)
        return CountTrial(control, added - control, pairs)
    means, variances = pairs[::2], pairs[1::2]
    control_error, treatment_error = ((variance / growth) ** 0.5 for variance in variances)
    return MeanTrial(max(means), control_error, treatment_error, means, growth / (1 + growth))


class _Today:
    """The posterior as its lift, and a grid of the control's level given each lift."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        arms: list[Arm] = [Counts(*pairs[:2]), Counts(*pairs[2:])]
        if not isinstance(pairs, CountPairs):
            arms = [Measurements(1, mean, variance**0.5) for mean, variance in arms]  # type: ignore[misc]
        self.lift = exact.posterior(prior, pairs).lift
        self._outcome = outcome_of(prior, arms)
        control = Joint(self._outcome, False).level(0)
        self._levels = control.quantile(special.ndtr(_CONTROL_SCORES))

    def look_ahead(self, trial: Trial, decision: Criterion) -> tuple[float, float, float]:
        """The chance to ship after `trial`, E[gain × shipped] and E[gain × not shipped]."""
        outcomes = [trial.control_outcomes(level, _OUTCOMES_A_LEVEL) for level in self._levels]
        possible = np.unique(np.concatenate([values for values, _ in outcomes]))
        boundary = find_boundary(trial, decision, possible)
        chances = [
            hurdles(trial, boundary, level, *outcome)
            for level, outcome in zip(self._levels, outcomes, strict=True)
        ]
        lifts, weights = lift_nodes(self.lift, chances[len(chances) // 2].turns())
        ships = np.zeros(len(lifts))
        for chance, given in zip(chances, self._levels_given(lifts), strict=True):
            likely = given > 0
            ships[likely] += given[likely] * chance(lifts[likely])
        sign = -1 if decision.lower_is_better else 1
        if_shipped, if_not = (
            sign * mean_of(self.lift, lifts, weights, s) for s in (ships, 1 - ships)
        )
        return min(float(weights @ ships), 1.0), if_shipped, if_not

    def _levels_given(self, lifts: Array) -> Array:
        """The chance of each level of the control (rows), given each lift (columns)."""
        outcome = self._outcome
        y0 = outcome.link.axis(self._levels)[:, None].clip(-FAR, FAR)
        y = outcome.shifted(y0, np.log1p(np.maximum(lifts, 1e-15 - 1)))
        log = outcome.log_control_prior(y0) + outcome.log_likelihood(0, y0)
        log = log + outcome.log_treatment_prior(y0, y) + outcome.log_likelihood(1, y)
        log += np.log((np.gradient(y0, axis=0) + 1e-300) / outcome.relative_slope(y))
        # A lift that no level of the grid leaves room for goes to the lowest.
        log[y > FAR - 1] = -np.inf
        log[0] = np.maximum(log[0], -1e300)
        chances: Array = special.softmax(log, axis=0)
        chances[chances < 1e-7] = 0
        chances /= chances.sum(axis=0)
        return chances
