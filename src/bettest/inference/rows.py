"""What the distributions that are held as tables have in common."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bettest.values.distribution import Array, Distribution, Index, Numbers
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
