"""A distribution held as its normal scores on a grid: what several related arms return."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.inference.rows import TableRows, float_if_scalar
from bettest.inference.tabulated import Link
from bettest.values.distribution import LEAST_MODE_MASS, Array, Index, Numbers

_FIRST_CELLS, _CELLS = 16, 256
# Halving the cells divides the error by about 16, so this limit before it leaves about 1e-4.
_TOLERANCE = 2e-3
_LEAST_CHANCE = 1e-9
# A dip in the density that is shallower than this may be the grid's own.
_VALLEY = 0.9


class Interpolated(TableRows):
    """A batch. In each row, the normal score is linear between neighbouring `values`."""

    def __init__(self, values: Array, scores: Array, mean: Array) -> None:
        self._values, self._scores, self._mean = values, scores, mean
        self._rows: Numbers = np.arange(len(values))

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """Whole batches, one after another."""
        fields = ((one._values, one._scores, one._mean) for one in batches)
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    def times(self, factor: float) -> Self:
        """The distribution of the quantity times a number of either sign."""
        rows, sign = np.atleast_1d(self._rows), 1 if factor > 0 else -1
        values, scores = self._values[rows, ::sign], self._scores[rows, ::sign]
        scaled = type(self)(factor * values, sign * scores, factor * self._mean[rows])
        return scaled if self.shape else scaled[0]

    def mean(self) -> Numbers:
        return float_if_scalar(self._mean[self._rows])

    def expected_loss(self) -> Numbers:
        values, below = self._values[self._rows], special.ndtr(self._scores[self._rows])
        # The area under the distribution function left of zero, by trapezoids.
        below = np.minimum(below, np.expand_dims(self.cdf(0.0), -1))
        areas = np.diff(np.minimum(values, 0.0)) * (below[..., 1:] + below[..., :-1]) / 2
        return float_if_scalar(areas.sum(axis=-1) + np.maximum(-values[..., -1], 0.0))

    def expected_gain(self) -> Numbers:
        return self.times(-1).expected_loss()

    def cdf(self, x: ArrayLike) -> Numbers:
        return float_if_scalar(special.ndtr(self._score(x)))

    def prob_above(self, x: ArrayLike = 0.0) -> Numbers:
        return float_if_scalar(special.ndtr(-self._score(x)))

    def pdf(self, x: ArrayLike) -> Numbers:
        x, row = self._with_rows(x)
        cell, share = _locate(self._values, row, x)
        # Slopes taken at the edges, from both sides, make the density continuous.
        edges = np.array([cell - 1, cell, cell + 1, cell + 2]).clip(0, _CELLS)
        values, scores = self._values[row, edges], self._scores[row, edges]
        left, right = (scores[2:] - scores[:2]) / np.maximum(values[2:] - values[:2], 1e-300)
        height = np.exp(-(self._score(x) ** 2) / 2) / math.sqrt(math.tau)
        return float_if_scalar(height * (left + share * (right - left)))

    def quantile(self, q: ArrayLike) -> Numbers:
        q, row = self._with_rows(self._checked_shares(q))
        cell, share = _locate(self._scores, row, special.ndtri(q))
        return float_if_scalar(_between(self._values, row, cell, share))

    def has_two_modes(self) -> Numbers:
        below = special.ndtr(self._scores[self._rows])
        density = np.diff(below) / np.maximum(np.diff(self._values[self._rows]), 1e-300)
        inside = (below[..., 1:] > LEAST_MODE_MASS) & (below[..., :-1] < 1 - LEAST_MODE_MASS)
        density = np.where(inside, density, 0.0)
        before = np.maximum.accumulate(density, axis=-1)
        after = np.maximum.accumulate(density[..., ::-1], axis=-1)[..., ::-1]
        return (density < _VALLEY * np.minimum(before, after)).any(axis=-1)

    def _score(self, x: ArrayLike) -> Array:
        x, row = self._with_rows(x)
        score = _between(self._scores, row, *_locate(self._values, row, x))
        score = np.where(x <= self._values[row, 0], -np.inf, score)
        return np.where(x >= self._values[row, -1], np.inf, score)


def _locate(table: Array, row: Index, x: Array) -> tuple[Index, Array]:
    """The cell of a rising row that holds each x, and the share of it below x."""
    if row.size and (row == row.flat[0]).all():
        cell = table[row.flat[0], 1:-1].searchsorted(x, "right")
    else:  # a binary search in every row at once
        cell, step = np.zeros(x.shape, np.intp), _CELLS
        while step := step // 2:
            cell += step * (table[row, cell + step] <= x)
    start, end = table[row, cell], table[row, cell + 1]
    return cell, (np.minimum(np.maximum(x, start), end) - start) / np.maximum(end - start, 1e-300)


def _between(table: Array, row: Index, cell: Index, share: Array) -> Array:
    start = table[row, cell]
    return np.asarray(start + share * (table[row, cell + 1] - start))


def interpolate(
    cdf: Callable[[Array], Array],
    link: Link,
    low: Numbers,
    high: Numbers,
    middle: Numbers,
    width: Numbers,
    mean: Numbers,
) -> Interpolated:
    """A batch from its distribution function, which takes and returns (rows, points).

    It is evaluated from `low` to `high` on the axis of `link`, at steps that grow beyond `width`
    from `middle`. They are halved until cubics through the normal scores predict the new ones.
    """
    low, high, middle, width = np.reshape([low, high, middle, width], (4, -1, 1))
    first, last = np.arcsinh((low - middle) / width), np.arcsinh((high - middle) / width)
    even = first + (last - first) * (np.arange(_CELLS + 1) / _CELLS)
    values = link.value(middle + width * np.sinh(even))

    def scores_at(points: slice) -> Array:
        return np.asarray(
            special.ndtri(cdf(values[:, points]).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
        )

    scores, step, settled = np.empty_like(values), _CELLS // _FIRST_CELLS, False
    scores[:, ::step] = scores_at(slice(None, None, step))
    while step > 1:
        between = slice(step // 2, None, step)
        scores[:, between] = predicted = _midpoints(scores[:, ::step])
        if not settled:
            scores[:, between] = scores_at(between)
            errors = special.ndtr(predicted) - special.ndtr(scores[:, between])
            settled = np.abs(errors).max() < _TOLERANCE
        step //= 2
    return Interpolated(values, np.maximum.accumulate(scores, axis=1), np.reshape(mean, -1))


def core_of(weights: Array, mean: Array, sd: Array) -> tuple[Numbers, Numbers]:
    """A `middle` and `width` for a mixture, whatever its tails do. Its parts are the last axis."""
    middle = (weights / sd * mean).sum(axis=-1) / (weights / sd).sum(axis=-1)
    distance = np.hypot(sd, mean - middle[..., None])
    return middle, np.exp((weights * np.log(distance)).sum(axis=-1))


def _midpoints(values: Array) -> Array:
    """Halfway between neighbours: on the cubic through four of them, but never past either."""
    before, after = values[:, :-1], values[:, 1:]
    middle = (before + after) / 2
    middle[:, 1:-1] += (middle[:, 1:-1] - (values[:, :-3] + values[:, 3:]) / 2) / 8
    return np.asarray(np.minimum(np.maximum(middle, before), after))
