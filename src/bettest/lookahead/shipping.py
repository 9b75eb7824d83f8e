"""The chance that a test with one look ships, as a function of the true lift, without sampling."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from bettest.decision.criterion import Criterion
from bettest.lookahead.boundary import Boundary, find_boundary
from bettest.lookahead.trials import Trial
from bettest.values.distribution import Array

_NODES = legendre.leggauss(10)[0]
_TO_NODES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
# In standard errors of the treatment: the width over which its tail chance is close to a
# polynomial, and the distance from which a threshold is sure to be reached or missed.
_PANEL, _CERTAIN = 2.5, 10.0
_FEW_THRESHOLDS = 80  # too few to be worth condensing
_MOST_BREAKS = 400
_MOST_OUTCOMES = 30_000


@dataclass(frozen=True)
class ShipChance:
    """The chance is `start`, plus each weight if the treatment's outcome reaches its threshold.

    There is a threshold for each outcome of the control, weighted by that outcome's chance. A
    weight is negative where a higher outcome stops the test from shipping.
    """

    trial: Trial
    level: float  # the control's true rate or mean
    start: float
    thresholds: Array  # in order, on the trial's standardised scale
    weights: Array

    def __call__(self, lift: Array) -> Array:
        trial, level = self.trial, self.level + abs(self.level) * lift
        centre = trial.standardise(level)
        # Pair each lift with the thresholds that it may or may not reach.
        first, last = self.thresholds.searchsorted([centre - _CERTAIN, centre + _CERTAIN])
        row = np.arange(len(lift)).repeat(last - first)
        threshold = np.arange(len(row)) + (last - (last - first).cumsum())[row]
        outcomes = trial.unstandardise(self.thresholds) * trial.scale
        in_doubt = trial.reaches(outcomes[threshold], level[row]) * self.weights[threshold]
        certain = self.start + np.r_[0, self.weights.cumsum()][first]
        chance: Array = (certain + np.bincount(row, in_doubt, len(lift))).clip(0, 1)
        return chance

    def breaks(self) -> Array:
        """Lifts between which the chance is smooth: the panels near any threshold."""
        panels = np.unique(np.floor(self.thresholds / _PANEL))
        panels = np.unique(panels[:, None] + np.arange(-2, 4))
        panels = panels[:: len(panels) // _MOST_BREAKS + 1]
        lifts: Array = (self.trial.unstandardise(panels * _PANEL) - self.level) / abs(self.level)
        return lifts


def exact_chance(trial: Trial, criterion: Criterion, level: float) -> ShipChance:
    """The chance to ship when the control's true rate or mean is `level`."""
    outcomes, weights = trial.control_outcomes(level, _MOST_OUTCOMES)
    return chance_of(trial, find_boundary(trial, criterion, outcomes), level, outcomes, weights)


def chance_of(
    trial: Trial, boundary: Boundary, level: float, outcomes: Array, weights: Array
) -> ShipChance:
    """Average the boundary over the control's `outcomes`, whose chances are `weights`."""
    row = boundary.control.searchsorted(outcomes)
    flips, signed = boundary.flips[row], boundary.directions()[row] * weights[:, None]
    real = np.isfinite(flips)
    distinct, which = np.unique(flips[real], return_inverse=True)
    start = weights[boundary.ships_at_lowest[row]].sum()
    sums = np.bincount(which, signed[real]).astype(float)
    thresholds = trial.standardise(distinct / trial.scale)
    return ShipChance(trial, level, start, *_condensed(thresholds, sums))


def _condensed(thresholds: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer thresholds with the same weighted sum of any function that is smooth over a panel.

    Within each panel, the weights move to Gauss-Legendre nodes so that their moments stay the same.
    """
    if len(thresholds) <= _FEW_THRESHOLDS:
        return thresholds, weights
    span = thresholds[-1] - thresholds[0]
    count = np.ceil(span / _PANEL)
    place = (thresholds - thresholds[0]) * (count / span)
    panel = np.minimum(np.floor(place), count - 1)
    panels, starts = np.unique(panel, return_index=True)
    if len(panels) * len(_NODES) >= len(thresholds):
        return thresholds, weights
    terms = legendre.legvander(2 * (place - panel) - 1, len(_NODES) - 1) * weights[:, None]
    nodes = thresholds[0] + (panels[:, None] + (_NODES + 1) / 2) * (span / count)
    return nodes.ravel(), (np.add.reduceat(terms, starts) @ _TO_NODES).ravel()
