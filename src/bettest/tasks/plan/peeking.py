"""What looking every day, and stopping at the first verdict, does to a test. By simulation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bettest.lookahead.boundary import find_boundary
from bettest.tasks.plan.setting import Setting
from bettest.values.distribution import Array, Numbers
from bettest.values.errors import BettestError, option
from bettest.values.progress import track
from bettest.values.rules import FunctionRule

MOST_LOOKS = 366


class Looks(NamedTuple):
    """The same simulated tests, decided at the end alone or at their first verdict."""

    visitors: int
    days: int
    lift: float | None  # the true one, or `None` for lifts drawn from the prior
    looks: str  # "once" or "daily"
    ship_probability: float
    keep_control_probability: float
    harm_probability: float
    expected_impact: float
    mean_visitors: float
    ship_probability_mcse: float


def daily_looks(
    setting: Setting, sizes: Sequence[int], lifts: Sequence[float], progressbar: bool
) -> Iterator[Looks]:
    """Rows for tests of at most each size: at each true lift, and under the prior."""
    if setting.per_day is None:
        raise BettestError(f"Looking every day needs the traffic: add {option('per_day')}.")
    if (longest := setting.days(sizes[-1]) or 1) > MOST_LOOKS:
        raise BettestError(
            f"A test of {longest:,} days is past the limit of {MOST_LOOKS} daily looks: "
            "give fewer visitors or more traffic."
        )
    daily = {round(day * setting.per_day) for day in range(1, longest)} - {0, 1}
    truths = np.vstack([setting.drawn_lifts, *(np.full(setting.draws, lift) for lift in lifts)])
    first = np.zeros((2, *truths.shape), dtype=bool)  # the first verdict: ship, keep the control
    stopped_at = np.zeros(truths.shape)
    for visitors, outcomes in _course(setting, sorted({*daily, *sizes}), truths, progressbar):
        now = _verdicts(setting, visitors, *outcomes.reshape(2, -1)).reshape(first.shape)
        running = ~first.any(axis=0)
        so_far = np.where(running, now, first)
        stopped_at[running] = visitors
        if visitors in sizes:
            for row, lift in enumerate([None, *lifts]):
                gains = setting.gain_sign * truths[row]
                for looks, (ships, keeps), used in (
                    ("once", now[:, row], visitors),
                    ("daily", so_far[:, row], stopped_at[row].mean()),
                ):
                    figures = (ships, keeps, ships & (gains < 0), ships * gains)
                    ship, keep, harm, impact = (float(draws.mean()) + 0.0 for draws in figures)
                    error = (ship * (1 - ship) / setting.draws) ** 0.5
                    days = setting.days(visitors) or 1
                    yield Looks(visitors, days, lift, looks, ship, keep, harm, impact, used, error)
        if visitors in daily:
            first = so_far


def _course(
    setting: Setting, sizes: Sequence[int], lifts: Array, progressbar: bool
) -> Iterator[tuple[int, Array]]:
    """Both arms' outcomes as the tests grow through these sizes."""
    rng = setting.random(2)
    levels = setting.level * np.array([np.ones_like(lifts), 1 + lifts])
    totals, seen = np.zeros(levels.shape), np.zeros((2, 1, 1), dtype=np.int64)
    for visitors in track(sizes, "Looking daily", progressbar):
        new = np.reshape(setting.arms(visitors), seen.shape) - seen
        seen += new
        if setting.sd is None:
            totals += rng.binomial(new, levels.clip(0, 1))
        else:
            totals += rng.normal(new * levels, setting.sd * new**0.5)
        yield visitors, totals if setting.sd is None else totals / seen


def _verdicts(setting: Setting, visitors: int, control: Array, treatment: Array) -> Numbers:
    trial, decision = setting.trial(visitors), setting.decision
    if decision.method == "normal" or isinstance(decision.rule, FunctionRule):
        return trial.verdicts(decision, control, treatment)
    # Two boundaries cost as much as a few hundred posteriors, however many tests there are.
    ships, keeps = (
        find_boundary(trial, side, np.unique(control)).ships(control, treatment)
        for side in (decision, decision.reversed())
    )
    return np.array([ships, keeps])
