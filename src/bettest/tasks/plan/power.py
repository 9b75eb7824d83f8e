"""The chance of each verdict at a given true lift, with one look or with a look every day."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from bettest.lookahead.looks import (
    Corridor,
    Endings,
    Exits,
    ScoreScale,
    ScoreWalk,
    Truths,
    score_suffices,
    simulate_looks,
)
from bettest.tasks.plan.setting import (
    CHECKS,
    DAILY_OUTCOMES,
    OneOrSeveral,
    PlanOptions,
    Setting,
    make_setting,
    refuse_too_many_draws,
    several,
    sizes_of,
)
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, finite, option
from bettest.values.findings import Finding, findings_of
from bettest.values.options import documented
from bettest.values.priors import PriorLike
from bettest.values.progress import track

_DEFAULT_GAINS = (0.01, 0.02, 0.05, 0.1, 0.2)
_OF_MARGIN = (-1.0, -0.5, 0.5)  # the default gains, as multiples of a margin
_MOST_DAILY_LOOKS = 366
_WIDEST_SCORE = 40.0  # where a closed exit is put on the grid
_SHORTEST_STEP = 0.02  # of a day's information; a look with less to follow is merged into the next


class VerdictChances(NamedTuple):
    """The chance of each verdict at one size and one true lift."""

    visitors: int
    lift: float  # with several treatments, that of one of them; the others have none
    ship_probability: float  # of any treatment
    keep_control_probability: float
    undecided_probability: float  # no verdict, a withheld one, or data that are refused
    mcse: float | None  # the largest Monte Carlo error of the three
    lifted_arm_probability: float | None = None  # with several, that the one with the lift ships


class LookingOutcome(NamedTuple):
    """The same tests, decided at the end alone or at their first verdict."""

    visitors: int
    days: int
    lift: float | None  # the true one, or `None` for lifts drawn from the prior
    looks: str  # "once" or "daily"
    ship_probability: float
    keep_control_probability: float
    harm_probability: float
    expected_impact: float
    mean_visitors: float
    ship_probability_mcse: float  # zero unless simulated


@dataclass(frozen=True, repr=False)
class Power(Result):
    """The chance of each verdict at given true lifts.

    Attributes:
        setting: The assumptions.
        curve: A row for each size and lift, by size and then by lift.
        daily_looks: What stopping at the first verdict does, if that was asked for.
        findings: What to know before acting on it.
        at_margin: With a margin, a row for each size at the lift that does exactly that much harm.

    Examples:
        >>> import bettest as bt
        >>> study = bt.power(baseline=0.024, visitors=200_000, lift=0.1)
        >>> [(row.lift, round(row.ship_probability, 2)) for row in study.curve]
        [(0.0, 0.01), (0.1, 0.88)]
    """

    topic = "plan"

    setting: Setting
    curve: tuple[VerdictChances, ...]
    daily_looks: tuple[LookingOutcome, ...]
    findings: tuple[Finding, ...]
    at_margin: tuple[VerdictChances, ...] = ()

    @property
    def sizes(self) -> list[int]:
        """The numbers of visitors, in order."""
        return sorted({row.visitors for row in self.curve})

    @property
    def lifts(self) -> list[float]:
        """The true lifts, in order."""
        return sorted({row.lift for row in self.curve})

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.setting.files

    def _fields(self) -> dict[str, Any]:
        return {
            **self.setting.to_dict(),
            "curve": self._rows(),
            "at_margin": [row._asdict() for row in self.at_margin],
            "daily_looks": [row._asdict() for row in self.daily_looks],
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in row._asdict().items() if v is not None} for row in self.curve]


@documented(PlanOptions)
def power(
    prior: PriorLike = None,
    *,
    lift: OneOrSeveral = None,
    visitors: OneOrSeveral = None,
    days: OneOrSeveral = None,
    daily_looks: bool = False,
    progressbar: bool = True,
    **options: Unpack[PlanOptions],
) -> Power:
    """Find the chances to ship, to keep the control and to stay undecided, at each true lift.

    Args:
        prior: The prior of the analysis: a prior, a prior file, or `None` for the default.
        lift: One true lift or several. A lift of zero, the A/A test, is always included. With
            over two arms, one treatment has the lift and the others have none, or with a
            `margin` harm of exactly that much.
        visitors: One size or several, in all arms together.
        days: The same as lengths of enrolment, with `per_day`.
        daily_looks: Also find what stopping on the first day with a verdict does. It needs
            `per_day`.
        progressbar: Whether long work shows its progress on a terminal.
        **options:

    Returns:
        The study.

    Examples:
        >>> import bettest as bt
        >>> (identical,) = bt.power(baseline=0.024, visitors=7_000_000, arms=14, lift=0).curve
        >>> identical.ship_probability < 0.05
        True
        >>> (harmless,) = bt.power(baseline=0.1, visitors=200_000, lift=0, margin=0.03).curve
        >>> round(harmless.ship_probability, 2)
        0.62
    """
    setting = make_setting(prior, options)
    sizes, lifts = sizes_of(setting, visitors, days), _lifts(setting, lift)
    if not sizes:
        raise BettestError(
            f"Power depends on the size of the test: give {option('visitors')}, or days and the "
            "traffic a day."
        )
    if setting.method == "simulate":
        refuse_too_many_draws(setting, len(lifts), "lifts")
    rows = _simulated if setting.method == "simulate" else _computed
    with_margin = sorted({*lifts, setting.lift_at_margin})
    found = [
        row
        for size in track(sizes, "Finding power", progressbar)
        for row in rows(setting, size, with_margin)
    ]
    curve = tuple(row for row in found if row.lift in lifts)
    at_margin = tuple(row for row in found if setting.margin and row.lift == setting.lift_at_margin)
    looks = tuple(_looking_daily(setting, sizes, with_margin, progressbar)) if daily_looks else ()
    return Power(setting, curve, looks, findings_of(setting, CHECKS), at_margin)


def _lifts(setting: Setting, asked: OneOrSeveral) -> list[float]:
    design, sign = setting.design, setting.criterion.gain_sign
    highest = 1 / design.level - 1 if design.sd is None else np.inf
    if asked is None:
        gains = np.multiply(_OF_MARGIN, setting.margin) if setting.margin else _DEFAULT_GAINS
        asked = [0.0, *(sign * gain for gain in gains if -1 < sign * gain <= highest)]
    lifts = sorted({0.0, *(finite(lift, "A lift") for lift in several(asked, "lifts"))})
    if lifts[0] < -1 and design.sd is None:
        raise BettestError(
            f"The lift of a rate cannot be below -100%, as {words.stated(lifts[0])} is."
        )
    if lifts[-1] > highest + 1e-12:
        raise BettestError(
            f"A lift of {words.stated(lifts[-1], signed=True)} takes a baseline of "
            f"{words.stated(design.level)} past 100%: the most is {words.lift(highest)}."
        )
    return lifts


def _computed(setting: Setting, visitors: int, lifts: list[float]) -> Iterator[VerdictChances]:
    sides = (setting, setting.reversed())
    for side in sides:
        side.refuse_unless_reproduced(visitors, lifts)
    ships, keeps = (side.chance(visitors)(np.array(lifts)).tolist() for side in sides)
    for lift, ship, keep in zip(lifts, ships, keeps, strict=True):
        yield VerdictChances(visitors, lift, ship, keep, max(1 - ship - keep, 0.0), None)


def _simulated(setting: Setting, visitors: int, lifts: list[float]) -> Iterator[VerdictChances]:
    truths = np.full((setting.draws, setting.arms - 1), setting.lift_at_margin)
    for lift in lifts:
        truths[:, 0] = lift
        ships, keeps, candidate = setting.simulate(visitors, truths)
        ship, keep = float(ships.mean()), float(keeps.mean())
        chances = (ship, keep, max(1 - ship - keep, 0.0))
        error = max(chance * (1 - chance) / setting.draws for chance in chances) ** 0.5
        lifted = float((ships & (candidate == 0)).mean()) if setting.arms > 2 else None
        yield VerdictChances(visitors, lift, *chances, error, lifted)


def _looking_daily(
    setting: Setting, sizes: Sequence[int], lifts: Sequence[float], progressbar: bool
) -> Iterator[LookingOutcome]:
    """Rows for tests of at most each size: under the prior, and at each true lift."""
    if setting.per_day is None:
        raise BettestError(f"Looking every day needs the traffic: add {option('per_day')}.")
    if setting.arms > 2:
        raise BettestError(f"Daily looks are for two arms: drop {option('arms')}.")
    if (longest := (setting.days(sizes[-1]) or 1) + setting.wait) > _MOST_DAILY_LOOKS:
        raise BettestError(
            f"A test of {longest:,} days is past the limit of {_MOST_DAILY_LOOKS} daily looks: "
            "give fewer visitors or more traffic."
        )
    for size in track(sizes, "Looking daily", progressbar):
        once = np.array([float(size)])
        information, enrolled = _daily_visitors(setting, setting.per_day, size)
        schedules, used = {"once": once, "daily": information}, {"once": once, "daily": enrolled}
        found = {
            looks: _until_a_verdict(setting, visitors, lifts, progressbar)
            for looks, visitors in schedules.items()
        }
        for row, lift in enumerate([None, *lifts]):
            for looks, (endings, sampled) in found.items():
                ship = endings[row].ship_probability
                yield LookingOutcome(
                    visitors=size,
                    days=(setting.days(size) or 1) + setting.wait,
                    lift=lift,
                    looks=looks,
                    ship_probability=ship,
                    keep_control_probability=min(float(endings[row].stops.sum()), 1.0),
                    harm_probability=endings[row].harm_probability,
                    expected_impact=endings[row].expected_impact,
                    mean_visitors=endings[row].mean_length(used[looks]),
                    ship_probability_mcse=sampled * (ship * (1 - ship) / setting.draws) ** 0.5,
                )


def _daily_visitors(setting: Setting, per_day: float, size: int) -> tuple[Array, Array]:
    """At each daily look: the visitors whose information there is, and those who have joined."""
    days = np.arange(1.0, (setting.days(size) or 1) + setting.wait)
    known = days * per_day
    if (timing := setting.timing) is not None:
        days = days[days >= setting.first_verdict]
        known = timing.days_of_data(days, size / per_day) * per_day
    known, least = known.round(), max(_SHORTEST_STEP * per_day, 1)
    kept = (known >= 2) & (np.diff(known, append=size) >= least)
    return np.r_[known[kept], size], np.r_[np.minimum(days[kept] * per_day, size).round(), size]


def _until_a_verdict(
    setting: Setting, visitors: Array, lifts: Sequence[float], progressbar: bool
) -> tuple[list[Endings], bool]:
    """How tests end under the prior and at each lift, and whether they had to be simulated."""
    criterion, scale = setting.criterion, ScoreScale(setting.design, setting.criterion)
    exits = [Exits(criterion.reversed(), criterion)] * len(visitors)
    if setting.method != "simulate":
        ships = scale.rule_holds_above(visitors)
        keeps = -ScoreScale(setting.design, criterion.reversed()).rule_holds_above(visitors)
        corridor = Corridor(np.minimum(keeps, ships), ships)
        on_the_grid = np.isfinite([keeps[-1], ships[-1]]).all()
        if on_the_grid and score_suffices(scale, visitors, corridor, exits, setting.truth, lifts):
            window = Corridor(*np.clip(corridor, -_WIDEST_SCORE, _WIDEST_SCORE))
            walk = ScoreWalk(scale, visitors, window)
            known = [(np.array([lift]), np.ones(1)) for lift in lifts]
            truths = Truths.of(
                [walk.true_lifts(setting.truth), *known], criterion.gain_sign, setting.margin
            )
            return walk.endings(corridor, walk.masses(truths)), False

    refuse_too_many_draws(setting, len(lifts), "lifts")
    drawn = [setting.drawn_lifts[:, 0], *(np.full(setting.draws, lift) for lift in lifts)]
    chances = np.full(setting.draws, 1 / setting.draws)
    truths = Truths.of([(own, chances) for own in drawn], criterion.gain_sign, setting.margin)
    rng = setting.random(DAILY_OUTCOMES)
    return simulate_looks(scale, visitors, exits, truths, rng, progressbar), True
