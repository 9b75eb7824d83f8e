"""Keep running: what more weeks of a test are worth, with today's posterior as the truth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.arms import MAX_VISITORS
from bettest.evidence.likelihood import widened_for_small_arms
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.inference import exact
from bettest.inference.joint import Joint, Rates
from bettest.inference.quadrature import FAR
from bettest.lookahead.boundary import find_boundary
from bettest.lookahead.design import CountTrial, MeanTrial, Trial
from bettest.lookahead.impact import ShipChance, lift_nodes, shipped_mean
from bettest.values.distribution import Array
from bettest.values.errors import positive, whole
from bettest.values.priors import Prior
from bettest.values.rules import MeanRule

_SCORES = np.linspace(-4.8, 4.8, 17)  # the grid of the control's level, in standard deviations
_NEGLIGIBLE = 1e-7  # the chance of a level that is left out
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
    criterion: Criterion,
    pairs: Pairs,
    *,
    visitors: float,
    per_day: float,
    control_share: float,
    weeks: Sequence[float] = (1, 2, 4, 8),
) -> MoreData:
    """Look ahead by the exact method from today's `visitors`, `control_share` in the control."""
    per_day = positive(per_day, "The number of visitors a day")
    criterion = replace(criterion, method="exact")
    today = _Today(criterion.prior, pairs)
    gain, by_mean = (
        criterion.gain(today.lift),
        replace(criterion, rule=MeanRule(), accepted_harm=0.0),
    )
    units = visitors * np.array([control_share, 1 - control_share])
    ships_now, keeps_now = (bool(now[0]) for now in criterion.verdicts(rows_of(pairs, None)))
    impact_now = float(gain.mean()) if ships_now else 0.0
    perfect = float(min(gain.expected_gain(), gain.expected_loss()))

    horizons = []
    for span in weeks:
        added = whole(
            max(round(7 * span * per_day), 2), f"The traffic of {span:g} weeks", 2, MAX_VISITORS
        )
        trial = _continued(pairs, units, added / visitors)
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


def _continued(pairs: Pairs, units: Array, growth: float) -> Trial:
    """The data still to come. They are as noisy as today's, after any adjustment."""
    if isinstance(pairs, CountPairs):
        control, treatment = (max(round(growth * float(effective)), 1) for effective in pairs[1::2])
        return CountTrial(control, treatment, pairs)
    means, widened = np.array([pairs[::2], pairs[1::2]])
    # Today's variances were widened for today's few units, as later ones will be for theirs.
    widening = widened_for_small_arms(means[None], widened[None], units[None])[0] / widened
    control_error, treatment_error = np.sqrt(widened / widening / growth)
    sizes, weight = tuple(units * (1 + growth)), growth / (1 + growth)
    return MeanTrial(max(abs(means)), control_error, treatment_error, sizes, tuple(means), weight)


class _Today:
    """The posterior as its lift, and a grid of the control's level given each lift."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        self.lift = exact.posterior(prior, pairs).lift
        self._control = _ControlGivenLift(prior, pairs)

    def look_ahead(self, trial: Trial, criterion: Criterion) -> tuple[float, float, float]:
        """The chance to ship after `trial`, E[gain × shipped] and E[gain × not shipped]."""
        levels = self._control.levels
        outcomes = [trial.control_outcomes(level, _OUTCOMES_A_LEVEL) for level in levels]
        possible = np.unique(np.concatenate([values for values, _ in outcomes]))
        boundary = find_boundary(trial, criterion, possible)
        chances = [
            ShipChance.of(trial, level, boundary.take(possible.searchsorted(own)), weights)
            for level, (own, weights) in zip(levels, outcomes, strict=True)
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


class _ControlGivenLift:
    """Today's posterior of the control's rate or mean given the lift, on a grid of `levels`."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        self._pairs = pairs
        if isinstance(pairs, CountPairs):
            self._rates = Rates(prior, [pairs[:2], pairs[2:]])
            self.levels = Joint(self._rates).level(0).quantile(special.ndtr(_SCORES))
        else:
            centre = exact.posterior(prior, pairs).control_mean
            levels = centre + pairs.control_variance**0.5 * _SCORES
            # The control's true mean has the sign that was observed.
            self.levels = levels[levels * centre > 0]

    def chances(self, lifts: Array) -> Array:
        """The chance of each level of the control (rows), given each lift (columns)."""
        counted = isinstance(self._pairs, CountPairs)
        log = self._log_of_rates(lifts) if counted else self._log_of_means(lifts)
        chances: Array = special.softmax(log, axis=0)
        chances[chances < _NEGLIGIBLE] = 0
        chances /= chances.sum(axis=0)
        return chances

    def _log_of_means(self, lifts: Array) -> Array:
        control, control_variance, treatment, treatment_variance = self._pairs
        levels = self.levels[:, None]
        misfit = (levels - control) ** 2 / control_variance
        misfit = misfit + (levels + abs(levels) * lifts - treatment) ** 2 / treatment_variance
        return np.asarray(-misfit / 2)

    def _log_of_rates(self, lifts: Array) -> Array:
        """On the log odds of the control's rate (y0) and of the treatment's (y)."""
        rates = self._rates
        y0 = rates.link.axis(self.levels)[:, None].clip(-FAR, FAR)
        y = rates.shifted(y0, np.log1p(np.maximum(lifts, 1e-15 - 1)))
        log: Array = rates.log_control_prior(y0) + rates.log_likelihood(0, y0)
        log = log + rates.log_treatment_prior(y0, y) + rates.log_likelihood(1, y)
        # The widths of the cells, and the change of variable from y to the lift.
        log += np.log((np.gradient(y0, axis=0) + 1e-300) / rates.relative_slope(y))
        # A lift that no level of the grid leaves room for goes to the lowest.
        log[y > FAR - 1] = -np.inf
        log[0] = np.maximum(log[0], -1e300)
        return np.asarray(log)
