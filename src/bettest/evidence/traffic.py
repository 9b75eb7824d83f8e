"""The days of a running test, and the visitors that they bring."""

import datetime
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bettest.evidence.experiment import Day

_RECENT_DAYS = 7


def day_numbers(days: Sequence[Day]) -> list[float]:
    """Dates or times since the start as numbers, whose differences are in days."""
    return [day.toordinal() if isinstance(day, datetime.date) else day for day in days]


def recent_traffic(days: Sequence[Day], running_visitors: ArrayLike) -> float | None:
    """Visitors a day lately, if any are known. A median ignores a part day or a stray late row."""
    if len(days) < 2:
        return None
    rates = np.diff(running_visitors) / np.diff(day_numbers(days))
    rate = float(np.median(rates[-_RECENT_DAYS:]))
    return rate if rate > 0 else None
