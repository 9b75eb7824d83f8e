"""Where a posterior probably lies. A poor guess costs the quadrature time, never accuracy."""

import math
from typing import NamedTuple

import numpy as np

from bettest.inference.quadrature import FAR, spread, with_edges
from bettest.values.distribution import Array, Numbers
from bettest.values.families import LiftFamily, Normal, StudentT

REACH = 6.5  # standard deviations
# Past these degrees of freedom, a Student-t's tails begin too far out to shape the axis.
_NEARLY_NORMAL = 16
# The slowest tail of |lift| times its density, with nu = 0.5, has under 1e-10 left beyond this.
_LARGEST_LIFT = 1e30


class Guess(NamedTuple):
    """A rough Gaussian, and how much further than it the tails run on each side."""

    centre: Numbers
    sd: Numbers
    left_tail: Numbers = 0.0
    right_tail: Numbers = 0.0

    @property
    def low(self) -> Numbers:
        return self.centre - REACH * self.sd - self.left_tail

    @property
    def high(self) -> Numbers:
        return self.centre + REACH * self.sd + self.right_tail

    def times(self, other: "Guess") -> "Guess":
        """The product of the two densities."""
        own = other.sd**2 / (self.sd**2 + other.sd**2)
        rest = 1 - own
        return Guess(
            own * self.centre + rest * other.centre,
            self.sd * own**0.5,
            own**2 * self.left_tail + rest**2 * other.left_tail,
            own**2 * self.right_tail + rest**2 * other.right_tail,
        )


def rate_ratio(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Guess:
    """The log ratio of a Beta(c, d) rate to a Beta(a, b) one."""
    variance = b / (a * (a + b)) + d / (c * (c + d))
    centre = np.log(c * (a + b) / (a * (c + d)))
    # The log of a Beta rate has an exponential tail, of length about 1 / its first parameter.
    left = 10 * (d / (c * (c + d)) + 1 / (a + b))
    right = 10 * (b / (a * (a + b)) + 1 / (c + d))
    return Guess(centre, variance**0.5, left, right)


def prior_guess(lift: LiftFamily) -> Guess:
    """The core of a lift prior, as log(1 + lift)."""
    sd = min(lift.sigma / (1 + lift.mu), 2.0)
    # The logarithm stretches the left tail and shortens the right, by terms in sd².
    return Guess(math.log1p(lift.mu), sd, 25 * sd**2, -min(8 * sd**2, 2 * sd))


def spike_width(lift: LiftFamily) -> float:
    """The distance over which a prior turns from its core to its tails."""
    nu = min(lift.nu, _NEARLY_NORMAL) if isinstance(lift, StudentT) else 2
    return min(prior_guess(lift).sd * math.sqrt(nu), 1.0)


def lift_axis(likelihood: Guess, lift: LiftFamily | None) -> tuple[Array, float, Numbers]:
    """The edges, centre and width with which to tabulate a posterior of log(1 + lift)."""
    if isinstance(lift, StudentT):
        # Heavy tails let the data decide the range, and the prior may keep a mode of its own.
        guess, width, panels, others = likelihood, spike_width(lift), 6, [math.log1p(lift.mu)]
    else:
        guess = likelihood.times(prior_guess(lift)) if isinstance(lift, Normal) else likelihood
        width, panels, others = np.minimum(8 * guess.sd, 2.0), 5, []
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-FAR, highest=FAR), 0.0, width


def unbounded_axis(likelihood: Guess, lift: LiftFamily) -> tuple[Array, float, Numbers]:
    """As `lift_axis`, for a posterior of the lift itself, which has no floor."""
    if isinstance(lift, StudentT):
        guess, panels, others = likelihood, 6, [lift.mu]
        width = lift.sigma * math.sqrt(min(lift.nu, _NEARLY_NORMAL))
    else:
        guess, panels, others = likelihood.times(Guess(lift.mu, lift.sigma)), 5, []
        width = 8 * guess.sd
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-_LARGEST_LIFT, highest=_LARGEST_LIFT), 0.0, width
