"""A distribution held as resolved panels: what the exact method returns."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike

from bettest.inference.quadrature import ORDER, TO_POWERS, WEIGHTS, Panels, to_integrals
from bettest.inference.rows import TableRows, float_if_scalar
from bettest.values.distribution import LEAST_MODE_MASS, Array, Index, Numbers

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
