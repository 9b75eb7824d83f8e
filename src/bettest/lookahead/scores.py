"""Between the score of a running test and what the analysis says of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import Pairs
from bettest.lookahead.closed_form import as_lift_prior
from bettest.lookahead.design import Design
from bettest.values.distribution import Array

# The scores between which a crossing is sought. Past the ends, there is taken to be none.
_SCAN = np.array([-40.0, -12, -6, -2, 1, 3, 6, 12, 40])
_TOLERANCE = 1e-6
# The posterior is accurate to about this, so a chance nearer to 0 or 1 says no more.
SMALLEST_CHANCE = 1e-9


def chance_to_beat(criterion: Criterion, pairs: Pairs) -> Array:
    """Each comparison's chance to beat the control: NaN where an analysis would refuse the data."""
    chances = np.full(len(pairs[0]), np.nan)
    for rows, gain in criterion.gains(pairs):
        chances[rows] = gain.prob_above(0.0)
    return chances


def probit(chance: Array) -> Array:
    """The scale on which a chance to beat the control is nearly linear in the score."""
    values: Array = special.ndtri(np.clip(chance, SMALLEST_CHANCE, 1 - SMALLEST_CHANCE))
    return values


@dataclass(frozen=True)
class ScoreScale:
    """A design as a criterion sees it. Scores here are signed so that higher is better."""

    design: Design
    criterion: Criterion

    def chance(self, visitors: Array, score: Array) -> Array:
        """The chance to beat the control at each score."""
        return chance_to_beat(self.criterion, self._pairs(visitors, score))

    def score_with(self, visitors: Array, chance: Array) -> Array:
        """The inverse of `chance`."""

        def excess(score: Array, visitors: Array, wanted: Array) -> Array:
            return np.nan_to_num(probit(self.chance(visitors, score)) - wanted, nan=-1.0)

        return _first_positive(excess, visitors, probit(chance))

    def rule_holds_above(self, visitors: Array) -> Array:
        """The score from which the criterion ships: infinite where it never or always does."""
        return _first_positive(self.margin, visitors)

    def margin(self, score: Array, visitors: Array) -> Array:
        """Above zero where the criterion ships."""
        return self.criterion.margin(self._pairs(visitors, score))

    def _pairs(self, visitors: Array, score: Array) -> Pairs:
        spread = as_lift_prior(self.criterion.prior, self.design.level).sigma
        believed = 1 / (1 + (self.design.lift_error(visitors) / spread) ** 2)
        return self.design.pairs_at(visitors, self.criterion.gain_sign * score, believed)


def _first_positive(function: Callable[..., Array], *columns: Array) -> Array:
    """For each row of `columns`, the lowest score at which `function(score, *row)` is positive."""
    from scipy.optimize.elementwise import find_root

    rows = len(columns[0])
    scanned = function(np.tile(_SCAN, rows), *(column.repeat(len(_SCAN)) for column in columns))
    positive = scanned.reshape(rows, -1) > 0
    first = positive.argmax(axis=1)
    roots = np.where(positive[:, 0], -np.inf, np.inf)
    if (crosses := first > 0).any():
        bracket = _SCAN[first[crosses] - 1], _SCAN[first[crosses]]
        found = find_root(
            lambda *arguments: np.arcsinh(function(*arguments)).clip(-_SCAN[-1], _SCAN[-1]),
            bracket,
            args=tuple(column[crosses] for column in columns),
            tolerances={"xatol": _TOLERANCE},
        )
        # The end at which the function is positive, so that a rule does hold at its threshold.
        roots[crosses] = np.where(found.f_x == 0, found.x, np.maximum(*found.bracket))
    return roots
