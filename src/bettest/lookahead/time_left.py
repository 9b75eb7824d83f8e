"""How much longer a running test may take: its further looks, simulated on Gaussian scores.

True lifts are drawn from today's posteriors, and metrics are taken to be independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision.case import Case
from bettest.evidence.pairs import MeanPairs
from bettest.lookahead.delay import Timing
from bettest.lookahead.dropping import advise
from bettest.lookahead.looks import probit
from bettest.lookahead.progress import planned_shares
from bettest.lookahead.thresholds import scale_of, thresholds_at
from bettest.values.distribution import Array, Mask
from bettest.values.policy import StoppingPolicy
from bettest.values.rules import EvidenceRule, Rule
from bettest.values.window import Window

_UPPER_SHARE = 0.9  # of tests, which end within `upper`
_MOST_STEPS = 60
_MOST_TESTS, _MOST_SCORES = 4000, 40_000
_QUANTILES = (np.arange(64) + 0.5) / 64


class DaysLeft(NamedTuple):
    """The further days: on average, for nine in ten such tests, and at most."""

    mean: float
    upper: float
    most: float


class _Scores(NamedTuple):
    """A metric's z statistics, a column a treatment, and the bounds on them at each step."""

    today: Array
    error: Array  # the standard error of the lift, times the root of the effective visitors
    leads: Array  # quantiles of the posterior, a row each
    wins_above: Array
    loses_below: Array


@dataclass(frozen=True, eq=False)
class Outlook:
    """What the rest of a test depends on.

    Attributes:
        policy: Its policy.
        cases: The goals and guardrails, the policy's own first.
        waits: For each of them, the days until its window allows a verdict.
        window: That of the policy's metric.
        running: The treatments that go on.
        visitors: The effective visitors so far.
        per_day: The effective visitors that a day adds, once its windows have closed.
    """

    policy: StoppingPolicy
    cases: Sequence[Case]
    waits: Sequence[float]
    window: Window | None
    running: Mask
    visitors: float
    per_day: float

    def days_left(self) -> DaysLeft:
        """Simulate the rest of the test, with a fixed seed."""
        sizes, days = self._steps()
        metrics = [self._of_policy(sizes)]
        metrics += [
            self._of_other(*each, days) for each in zip(self.cases[1:], self.waits[1:], strict=True)
        ]
        today, error, leads, wins_above, loses_below = map(np.array, zip(*metrics, strict=True))
        tests = int(np.clip(_MOST_SCORES // today.size, 100, _MOST_TESTS))
        rng, shares = np.random.default_rng(0), planned_shares(self.policy, len(self.running) + 1)
        drawn = rng.integers(len(_QUANTILES), size=(len(today), tests, today.shape[1]))
        drift = (np.take_along_axis(leads, drawn, axis=1) / error[:, None]).swapaxes(0, 1)

        # Each score times the root of the visitors is a random walk.
        walk = np.tile(today * self.visitors**0.5, (tests, 1, 1))
        running, going = np.tile(self.running, (tests, 1)), np.arange(tests)
        taken, traffic = np.zeros(tests), shares[0] + self.running @ shares[1:]
        added, waited = np.diff(sizes, prepend=self.visitors), np.diff(days, prepend=0)
        for step, size in enumerate(sizes):
            # The traffic of the arms that are dropped on the way goes to the rest.
            sooner = (shares[0] + running @ shares[1:]) / traffic
            taken[going] += waited[step] * sooner
            noise = rng.standard_normal((*walk.shape[:2], walk.shape[2] + 1))
            noise = (noise[..., 1:] - noise[..., :1]) / 2**0.5  # all share the control's
            walk += drift * added[step] + noise * added[step] ** 0.5
            scores = walk / size**0.5
            running &= (scores >= loses_below[:, step, None]).all(axis=1)
            ships = running & (scores > wins_above[:, step, None]).all(axis=1)
            if self.policy.arms > 2:
                may_ship, drop = self._among_arms(scores[:, 0], size, running)
                ships, running = ships & may_ship, running & ~drop
            goes_on = running.any(axis=1) & ~ships.any(axis=1)
            walk, drift, running, going = (x[goes_on] for x in (walk, drift, running, going))
        taken = taken.clip(days[0])
        return DaysLeft(
            float(taken.mean()), float(np.quantile(taken, _UPPER_SHARE)), days[-1].item()
        )

    def _among_arms(self, scores: Array, size: float, running: Mask) -> tuple[Mask, Mask]:
        """Which treatments are clear leaders, and which are dropped."""
        levels, half = self.cases[0].criterion.gain_sign * scores, np.full(scores.shape, 0.5)
        pairs = MeanPairs(0 * levels, half, levels, half)
        advice = advise(self.policy, pairs, np.full(len(scores), size), running)
        leads = np.arange(scores.shape[1]) == advice.leader[:, None]
        return leads & advice.ships[:, None], advice.drop

    def _steps(self) -> tuple[Array, Array]:
        """The effective visitors of the looks to come, and the days until each."""
        looks = np.array([look.visitors for look in self.policy.looks], dtype=float)
        timing, today = self.window and Timing.usual(self.window), self.visitors / self.per_day
        earliest = today + 1
        if timing and self.waits[0]:
            first_verdict = timing.first_verdict(self.per_day * min(self.policy.split))
            today, earliest = (
                first_verdict - self.waits[0],
                timing.days_of_data(first_verdict).item(),
            )
        elif timing:
            today = timing.day_with(np.array(today)).item()
            earliest = timing.days_of_data(today + 1).item()
        sizes = np.unique(
            looks[looks >= min(self.visitors + 1, looks[-1])].clip(earliest * self.per_day)
        )
        sizes = sizes[np.unique(np.linspace(0, len(sizes) - 1, _MOST_STEPS).round().astype(int))]
        days = sizes / self.per_day
        days = ((timing.day_with(days) if timing else days) - today).clip(max(self.waits[0], 1))
        days[-1] = max(days[-1], *self.waits)
        return sizes, days

    def _of_policy(self, sizes: Array) -> _Scores:
        scale, bounds = scale_of(self.policy), []
        for chances, closed in zip(
            thresholds_at(self.policy, sizes), (np.inf, -np.inf), strict=True
        ):
            scores = probit(chances)
            if self.policy.arms == 2:
                scores = scale.score_with(sizes, np.nan_to_num(chances))
            bounds.append(np.where(np.isnan(chances), closed, scores))
        shares = planned_shares(self.policy, len(self.running) + 1)
        error = (
            scale.design.relative_sd
            * (scale.design.effective(1.0) / (1 / shares[0] + 1 / shares[1:])) ** -0.5
        )
        return self._scores(self.cases[0], *bounds)._replace(error=error)

    def _of_other(self, case: Case, wait: float, days: Array) -> _Scores:
        wins_above = (
            -_score_of(case.criterion.rule) if case.holds_by_default else _score_of(case.rule)
        )
        bounds = np.full((2, len(days)), [[wins_above], [-_score_of(case.rule_to_lose)]])
        if wait:
            # With nothing known of it yet, it is taken to be met as soon as it can be.
            bounds[0], bounds[1] = np.where(days < wait, np.inf, -np.inf), -np.inf
        return self._scores(case, *bounds)

    def _scores(self, case: Case, wins_above: Array, loses_below: Array) -> _Scores:
        lead = case.criterion.lead
        bare = lead(case.without_prior().lifts[0])
        error = bare.quantile(special.ndtr(1.0)) - bare.mean()
        leads = [lead(lift).quantile(_QUANTILES) for lift in case.lifts]
        return _Scores(
            bare.mean() / error * case.informative[0],
            error * max(self.visitors, 1) ** 0.5,
            np.array(leads).T,
            wins_above,
            loses_below,
        )


def _score_of(rule: Rule) -> float:
    """About where a rule comes to hold."""
    return float(-special.ndtri(rule.tail)) if isinstance(rule, EvidenceRule) else 0.0
