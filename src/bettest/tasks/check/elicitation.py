"""`elicit`: from statements such as "94% sure that the baseline is between 1% and 4%" to a prior.

PreliZ's `maxent` makes each fit. This module scales the problems for it, checks its answers, and
allows for the truncation of a rate's lift.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
from scipy import special

from bettest.decision.criterion import lift_before_data
from bettest.tasks.check.prior_check import PriorCheck
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array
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

if TYPE_CHECKING:
    from preliz.distributions.distributions import Continuous

Bounds = tuple[float, float]

_LEAST_MASS = 0.05
_NARROWEST_RATES = 1e-12  # far narrower than any Beta that a prior may have
_MOST_DEGREES = 1e5  # past this, PreliZ's Student-t has a wrong cdf
_NEGLIGIBLE_TRUNCATION = 1e-4  # of the mass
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
    if control_rate is None and lift is None:
        raise BettestError(
            "There is nothing to elicit from: give bounds for the control rate, the lift or both."
        )
    unit, rate = unit_lift(mass, family, nu), control_prior(control_rate, mass)
    if lift is None:
        return CorrelatedPrior(rate, replace(unit, sigma=DEFAULT_PRIOR.lift.sigma))
    return _allowing_for_truncation(rate, unit, lift_bounds(lift), mass)


def unit_lift(mass: float, family: FamilyName, nu: float | None) -> LiftFamily:
    """The member of the family with the greatest entropy that holds `mass` within ±1."""
    if fraction(mass, "The mass") < _LEAST_MASS:
        raise BettestError(f"A mass of {words.stated(mass)} says next to nothing: try 94%.")
    if one_of(family, "family", get_args(FamilyName)) == "normal" and nu is not None:
        raise BettestError("nu belongs to the student_t family: drop one of the two.")
    standard = Normal(0, 1) if family == "normal" else StudentT(3 if nu is None else nu, 0, 1)
    # Very heavy tails need a tiny scale, which the optimiser only resolves in larger units.
    for reach in (1, 1e3, 1e6):
        if isinstance(standard, StudentT):
            unfitted = _preliz().StudentT(nu=min(standard.nu, _MOST_DEGREES), mu=0.0)
        else:
            unfitted = _preliz().Normal(mu=0.0)
        scale = _maxent(unfitted, (-reach, reach), mass).sigma / reach
        if _is_close(2 * float(standard.cdf(1 / scale)) - 1, mass):
            return replace(standard, sigma=scale)
    raise _no_fit(mass, "the lift in its range")


def lift_around(unit: LiftFamily, centre: float, reach: float) -> LiftFamily:
    """The lift that holds the mass of `unit` within `reach` of `centre`, before any truncation."""
    return replace(unit, mu=float(f"{centre:.12g}"), sigma=_rounded(unit.sigma * reach))


def control_prior(bounds: Sequence[float] | None, mass: float) -> Beta:
    """The Beta of greatest entropy with `mass` between the bounds, or with none the flat one."""
    if bounds is None:
        return UNIFORM
    lower, upper = _rate_bounds(bounds)
    if lower + upper > 1:
        fits = [fit[::-1] for fit in _beta_fits((1 - upper, 1 - lower), mass)]
    else:
        fits = list(_beta_fits((lower, upper), mass))
    if not fits:
        stated = f"{words.stated(lower)} and {words.stated(upper)}"
        raise _no_fit(mass, f"the control rate between {stated}")
    return Beta(*map(_rounded, max(fits, key=lambda fit: _preliz().Beta(*fit).entropy())))


def _beta_fits(bounds: Bounds, mass: float) -> Iterator[Array]:
    """Candidates for (alpha, beta) that hold the mass, in a range that is mostly below a half.

    Where the two run to thousands, `maxent` of a Beta stops short of the greatest entropy with no
    warning. So its fit competes with one that suits a rare outcome, and one for a narrow range.
    """
    direct = _maxent(_preliz().Beta(), bounds, mass)
    # For a rare outcome, -log(1 - rate) is very nearly Gamma(alpha, beta + (alpha - 1) / 2).
    lower, upper = -np.log1p(np.negative(bounds))
    gamma = _maxent(_preliz().Gamma(), (lower / (upper - lower), upper / (upper - lower)), mass)
    rare = np.array([gamma.alpha, gamma.beta / (upper - lower) - (gamma.alpha - 1) / 2])
    middle = sum(bounds) / 2
    centred = rare.sum() * np.array([middle, 1 - middle])
    for shapes in (np.array([direct.alpha, direct.beta]), rare, centred):
        if (mended := _concentrated(shapes, bounds, mass)) is not None:
            yield mended


def _concentrated(shapes: Array, bounds: Bounds, mass: float) -> Array | None:
    """The Beta of the same mean that holds the mass exactly, if these shapes are near to one."""
    from scipy.optimize import brentq

    def held(factor: float) -> float:
        return float(np.ptp(special.betainc(*(factor * shapes), bounds)))

    if _is_close(held(1), mass):
        return shapes
    if not held(0.1) < mass < held(10):
        return None
    return shapes * float(brentq(lambda factor: held(factor) - mass, 0.1, 10))


@cache
def _preliz() -> ModuleType:
    """PreliZ, whose import takes seconds and would change how matplotlib saves figures."""
    import matplotlib

    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        return import_module("preliz")


def _maxent(unfitted: "Continuous", bounds: Bounds, mass: float) -> "Continuous":
    """PreliZ's fit, with no plot and no warning: callers check the mass that it holds."""
    with warnings.catch_warnings(action="ignore"):
        return _preliz().maxent(unfitted, *map(float, bounds), mass, plot=False)


def _is_close(held: float, mass: float) -> bool:
    """Whether a prior holds the stated mass, more strictly where little is left outside."""
    return abs(held - mass) < min(1e-5, (1 - mass) / 1000)


def _no_fit(mass: float, where: str) -> BettestError:
    return BettestError(
        f"PreliZ found no prior that puts {words.stated(mass)} of {where}: change the bounds or "
        "the mass."
    )


def _bounds(values: Sequence[float], name: str) -> Bounds:
    if np.shape(values) != (2,):
        raise BettestError(f"The {name} takes a lower and an upper bound, not {values!r}.")
    lower, upper = (finite(value, f"A bound of the {name}") for value in values)
    if lower >= upper:
        raise BettestError(
            f"The bounds of the {name}, {words.stated(lower)} and {words.stated(upper)}, are in "
            "the wrong order or equal: the lower one comes first."
        )
    return lower, upper


def _rate_bounds(values: Sequence[float]) -> Bounds:
    bounds = _bounds(values, "control rate")
    # A range may touch one end, as "below 4%" does, but not both.
    for bound in bounds:
        if bound not in (0, 1) or bounds == (0, 1):
            fraction(bound, "A bound of the control rate")
    if bounds[1] - bounds[0] < _NARROWEST_RATES:
        raise BettestError(f"The bounds of the control rate, {bounds}, are too close: widen them.")
    return bounds


def lift_bounds(values: Sequence[float]) -> Bounds:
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


def _allowing_for_truncation(
    rate: Beta, unit: LiftFamily, bounds: Bounds, mass: float
) -> CorrelatedPrior:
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
    if abs(excess) < _NEGLIGIBLE_TRUNCATION * min(1, 10 * (1 - mass)):
        return 1
    factor = 2.0 if excess > 0 else _NARROWEST
    while excess > 0 and factor < _WIDEST and held(factor) > mass:
        factor *= 2
    if (held(factor) - mass) * excess > 0:
        raise BettestError(
            f"No prior puts {words.stated(mass)} of the lift between {words.stated(bounds[0])} and "
            f"{words.stated(bounds[1])}, since a rate must stay between 0% and 100%: the best fit "
            f"puts {words.chance(mass + excess, [mass])} there. Change the bounds or the mass, or "
            "count the rarer outcome."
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
            Statement(name, *bounds, float(distribution.prob_within(*bounds)))
            for name, (bounds, distribution) in ranges.items()
            if bounds is not None
        ]

    def _rows(self) -> list[dict[str, Any]]:
        return [statement._asdict() for statement in self.statements]

    def _fields(self) -> dict[str, Any]:
        return self.prior.to_dict()
