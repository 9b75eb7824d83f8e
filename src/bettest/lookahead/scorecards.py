"""Simulated tests of a whole scorecard: with one look, or following a stopping policy day by day.

Metrics are measured on the same users, so their noise may be correlated. Treatments share the
control's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bettest.decision.multiplicity import Multiplicity
from bettest.decision.scorecards import Outcome, multiplicity_of
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, UNDECIDED, best_of
from bettest.evidence.arms import MAX_VISITORS
from bettest.evidence.pairs import MeanPairs
from bettest.lookahead.following import verdicts_on_arms
from bettest.lookahead.score_bounds import FARTHEST_SCORE, PlannedMetric
from bettest.lookahead.thresholds import thresholds_at
from bettest.values.distribution import Array, Index, Mask
from bettest.values.metric import Role
from bettest.values.policy import MOST_LOOKS, StoppingPolicy

CAUGHT = 0.8  # "4 times in 5"
# On a day when no metric keeps a test from shipping, and when more than one does.
_NONE, _SEVERAL = -1, -2
_OWN_NOISE = 1e-4  # the share that each metric keeps, so that two may be perfectly correlated
_NEAR_THE_CAP = 0.95
_MOST_THRESHOLDS = 40  # of a policy that are turned into scores. The rest are interpolated

# The random numbers of the first metric, and those of the others.
Streams = Sequence[np.random.Generator]


class Analyses(NamedTuple):
    """The scorecards of one day. Arrays have a row for each test that is still running."""

    tests: Index  # their places among all the tests
    sizes: Array  # effective visitors, a column a metric
    scores: Array  # (tests, metrics, treatments)
    verdicts: Index  # likewise
    running: Mask  # the treatments that were not dropped earlier
    candidate: Index
    shippable: Mask


class Runs(NamedTuple):
    """How simulated tests went. Arrays have a row a test, and some a column a metric."""

    ships: Mask
    arm: Index  # the treatment that ships
    last_step: Index  # the place of its last day among the days
    is_wanted: Mask  # the first metric would have shipped it at some time
    held_up: Mask  # and at that time, this metric had not passed
    lost: Mask  # this metric put a treatment out
    # These have a row a day, and go on after a test has shipped.
    waits_for: NDArray[np.int8]  # a column a test: the one metric that had not passed
    scores: NDArray[np.float32]  # (days, tests, metrics): those of the candidate
    sizes: Array  # each day's mean effective visitors, a column a metric

    @property
    def shares_held_up(self) -> Array:
        """By each metric, of the tests that the first would have shipped."""
        return np.asarray(self.held_up.sum(axis=0) / max(self.is_wanted.sum(), 1))


@dataclass(frozen=True, eq=False)
class ScorecardTests(ABC):
    """Tests of a scorecard.

    Attributes:
        metrics: The goals and guardrails. The first is the one that a policy would follow.
        roles: Those of all the protocol's metrics, which share the budget for luck.
        correlations: Between the noise in the metrics.
    """

    metrics: Sequence[PlannedMetric]
    roles: Sequence[Role]
    correlations: Array

    @property
    @abstractmethod
    def days(self) -> Array:
        """The days of the analyses, until every test has ended."""

    @abstractmethod
    def _analyses(self, drifts: Array, streams: Streams) -> Iterator[Analyses]:
        """Day by day. A test that ships is followed on, to learn when else it could have."""

    @abstractmethod
    def bounds(self, place: int, sizes: Array) -> Array:
        """The scores at which a metric loses and passes, at its effective visitors of each day."""

    @property
    def treatments(self) -> int:
        """The arms besides the control."""
        return len(self.metrics[0].design.split) - 1

    def run(self, lifts: Array, seed: int) -> Runs:
        """A test for each row of true lifts, whose shape is (tests, metrics, treatments).

        With fewer metrics, only the first ones take part. The first has the same noise either way.
        """
        (count, metrics, _), days = lifts.shape, len(self.days)
        ships, is_wanted = np.zeros((2, count), dtype=bool)
        arm, last_step = np.zeros((2, count), dtype=np.intp)
        held_up, lost = np.zeros((2, count, metrics), dtype=bool)
        waits_for, sizes = np.full((days, count), _SEVERAL, np.int8), np.zeros((days, metrics))
        scores = np.zeros((days, count, metrics), dtype=np.float32)
        drifts = np.stack([self.metrics[at].scale.drift(lifts[:, at]) for at in range(metrics)], 1)
        for step, today in enumerate(self._analyses(drifts, np.random.default_rng(seed).spawn(2))):
            of_candidate = np.s_[np.arange(len(today.tests)), :, today.candidate]
            missing = today.verdicts[of_candidate] != SHIP
            waits_for[step, today.tests] = _waits_for(missing)
            scores[step, today.tests] = today.scores[of_candidate]
            sizes[step:] = today.sizes.mean(axis=0)

            first = ~is_wanted[today.tests] & ~missing[:, 0]
            is_wanted[today.tests[first]], held_up[today.tests[first]] = True, missing[first]
            is_open = ~ships[today.tests]
            tests, against = today.tests[is_open], today.verdicts[is_open] == KEEP_CONTROL
            lost[tests] |= (against & today.running[is_open, None]).any(axis=2)
            ships[tests] = today.shippable[is_open].any(axis=1)
            arm[tests], last_step[tests] = today.candidate[is_open], step
        return Runs(ships, arm, last_step, is_wanted, held_up, lost, waits_for, scores, sizes)

    def harm_caught(self, runs: Runs, place: int) -> float | None:
        """The harm at which a guardrail stops 4 in 5 of the tests that would ship without it.

        Harm lowers its scores in the simulated tests, which ship on any day when they still pass
        and the other metrics let them. It is `None` if none ships, or no harm is large enough.
        """
        metric, shipped, sizes = self.metrics[place], runs.ships, runs.sizes[:, place]
        if not shipped.any():
            return None
        may_ship = np.isin(runs.waits_for[:, shipped], [_NONE, place]) & (sizes > 0)[:, None]
        scores, growth = runs.scores[:, shipped, place], np.sqrt(metric.information(sizes.clip(1)))
        loses, passes = self.bounds(place, sizes)[..., None]
        # The fall in its drift that each day's score has room for, with no breach up to then.
        unbreached = np.minimum.accumulate((scores - loses) / growth[:, None])
        room = np.minimum((scores - passes) / growth[:, None], unbreached)
        most_room = np.where(may_ship, room, 0.0).max(axis=0)
        drift = metric.scale.drift(np.zeros(())) - np.quantile(most_room, CAUGHT)
        lift = metric.scale.lift_with(drift)
        # A rate cannot fall below nothing, nor rise above all.
        is_possible = np.isclose(metric.scale.drift(lift), drift, atol=0)
        return abs(float(lift)) if is_possible and drift * growth[-1] > -FARTHEST_SCORE else None

    @cached_property
    def _mixing(self) -> Array:
        """A triangular root of the gains' correlations, which leaves the first metric alone."""
        signs = [metric.criterion.gain_sign for metric in self.metrics]
        shared = self.correlations * np.outer(signs, signs)
        shared = (1 - _OWN_NOISE) * shared + _OWN_NOISE * np.eye(len(signs))
        return np.asarray(np.linalg.cholesky(shared), dtype=float)

    def _noise(self, streams: Streams, shape: tuple[int, ...], running: Index) -> Array:
        """Normal draws (tests, metrics, arms), for the running ones of the tests in `shape`."""
        tests, metrics, treatments = shape
        first = streams[0].standard_normal((1, tests, treatments + 1))[:, running]
        others = streams[1].standard_normal((metrics - 1, len(running), treatments + 1))
        mixed = np.tensordot(self._mixing[:metrics, :metrics], np.concatenate([first, others]), 1)
        return mixed.swapaxes(0, 1)

    def _scores(self, drifts: Array, sizes: Array, noise: Array) -> Array:
        """From the effective visitors (tests, metrics) and each arm's standard normal noise."""
        control = self.metrics[0].scale.design.split[0]
        scores = math.sqrt(control) * noise[..., 1:] - math.sqrt(1 - control) * noise[..., :1]
        for place, metric in enumerate(self.metrics[: drifts.shape[1]]):
            scores[:, place] += drifts[:, place] * np.sqrt(metric.information(sizes[:, [place]]))
        return scores


def _verdicts(scores: Array, bounds: Array) -> Index:
    loses, passes = bounds[..., None]
    return np.where(scores < loses, KEEP_CONTROL, np.where(scores > passes, SHIP, UNDECIDED))


def _waits_for(missing: Mask) -> NDArray[np.int8]:
    """The place of the one metric that has not passed, in each row."""
    count = missing.sum(axis=1)
    sole = np.where(count == 1, missing.argmax(axis=1), _SEVERAL)
    return np.where(count == 0, _NONE, sole).astype(np.int8)


@dataclass(frozen=True, eq=False)
class FixedTests(ScorecardTests):
    """Tests with one look, when every window of so many `visitors` has closed."""

    visitors: float

    @property
    def days(self) -> Array:
        return np.ones(1)

    def bounds(self, place: int, sizes: Array) -> Array:
        return self.metrics[place].bounds(multiplicity_of(self.roles, self.treatments), sizes)

    def _analyses(self, drifts: Array, streams: Streams) -> Iterator[Analyses]:
        tests, places = np.arange(len(drifts)), range(drifts.shape[1])
        sizes = np.full((1, len(places)), self.visitors)
        scores = self._scores(drifts, sizes, self._noise(streams, drifts.shape, tests))
        verdicts = _verdicts(scores, np.hstack([self.bounds(at, sizes[:, at]) for at in places]))
        shippable, _ = Outcome.of_one_look(verdicts, [self.metrics[at].role for at in places])
        candidate, running = best_of(scores[:, 0], shippable), np.ones_like(shippable)
        yield Analyses(tests, sizes, scores, verdicts, running, candidate, shippable)

    def visitors_to_hold(self, places: Sequence[int], chance: float) -> float:
        """The size from which all these guardrails hold with this chance, if none is harmed."""
        metrics = [self.metrics[place] for place in places]
        rates = [one.scale.drift(np.zeros(1))[0] ** 2 * one.information(1) for one in metrics]
        # The sizes at which the slowest one's mean score is from 1/2 to 16.
        sizes = (np.geomspace(1 / 4, 256, 700) / min(filter(None, rates))).clip(max=MAX_VISITORS)
        chances = np.ones(len(sizes))
        for place, rate in zip(places, rates, strict=True):
            chances *= special.ndtr(np.sqrt(rate * sizes) - self.bounds(place, sizes)[1])
        # Each guardrail with no margin fails now and then at any size, which may cap the chance.
        if not all(rates):
            chance = min(chance, _NEAR_THE_CAP * chances[-1])
        return float(sizes[min(np.flatnonzero(np.r_[0, chances] < chance)[-1], len(sizes) - 1)])


@dataclass(frozen=True, eq=False)
class SequentialTests(ScorecardTests):
    """Tests that are analyzed every day under a `policy`. Users join until they end."""

    policy: StoppingPolicy

    @cached_property
    def _among(self) -> Multiplicity:
        looks = self.policy.looks
        return multiplicity_of(self.roles, self.treatments, (looks[0].day, looks[-1].day))

    @cached_property
    def _first_verdicts(self) -> Index:
        """For each metric, the first day on which its window allows a verdict."""
        traffic = self.policy.per_day * min(self.policy.split)
        return np.array(
            [
                metric.timing.first_verdict(traffic * metric.coverage, metric.design.relative_sd)
                if metric.timing
                else 1
                for metric in self.metrics
            ]
        )

    @cached_property
    def days(self) -> Array:
        timing, looks = self.metrics[0].timing, [look.day for look in self.policy.looks]
        last = looks[-1] + (math.ceil(timing.window.end) if timing else 0)
        last = max(last, self._first_verdicts.max())
        every = np.arange(last, 0, -math.ceil(last / MOST_LOOKS))
        return np.union1d(every, looks).astype(float)

    @cached_property
    def _worth(self) -> Array:
        """(days, metrics): a visitor's information as a share of that with their window closed.

        It is zero until there can be a verdict.
        """
        days = self.days
        data = [one.timing.days_of_data(days) if one.timing else days for one in self.metrics]
        return np.where(days >= self._first_verdicts[:, None], np.divide(data, days), 0.0).T

    @cached_property
    def _policy_bounds(self) -> Array:
        """For two arms, the policy's thresholds as scores: two rows, and a column a day."""
        scale, sizes = self.metrics[0].scale, self._planned_visitors(self.days * self._worth[:, 0])
        ship_above, stop_below = thresholds_at(self.policy, sizes)
        bounds = np.full((2, len(sizes)), [[-np.inf], [np.inf]])
        for row, chances in enumerate([stop_below, ship_above]):
            if len(known := np.flatnonzero(~np.isnan(chances))):
                some = known[
                    np.unique(np.geomspace(1, len(known), _MOST_THRESHOLDS).astype(int)) - 1
                ]
                scores = scale.score_with(sizes[some], chances[some])
                if chances is ship_above:
                    scores = np.maximum(scores, scale.rule_holds_above(sizes[some]))
                bounds[row, known] = np.interp(known, some, scores.clip(-1e3, 1e3))
        is_last = sizes >= self.policy.looks[-1].visitors
        bounds[0, is_last] = bounds[1, is_last]
        return bounds

    def _planned_visitors(self, days_of_data: Array) -> Array:
        # Rounded up, as the looks' own visitors may be.
        return np.ceil((days_of_data * self.policy.per_day).round(3))

    def bounds(self, place: int, sizes: Array) -> Array:
        if place == 0 and self.treatments == 1:
            return self._policy_bounds
        among = self._among if place else Multiplicity(self.treatments)
        bounds = np.full((2, len(sizes)), [[-np.inf], [np.inf]])
        if (known := sizes > 0).any():
            bounds[:, known] = self.metrics[place].bounds(among, sizes[known])
        return bounds

    def _analyses(self, drifts: Array, streams: Streams) -> Iterator[Analyses]:
        count, metrics, treatments = drifts.shape
        roles = [metric.role for metric in self.metrics[:metrics]]
        tests, running = np.arange(count), np.ones((count, treatments), dtype=bool)
        days_of_traffic, sizes = np.zeros(count), np.zeros((count, metrics))
        walk, may_end = np.zeros((count, metrics, treatments + 1)), np.zeros(count, dtype=bool)
        for step, gap in enumerate(np.diff(self.days, prepend=0)):
            # The traffic of a dropped arm goes to the rest.
            days_of_traffic += gap / (1 - ~running @ self.policy.split[1:])
            before, worth = sizes, self._worth[step, :metrics]
            sizes = self._planned_visitors(np.outer(days_of_traffic, worth))
            walk += self._noise(streams, drifts.shape, tests) * np.sqrt(sizes - before)[..., None]
            scores = self._scores(drifts[tests], sizes, walk / np.sqrt(sizes.clip(1))[..., None])

            verdicts, leader = self._decide(step, scores, sizes, running)
            verdicts[~(may_end | self._is_look(before[:, 0], sizes[:, 0])), 0] = UNDECIDED
            # Between weekly looks a test of two arms goes on, unless it was told to end before.
            may_end |= (verdicts[:, 0, 0] != UNDECIDED) & (treatments == 1)
            shippable, rejected = Outcome.under_policy(verdicts, roles, is_last_look=False)
            yield Analyses(tests, sizes, scores, verdicts, running, leader, shippable & running)

            running = running & ~rejected
            is_last_look = (sizes[:, 0] >= self._look_visitors[-1]) & worth.all()
            if not (goes_on := running.any(axis=1) & ~is_last_look).any():
                return
            tests, running, days_of_traffic, sizes, walk, may_end = (
                state[goes_on] for state in (tests, running, days_of_traffic, sizes, walk, may_end)
            )

    def _decide(self, step: int, scores: Array, sizes: Array, running: Mask) -> tuple[Index, Index]:
        """Each metric's verdicts, the first's by the policy, and each test's leading treatment."""
        places = range(scores.shape[1])
        if self.treatments == 1:
            bounds = self._bounds_of_two_arms[:, step, : len(places)]
            return _verdicts(scores, bounds), np.zeros(len(scores), dtype=np.intp)
        verdicts = _verdicts(scores, np.stack([self.bounds(at, sizes[:, at]) for at in places], -1))
        contenders = running & (verdicts[:, 1:] != KEEP_CONTROL).all(axis=1)
        ready, wins = (verdicts[:, 1:] == SHIP).all(axis=1), verdicts[:, 0] == SHIP
        advice, verdicts[:, 0] = verdicts_on_arms(
            self.policy, self._pairs_with(scores[:, 0]), sizes[:, 0], contenders, ready, wins
        )
        return verdicts, advice.leader

    @cached_property
    def _bounds_of_two_arms(self) -> Array:
        """(2, days, metrics). With no arm to drop, every test has the same size on each day."""
        sizes = self._planned_visitors(self.days[:, None] * self._worth)
        return np.stack([self.bounds(at, own) for at, own in enumerate(sizes.T)], axis=-1)

    def _pairs_with(self, scores: Array) -> MeanPairs:
        """Data in which the treatments have these scores against the control."""
        control, treatment = self.metrics[0].scale.design.split
        levels = self.metrics[0].criterion.gain_sign * scores
        return MeanPairs(*np.broadcast_arrays(0.0, treatment, levels, control))

    @cached_property
    def _look_visitors(self) -> Array:
        return np.array([look.visitors for look in self.policy.looks], dtype=float)

    def _is_look(self, before: Array, now: Array) -> Mask:
        """Any day under daily looks. Otherwise, each day on which a look's visitors are reached."""
        looks, sizes = self.policy.looks, self._look_visitors
        if self.metrics[0].timing or len(looks) > looks[-1].day - looks[0].day:
            return np.ones(len(now), dtype=bool)
        reached = sizes.searchsorted(now, "right") > sizes.searchsorted(before, "right")
        return np.asarray(reached | (now >= sizes[-1]))
