"""What running a test for longer is worth, with today's posterior as the truth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bettest.decision.criterion import Criterion
from bettest.evidence.arms import MAX_VISITORS
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.inference import exact
from bettest.lookahead.boundary import find_boundary
from bettest.lookahead.control_level import ControlGivenLift
from bettest.lookahead.impact import lift_nodes, shipped_mean
from bettest.lookahead.shipping import chance_of
from bettest.lookahead.trials import CountTrial, MeanTrial, Trial
from bettest.values.distribution import gain_of
from bettest.values.errors import positive, whole
from bettest.values.priors import Prior
from bettest.values.rules import MeanRule, Rule

_OUTCOMES_A_LEVEL = 600  # of the control, at most, for each of its true levels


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
    """Deciding now, and after each number of weeks."""

    impact_now: float  # the mean gain if the rule ships today, and zero if not
    perfect_information_value: float  # the limit of `information_value`
    horizons: tuple[Horizon, ...]


def value_of_more_data(
    prior: Prior,
    pairs: Pairs,
    *,
    visitors: float,
    per_day: float,
    rule: Rule,
    lower_is_better: bool,
    weeks: Sequence[float] = (1, 2, 4, 8),
) -> MoreData:
    """Look ahead from today's comparison of `visitors` in both arms. The split stays as it is."""
    per_day = positive(per_day, "The number of visitors a day")
    today = _Today(prior, pairs)
    gain = gain_of(today.lift, lower_is_better)
    criterion = Criterion(prior, rule, lower_is_better)
    by_mean = replace(criterion, rule=MeanRule())
    ships_now, keeps_now = (bool(now[0]) for now in criterion.verdicts(rows_of(pairs, None)))
    impact_now = float(gain.mean()) if ships_now else 0.0
    perfect = float(min(gain.expected_gain(), gain.expected_loss()))

    horizons = []
    for span in weeks:
        added = whole(
            max(round(7 * span * per_day), 2), f"The traffic of {span:g} weeks", 2, MAX_VISITORS
        )
        trial = _continued(pairs, added / visitors)
        ships, if_shipped, if_not = today.look_ahead(trial, criterion)
        keeps = min(today.look_ahead(trial, criterion.reversed())[0], 1 - ships)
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


def _continued(pairs: Pairs, growth: float) -> Trial:
    """The data still to come. They are as noisy as today's, after any adjustment."""
    if isinstance(pairs, CountPairs):
        control, treatment = (max(round(growth * effective), 1) for effective in pairs[1::2])
        return CountTrial(control, treatment, pairs)
    means, variances = pairs[::2], pairs[1::2]
    control_error, treatment_error = ((variance / growth) ** 0.5 for variance in variances)
    return MeanTrial(
        max(means, key=abs), control_error, treatment_error, means, growth / (1 + growth)
    )


class _Today:
    """The posterior as its lift, and a grid of the control's level given each lift."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        self.lift = exact.posterior(prior, pairs).lift
        self._control = ControlGivenLift(prior, pairs)

    def look_ahead(self, trial: Trial, criterion: Criterion) -> tuple[float, float, float]:
        """The chance to ship after `trial`, E[gain × shipped] and E[gain × not shipped]."""
        levels = self._control.levels
        outcomes = [trial.control_outcomes(level, _OUTCOMES_A_LEVEL) for level in levels]
        possible = np.unique(np.concatenate([values for values, _ in outcomes]))
        boundary = find_boundary(trial, criterion, possible)
        chances = [
            chance_of(trial, boundary, level, *outcome)
            for level, outcome in zip(levels, outcomes, strict=True)
        ]
        lifts, weights = lift_nodes(self.lift, chances[len(chances) // 2].breaks())
        ships = np.zeros(len(lifts))
        for chance, given in zip(chances, self._control.chances(lifts), strict=True):
            likely = given > 0
            ships[likely] += given[likely] * chance(lifts[likely])
        sign = criterion.gain_sign
        if_shipped, if_not = (
            sign * shipped_mean(self.lift, lifts, weights, share) for share in (ships, 1 - ships)
        )
        return min(float(weights @ ships), 1.0), if_shipped, if_not
