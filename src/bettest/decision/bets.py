"""The Bet Test: a distribution of the lift as bets, and against what the user believes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision.criterion import Criterion
from bettest.inference.draws import Draws
from bettest.values import words
from bettest.values.distribution import Array, Distribution, Shifted
from bettest.values.errors import BettestError, finite, fraction, option, positive
from bettest.values.priors import CorrelatedPrior, Prior

# How far the prior's range for a stated mass may be from the believed one, as a multiple of it.
# Too wide a prior lets noise through, so it gets less slack than too narrow a one.
_WIDEST, _NARROWEST = 1.1, 0.5
# The cdf here is the chance of a loss, even where a model puts some of its mass on exactly zero.
_JUST_BELOW_ZERO = -1e-300


@dataclass(frozen=True)
class Belief:
    """A belief about true lifts, which the Bet Test holds a prior to.

    Args:
        within: A size of lift, up or down: 0.1 is ±10%.
        mass: The share of true lifts that you believe to be within that size. Left out, the
            belief is only that over half of them are.
        sure_of_sign: The most that a prior may be sure of a win, or of a loss, before any data.
            Raise it if you really do know which way the change will go; 1 allows any lean.

    Examples:
        >>> import bettest as bt
        >>> print(bt.Belief(within=0.05, mass=0.8))
        80% of true lifts are within ±5%
        >>> optimist = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0.04, 0.03))
        >>> bt.check(optimist).passed
        False
        >>> bt.check(optimist, belief=bt.Belief(sure_of_sign=0.95)).passed
        True
    """

    within: float = 0.1
    mass: float | None = None
    sure_of_sign: float = 0.8

    def __post_init__(self) -> None:
        object.__setattr__(self, "within", positive(self.within, "The belief's range"))
        if self.mass is not None:
            object.__setattr__(self, "mass", fraction(self.mass, "The belief's mass"))
        sure = finite(self.sure_of_sign, option("sure_of_sign"))
        if not 0.5 < sure <= 1:
            raise BettestError(
                f"{option('sure_of_sign')} must be above 50% and at most 100%, not "
                f"{words.stated(sure)}: of a win and a loss, one always has at least even odds."
            )
        object.__setattr__(self, "sure_of_sign", sure)

    def __str__(self) -> str:
        how_many = "over half" if self.mass is None else words.stated(self.mass)
        return f"{how_many} of true lifts are within ±{words.stated(self.within)}"


def as_belief(value: Belief | None) -> Belief:
    """Take a belief, or `None` for the default one."""
    if not isinstance(value, Belief | None):
        raise BettestError(f"The belief must be a bettest.Belief(within, mass), not {value!r}.")
    return value or Belief()


class Bet(NamedTuple):
    """One wager that follows from a distribution of the lift."""

    statement: str
    probability: float
    lift: float  # the threshold that the statement names


Misfit = Literal["too wide", "much too narrow", "too sure of the sign"]


class BetTest(NamedTuple):
    """Whether a prior fits a belief, and why."""

    passed: bool
    probability: float  # the prior's, that a lift is within the believed range
    odds: str
    reason: str
    prob_positive: float
    prob_negative: float
    faults: tuple[Misfit, ...]


def share_beyond(lift: Distribution, thresholds: ArrayLike) -> Array:
    """P(|lift| >= threshold)."""
    sizes = np.asarray(thresholds, dtype=float)
    if not (sizes >= 0).all():
        raise BettestError(f"Thresholds are sizes of lifts, from zero up, not {sizes}.")
    return 1 - lift.prob_within(-sizes, sizes)


def size_within(lift: Distribution, mass: float) -> float:
    """The t for which P(|lift| < t) is `mass`."""
    high = np.abs(lift.quantile([(1 - mass) / 2, (1 + mass) / 2])).max()
    if high == 0:
        return 0.0
    # A cdf costs about as much at 65 points as at one, so four grids beat a root finder.
    low = high * 1e-12
    for _ in range(4):
        sizes = np.geomspace(low, high, 65)
        held = lift.prob_within(-sizes, sizes)
        step = np.clip(held.searchsorted(mass), 1, 64)
        low, high = sizes[step - 1], sizes[step]
    return float(np.interp(mass, held, sizes))


def slack(lift: Distribution, belief: Belief) -> dict[Misfit, float]:
    """The probability that a prior has to spare against each fault: negative if it has it."""

    def held(multiple: float) -> float:
        return float(lift.prob_within(-multiple * belief.within, multiple * belief.within))

    spare: dict[Misfit, float]
    if belief.mass is None:
        spare = {"too wide": held(1) - 0.5}
    else:
        spare = {
            "too wide": held(_WIDEST) - belief.mass,
            "much too narrow": belief.mass - held(_NARROWEST),
        }
    return spare | {"too sure of the sign": belief.sure_of_sign - min(max(_sign_chances(lift)), 1)}


def is_off_centre(lift: Distribution, belief: Belief) -> bool:
    """Whether lifts are too large only because of their centre, and not of the spread around it."""
    centred = Shifted(lift, -float(lift.median()))
    return slack(lift, belief)["too wide"] < 0 <= slack(centred, belief)["too wide"]


def remedy(lift: Distribution, belief: Belief, test: BetTest) -> str:
    """What to change, and which way, in a prior that fails."""
    leans, is_far = "too sure of the sign" in test.faults, is_off_centre(lift, belief)
    changes = [f"move its centre, {words.lift(float(lift.median()))}, towards zero"] * (
        leans or is_far
    )
    if "much too narrow" in test.faults or ("too wide" in test.faults and not is_far):
        how = "narrow" if "too wide" in test.faults else "widen"
        share = words.stated(belief.mass) if belief.mass else "over half"
        changes.append(f"{how} it until {share} of lifts are within ±{words.stated(belief.within)}")
    return f"To pass, {', and '.join(changes)}."


def bet_test(lift: Distribution, belief: Belief, prior: Prior | None = None) -> BetTest:
    """Hold a prior's lift to a belief about its size and its sign.

    The `prior` that the lift comes from, if it is a built-in one, helps to explain a lean.
    """
    held = float(lift.prob_within(-belief.within, belief.within))
    mass = belief.mass or 0.5
    size = size_within(lift, mass)
    faults = tuple(fault for fault, spare in slack(lift, belief).items() if spare < 0)
    rises, falls = _sign_chances(lift)

    odds = words.odds(held)
    leans = "too sure of the sign" in faults
    size_faults = faults[:-1] if leans else faults
    outcome = f"it is {faults[0]}" if size_faults else "its size fits" if leans else "it fits"
    if "too wide" in faults and is_off_centre(lift, belief):
        outcome = "it is centred too far from zero"
    limits = [belief.within * multiple for multiple in (1, _WIDEST, _NARROWEST)]
    reason = (
        f"The test is against the belief that {belief}. The prior puts "
        f"{words.chance(held, [mass])} there ({odds}), and "
        f"{'half' if mass == 0.5 else words.stated(mass)} within "
        f"±{words.percent(size, against=limits if belief.mass else limits[:1])}, so {outcome}."
    )
    if leans:
        reason += f" {'It is also' if size_faults else 'But it is'} "
        reason += _lean(rises, falls, belief, prior)
    return BetTest(not faults, held, odds, reason, rises, falls, faults)


def _sign_chances(lift: Distribution) -> tuple[float, float]:
    return float(lift.prob_above(0.0)), float(lift.cdf(_JUST_BELOW_ZERO))


def _lean(rises: float, falls: float, belief: Belief, prior: Prior | None) -> str:
    sign = "positive" if rises > falls else "negative"
    fault = (
        f"{words.chance(max(rises, falls), [belief.sure_of_sign])} sure, before any data, that "
        f"the lift is {sign}, and the belief allows {words.stated(belief.sure_of_sign)}."
    )
    if sign == "negative" and isinstance(prior, CorrelatedPrior) and prior.lift.mu == 0:
        return (
            f"{fault} Its centre is zero, but a rate this near 100% has little room to rise. "
            "Count the rarer outcome, or narrow the prior."
        )
    return f"{fault} If you really are so sure, say so with {option('sure_of_sign')}."


def prior_bets(lift: Distribution, metric: str) -> tuple[Bet, ...]:
    """What someone who holds the prior must be ready to bet on, about a test not yet run."""
    typical, rare = size_within(lift, 0.5), size_within(lift, 0.95)
    bets = [
        Bet(f"Even odds that the lift is beyond ±{_round(typical)}.", 0.5, typical),
        Bet(f"1 test in 20 has a lift beyond ±{_round(rare)}.", 0.05, rare),
    ]
    for size, in_words in ((0.1, "10%"), (0.5, "half")):
        share = float(share_beyond(lift, size))
        unseen = share == 0 and isinstance(lift, Draws)
        how_many = "No sampled test moves" if unseen else _tests_move(share)
        bets.append(Bet(f"{how_many} {metric} by {in_words} or more.", share, size))
    rises, falls = _sign_chances(lift)
    otherwise = "negative" if rises + falls > 0.99 else "zero or negative"
    wager = _wager(rises, "the lift is positive", f"the lift is {otherwise}")
    return (*bets, Bet(wager, rises, 0))


def posterior_bets(lift: Distribution, name: str, criterion: Criterion) -> tuple[Bet, ...]:
    """The same, about a treatment that has been tested."""
    wins = float(criterion.gain(lift).prob_above(0.0))
    low, middle, high = map(float, lift.quantile([0.1, 0.5, 0.9]))
    above, centre, below = (words.lift(value, high - low) for value in (low, middle, high))
    return (
        Bet(_wager(wins, f"{name} beats the control", f"the control beats {name}"), wins, 0),
        Bet(f"Even odds that the lift is above {centre}.", 0.5, middle),
        Bet(f"9 to 1 that the lift is above {above}.", 0.9, low),
        Bet(f"9 to 1 that the lift is below {below}.", 0.9, high),
    )


def _wager(probability: float, event: str, opposite: str) -> str:
    odds = words.odds(max(probability, 1 - probability)).removesuffix(" on")
    likelier = event if probability > 0.5 or odds.startswith("even") else opposite
    return f"{odds.capitalize()} that {likelier}."


def _round(size: float) -> str:
    return words.stated(float(f"{size:.2g}"))


def _tests_move(share: float) -> str:
    if share < 1e-6:
        return "Fewer than 1 test in a million moves"
    if share < 0.22:
        tests = round(float(f"{1 / share:.2g}"))
        return f"1 test in {tests:,} moves"
    return "Over 99% of tests move" if share > 0.99 else f"{share:.0%} of tests move"
