"""Outcomes that take time: how much a test knows on each day while windows are still open.

An analysis measures each part of the window on the users who have completed that part, so the
variances of the parts add up. Information is counted in *days of data*: the days of enrolment that
would give as much with every window closed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.values.distribution import Array
from bettest.values.window import FEWEST_CLOSED, FEWEST_OUTCOMES, Window

# Where in its window an outcome comes on average, unless that is known. Most come early.
USUAL_PLACE = 0.25
_STEEPEST = 500.0  # decay over one window, at which all outcomes are at one of its ends


@dataclass(frozen=True)
class Timing:
    """When outcomes come: at a rate that falls, or rises, exponentially over the window.

    Attributes:
        window: For how long each user is followed.
        mean_age: The days from joining to an outcome, on average over those in the window.
    """

    window: Window
    mean_age: float

    @classmethod
    def usual(cls, window: Window) -> "Timing":
        """What a plan assumes if it is not told."""
        return cls(window, window.start + USUAL_PLACE * (window.end - window.start))

    @property
    def extremes(self) -> tuple["Timing", "Timing"]:
        """Every outcome at the start of the window, and every outcome at its end."""
        return Timing(self.window, self.window.start), Timing(self.window, self.window.end)

    @property
    def lag(self) -> float:
        """The days by which information trails enrolment, once a test has run for a while."""
        return float(self._shares @ self.window.ages)

    def first_verdict(self, users_a_day: float, relative_sd: float = 0.0) -> int:
        """The first day that can have a verdict, if the smallest arm has this traffic.

        A rare outcome has a large `relative_sd`, and needs more closed windows first.
        """
        users = max(FEWEST_CLOSED, FEWEST_OUTCOMES * (1 + relative_sd**2))
        return math.ceil(self.window.end + users / users_a_day - 1e-9)

    def days_of_data(self, day: ArrayLike, enrolment_days: float = math.inf) -> Array:
        """The information at the end of each day: next to none until some window has closed."""
        followed = np.subtract.outer(day, self.window.ages).clip(1e-9, enrolment_days)
        return np.asarray(1 / (self._shares / followed).sum(axis=-1))

    def day_with(self, days_of_data: Array) -> Array:
        """The inverse of `days_of_data`, while enrolment goes on."""
        days = self.window.end + np.r_[0, np.geomspace(1e-3, days_of_data.max() + 1, 400)]
        return np.asarray(np.interp(days_of_data, self.days_of_data(days), days))

    @cached_property
    def _shares(self) -> Array:
        """The share of the outcomes in each part of the window."""
        from scipy.optimize import brentq

        start, end, _ = self.window
        edges = (np.r_[start, self.window.ages] - start) / (end - start)
        place = np.clip((self.mean_age - start) / (end - start), 2 / _STEEPEST, 1 - 2 / _STEEPEST)

        def mean_place(decay: float) -> float:
            return 0.5 if abs(decay) < 1e-6 else 1 / decay - 1 / math.expm1(decay)

        decay = brentq(lambda decay: mean_place(decay) - place, -_STEEPEST, _STEEPEST)
        shares: Array = np.diff(edges * special.exprel(-decay * edges))
        return np.asarray(shares / shares.sum())
