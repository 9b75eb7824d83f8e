"""What looking every day, and stopping at the first verdict, does to a test.

The chance of each verdict at a given true lift.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from bettest.decision.criterion import Criterion
from bettest.lookahead.boundary import find_boundary
from bettest.lookahead.design import Trial
from bettest.lookahead.stopping import Corridor, ScoreScale, ScoreWalk
from bettest.tasks.plan import findings
from bettest.tasks.plan.setting import (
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
from bettest.values.distribution import Array, Mask
from bettest.values.errors import BettestError, finite, option
from bettest.values.findings import Finding
from bettest.values.priors import PriorLike
from bettest.values.progress import track
from bettest.values.rules import FunctionRule

MOST_DAILY_LOOKS = 366
_WIDEST_SCORE = 40.0  # where a closed exit is put on the grid
# With fewer conversions or misses than this in an arm, a score is not Gaussian.
_FEWEST_OUTCOMES = 10
_FEW_TESTS = 0.01  # the share that may end with so few, and still be computed
_SHORTEST_LAST_STEP = 0.02  # of a day; a shorter one is merged into the look before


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


def looking_daily(
    setting: Setting, sizes: Sequence[int], lifts: Sequence[float], progressbar: bool
) -> Iterator[LookingOutcome]:
    """Rows for tests of at most each size: under the prior, and at each true lift."""
    if setting.per_day is None:
        raise BettestError(f"Looking every day needs the traffic: add {option('per_day')}.")
    if setting.arms > 2:
        raise BettestError(f"Daily looks are for two arms: drop {option('arms')}.")
    if (longest := setting.days(sizes[-1]) or 1) > MOST_DAILY_LOOKS:
        raise BettestError(
            f"A test of {longest:,} days is past the limit of {MOST_DAILY_LOOKS} daily looks: "
            "give fewer visitors or more traffic."
        )
    daily = np.unique(np.round(np.arange(1, longest) * setting.per_day))
    for size in track(sizes, "Looking daily", progressbar):
        earlier = (daily >= 2) & (daily < size - _SHORTEST_LAST_STEP * setting.per_day)
        schedules = {"once": np.array([float(size)]), "daily": np.r_[daily[earlier], size]}
        figures = _computed_looks(setting, schedules, lifts)
        if sampled := figures is None:
            refuse_too_many_draws(setting, len(lifts), "lifts")
        figures = figures or {
            looks: _simulated_looks(setting, visitors, lifts, progressbar)
            for looks, visitors in schedules.items()
        }
        for row, lift in enumerate([None, *lifts]):
            for looks, table in figures.items():
                ship, keep, harm, impact, used = (table[row] + 0.0).tolist()
                error = (ship * (1 - ship) / setting.draws) ** 0.5 if sampled else 0.0
                days = setting.days(size) or 1
                yield LookingOutcome(size, days, lift, looks, ship, keep, harm, impact, used, error)


def _computed_looks(
    setting: Setting, schedules: Mapping[str, Array], lifts: Sequence[float]
) -> dict[str, Array] | None:
    """The figures of each schedule, unless the tests must be simulated.

    They must be if many end while an arm has too few outcomes for its score to be Gaussian, or if
    the rule holds only off the grid of scores.
    """
    design, visitors = setting.design, schedules["daily"]
    if setting.method == "simulate" or np.isinf(_first_verdicts(setting, visitors[-1:])).any():
        return None
    outcomes = min(design.level, 1 - design.level) * min(design.split) * visitors
    if design.sd is None and len(sparse := visitors[outcomes < _FEWEST_OUTCOMES]):
        ships, keeps, *_ = _walked(setting, sparse, lifts).T
        if len(sparse) == len(visitors) or (ships + keeps).max() > _FEW_TESTS:
            return None
    return {looks: _walked(setting, sizes, lifts) for looks, sizes in schedules.items()}


def _first_verdicts(setting: Setting, visitors: Array) -> Corridor:
    """The scores at which the rule holds, for the control and for the treatment."""
    keeps, ships = (
        ScoreScale(setting.design, criterion).rule_holds_above(visitors)
        for criterion in (setting.criterion.reversed(), setting.criterion)
    )
    return Corridor(np.minimum(-keeps, ships), ships)


def _walked(setting: Setting, visitors: Array, lifts: Sequence[float]) -> Array:
    """A row of figures for the prior, and one for each lift."""
    design, sign = setting.design, setting.gain_sign
    corridor = _first_verdicts(setting, visitors)
    window = Corridor(*np.clip(corridor, -_WIDEST_SCORE, _WIDEST_SCORE))
    walk = ScoreWalk(design.information(visitors), window)
    nodes, weights = walk.true_lifts(design, setting.truth)
    truths = np.r_[nodes, lifts]
    # For each row, the chance of each true lift; then that times its harm, and times its gain.
    chances = np.zeros((len(truths), 1 + len(lifts)))
    chances[: len(nodes), 0], chances[len(nodes) :, 1:] = weights, np.eye(len(lifts))
    gains = sign * truths[:, None]
    columns = np.hstack([chances, chances * (gains < 0), chances * gains])
    exits = walk.exits(corridor, walk.masses(sign * design.effect_size(truths), columns))
    ships, stops, continues = (part.reshape(len(visitors), 3, -1) for part in exits)
    ship, harm, impact = ships.sum(axis=0)
    used = visitors[0] + np.diff(visitors) @ continues[:-1, 0]
    keep = stops[:, 0].sum(axis=0)
    return np.column_stack([ship.clip(0, 1), keep.clip(0, 1), harm, impact, used])


def _simulated_looks(
    setting: Setting, visitors: Array, lifts: Sequence[float], progressbar: bool
) -> Array:
    """As `_walked`, by running `draws` tests for each row and analyzing every look."""
    design, rng = setting.design, setting.random(DAILY_OUTCOMES)
    truths = np.r_[setting.drawn_lifts[:, 0], np.repeat(lifts, setting.draws)]
    levels = design.level_at(np.array([np.zeros(len(truths)), truths]))
    totals, seen = np.zeros(levels.shape), np.zeros((2, 1), dtype=np.int64)
    verdicts, used = np.zeros((2, len(truths)), dtype=bool), np.zeros(len(truths))
    for size in track(visitors.astype(int).tolist(), "Looking daily", progressbar):
        running = ~verdicts.any(axis=0)
        new = np.reshape(design.arms(design.effective(size)), seen.shape) - seen
        seen += new
        if design.sd is None:
            totals[:, running] += rng.binomial(new, levels[:, running].clip(0, 1))
        else:
            totals[:, running] += rng.normal(new * levels[:, running], design.sd * new**0.5)
        outcomes = totals[:, running] / (1 if design.sd is None else seen)
        verdicts[:, running] = _verdicts(design.trial(size), setting.criterion, *outcomes)
        used[running] = size
        if verdicts.any(axis=0).all():
            break
    (ships, keeps), gains = verdicts, setting.gain_sign * truths
    draws = np.array([ships, keeps, ships & (gains < 0), ships * gains, used])
    figures: Array = draws.reshape(5, -1, setting.draws).mean(axis=2).T
    return figures


def _verdicts(trial: Trial, criterion: Criterion, control: Array, treatment: Array) -> Mask:
    """Whether each test ships, and whether it keeps the control."""
    if criterion.method == "normal" or isinstance(criterion.rule, FunctionRule):
        return trial.verdicts(criterion, control, treatment)
    # Two boundaries cost as much as a few hundred posteriors, however many tests there are.
    boundaries = (
        find_boundary(trial, side, np.unique(control)) for side in (criterion, criterion.reversed())
    )
    return np.array([boundary.ships(control, treatment) for boundary in boundaries])


_DEFAULT_GAINS = (0.01, 0.02, 0.05, 0.1, 0.2)


class VerdictChances(NamedTuple):
    """The chance of each verdict at one size and one true lift."""

    visitors: int
    lift: float  # with several treatments, that of one of them; the others have none
    ship_probability: float  # of any treatment
    keep_control_probability: float
    undecided_probability: float
    mcse: float | None  # the largest Monte Carlo error of the three
    lifted_arm_probability: float | None = None  # with several, that the one with the lift ships


@dataclass(frozen=True, repr=False)
class Power(Result):
    """The chance of each verdict at given true lifts.

    Attributes:
        setting: The assumptions.
        curve: A row for each size and lift, by size and then by lift.
        daily_looks: What stopping at the first verdict does, if that was asked for.
        findings: What to know before acting on it.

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
            "daily_looks": [row._asdict() for row in self.daily_looks],
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in row._asdict().items() if v is not None} for row in self.curve]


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
            over two arms, one treatment has the lift and the others have none.
        visitors: One size or several, in all arms together.
        days: The same as lengths, with `per_day`.
        daily_looks: Also find what stopping on the first day with a verdict does. It needs
            `per_day`.
        progressbar: Whether long work shows its progress on a terminal.
        **options: The metric (`baseline`, or `mean` and `sd`), `per_day`, `rule`, `arms`, `split`,
            `lower_is_better`, `variance_reduction` and the other keywords of `PlanOptions`.

    Returns:
        The study.

    Examples:
        >>> import bettest as bt
        >>> (identical,) = bt.power(baseline=0.024, visitors=7_000_000, arms=14, lift=0).curve
        >>> round(identical.ship_probability, 1)
        0.1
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
    looks = tuple(looking_daily(setting, sizes, lifts, progressbar)) if daily_looks else ()
    rows = _simulated if setting.method == "simulate" else _computed
    curve = tuple(
        row
        for size in track(sizes, "Finding power", progressbar)
        for row in rows(setting, size, lifts)
    )
    return Power(setting, curve, looks, tuple(findings.of_setting(setting)))


def _lifts(setting: Setting, asked: OneOrSeveral) -> list[float]:
    design, sign = setting.design, setting.gain_sign
    highest = 1 / design.level - 1 if design.sd is None else np.inf
    if asked is None:
        asked = [0.0, *(sign * gain for gain in _DEFAULT_GAINS if sign * gain <= highest)]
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
    sides = (setting.criterion, setting.criterion.reversed())
    ships, keeps = (setting.chance(visitors, side)(np.array(lifts)).tolist() for side in sides)
    for lift, ship, keep in zip(lifts, ships, keeps, strict=True):
        yield VerdictChances(visitors, lift, ship, keep, max(1 - ship - keep, 0.0), None)


def _simulated(setting: Setting, visitors: int, lifts: list[float]) -> Iterator[VerdictChances]:
    truths = np.zeros((setting.draws, setting.arms - 1))
    for lift in lifts:
        truths[:, 0] = lift
        ships, keeps, candidate = setting.simulate(visitors, truths)
        ship, keep = float(ships.mean()), float(keeps.mean())
        chances = (ship, keep, max(1 - ship - keep, 0.0))
        error = max(chance * (1 - chance) / setting.draws for chance in chances) ** 0.5
        lifted = float((ships & (candidate == 0)).mean()) if setting.arms > 2 else None
        yield VerdictChances(visitors, lift, *chances, error, lifted)
