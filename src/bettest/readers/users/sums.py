"""The moments of every metric in each group of units, from one aggregation in the engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.cells import Column, Columns, Floats, as_floats
from bettest.readers.groups import without_spread
from bettest.readers.tables import Expression, collect, in_engine_of


class Term(NamedTuple):
    """A column of the units that enters a metric's moments."""

    column: str
    has_blanks: bool = False
    origin: float = 0.0


class Sums(NamedTuple):
    """What comes back for one metric. The extremes are of the outcome and any denominator."""

    moments: Moments
    lowest: Floats
    highest: Floats
    capped: Floats  # the number of units


@dataclass(frozen=True)
class Formula:
    """One metric, in terms of the columns of the units."""

    name: str  # the start of the names of its own columns
    measured: tuple[Term, ...]  # the outcome and any denominator: without them a unit is left out
    covariates: tuple[Term, ...]
    are_flags: bool
    cap: Expression = None
    kept: Expression = None  # the units to use, if not all

    def values(self) -> list[Expression]:
        """The outcome after any cap, and any denominator."""
        import narwhals as nw

        outcome, *rest = (nw.col(term.column) for term in self.measured)
        if self.cap is not None:
            # An infinite value marks a cell that could not be read, which no cap may hide.
            over = (outcome > self.cap) & (outcome < math.inf)
            outcome = nw.when(over).then(self.cap).otherwise(outcome)
        return [outcome, *rest]

    @property
    def origins(self) -> list[float]:
        """What is subtracted from each variable. The last ones mark missing covariates."""
        marks = [0.0 for term in self.covariates if term.has_blanks]
        return [term.origin for term in (*self.measured, *self.covariates)] + marks

    @property
    def _names(self) -> list[str]:
        """The name of each variable's column. Metrics that take one as it is share its sums."""
        terms = (*self.measured, *self.covariates)
        prefix = self.name if self.cap is not None or self._tests() else ""
        names = [prefix + term.column + ("_filled" if term.has_blanks else "") for term in terms]
        marks = [f"{self.name}{term.column}_blank" for term in self.covariates if term.has_blanks]
        return names + marks

    def _tests(self) -> list[Expression]:
        """What a unit must meet to be used."""
        import narwhals as nw

        filled = [~nw.col(term.column).is_null() for term in self.measured if term.has_blanks]
        return filled if self.kept is None else [*filled, self.kept]

    def _products(self) -> dict[tuple[int, int], str]:
        """The columns of the products of two variables. Flags are their own squares."""
        names = self._names
        pairs = list(combinations_with_replacement(range(len(names)), 2))[int(self.are_flags) :]
        return {pair: "_by_".join(sorted(names[place] for place in pair)) for pair in pairs}

    def columns(self) -> tuple[dict[str, Expression], dict[str, Expression]]:
        """The columns to add to the units, and their aggregates."""
        import narwhals as nw

        values, marks, names = self.values(), [], self._names
        for term in self.covariates:
            value = nw.col(term.column)
            values.append(value.fill_null(term.origin) if term.has_blanks else value)
            if term.has_blanks:
                marks.append(value.is_null().cast(nw.Float64))
        origins = self.origins
        values = [x - at if at else x for x, at in zip(values + marks, origins, strict=True)]
        if tests := self._tests():
            is_used = nw.all_horizontal(tests, ignore_nulls=False)
            values = [nw.when(is_used).then(value) for value in values]
        columns = dict(zip(names, values, strict=True))
        columns |= {
            name: values[one] * values[two] for (one, two), name in self._products().items()
        }
        if self.cap is not None:
            is_capped = nw.col(self.measured[0].column) > self.cap
            columns[f"{self.name}_capped"] = is_capped.cast(nw.Int32)
        sums = {f"sum_{name}": nw.col(name).sum() for name in columns}
        if tests:
            sums[f"{self.name}_count"] = nw.col(names[0]).count()
        for name in [] if self.are_flags else names[: len(self.measured)]:
            sums |= {f"min_{name}": nw.col(name).min(), f"max_{name}": nw.col(name).max()}
        return columns, sums

    def read(self, cells: Columns) -> Sums:
        """Make moments of the aggregates."""
        names, origins = self._names, np.array(self.origins)
        count = as_floats(cells.get(f"{self.name}_count", cells["units"]))

        def table(kind: str, columns: Sequence[str]) -> Floats:
            found = [cells.get(f"{kind}_{name}") for name in columns]
            return np.stack([0 * count if one is None else as_floats(one) for one in found], 1)

        sums = table("sum", names)
        products = sums[:, :, None].repeat(len(names), axis=2)
        for (one, two), name in self._products().items():
            products[:, one, two] = products[:, two, one] = as_floats(cells[f"sum_{name}"])
        moments = Moments.of_sums(count, sums, products, origins)
        # What is within the rounding of the sums is no spread, so that a constant shows as one.
        rounding = count[:, None] * np.finfo(float).eps * np.einsum("cvv->cv", products)
        moments = without_spread(moments, np.einsum("cvv->cv", moments.comoment) <= rounding)
        own = slice(len(self.measured))
        lowest, highest = (table(end, names[own]) + origins[own] for end in ("min", "max"))
        return Sums(moments, lowest, highest, table("sum", [f"{self.name}_capped"])[:, 0])


def aggregate(
    units: Any, keys: Sequence[str], counts: Sequence[str], formulas: Sequence[Formula]
) -> dict[str, Column]:
    """For each combination of `keys`: the `units`, the sums of `counts` and those of formulas."""
    import narwhals as nw

    columns: dict[str, Expression] = {}
    sums = {"units": nw.len()} | {name: nw.col(name).sum() for name in counts}
    for formula in formulas:
        own_columns, own_sums = formula.columns()
        columns |= own_columns
        sums |= own_sums
    groups = units.select(*keys, *counts, **columns).group_by(*keys).agg(**sums)
    return collect(groups.sort(*keys, nulls_last=True))


def by_experiment(
    units: Any, by: Columns, figures: Mapping[str, Floats]
) -> tuple[Any, dict[str, Expression]]:
    """Give each unit the `figures` of its experiment, which has the values `by`."""
    import narwhals as nw
    import pyarrow as pa

    if not by:
        return units, {name: nw.lit(float(column[0])) for name, column in figures.items()}
    lookup = in_engine_of(pa.table({**by, **figures}), units)
    return units.join(lookup, on=list(by), how="left"), {name: nw.col(name) for name in figures}


def quantiles(
    units: Any, by: Sequence[str], columns: Mapping[str, tuple[str, float]]
) -> tuple[dict[str, Column], dict[str, Floats]]:
    """The experiments, and in each the exact quantile of each column's non-zero values."""
    import narwhals as nw

    nonzero = {
        name: nw.when(nw.col(column) != 0).then(nw.col(column))
        for name, (column, _) in columns.items()
    }
    wanted = {name: nw.col(name).quantile(level, "linear") for name, (_, level) in columns.items()}
    values = units.select(*by, **nonzero)
    found = collect(values.group_by(*by).agg(**wanted) if by else values.select(**wanted))
    caps = {name: np.array(found[name].to_pylist(), dtype=float) for name in columns}
    unlimited_if_empty = {name: np.where(np.isnan(cap), np.inf, cap) for name, cap in caps.items()}
    return {name: found[name] for name in by}, unlimited_if_empty
