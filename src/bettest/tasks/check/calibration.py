"""`calibrate`: the scale at which a model's prior meets a belief about the lift."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bettest.decision.bets import Belief, as_belief
from bettest.models.variables import ImpossibleDraws, Names, NotRates
from bettest.tasks.check.prior_check import (
    PriorCheck,
    as_names,
    check_model,
    fixed_seed,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.errors import BettestError, RandomSeed, positive

if TYPE_CHECKING:
    from pymc import Model

# A belief with no mass is met by any narrow enough prior. The answer is then the widest that
# passes by this many Monte Carlo errors, so that it passes under other seeds too.
_ERRORS_TO_SPARE = 5
# The search starts here, near the scale of a prior on a log-odds or on a relative lift.
_USUAL_SCALE = 0.1
# What a scale counts as if its draws overflow or its parameters are out of range.
_FAR_TOO_WIDE = 1000.0
_SEARCH_DRAWS = 2_000
_DIGITS = 3
# In the logarithm of the scale: finer than the digits that are kept.
_TOLERANCE = 1e-3


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """What `calibrate` returns: the number to type, and the check of the model built with it.

    Attributes:
        scale: The argument of `build` that meets the belief, to three digits.
        check: The Bet Test of `build(scale)`, which it passes.

    Examples:
        >>> import bettest as bt
        >>> import pymc as pm
        >>> def build(scale):
        ...     with pm.Model() as model:
        ...         pm.Laplace("lift", 0, scale)
        ...     return model
        >>> bt.calibrate(build, bt.Belief(within=0.1, mass=0.8), lift="lift").check.passed
        True
    """

    topic = "check"

    scale: float
    check: PriorCheck

    def _rows(self) -> list[dict[str, Any]]:
        return [{"scale": self.scale, **self.check.overview()}]

    def _fields(self) -> dict[str, Any]:
        return {"scale": self.scale, **self.check.to_dict()}


def calibrate(
    build: Callable[[float], "Model"],
    belief: Belief | None = None,
    *,
    bounds: tuple[float, float] = (1e-6, 1e6),
    draws: int | None = None,
    random_seed: RandomSeed = 0,
    **names: Unpack[Names],
) -> Calibration:
    """Find the scale at which your model's prior meets a belief about the lift.

    Args:
        build: A function from a positive number to a `pm.Model`. The number is usually the
            standard deviation of the effect's prior, but may be any that widens or narrows it.
        belief: What the lift must meet. With a `mass`, that share of lifts will be within its
            range. With none, the answer is the widest prior that safely passes. A vector of
            lifts is calibrated by its widest.
        bounds: The least and the greatest scale to try.
        draws: The prior draws at each scale, as in `check`.
        random_seed: Seeds the draws, which are the same at every scale and on every run.
        **names: Where the model keeps its lift, as in `check`.

    Returns:
        The scale, and the check of the model built with it.

    Raises:
        BettestError: If no scale passes the Bet Test.

    Examples:
        >>> import bettest as bt
        >>> import pymc as pm
        >>> def build(scale):
        ...     with pm.Model() as model:
        ...         pm.Normal("lift", 0, scale)
        ...     return model
        >>> round(bt.calibrate(build, bt.Belief(within=0.1, mass=0.8), lift="lift").scale, 2)
        0.08
    """
    from scipy.optimize import brentq

    from bettest.models.prior_draws import ModelPrior

    held_to, seed = as_belief(belief), fixed_seed(random_seed)
    if not callable(build):
        raise BettestError("calibrate takes a function from a scale to a pm.Model, not a model.")
    # Rates are held between 0 and 1 only at the answer, so that the search stays smooth.
    while_searching = as_names(names) | Names(kind="continuous")
    refusals: list[ImpossibleDraws] = []

    @cache
    def excess(scale: float, count: int | None) -> float:
        """The log of the lift's size over the believed size: nearly a line, so quick to solve."""
        try:
            prior = ModelPrior(build(scale), while_searching, draws, seed)
            sampled = prior.sample(count, f"Trying a scale of {scale:g}")
        except ImpossibleDraws as error:
            refusals.append(error)
            return _FAR_TOO_WIDE
        mass = held_to.mass or 0.5 + _ERRORS_TO_SPARE * 0.5 / math.sqrt(prior.count)
        size = np.quantile(np.abs(sampled.lifts), min(mass, 1), axis=(1, 2)).max()
        return math.log(max(size, 1e-300) / held_to.within)

    def solve(bias: float) -> float:
        """The scale at which the first few draws meet the belief, once their bias is taken off."""

        def rough(log_scale: float) -> float:
            return excess(_rounded_scale(log_scale), _SEARCH_DRAWS) - bias

        decades = _decades(bounds)
        if (bracket := _bracket(rough, decades)) is None:
            usable = {scale: rough(scale) for scale in decades if rough(scale) < _FAR_TOO_WIDE / 2}
            raise _out_of_reach(usable, held_to) if usable else refusals[0]
        return _rounded_scale(brentq(rough, *bracket, xtol=_TOLERANCE))

    # Every scale uses the same random streams, so the few draws err alike at neighbouring scales,
    # and one full sample measures by how much.
    scale = solve(bias=0)
    if excess(scale, None) != _FAR_TOO_WIDE:
        scale = solve(bias=excess(scale, _SEARCH_DRAWS) - excess(scale, None))
    no_scale = f"No scale will do. The size of the lift meets the belief at {scale:g}, but there"
    try:
        found = check_model(ModelPrior(build(scale), names, draws, seed), held_to, None, seed)
    except NotRates:
        raise  # the names are at fault, and not the scale
    except ImpossibleDraws as error:
        raise BettestError(f"{no_scale} {error}") from error
    if not found.passed:
        which = "the model" if found.coordinate is None else words.quoted(found.coordinate)
        raise BettestError(f"{no_scale} {which} fails the Bet Test. {found.bet_test.reason}")
    return Calibration(scale, found)


def _rounded_scale(log_scale: float) -> float:
    """Only scales that could be the answer are tried, so the search's last steps cost nothing."""
    return float(f"{math.exp(log_scale):.{_DIGITS}g}")


def _decades(bounds: tuple[float, float]) -> list[float]:
    """The logarithms of scales at most ten times apart, from one bound to the other."""
    if np.shape(bounds) != (2,):
        raise BettestError(f"bounds takes the least and the greatest scale, not {bounds!r}.")
    least, greatest = sorted(math.log(positive(end, "A bound of the scale")) for end in bounds)
    steps = math.ceil(round((greatest - least) / math.log(10), 6))
    decades: list[float] = np.linspace(least, greatest, steps + 1).tolist()
    return decades


def _bracket(excess: Callable[[float], float], decades: list[float]) -> tuple[float, float] | None:
    """Two neighbouring scales, one too wide and one too narrow, sought outwards from the usual."""
    start = min(decades, key=lambda log_scale: abs(log_scale - math.log(_USUAL_SCALE)))
    steps = sorted(pairwise(decades), key=lambda step: abs(sum(step) / 2 - start))
    return next((step for step in steps if excess(step[0]) * excess(step[1]) <= 0), None)


def _out_of_reach(tried: dict[float, float], belief: Belief) -> BettestError:
    """Why no scale will do, from the excess at each scale that was tried."""
    smallest, largest = (belief.within * math.exp(end(tried.values())) for end in (min, max))
    share = words.stated(belief.mass) if belief.mass else "half"
    scales = f"from {math.exp(min(tried)):.3g} to {math.exp(max(tried)):.3g}"
    if math.isclose(smallest, largest):
        return BettestError(
            f"No scale will do: {scales} it changes nothing, and {share} of lifts stay within "
            f"±{words.percent(largest)}. Make build use its argument in the prior of the effect."
        )
    nearest, than = (smallest, "narrower") if smallest > belief.within else (largest, "wider")
    return BettestError(
        f"No scale will do: {scales}, the range that holds {share} of lifts gets no {than} than "
        f"±{words.percent(nearest, against=[belief.within])}, and the belief is "
        f"±{words.stated(belief.within)}. Something that the scale does not touch holds it there: "
        "`check` names what drives the lift."
    )
