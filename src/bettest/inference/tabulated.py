"""A distribution held as resolved panels: what the exact method returns.

What the distributions that are held as tables have in common.

A distribution held as its normal scores on a grid: what several related arms return.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike
from scipy import special

from bettest.inference.quadrature import ORDER, TO_POWERS, WEIGHTS, Panels, to_integrals
from bettest.values.distribution import LEAST_MODE_MASS, Array, Distribution, Index, Numbers
from bettest.values.errors import BettestError


class TableRows(Distribution):
    """One row of some tables, or a batch of rows. Indexing shares the tables."""

    _rows: Numbers  # a row's number, or an array of them

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._rows.shape)

    def __getitem__(self, index: Any) -> Self:
        if not self.shape:
            super().__getitem__(index)
        part = copy.copy(self)
        part._rows = self._rows[index]
        return part

    def _with_rows(self, x: ArrayLike) -> tuple[Array, Index]:
        """An argument, and the row that each of its entries is for."""
        values = np.asarray(x, dtype=float)
        if np.isnan(values).any():
            raise BettestError("A distribution cannot be evaluated at NaN.")
        if not self.shape:
            return values, np.full(values.shape, self._rows)
        values, rows = np.broadcast_arrays(values, self._rows)
        return values, rows


def float_if_scalar(values: Numbers) -> Numbers:
    """A float in place of an array with no dimensions."""
    return values if values.ndim else float(values)


# A straight line over one of this many cells of a panel is close enough for Newton's method.
_CELLS = 64
_BLOCK = 192
_TO_CELL_EDGES = to_integrals(np.linspace(-1, 1, _CELLS + 1))
# The powers' coefficients for a panel's integral, then for its density.
_TO_POLYNOMIALS = np.c_[polynomial.polyint(TO_POWERS, lbnd=-1, axis=1), TO_POWERS, np.zeros(ORDER)]


class Link(NamedTuple):
    """How the quantity depends on the axis that it was tabulated on. It rises with it."""

    value: Callable[[Numbers], Numbers]
    axis: Callable[[Numbers], Numbers]
    slope: Callable[[Numbers], Numbers]


def _log_ratio(lift: Numbers) -> Numbers:
    return np.log1p(np.maximum(lift, -1.0))


# Links are made of named functions, so that results can be pickled.
LOG_RATIO = Link(np.expm1, _log_ratio, np.exp)
IDENTITY = Link(np.asarray, np.asarray, np.ones_like)


class Tabulated(TableRows):
    """Made from panels of one density, whose first factor is |value|.

    A quantity that changes sign does so at the centre of its axis, which must be an edge.
    """

    def __init__(
        self, panels: Panels, link: Link, shape: tuple[int, ...] = (), mean: Numbers = None
    ) -> None:
        self._panels, self._link = panels, link
        self._rows: Numbers = np.arange(len(panels.centre)) if shape else np.intp(0)
        negative = link.value(panels.x[:, ORDER // 2]) < 0
        sides = panels.mass[:2, None] * np.array([negative, ~negative])
        self._chances, (self._loss, gain) = panels.sum_by_row(sides)
        self._mean = gain - self._loss if mean is None else np.full(len(gain), mean)
        self._gain = gain if mean is None else np.maximum(self._mean + self._loss, 0.0)

    def mean(self) -> Numbers:
        return float_if_scalar(self._mean[self._rows])

    def expected_loss(self) -> Numbers:
        return float_if_scalar(self._loss[self._rows])

    def expected_gain(self) -> Numbers:
        return float_if_scalar(self._gain[self._rows])

    def prob_above(self, x: ArrayLike = 0.0) -> Numbers:
        if isinstance(x, float) and x == 0:
            return float_if_scalar(np.minimum(self._chances[1, self._rows], 1.0))
        return super().prob_above(x)

    def cdf(self, x: ArrayLike) -> Numbers:
        if isinstance(x, float) and x == 0:
            return float_if_scalar(np.minimum(self._chances[0, self._rows], 1.0))
        x, row = self._with_rows(x)
        with np.errstate(all="ignore"):
            panel, place = self._panels.locate(self._link.axis(x.ravel()), row.ravel())
        inside, _ = _evaluate(self._polynomials(panel), place)
        return float_if_scalar((self._before[panel] + inside).clip(0, 1).reshape(x.shape))

    def pdf(self, x: ArrayLike) -> Numbers:
        x, row = self._with_rows(x)
        with np.errstate(all="ignore"):
            axis = self._link.axis(x.ravel())
            panel, place = self._panels.locate(axis, row.ravel())
            _, density = _evaluate(self._polynomials(panel), place)
            density /= self._stretch(axis, panel)
        density = np.where(density > 0, np.nan_to_num(density, posinf=0), 0)
        return float_if_scalar(density.reshape(x.shape))

    def quantile(self, q: ArrayLike) -> Numbers:
        q, row = self._with_rows(self._checked_shares(q))
        wanted, row, panels = q.ravel(), row.ravel(), self._panels
        # Complex numbers sort by their real part first, so one search serves every row.
        panel = (panels.row + 1j * self._before).searchsorted(row + 1j * wanted) - 1
        wanted = wanted - self._before[panel]
        density = panels.density[0, panel]

        # A straight line within the right cell, then two steps of Newton's method on the
        # polynomial. SciPy's vectorised root finder takes longer than a whole analysis.
        cumulative = _product(density, _TO_CELL_EDGES)
        cell = (cumulative[:, 1:-1] < wanted[:, None]).sum(axis=1)
        flat = np.arange(0, cumulative.size, _CELLS + 1) + cell
        below, above = cumulative.take(flat), cumulative.take(flat + 1)
        lowest = cell * (2 / _CELLS) - 1
        highest = lowest + 2 / _CELLS
        place = lowest + (wanted - below) * (2 / _CELLS) / np.maximum(above - below, 1e-300)
        polynomials = self._polynomials(panel)
        for _ in range(2):
            place = np.minimum(np.maximum(place, lowest), highest)
            reached, slope = _evaluate(polynomials, place)
            place += (wanted - reached) / np.maximum(slope, 1e-300)
        place = np.minimum(np.maximum(place, lowest), highest)

        v = panels.left[panel] + panels.half[panel] * (place + 1)
        axis = panels.centre[row] + panels.width[row] * np.sinh(v)
        return float_if_scalar(self._link.value(axis).reshape(q.shape))

    def has_two_modes(self) -> Numbers:
        panels = self._panels
        # The last node of a panel repeats the first of the next.
        x = panels.x[:, :-1]
        height = (panels.logs[0, :, :-1] - np.log(self._link.slope(x))).ravel()
        valleys = ((height[1:-1] < height[:-2]) & (height[1:-1] < height[2:])).nonzero()[0] + 1
        found = np.zeros(len(panels.centre), dtype=bool)
        if len(valleys):
            panel, node = np.divmod(valleys, ORDER - 1)
            below = (
                self._before[panel]
                + (panels.density[0, panel] * WEIGHTS).cumsum(axis=1)[np.arange(len(panel)), node]
            )
            found[panels.row[panel[np.minimum(below, 1 - below) > LEAST_MODE_MASS]]] = True
        return found[self._rows]

    @cached_property
    def _before(self) -> Array:
        """The mass to the left of each panel, within its row."""
        row, mass = self._panels.row, self._panels.mass[0]
        running: Array = np.maximum.accumulate(mass.cumsum() - mass)
        return running - running[row.searchsorted(row)]

    def _polynomials(self, panel: Index) -> Numbers:
        return _product(self._panels.density[0, panel], _TO_POLYNOMIALS).T.reshape(2, ORDER + 1, -1)

    def _stretch(self, axis: Array, panel: Index) -> Numbers:
        """d value / d place, or infinity outside the row's panels."""
        panels = self._panels
        row, left, half = panels.row[panel], panels.left[panel], panels.half[panel]
        offset, width = axis - panels.centre[row], panels.width[row]
        outside = np.abs(np.arcsinh(offset / width) - left - half) > half * (1 + 1e-6)
        return np.where(outside, np.inf, half * np.hypot(width, offset) * self._link.slope(axis))


def _product(rows: Array, matrix: Array) -> Array:
    """In blocks too small for BLAS to spread over threads, which stalls on a busy machine."""
    if len(rows) <= _BLOCK:
        return rows @ matrix
    return np.concatenate([rows[at : at + _BLOCK] @ matrix for at in range(0, len(rows), _BLOCK)])


def _evaluate(polynomials: Array, place: Array) -> Numbers:
    """Each panel's integral and density at its own place."""
    powers = np.empty((ORDER + 1, len(place)))
    powers[0], powers[1] = 1, place
    for known in (1, 2, 4, 8):
        np.multiply(powers[1 : known + 1], powers[known], out=powers[known + 1 : 2 * known + 1])
    return np.einsum("ckp,kp->cp", polynomials, powers)


_FIRST_CELLS, _SCORE_CELLS = 16, 256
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
        edges = np.array([cell - 1, cell, cell + 1, cell + 2]).clip(0, _SCORE_CELLS)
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
        cell, step = np.zeros(x.shape, np.intp), _SCORE_CELLS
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
    even = first + (last - first) * (np.arange(_SCORE_CELLS + 1) / _SCORE_CELLS)
    values = link.value(middle + width * np.sinh(even))

    def scores_at(points: slice) -> Array:
        return np.asarray(
            special.ndtri(cdf(values[:, points]).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
        )

    scores, step, settled = np.empty_like(values), _SCORE_CELLS // _FIRST_CELLS, False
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
