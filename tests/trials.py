"""Simulated tests whose outcomes take time: as tables, or straight as cohorts for many runs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bettest import Metric
from bettest.evidence.archive import Archive, Days
from bettest.evidence.cohorts import Cohorts
from bettest.evidence.experiment import Experiment
from bettest.evidence.moments import Moments, sum_by

START, WINDOW = pd.Timestamp("2026-03-02"), 14
AGES = Metric("x", window="14d").span.ages


def exponential(mean):
    """Delays with this mean, but for the end of the window."""
    return lambda rng, size: -mean * np.log1p(rng.random(size) * np.expm1(-WINDOW / mean))


THREE_DAYS = exponential(3)


def last_two_days(rng, size):
    return rng.uniform(WINDOW - 2, WINDOW, size)


@dataclass
class Trial:
    joined: np.ndarray  # in days
    arm: np.ndarray
    user: np.ndarray  # of each payment
    age: np.ndarray
    value: np.ndarray | None

    def tables(self):
        def times(days):
            return START + pd.to_timedelta(days, "D").round("us")

        users = pd.DataFrame({"user_id": range(len(self.arm)), "assigned_at": times(self.joined)})
        users["variant"] = np.array(["control", "new", "other"])[self.arm]
        events = pd.DataFrame({"user_id": self.user, "event": "pay"})
        events["timestamp"] = times(self.joined[self.user] + self.age)
        events["revenue"] = 1.0 if self.value is None else self.value
        return {"source": events, "assignments": users}

    def on_day(self, day):
        """The experiment at the end of a day, counted from 1, with no reader."""
        users, arms = np.searchsorted(self.joined, day), self.arm.max() + 1
        joined, arm = self.joined[:users], self.arm[:users]
        completed = np.searchsorted(AGES, day - joined, side="right")
        keys, cell = np.unique((arm * 1000 + joined.astype(int)) * 10 + completed, False, True)
        seen = self.joined[self.user] + self.age < day
        payers, payer = np.unique(self.user[seen], return_inverse=True)
        by_age = self.age[seen, None] < np.roll(AGES, 1)
        values = by_age if self.value is None else by_age * self.value[seen, None]
        values = sum_by(payer, values, len(payers))
        sums = (sum_by(cell[payers], x, len(keys)) for x in (values, _products(values)))
        moments = Moments.of_sums(np.bincount(cell).astype(float), *sums)
        arm, joined = keys // 10_000, (keys // 10 % 1000).astype(float)
        cohorts = Cohorts(AGES, day, arm, joined, joined, 0 * arm, keys % 10, moments)
        pairs, of_day = np.unique(keys // 10, return_inverse=True)
        daily = moments.of_variables([0]).pool(of_day, len(pairs))
        days = Days(pairs // 1000, (pairs % 1000).astype(float), daily, dated=False)
        archive = Archive(
            "conversions" if self.value is None else "continuous",
            daily.pool(days.arm, arms),
            np.zeros(arms, dtype=np.intp),
            Metric("paid", window="14d"),
            days=days,
            cohorts=cohorts,
        )
        return Experiment(("control", "new", "other")[:arms], archive)


def _products(values):
    return values[:, :, None] * values[:, None, :]


def trial(
    rng,
    days=21,
    per_day=2000,
    rate=0.1,
    lift=0.0,
    delays=(THREE_DAYS, THREE_DAYS),
    share=lambda joined: 0.5,
    season=lambda joined: 1.0,
    revenue=False,
):
    """With `revenue`, a payer makes one or two payments of skewed amounts."""
    joined = np.sort(rng.uniform(0, days, rng.poisson(days * per_day)))
    arm = (rng.random(len(joined)) < share(joined)).astype(np.intp)
    user = np.flatnonzero(rng.random(len(joined)) < rate * season(joined) * (1 + lift * arm))
    value = None
    if revenue:
        user = user.repeat(rng.integers(1, 3, len(user)))
        value = rng.lognormal(3, 0.8, len(user))
    age = np.choose(arm[user], [delay(rng, len(user)) for delay in delays])
    return Trial(joined, arm, user, age, value)
