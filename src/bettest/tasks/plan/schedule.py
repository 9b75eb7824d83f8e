"""The days on which a sequential test is looked at."""

import math
from typing import NamedTuple

import numpy as np

from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option, whole

MOST_LOOKS = 730
MOST_DAYS = 36_500
WEEK = 7


class NoPolicyError(BettestError):
    """A test for which there is no stopping policy."""


class Schedule(NamedTuple):
    """When a sequential test may be looked at. `None` takes the default."""

    min_days: int | None = None
    max_days: int | None = None
    look_every: int | None = None

    def days(self, fixed_days: int) -> Array:
        """The days of the looks: the multiples of `look_every` in the range, and its end."""
        first, last, every = (
            None if value is None else whole(value, option(name), 1, MOST_DAYS)
            for name, value in self._asdict().items()
        )
        if first is not None and last is not None and first > last:
            raise BettestError(
                f"A test cannot run for at least {first:,} days and at most {last:,}: lower "
                f"{option('min_days')}, or raise the maximum."
            )
        first = first or min(WEEK, last or WEEK)
        last = last or max(2 * fixed_days, first)
        if last > MOST_DAYS:
            raise NoPolicyError(
                f"A test of up to {last:,} days is past the limit of {MOST_DAYS:,}: give fewer "
                f"{option('days')}, or more traffic."
            )
        every = every or (1 if last <= MOST_LOOKS else WEEK * math.ceil(last / WEEK / MOST_LOOKS))
        days = np.array([*range(every * math.ceil(first / every), last, every), last], dtype=float)
        if len(days) > MOST_LOOKS:
            raise BettestError(
                f"{len(days):,} looks are past the limit of {MOST_LOOKS}: raise "
                f"{option('look_every')}."
            )
        return days
