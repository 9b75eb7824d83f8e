"""The normal method: the observed lift is Gaussian around the true one, with a fixed error."""

import math

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.inference.normal import Gaussian
from bettest.lookahead.impact import Impact
from bettest.lookahead.shipping import ShipChance, exact_chance
from bettest.lookahead.trials import MeanTrial
from bettest.values.families import LiftFamily, Normal
from bettest.values.priors import CorrelatedPrior, FlatPrior, Prior
from bettest.values.rules import ChanceRule

_WIDEST = 1e4  # the scale of a lift prior that shrinks nothing


def normal_chance(criterion: Criterion, baseline: float, error: float) -> ShipChance:
    """The chance to ship when the observed lift has this standard error."""
    lift = as_lift_prior(criterion.prior, baseline)
    trial, rule = MeanTrial(1.0, 0.0, error), criterion.rule
    approximate = Criterion(CorrelatedPrior(lift=lift), rule, criterion.lower_is_better, "normal")
    conjugate = isinstance(lift, Normal) and not approximate.ships_without_data(False)
    if not (conjugate and isinstance(rule, ChanceRule)):
        return exact_chance(trial, approximate, 1.0)
    sign = criterion.gain_sign
    precision = lift.sigma**-2 + error**-2
    needed = sign * special.ndtri(rule.level) * math.sqrt(precision) - lift.mu / lift.sigma**2
    threshold = 1 + error**2 * needed
    return ShipChance(trial, 1.0, float(sign < 0), np.array([threshold / error]), np.array([sign]))


def in_closed_form(
    found: Impact, lift: Gaussian, chance: ShipChance, lower_is_better: bool
) -> Impact:
    """Pananos's formulas, which hold when the true lift is Gaussian too."""
    error = float(chance.trial.unstandardise(1.0))
    spread = math.hypot(lift.sd, error)
    lead = (lift.centre - (chance.thresholds * error - 1)) / spread
    # Each tail is taken from its own side, so that a tiny chance keeps its digits.
    tails = np.where(lead > 0, -special.ndtr(-lead), special.ndtr(lead))
    ships = chance.start + chance.weights @ (lead > 0) + chance.weights @ tails
    density = chance.weights @ np.exp(-(lead**2) / 2) / math.sqrt(math.tau)
    shipped = float(lift.centre * ships + lift.sd**2 / spread * density)
    impact = -shipped if lower_is_better else shipped
    return found._replace(expected_impact=impact, ship_probability=float(ships))


def as_lift_prior(prior: Prior, baseline: float) -> LiftFamily:
    """The prior on the lift that shrinks as `prior` does."""
    if isinstance(prior, CorrelatedPrior):
        return prior.lift
    if isinstance(prior, FlatPrior):
        return Normal(0, _WIDEST)
    # A Beta prior on each rate shrinks the lift as that many visitors in an A/A test would.
    visitors = prior.rate.alpha + prior.rate.beta
    return Normal(0, min(math.sqrt(2 * (1 - baseline) / (baseline * visitors)), _WIDEST))
