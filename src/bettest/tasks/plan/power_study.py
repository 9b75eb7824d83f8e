"""The chance of each verdict at a given true lift."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bettest.tasks.plan import findings, peeking
from bettest.tasks.plan.setting import Setting, make_setting, several, sizes_of
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.errors import BettestError, finite, option
from bettest.values.findings import Finding
from bettest.values.progress import track
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike

_GAINS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MOST_TESTS = 2_000_000  # simulated at one size


class Verdicts(NamedTuple):
    visitors: int
    lift: float
    ship_probability: float
    keep_control_probability: float
    undecided_probability: float
    mcse: float | None  # the largest Monte Carlo error of the three


@dataclass(frozen=True, repr=False)
class Power(Result):
    topic = "plan"

    setting: Setting
    curve: tuple[Verdicts, ...]  # by size, then by lift
    daily_looks: tuple[peeking.Looks, ...]
    findings: tuple[Finding, ...]

    @property
    def sizes(self) -> list[int]:
        return sorted({row.visitors for row in self.curve})

    @property
    def lifts(self) -> list[float]:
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
    prior: Any = None,
    *,
    baseline: float | None = None,
    lift: float | Iterable[float] | None = None,
    visitors: float | Iterable[float] | None = None,
    per_day: float | None = None,
    days: float | Iterable[float] | None = None,
    daily_looks: bool = False,
    rule: RuleLike = None,
    lower_is_better: bool = False,
    split: SplitLike = None,
    mean: float | None = None,
    sd: float | None = None,
    analysis_prior: Any = None,
    method: str | None = None,
    analysis_method: str | None = None,
    draws: int = 10_000,
    random_seed: Any = 0,
    progressbar: bool = True,
) -> Power:
    """The chances to ship, to keep the control and to stay undecided, at each true `lift` and size.

    A lift of zero, the A/A test, is always included. `daily_looks` also simulates stopping at
    the first day with a verdict, and needs `per_day`. The other arguments are those of `plan`.
    """
    setting = make_setting(
        prior=prior,
        analysis_prior=analysis_prior,
        baseline=baseline,
        mean=mean,
        sd=sd,
        split=split,
        per_day=per_day,
        rule=rule,
        lower_is_better=lower_is_better,
        method=method,
        analysis_method=analysis_method,
        draws=draws,
        random_seed=random_seed,
    )
    sizes, lifts = sizes_of(setting, visitors, days), _lifts(setting, lift)
    if not sizes:
        raise BettestError(
            f"Power depends on the size of the test: give {option('visitors')}, or days and the "
            "traffic a day."
        )
    if (daily_looks or setting.method == "simulate") and len(lifts) * setting.draws > _MOST_TESTS:
        raise BettestError(
            f"{len(lifts)} lifts × {setting.draws:,} draws are past the limit of {_MOST_TESTS:,} "
            f"simulated tests a size: lower {option('draws')}."
        )
    looks = tuple(peeking.daily_looks(setting, sizes, lifts, progressbar)) if daily_looks else ()
    curve = tuple(
        row
        for size in track(sizes, "Finding power", progressbar)
        for row in _verdicts(setting, size, lifts)
    )
    return Power(setting, curve, looks, tuple(findings.of_setting(setting)))


def _lifts(setting: Setting, asked: Any) -> list[float]:
    highest = 1 / setting.level - 1 if setting.sd is None else np.inf
    if asked is None:
        asked = [0.0, *(setting.gain_sign * g for g in _GAINS if setting.gain_sign * g <= highest)]
    lifts = sorted({0.0, *(finite(lift, "A lift") for lift in several(asked, "lifts"))})
    if lifts[0] < -1:
        raise BettestError(f"A lift cannot be below -100%, as {words.stated(lifts[0])} is.")
    if lifts[-1] > highest + 1e-12:
        raise BettestError(
            f"A lift of {words.stated(lifts[-1], signed=True)} takes a baseline of "
            f"{words.stated(setting.level)} past 100%: the most is {words.lift(highest)}."
        )
    return lifts


def _verdicts(setting: Setting, visitors: int, lifts: list[float]) -> Iterator[Verdicts]:
    sampled = setting.method == "simulate"
    if sampled:
        verdicts = setting.simulate(visitors, np.repeat(lifts, setting.draws))
        ships, keeps = verdicts.reshape(2, len(lifts), -1).mean(axis=2)
    else:
        sides = (setting.decision, setting.decision.reversed())
        ships, keeps = (setting.chance(visitors, side)(np.array(lifts)) for side in sides)
    for lift, ship, keep in zip(lifts, ships.tolist(), keeps.tolist(), strict=True):
        chances = (ship, keep, max(1 - ship - keep, 0.0))
        error = max(p * (1 - p) / setting.draws for p in chances) ** 0.5 if sampled else None
        yield Verdicts(visitors, lift, *chances, error)
