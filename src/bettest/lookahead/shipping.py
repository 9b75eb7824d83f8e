"""The chance that a test ships, as a function of the true lift, without sampling."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from bettest.decision.criterion import Criterion
from bettest.lookahead.boundary import Boundary, find_boundary
from bettest.lookahead.trials import Trial
from bettest.values.distribution import Array

_NODES = legendre.leggauss(10)[0]
_TO_NODES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
# These three are in units of the treatment's noise.
_PANEL, _STEP, _CERTAIN = 2.5, 2.5, 10.0
_FEW_HURDLES = 80
_MOST_TURNS = 400
_MOST_OUTCOMES = 30_000


@dataclass(frozen=True)
class Hurdles:
    """The chance is `start`, plus each weight if the treatment's outcome reaches its hurdle."""

    trial: Trial
    level: float
    start: float
    scores: Array  # of the hurdles, in order
    weights: Array

    def __call__(self, lift: Array) -> Array:
        trial, level = self.trial, self.level * (1 + lift)
        score = trial.to_score(level)
        first, last = self.scores.searchsorted([score - _CERTAIN, score + _CERTAIN])
        row = np.arange(len(lift)).repeat(last - first)
        hurdle = np.arange(len(row)) + (last - (last - first).cumsum())[row]
        outcomes = trial.from_score(self.scores) * trial.scale
        in_doubt = trial.reaches(outcomes[hurdle], level[row]) * self.weights[hurdle]
        certain = self.start + np.r_[0, self.weights.cumsum()][first]
        chance: Array = (certain + np.bincount(row, in_doubt, len(lift))).clip(0, 1)
        return chance

    def turns(self) -> Array:
        """Lifts between which the chance is smooth."""
        cells = np.unique(np.floor(self.scores / _STEP))
        cells = np.unique(cells[:, None] + np.arange(-2, 4))
        cells = cells[:: len(cells) // _MOST_TURNS + 1]
        lifts: Array = self.trial.from_score(cells * _STEP) / self.level - 1
        return lifts


def exact_chance(trial: Trial, decision: Criterion, level: float) -> Hurdles:
    """The chance to ship when the control's true rate or mean is `level`."""
    outcomes, weights = trial.control_outcomes(level, _MOST_OUTCOMES)
    return hurdles(trial, find_boundary(trial, decision, outcomes), level, outcomes, weights)


def hurdles(
    trial: Trial, boundary: Boundary, level: float, outcomes: Array, weights: Array
) -> Hurdles:
    """Average the boundary over the control's `outcomes`."""
    row = boundary.control.searchsorted(outcomes)
    flips, signed = boundary.flips[row], boundary.directions()[row] * weights[:, None]
    real = np.isfinite(flips)
    distinct, which = np.unique(flips[real], return_inverse=True)
    scores = trial.to_score(distinct / trial.scale)
    start = weights[boundary.ships_at_lowest[row]].sum()
    sums = np.bincount(which, signed[real]).astype(float)
    return Hurdles(trial, level, start, *_condensed(scores, sums))


def _condensed(scores: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer hurdles with the same weighted sum of any function that is smooth over a panel."""
    if len(scores) <= _FEW_HURDLES:
        return scores, weights
    span = scores[-1] - scores[0]
    count = np.ceil(span / _PANEL)
    place = (scores - scores[0]) * (count / span)
    panel = np.minimum(np.floor(place), count - 1)
    panels, starts = np.unique(panel, return_index=True)
    if len(panels) * len(_NODES) >= len(scores):
        return scores, weights
    terms = legendre.legvander(2 * (place - panel) - 1, len(_NODES) - 1) * weights[:, None]
    nodes = scores[0] + (panels[:, None] + (_NODES + 1) / 2) * (span / count)
    return nodes.ravel(), (np.add.reduceat(terms, starts) @ _TO_NODES).ravel()
