"""The chance of each verdict at a given true lift."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from bettest.tasks.plan import findings, peeking
from bettest.tasks.plan.arguments import (
    OneOrSeveral,
    PlanOptions,
    make_setting,
    refuse_too_many_draws,
    several,
    sizes_of,
)
from bettest.tasks.plan.setting import Setting
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.errors import BettestError, finite, option
from bettest.values.findings import Finding
from bettest.values.priors import PriorLike
from bettest.values.progress import track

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
    daily_looks: tuple[peeking.LookingOutcome, ...]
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
    looks = tuple(peeking.daily_looks(setting, sizes, lifts, progressbar)) if daily_looks else ()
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
