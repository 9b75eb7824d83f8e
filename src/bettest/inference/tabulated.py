"""The exact method's answers, held as tables: of a density, or of a distribution function."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.polynomial import legendre, polynomial
from numpy.typing import ArrayLike
from scipy import special

from bettest.inference.quadrature import (
    NODES,
    ORDER,
    TO_LEGENDRE,
    WEIGHTS,
    Panels,
    last_at_or_below,
    spread,
    to_integrals,
)
from bettest.values.distribution import (
    LEAST_MODE_MASS,
    Array,
    Distribution,
    Floats,
    Index,
    Mask,
    Selection,
    has_valley,
)
from bettest.values.errors import BettestError

# A straight line over one of this many cells of a panel is close enough for Newton's method.
_CELLS = 64
_BLOCK = 192  # rows of a matrix product
# The matrices from a panel's values to its integrals up to each cell's edge, to its coefficients
# by power, and to those of its integral and its density side by side.
_TO_CELL_EDGES = to_integrals(NODES, _CELLS)
_TO_POWERS = TO_LEGENDRE @ [
    np.pad(legendre.leg2poly(np.eye(ORDER)[degree]), (0, ORDER - 1 - degree))
    for degree in range(ORDER)
]
_TO_POLYNOMIALS = np.c_[polynomial.polyint(_TO_POWERS, lbnd=-1, axis=1), _TO_POWERS, [0] * ORDER]

_FIRST_SCORE_CELLS, _SCORE_CELLS = 16, 256
# Halving the cells divides the error by about 16, so this limit before it leaves about 1e-4.
_SCORE_TOLERANCE = 2e-3
_LEAST_CHANCE = 1e-9


class Link(NamedTuple):
    """How the quantity depends on the axis that it was tabulated on. It rises with it."""

    value: Callable[[Floats], Array]
    axis: Callable[[Floats], Array]
    slope: Callable[[Floats], Array]


def _log_ratio(lift: Floats) -> Array:
    return np.asarray(np.log1p(np.maximum(lift, -1.0)))


# Links are made of named functions, so that results can be pickled.
LOG_RATIO = Link(np.expm1, _log_ratio, np.exp)
IDENTITY = Link(np.asarray, np.asarray, np.ones_like)


class TableRows(Distribution):
    """One row of some tables, or a batch of rows. Indexing shares the tables."""

    _rows: Index | np.intp  # a row's number, or an array of them

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._rows.shape)

    def __getitem__(self, index: Selection) -> Self:
        if not self.shape:
            super().__getitem__(index)
        part = copy.copy(self)
        part._rows = np.asarray(self._rows)[index]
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


def float_if_scalar(values: Array) -> Array:
    """A float in place of an array with no dimensions, which type checkers are not told."""
    return values if values.ndim else cast(Array, float(values))


class Tabulated(TableRows):
    """A density as polynomials on panels, whose first factor is |value|. It is exact to 1e-6.

    A quantity that changes sign does so at the centre of its axis, which must be an edge.
    """

    def __init__(
        self, panels: Panels, link: Link, shape: tuple[int, ...] = (), mean: Array | None = None
    ) -> None:
        self._panels, self._link = panels, link
        self._rows = np.arange(len(panels.centre)) if shape else np.intp(0)
        negative = link.value(panels.x[:, ORDER // 2]) < 0
        sides = panels.sum_by_row(panels.mass[:2, None] * np.array([negative, ~negative]))
        # With no factor, the chances and quantiles are right and the means are of no use.
        self._chances, (self._loss, gain) = sides[0], sides[-1]
        self._mean = gain - self._loss if mean is None else np.full(len(gain), mean)
        self._gain = gain if mean is None else np.maximum(self._mean + self._loss, 0.0)

    def mean(self) -> Array:
        return float_if_scalar(self._mean[self._rows])

    def expected_loss(self) -> Array:
        return float_if_scalar(self._loss[self._rows])

    def expected_gain(self) -> Array:
        return float_if_scalar(self._gain[self._rows])

    def prob_above(self, x: ArrayLike = 0.0) -> Array:
        if isinstance(x, float) and x == 0:
            return float_if_scalar(np.minimum(self._chances[1, self._rows], 1.0))
        return super().prob_above(x)

    def cdf(self, x: ArrayLike) -> Array:
        if isinstance(x, float) and x == 0:
            return float_if_scalar(np.minimum(self._chances[0, self._rows], 1.0))
        x, row = self._with_rows(x)
        with np.errstate(all="ignore"):
            panel, place = self._panels.locate(self._link.axis(x.ravel()), row.ravel())
        inside, _ = _evaluate(self._polynomials(panel), place)
        return float_if_scalar((self._before[panel] + inside).clip(0, 1).reshape(x.shape))

    def pdf(self, x: ArrayLike) -> Array:
        x, row = self._with_rows(x)
        with np.errstate(all="ignore"):
            axis = self._link.axis(x.ravel())
            panel, place = self._panels.locate(axis, row.ravel())
            _, density = _evaluate(self._polynomials(panel), place)
            density /= self._stretch(axis, panel)
        density = np.where(density > 0, np.nan_to_num(density, posinf=0), 0)
        return float_if_scalar(density.reshape(x.shape))

    def quantile(self, q: ArrayLike) -> Array:
        q, row = self._with_rows(self._checked_shares(q))
        wanted, row, panels = q.ravel(), row.ravel(), self._panels
        panel = last_at_or_below(panels.row, self._before, row, wanted)
        wanted = wanted - self._before[panel]
        density = panels.density[panel]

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

    def has_two_modes(self) -> Mask:
        panels = self._panels
        # The last node of a panel repeats the first of the next.
        x = panels.x[:, :-1]
        height = (panels.logs[:, :-1] - np.log(self._link.slope(x))).ravel()
        valleys = ((height[1:-1] < height[:-2]) & (height[1:-1] < height[2:])).nonzero()[0] + 1
        found = np.zeros(len(panels.centre), dtype=bool)
        if len(valleys):
            panel, node = np.divmod(valleys, ORDER - 1)
            below = (
                self._before[panel]
                + (panels.density[panel] * WEIGHTS).cumsum(axis=1)[np.arange(len(panel)), node]
            )
            found[panels.row[panel[np.minimum(below, 1 - below) > LEAST_MODE_MASS]]] = True
        return found[self._rows]

    @cached_property
    def _before(self) -> Array:
        """The mass to the left of each panel, within its row."""
        row, mass = self._panels.row, self._panels.mass[0]
        running: Array = np.maximum.accumulate(mass.cumsum() - mass)
        return running - running[row.searchsorted(row)]

    def _polynomials(self, panel: Index) -> Array:
        """Each panel's integral from its start, and its density, by power of the place in it."""
        return _product(self._panels.density[panel], _TO_POLYNOMIALS).reshape(-1, 2, ORDER + 1)

    def _stretch(self, axis: Array, panel: Index) -> Array:
        """d value / d place, or infinity outside the row's panels."""
        panels = self._panels
        row, left, half = panels.row[panel], panels.left[panel], panels.half[panel]
        offset, width = axis - panels.centre[row], panels.width[row]
        outside = np.abs(np.arcsinh(offset / width) - left - half) > half * (1 + 1e-6)
        return np.where(outside, np.inf, half * np.hypot(width, offset) * self._link.slope(axis))


def _evaluate(polynomials: Array, place: Array) -> Array:
    powers = np.vander(place, ORDER + 1, increasing=True)
    return cast(Array, np.einsum("pck,pk->cp", polynomials, powers))


def _product(rows: Array, matrix: Array) -> Array:
    """In blocks too small for BLAS to spread over threads, which stalls on a busy machine."""
    if len(rows) <= _BLOCK:
        return rows @ matrix
    return np.concatenate([rows[at : at + _BLOCK] @ matrix for at in range(0, len(rows), _BLOCK)])


class Interpolated(TableRows):
    """A batch of distribution functions, for when those are known and their densities are not.

    In each row, the normal score is linear between neighbouring `values`.
    """

    def __init__(self, values: Array, scores: Array, mean: Array) -> None:
        self._values, self._scores, self._mean = values, scores, mean
        self._rows = np.arange(len(values))

    @classmethod
    def of(cls, cdf: Callable[[Array], Array], link: Link, edges: Array, mean: float) -> Self:
        """A batch of one, from its distribution function at some of `score_edges`.

        The steps are halved until cubics through the normal scores predict the new ones.
        """
        values = link.value(edges)

        def scores_at(points: slice) -> Array:
            chances = cdf(values[points]).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            return np.asarray(special.ndtri(chances))

        scores, step, settled = np.empty_like(values), _SCORE_CELLS // _FIRST_SCORE_CELLS, False
        scores[::step] = scores_at(slice(None, None, step))
        while step > 1:
            between = slice(step // 2, None, step)
            scores[between] = predicted = _midpoints(scores[::step])
            if not settled:
                scores[between] = scores_at(between)
                errors = special.ndtr(predicted) - special.ndtr(scores[between])
                settled = np.abs(errors).max() < _SCORE_TOLERANCE
            step //= 2
        return cls(values[None], np.maximum.accumulate(scores)[None], np.array([mean]))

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

    def mean(self) -> Array:
        return float_if_scalar(self._mean[self._rows])

    def expected_loss(self) -> Array:
        values, below = self._values[self._rows], special.ndtr(self._scores[self._rows])
        # The area under the distribution function left of zero, by trapezoids.
        below = np.minimum(below, np.expand_dims(self.cdf(0.0), -1))
        areas = np.diff(np.minimum(values, 0.0)) * (below[..., 1:] + below[..., :-1]) / 2
        return float_if_scalar(areas.sum(axis=-1) + np.maximum(-values[..., -1], 0.0))

    def expected_gain(self) -> Array:
        return self.times(-1).expected_loss()

    def cdf(self, x: ArrayLike) -> Array:
        return float_if_scalar(special.ndtr(self._score(x)))

    def prob_above(self, x: ArrayLike = 0.0) -> Array:
        return float_if_scalar(special.ndtr(-self._score(x)))

    def pdf(self, x: ArrayLike) -> Array:
        # Slopes taken at the edges, from both sides, make the density continuous.
        rise, run = (np.gradient(table, axis=1) for table in (self._scores, self._values))
        slope = self._interpolate(x, self._values, rise / np.maximum(run, 1e-300))
        return float_if_scalar(slope * np.exp(-(self._score(x) ** 2) / 2) / math.sqrt(math.tau))

    def quantile(self, q: ArrayLike) -> Array:
        score = special.ndtri(self._checked_shares(q))
        return float_if_scalar(self._interpolate(score, self._scores, self._values))

    def has_two_modes(self) -> Mask:
        below = special.ndtr(self._scores[self._rows])
        density = np.diff(below) / np.maximum(np.diff(self._values[self._rows]), 1e-300)
        # Further out, the table is too coarse to show a mode.
        inside = (below[..., 1:] > LEAST_MODE_MASS) & (below[..., :-1] < 1 - LEAST_MODE_MASS)
        return has_valley(density * inside, below[..., 1:])[()]

    def _score(self, x: ArrayLike) -> Array:
        return self._interpolate(x, self._values, self._scores, -np.inf, np.inf)

    def _interpolate(self, x: ArrayLike, known: Array, wanted: Array, *beyond: float) -> Array:
        """`np.interp` in the row of each x."""
        x, rows = self._with_rows(x)
        found = np.empty(x.shape)
        for column in np.ndindex(x.shape[-1:] if self.shape else ()):
            own = (..., *column)
            row = rows[own].flat[0] if self.shape else self._rows
            found[own] = np.interp(x[own], known[row], wanted[row], *beyond)
        return found


def score_edges(low: float, high: float, weights: Array, mean: Array, sd: Array) -> Array:
    """Where to tabulate a mixture: at steps that grow beyond its core, whatever its tails do."""
    middle = np.average(mean, weights=weights / sd)
    width = np.exp(weights @ np.log(np.hypot(sd, mean - middle)))
    return spread(low, high, middle, width, _SCORE_CELLS)[:, 0]


def _midpoints(values: Array) -> Array:
    """Halfway between neighbours: on the cubic through four of them, but never past either."""
    before, after = values[:-1], values[1:]
    middle = (before + after) / 2
    middle[1:-1] += (middle[1:-1] - (values[:-3] + values[3:]) / 2) / 8
    return np.asarray(np.minimum(np.maximum(middle, before), after))
