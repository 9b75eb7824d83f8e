"""From statements such as "94% sure that the baseline is between 1% and 4%" to a prior."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bettest.inference.outcomes import lift_given
from bettest.tasks.check.prior_check import PriorCheck, exact_lift
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.errors import BettestError, finite, fraction, one_of
from bettest.values.families import Beta, LiftFamily, Normal, StudentT
from bettest.values.priors import DEFAULT_PRIOR, UNIFORM, CorrelatedPrior

Bounds = tuple[float, float]
_CLOSE_ENOUGH = 1e-4
_LEAST_MASS = 0.05
_NARROWEST_FOR_FLAT = 0.85


def elicit(
    *,
    control_rate: Sequence[float] | None = None,
    lift: Sequence[float] | None = None,
    mass: float = 0.94,
    family: str = "student_t",
    nu: float | None = None,
) -> CorrelatedPrior:
    """The least committed prior that holds `mass` between each pair of bounds.

    Args:
        control_rate: Lower and upper bounds of the baseline. Left out, its prior stays flat.
        lift: Lower and upper bounds of the relative lift. Left out, its scale is 5%.
        mass: How sure you are of each range. For the lift it holds after truncation.
        family: "student_t", whose tails let strong data overrule the prior, or "normal".
        nu: The degrees of freedom of a Student-t lift; 3 unless given.
    """
    mass = fraction(mass, "The mass")
    if mass < _LEAST_MASS:
        raise BettestError(f"A mass of {words.stated(mass)} says next to nothing: try 94%.")
    if one_of(family, "family", ("student_t", "normal")) == "normal" and nu is not None:
        raise BettestError("nu belongs to the student_t family: drop one of the two.")
    if control_rate is None and lift is None:
        raise BettestError(
            "There is nothing to elicit from: give bounds for the control rate, the lift or both."
        )
    rates = None if control_rate is None else _rate_bounds(control_rate)
    lifts = None if lift is None else _lift_bounds(lift)
    standard = Normal(0, 1) if family == "normal" else StudentT(3 if nu is None else nu, 0, 1)

    rate = UNIFORM if rates is None else _fit_rate(rates, mass)
    prior = CorrelatedPrior(rate, replace(standard, sigma=DEFAULT_PRIOR.lift.sigma))
    return prior if lifts is None else _fit_lift(prior, standard, lifts, mass)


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


def _lift_bounds(values: Any) -> Bounds:
    lower, upper = _bounds(values, "lift")
    if lower <= -1:
        raise BettestError(
            f"A lift cannot be {words.stated(lower)}: the lower bound must be above -100%. "
            f"Did you mean {lower / 100:g} ({lower:g}%)?"
        )
    return lower, upper


def _maxent(name: str, bounds: Bounds, mass: float, **fixed: float) -> Any:
    import matplotlib

    # PreliZ restyles matplotlib on import, and warns of misses that are mended here.
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import preliz

        distribution = getattr(preliz, name)(**fixed)
        preliz.maxent(distribution, *bounds, mass, plot=False)
    return distribution


def _fit_rate(bounds: Bounds, mass: float) -> Beta:
    lower, upper = bounds
    fitted = _maxent("Beta", bounds, mass)
    weight = float(fitted.alpha + fitted.beta)
    mean = float(fitted.alpha) / weight
    if not lower < mean < upper and mass >= 0.5:
        mean = (lower + upper) / 2

    def widened(factor: float) -> Beta:
        total = weight / factor**2
        return Beta(_rounded(mean * total), _rounded((1 - mean) * total))

    def held(factor: float) -> float:
        return float(np.diff(widened(factor).cdf(bounds))[0])

    return widened(_calibrate(held, mass, "control rate", bounds))


def _fit_lift(
    prior: CorrelatedPrior, standard: LiftFamily, bounds: Bounds, mass: float
) -> CorrelatedPrior:
    # The search is run between -1 and 1, where it is reliable, and then moved and scaled.
    fixed = {"nu": standard.nu} if isinstance(standard, StudentT) else {}
    fitted = _maxent(type(standard).__name__, (-1, 1), mass, **fixed)
    lower, upper = bounds
    middle, sigma = float(f"{(lower + upper) / 2:.12g}"), float(fitted.sigma) * (upper - lower) / 2

    def widened(factor: float) -> CorrelatedPrior:
        return replace(prior, lift=replace(standard, mu=middle, sigma=_rounded(sigma * factor)))

    def held(factor: float) -> float:
        return float(exact_lift(widened(factor), None).prob_within(lower, upper))

    def held_with_no_ceiling(factor: float) -> float:
        return float(lift_given(widened(factor), None).prob_within(lower, upper))

    # Making up for lifts that the ceiling forbids must not squeeze the prior to a point. A flat
    # control prior reaches baselines near 100% that nobody stated, so those may go unmended.
    if prior.control_rate == UNIFORM and held(_NARROWEST_FOR_FLAT) < mass:
        return widened(_calibrate(held_with_no_ceiling, mass, "lift", bounds))
    return widened(_calibrate(held, mass, "lift", bounds, halvings=1))


def _calibrate(
    held: Callable[[float], float], mass: float, name: str, bounds: Bounds, halvings: int = 12
) -> float:
    """The factor on a fit's spread at which it really holds `mass` between the bounds."""
    from scipy.optimize import brentq

    excess = held(1) - mass
    if abs(excess) < _CLOSE_ENOUGH * min(1, 10 * (1 - mass)):
        return 1
    step = 2.0 if excess > 0 else 0.5
    for power in range(1, 1 + (12 if excess > 0 else halvings)):
        try:
            reached = held(step**power)
        except BettestError:
            break
        if (reached - mass) * excess <= 0:
            found = brentq(lambda x: held(step**x) - mass, power - 1, power, xtol=1e-7)
            return math.pow(step, found)
    raise BettestError(
        f"No prior puts {words.stated(mass)} of the {name} between {words.stated(bounds[0])} and "
        f"{words.stated(bounds[1])}, since a rate must stay between 0% and 100%: the best fit "
        f"puts {words.chance(mass + excess)} there. Change the bounds or the mass, or count the "
        "rarer outcome."
    )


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
        return self.check.prior.to_dict()
