"""The score of a test from look to look, on a grid: the look-ahead over many looks.

Given the score z' at one look, the score at the look before is Normal(r z', 1 − r²), where r² is
the ratio of their information. That Brownian bridge does not depend on the true lift. So one set of
matrices carries the chance to be still running forwards, and the value of running on backwards,
for every prior and every true lift.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bettest.lookahead.design import Design
from bettest.lookahead.impact import lift_nodes
from bettest.values.distribution import Array, Distribution

# The grid's step, in standard deviations of the bridge. A third of it moves figures by under 0.5%.
_STEP = 0.35
_WIDEST_STEP = 0.1
_REACH = 5.5  # standard deviations, past which a Gaussian is taken to be zero
# The lifts are integrated in panels, each this many times as far from zero as the last.
_PANEL_GROWTH = 1.5


class Corridor(NamedTuple):
    """The scores at which a test ends, for each look. A closed exit is infinite."""

    stop_below: Array
    ship_above: Array


class Exits(NamedTuple):
    """What ends at each look (rows), for each weighting of the true lifts (columns)."""

    ships: Array
    stops: Array
    continues: Array


class ScoreWalk:
    """The grids of a test that can go on only at scores within `window`."""

    def __init__(self, information: Array, window: Corridor) -> None:
        self.information = information
        rho = np.sqrt(information[:-1] / information[1:])
        noise = np.sqrt(1 - rho**2)
        # Each grid holds its own window, and all that can be reached from the window before.
        lowest, highest = window.stop_below.copy(), window.ship_above.copy()
        lowest[1:] = np.minimum(lowest[1:], (lowest[:-1] - _REACH * noise) / rho)
        highest[1:] = np.maximum(highest[1:], (highest[:-1] + _REACH * noise) / rho)
        narrowest = np.minimum(np.r_[noise, np.inf], np.r_[np.inf, noise / rho])
        self.steps = np.minimum(_STEP * narrowest, _WIDEST_STEP)
        self.grids = [
            step * np.arange(math.floor(low / step) - 2, math.ceil(high / step) + 3)
            for step, low, high in zip(self.steps, lowest, highest, strict=True)
        ]
        self.bridges = list(map(_bridge, self.grids, self.grids[1:], rho, noise))

    def true_lifts(self, design: Design, lift: Distribution) -> tuple[Array, Array]:
        """Lifts and weights that integrate over `lift` finely enough for every look."""
        nearest = 2 / math.sqrt(self.information[-1])
        farthest = (np.abs(self.grids[0]).max() + _REACH) / math.sqrt(self.information[0])
        panels = math.ceil(math.log(farthest / nearest, _PANEL_GROWTH))
        edges = np.geomspace(nearest, farthest, panels + 1)
        return lift_nodes(lift, design.lift_of(np.r_[-edges, edges]))

    def masses(self, effect_sizes: Array, weights: Array) -> list[Array]:
        """For each look, the chance of each cell in a test that never stops, times `weights`.

        `weights` has a row for each true effect size, and the result a column for each of its own.
        """
        masses = []
        for grid, step, information in zip(self.grids, self.steps, self.information, strict=True):
            means = effect_sizes * math.sqrt(information)
            near = (means > grid[0] - 2 * _REACH) & (means < grid[-1] + 2 * _REACH)
            density = np.exp(-0.5 * (grid[:, None] - means[near]) ** 2)
            masses.append(density @ weights[near] * (step / math.sqrt(math.tau)))
        # Large effects are off the grid at the first look, where its end cells take them.
        grid, half = self.grids[0], self.steps[0] / 2
        means = effect_sizes * math.sqrt(self.information[0])
        masses[0][0] += special.ndtr(grid[0] - half - means) @ weights
        masses[0][-1] += special.ndtr(means - grid[-1] - half) @ weights
        return masses

    def share_above(self, look: int, score: float) -> Array:
        """How much of each cell lies above a score. Parts of cells keep the figures continuous."""
        shares: Array = (self.grids[look] - score) / self.steps[look] + 0.5
        return np.minimum(np.maximum(shares, 0.0), 1.0)

    def exits(self, corridor: Corridor, masses: list[Array]) -> Exits:
        """Follow a corridor from the first look to the last."""
        ends = np.empty((3, len(masses), masses[0].shape[1]))
        running = np.ones(len(self.grids[0]))  # given the score, the chance not to have ended
        for look, mass in enumerate(masses):
            ships = running * self.share_above(look, corridor.ship_above[look])
            stays = running * self.share_above(look, corridor.stop_below[look])
            continues = stays - ships
            ends[:, look] = np.array([ships, running - stays, continues]) @ mass
            if look < len(self.bridges):
                running = self.bridges[look] @ continues
        return Exits(*ends)


def _bridge(earlier: Array, later: Array, rho: float, noise: float) -> Any:
    """A banded matrix: the chance of each earlier cell (columns), given each later score."""
    from scipy.sparse import csr_array

    step = earlier[1] - earlier[0]
    band = min(2 * math.ceil(_REACH * noise / step) + 1, len(earlier))
    centres = np.rint((rho * later - earlier[0]) / step).astype(np.int32)
    columns = (centres - band // 2).clip(0, len(earlier) - band)[:, None]
    columns = columns + np.arange(band, dtype=np.int32)
    distances = (earlier[columns] - rho * later[:, None]) / noise
    chances = np.exp(-0.5 * distances**2) * (step / noise / math.sqrt(math.tau))
    starts = band * np.arange(len(later) + 1, dtype=np.int32)
    return csr_array((chances.ravel(), columns.ravel(), starts), (len(later), len(earlier)))
