"""From statements such as "94% sure that the baseline is between 1% and 4%" to a prior.

The Beta of greatest entropy that holds a stated mass between two rates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import special

from bettest.decision.criterion import lift_before_data
from bettest.tasks.check.prior_check import PriorCheck
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Numbers
from bettest.values.errors import BettestError, finite, fraction, one_of
from bettest.values.priors import (
    DEFAULT_PRIOR,
    UNIFORM,
    Beta,
    CorrelatedPrior,
    FamilyName,
    LiftFamily,
    Normal,
    StudentT,
)

# A Beta's weight is alpha + beta. These are tried in turn, from U-shaped to nearly a point.
_LOG_WEIGHTS = np.linspace(np.log(1e-3), np.log(1e16), 100)
_TRIAL_MEANS = 33
_IMPOSSIBLE = 1e6  # more negative entropy than any Beta has


def maxent_beta(lower: float, upper: float, mass: float) -> tuple[float, float] | None:
    """Its alpha and beta, among Betas whose mean is between the bounds; `None` if there is none.

    At each mean one weight holds the mass, which leaves a search over the mean alone.
    """
    from scipy.optimize import brentq, minimize_scalar

    def parameters(position: float) -> tuple[float, float] | None:
        mean = lower + position * (upper - lower)

        def excess(log_weight: Numbers) -> Numbers:
            alpha, beta = mean * np.exp(log_weight), (1 - mean) * np.exp(log_weight)
            return special.betainc(alpha, beta, upper) - special.betainc(alpha, beta, lower) - mass

        # Where a bound is 0 or 1, a U shape holds the mass too. The last crossing is the hump.
        short = np.flatnonzero(excess(_LOG_WEIGHTS) < 0)
        if not short.size or short[-1] == len(_LOG_WEIGHTS) - 1:
            return None
        weight = np.exp(brentq(excess, *_LOG_WEIGHTS[short[-1] : short[-1] + 2]))
        return mean * weight, (1 - mean) * weight

    def negative_entropy(position: float) -> float:
        found = parameters(position)
        return _IMPOSSIBLE if found is None else -_entropy(*found)

    step = 1 / (_TRIAL_MEANS + 1)
    best = min(step * np.arange(1, _TRIAL_MEANS + 1), key=negative_entropy)
    near = minimize_scalar(negative_entropy, bounds=(best - step, best + step), method="bounded")
    return parameters(near.x) or parameters(best)


def _entropy(alpha: float, beta: float) -> float:
    both = special.digamma(alpha + beta)
    tilts = sum((shape - 1) * (both - special.digamma(shape)) for shape in (alpha, beta))
    return float(special.betaln(alpha, beta) + tilts)


Bounds = tuple[float, float]
_CLOSE_ENOUGH = 1e-4
_LEAST_MASS = 0.05
# How far a lift's scale may be changed to make up for truncation. Under a flat control prior it
# is changed less, since the baselines near 100% that truncate it are ones that nobody stated.
_NARROWEST, _WIDEST = 0.5, 4096
_NARROWEST_FOR_FLAT, _WIDEST_FOR_FLAT = 0.85, 2


def elicit(
    *,
    control_rate: Sequence[float] | None = None,
    lift: Sequence[float] | None = None,
    mass: float = 0.94,
    family: FamilyName = "student_t",
    nu: float | None = None,
) -> CorrelatedPrior:
    """Make the least committed prior that holds `mass` between each pair of bounds.

    Args:
        control_rate: Lower and upper bounds of the baseline. Left out, its prior stays flat.
        lift: Lower and upper bounds of the relative lift. Left out, its scale is 5%.
        mass: How sure you are of each range. For the lift it holds after truncation.
        family: "student_t", whose tails let strong data overrule the prior, or "normal".
        nu: The degrees of freedom of a Student-t lift; 3 unless given.

    Returns:
        The prior. Put it to the Bet Test with `check`: a range of lifts that is all gains fails.

    Examples:
        >>> import bettest as bt
        >>> prior = bt.elicit(control_rate=(0.01, 0.04), lift=(-0.1, 0.1))
        >>> round(prior.control_rate.mean(), 3), round(prior.lift.sigma, 3)
        (0.024, 0.034)
    """
    standard = unit_lift(mass, family, nu)
    if control_rate is None and lift is None:
        raise BettestError(
            "There is nothing to elicit from: give bounds for the control rate, the lift or both."
        )
    rate = control_prior(control_rate, mass)
    if lift is None:
        return CorrelatedPrior(rate, replace(standard, sigma=DEFAULT_PRIOR.lift.sigma))
    return _fit_lift(rate, standard, lift_bounds(lift), mass)


def unit_lift(mass: float, family: FamilyName, nu: float | None) -> LiftFamily:
    """The member of the family that holds `mass` within ±1."""
    if fraction(mass, "The mass") < _LEAST_MASS:
        raise BettestError(f"A mass of {words.stated(mass)} says next to nothing: try 94%.")
    if one_of(family, "family", get_args(FamilyName)) == "normal" and nu is not None:
        raise BettestError("nu belongs to the student_t family: drop one of the two.")
    standard = Normal(0, 1) if family == "normal" else StudentT(3 if nu is None else nu, 0, 1)
    return replace(standard, sigma=1 / standard.quantile((1 + mass) / 2))


def lift_around(unit: LiftFamily, centre: float, reach: float) -> LiftFamily:
    """The lift that holds the mass of `unit` within `reach` of `centre`, before any truncation."""
    return replace(unit, mu=float(f"{centre:.12g}"), sigma=_rounded(unit.sigma * reach))


def control_prior(bounds: Sequence[float] | None, mass: float) -> Beta:
    """The least committed prior with `mass` between the bounds, or with none the flat one."""
    if bounds is None:
        return UNIFORM
    lower, upper = _rate_bounds(bounds)
    if (fitted := maxent_beta(lower, upper, mass)) is None:
        raise BettestError(
            f"No prior puts {words.stated(mass)} of the control rate between {words.stated(lower)} "
            f"and {words.stated(upper)} and has its mean there: change the bounds or the mass."
        )
    return Beta(*map(_rounded, fitted))


def _bounds(values: Any, name: str) -> Bounds:
    if np.shape(values) != (2,):
        raise BettestError(f"The {name} takes a lower and an upper bound, not {values!r}.")
    lower, upper = (finite(value, f"A bound of the {name}") for value in values)
    if lower >= upper:
        raise BettestError(
            f"The bounds of the {name}, {words.stated(lower)} and {words.stated(upper)}, are in "
            "the wrong order or equal: the lower one comes first."
        )
    return lower, upper


def _rate_bounds(values: Any) -> Bounds:
    bounds = _bounds(values, "control rate")
    # A range may touch one end, as "below 4%" does, but not both.
    for bound in bounds:
        if bound not in (0, 1) or bounds == (0, 1):
            fraction(bound, "A bound of the control rate")
    return bounds


def lift_bounds(values: Any) -> Bounds:
    """A stated range of lifts. One prior serves rates and means, so it must suit a rate."""
    lower, upper = _bounds(values, "lift")
    if lower <= -1:
        raise BettestError(
            f"The lower bound of the lift must be above -100%, not {words.stated(lower)}, since "
            f"the prior is fitted for a rate, which cannot fall below zero. Did you mean "
            f"{lower / 100:g} ({lower:g}%)? A mean can fall further: for one, write the lift's "
            "prior yourself, as StudentT(3, mu, sigma) in Python or in a prior file."
        )
    return lower, upper


def _fit_lift(rate: Beta, unit: LiftFamily, bounds: Bounds, mass: float) -> CorrelatedPrior:
    """Centre the lift in its range, and scale it to hold the mass there after truncation."""
    lower, upper = bounds

    def widened(factor: float) -> CorrelatedPrior:
        lift = lift_around(unit, (lower + upper) / 2, factor * (upper - lower) / 2)
        return CorrelatedPrior(rate, lift)

    def held(factor: float) -> float:
        return float(lift_before_data(widened(factor), True).prob_within(lower, upper))

    def held_at_a_low_baseline(factor: float) -> float:
        at_floor, at_lower, at_upper = widened(factor).lift.cdf([-1, lower, upper])
        return float((at_upper - at_lower) / (1 - at_floor))

    if rate == UNIFORM and not held(_WIDEST_FOR_FLAT) <= mass <= held(_NARROWEST_FOR_FLAT):
        return widened(_factor_for(held_at_a_low_baseline, mass, bounds))
    return widened(_factor_for(held, mass, bounds))


def _factor_for(held: Callable[[float], float], mass: float, bounds: Bounds) -> float:
    """The factor on the lift's scale at which it really holds `mass` between the bounds."""
    from scipy.optimize import brentq

    excess = held(1) - mass
    if abs(excess) < _CLOSE_ENOUGH * min(1, 10 * (1 - mass)):
        return 1
    factor = 2.0 if excess > 0 else _NARROWEST
    while excess > 0 and factor < _WIDEST and held(factor) > mass:
        factor *= 2
    if (held(factor) - mass) * excess > 0:
        raise BettestError(
            f"No prior puts {words.stated(mass)} of the lift between {words.stated(bounds[0])} and "
            f"{words.stated(bounds[1])}, since a rate must stay between 0% and 100%: the best fit "
            f"puts {words.chance(mass + excess)} there. Change the bounds or the mass, or count "
            "the rarer outcome."
        )
    return float(brentq(lambda trial: held(trial) - mass, 1, factor, rtol=1e-7))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


class Statement(NamedTuple):
    """One range that was elicited, with the mass that the prior really holds in it."""

    name: str
    lower: float
    upper: float
    held: float


@dataclass(frozen=True, repr=False, eq=False)
class Elicitation(Result):
    """What `bettest elicit` shows: the prior that it made, and its Bet Test."""

    topic = "check"

    prior: CorrelatedPrior
    check: PriorCheck
    control_rate: Bounds | None
    lift: Bounds | None
    mass: float

    @property
    def statements(self) -> list[Statement]:
        ranges = {
            "control rate": (self.control_rate, self.check.rates["control"]),
            "lift": (self.lift, self.check.lift),
        }
        return [
            Statement(name, *bounds, distribution.prob_within(*bounds))
            for name, (bounds, distribution) in ranges.items()
            if bounds is not None
        ]

    def _rows(self) -> list[dict[str, Any]]:
        return [statement._asdict() for statement in self.statements]

    def _fields(self) -> dict[str, Any]:
        return self.prior.to_dict()
