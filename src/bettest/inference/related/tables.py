"""The levels at the nodes of the grid, as tables of their distribution functions."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre

from bettest.inference.related.model import LEVEL_NODES, Levels
from bettest.inference.related.ranges import gauss_legendre
from bettest.values.distribution import Array, Index

# Straight lines over this many cells follow a Gaussian's distribution function to 2e-4.
_CELLS = 128


class LevelTables(NamedTuple):
    """The level of one arm, given each node. Arguments have the nodes on their last axis."""

    low: Array
    high: Array
    mean: Array
    sd: Array
    cumulative: Array  # (nodes, _CELLS + 1), at even steps from low to high

    @classmethod
    def of(cls, low: Array, high: Array, density: Array) -> Self:
        shares, weights = gauss_legendre(LEVEL_NODES)
        first, second = np.array([weights * shares, weights * shares**2]) @ density
        length = high - low
        sd = length * np.sqrt(np.maximum(second - first**2, 1e-12))
        return cls(low, high, low + length * first, sd, density.T @ _to_cumulative())

    def cdf(self, level: Array) -> Array:
        place = level - self.low
        place *= _CELLS / (self.high - self.low)
        place.clip(0, _CELLS - 1e-9, out=place)
        cell = place.astype(np.intp)
        place -= cell
        cell += np.arange(0, self.cumulative.size, _CELLS + 1)
        flat = self.cumulative.ravel()
        below, value = flat.take(cell), flat[1:].take(cell)
        value -= below
        value *= place
        value += below
        return value

    def quantile(self, q: Array, node: Index) -> Array:
        """For `q` strictly between 0 and 1, broadcast against the numbers of some nodes."""
        # With each node's number added, the tables join into one rising table.
        joined = (self.cumulative + np.arange(len(self.low))[:, None]).ravel()
        cell = joined.searchsorted(q + node).clip(node * (_CELLS + 1) + 1, None) - 1
        place = cell % (_CELLS + 1) + (q + node - joined[cell]) / (joined[cell + 1] - joined[cell])
        return np.asarray(self.low[node] + place / _CELLS * (self.high - self.low)[node])

    def widened(self, least_sd: Array) -> Self:
        """The same shapes and means, with at least these standard deviations."""
        factor = np.maximum(least_sd / self.sd, 1.0)
        low, high = (self.mean + (end - self.mean) * factor for end in (self.low, self.high))
        return self._replace(low=low, high=high, sd=self.sd * factor)

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low, -self.mean, self.sd, 1 - self.cumulative[:, ::-1])


def tables_of(levels: Levels) -> list[LevelTables]:
    """Each arm's tables."""
    return list(map(LevelTables.of, levels.low, levels.high, levels.density.swapaxes(0, 1)))


def over_level(low: Array, high: Array, density: Array) -> tuple[Array, LevelTables]:
    """The mean of 1 / level, and the distribution that is weighted by it."""
    shares, weights = gauss_legendre(LEVEL_NODES)
    weighted = density / (low + shares[:, None] * (high - low))
    mean = weights @ weighted
    return mean, LevelTables.of(low, high, weighted / mean)


@cache
def _to_cumulative() -> Array:
    """The matrix from a density at the nodes to its polynomial's integrals up to each edge."""
    nodes = 2 * gauss_legendre(LEVEL_NODES)[0] - 1
    polynomials = np.linalg.inv(legendre.legvander(nodes, LEVEL_NODES - 1))
    integrals = legendre.legint(polynomials, lbnd=-1)
    return np.asarray(legendre.legval(np.linspace(-1, 1, _CELLS + 1), integrals) / 2)
