"""Units by how much of a window they have completed, with their outcomes at each age."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bettest.evidence.moments import Moments, sum_by
from bettest.values.distribution import Array, Index, Mask


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Cells of units that joined an arm on one day, and have completed the same parts of a window.

    Attributes:
        ages: Where each part of the window ends, in days. There is one part if the outcome is
            known only for the whole window.
        as_of: The end of the data, on the scale of `day`.
        arm: Each cell's place among the archive's arms.
        day: The day on which its units joined.
        started: The day on which their clock started, which a trigger may make a later one.
        stratum: A number for its combination of labels and day.
        completed: How many parts its units have completed.
        moments: The archive's variables, which hold all events so far. Then, for each age but
            the last, the outcome and any denominator up to that age.
    """

    ages: tuple[float, ...]
    as_of: float
    arm: Index
    day: Array
    started: Array
    stratum: Index
    completed: Index
    moments: Moments

    @property
    def is_closed(self) -> Mask:
        """The cells whose units have completed the window."""
        closed: Mask = self.completed == len(self.ages)
        return closed

    def closed_units(self, arms: int) -> Array:
        """How many units of each arm have completed the window."""
        return sum_by(self.arm, self.moments.count * self.is_closed, arms)

    def select(self, cells: Mask | Index) -> Self:
        """Some of the cells."""
        fields = ("arm", "day", "started", "stratum", "completed", "moments")
        return replace(self, **{name: getattr(self, name)[cells] for name in fields})

    def by_age(self, measured: int) -> Array:
        """Matrices that give the archive's variables as they stood at each age.

        The first `measured` variables grow with age, and the others are covariates.
        """
        width, earlier = self.moments.total.shape[1], len(self.ages) - 1
        variables = width - earlier * measured
        places = np.tile(np.arange(variables), (len(self.ages), 1))
        places[:-1, :measured] = np.arange(variables, width).reshape(earlier, measured)
        picks: Array = np.eye(width)[places]
        return picks
