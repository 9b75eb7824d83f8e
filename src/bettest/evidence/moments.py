"""Sufficient statistics of groups of units. Nothing past the readers sees a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bettest.values.distribution import Array, Index, Mask, Selection

# A floor for a divisor that is zero where a cell is empty or has no noise.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, sums and co-moments of some variables in each of many cells.

    A cell is any group of units, such as an arm or an arm's day. The variables are the outcome,
    then a ratio's denominator if there is one, then any covariates.

    Attributes:
        count: The units in each cell, of shape (cells,).
        total: The sum of each variable, of shape (cells, variables).
        comoment: The sums of products of deviations from the cell's own means, of shape
            (cells, variables, variables). Being centred, they lose no digits to a large mean.
    """

    count: Array
    total: Array
    comoment: Array

    @classmethod
    def of_counts(cls, conversions: ArrayLike, visitors: ArrayLike) -> Self:
        """The moments of outcomes that are all 0 or 1."""
        hits, count = np.asarray(conversions, dtype=float), np.asarray(visitors, dtype=float)
        squares = hits * (count - hits) / np.maximum(count, 1)
        return cls(count, hits[:, None], squares[:, None, None])

    @classmethod
    def of_means(cls, visitors: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Self:
        """The moments behind sample means and sds, which may be NaN in too small a cell."""
        count = np.asarray(visitors, dtype=float)
        total = np.where(count > 0, count * np.asarray(mean, dtype=float), 0.0)
        squares = np.where(count > 1, (count - 1) * np.square(sd), 0.0)
        return cls(count, total[:, None], squares[:, None, None])

    @classmethod
    def of_sums(cls, count: Array, sums: Array, products: Array, origin: ArrayLike = 0.0) -> Self:
        """The moments from an engine's sums of `x - origin`, and of their products in pairs."""
        between = _outer(sums) / np.maximum(count, 1)[:, None, None]
        return cls(count, sums + count[:, None] * np.asarray(origin), products - between)

    @classmethod
    def concatenate(cls, parts: Sequence["Moments"]) -> Self:
        """The cells of all the parts, in order."""
        fields = zip(*((part.count, part.total, part.comoment) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, cells: Selection) -> "Moments":
        """Some of the cells, by a slice, a mask or an array of places."""
        return Moments(self.count[cells], self.total[cells], self.comoment[cells])

    @property
    def mean(self) -> Array:
        """The mean of each variable: zero in an empty cell."""
        return self.total / np.where(self.count > 0, self.count, np.inf)[:, None]

    @property
    def covariance(self) -> Array:
        """The sample covariances of the variables: zero in a cell of under two units."""
        return self.comoment / np.maximum(self.count - 1, 1)[:, None, None]

    def only(self, kept: Mask) -> "Moments":
        """The same cells, all empty but for those that are kept."""
        return Moments(
            np.where(kept, self.count, 0),
            np.where(kept[:, None], self.total, 0),
            np.where(kept[:, None, None], self.comoment, 0),
        )

    def of_variables(self, places: Sequence[int]) -> "Moments":
        """The same cells, with some of the variables."""
        return Moments(self.count, self.total[:, places], self.comoment[:, places][:, :, places])

    def pool(self, group: Index, groups: int) -> "Moments":
        """The moments of the cells' unions, where `group` numbers each cell's union from zero."""
        count, total = sum_by(group, self.count, groups), sum_by(group, self.total, groups)
        offset = self.mean - (total / np.maximum(count, 1)[:, None])[group]
        spread = self.comoment + self.count[:, None, None] * _outer(offset)
        return Moments(count, total, sum_by(group, spread, groups))

    def without(self, part: "Moments") -> "Moments":
        """What is left of each cell without some of its units, such as a day of a running total."""
        rest = Moments(self.count - part.count, self.total - part.total, self.comoment)
        weight = rest.count * part.count / np.maximum(self.count, 1)
        between = weight[:, None, None] * _outer(rest.mean - part.mean)
        return Moments(rest.count, rest.total, self.comoment - part.comoment - between)

    def combine(self, weights: Array) -> "Moments":
        """The moments of one new variable: each cell's `weights` times its variables."""
        total = np.einsum("cv,cv->c", self.total, weights)
        squares = np.einsum("cv,cvw,cw->c", weights, self.comoment, weights)
        return Moments(self.count, total[:, None], squares[:, None, None])


def sum_by(group: Index, values: Array | Mask, groups: int) -> Array:
    """Add up the rows of `values` that share a `group`."""
    if values.ndim == 1:
        return np.bincount(group, values, groups).astype(float, copy=False)
    width = math.prod(values.shape[1:])
    places = group[:, None] * width + np.arange(width)
    return sum_by(places.ravel(), values.ravel(), groups * width).reshape(groups, *values.shape[1:])


def _outer(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]
