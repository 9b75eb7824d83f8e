"""The moments of every metric in each group of units, from one aggregation in the engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.bounds import Expression
from bettest.readers.cells import Column, Floats, as_array
from bettest.readers.tables import beside, collect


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

    def columns(self) -> tuple[dict[str, Expression], dict[str, Expression]]:
        """The columns to add to the units, and their aggregates."""
        import narwhals as nw

        values = self.values()
        for term in self.covariates:
            value = nw.col(term.column)
            values.append(value.fill_null(term.origin) if term.has_blanks else value)
        values += [
            nw.col(t.column).is_null().cast(nw.Float64) for t in self.covariates if t.has_blanks
        ]
        values = [
            x - origin if origin else x for x, origin in zip(values, self.origins, strict=True)
        ]
        tests = [~nw.col(term.column).is_null() for term in self.measured if term.has_blanks]
        tests += [] if self.kept is None else [self.kept]
        if tests:
            is_used = nw.all_horizontal(tests, ignore_nulls=False)
            values = [nw.when(is_used).then(value) for value in values]
        columns = {f"{self.name}_{place}": value for place, value in enumerate(values)}
        for one, other in self._pairs(len(values)):
            columns[f"{self.name}_{one}_{other}"] = values[one] * values[other]
        if self.cap is not None:
            columns[f"{self.name}_capped"] = (nw.col(self.measured[0].column) > self.cap).cast(
                nw.Int32
            )
        sums = {name: nw.col(name).sum() for name in columns}
        if tests:
            sums[f"{self.name}_count"] = nw.col(f"{self.name}_0").count()
        for place in range(0 if self.are_flags else len(self.measured)):
            value = nw.col(f"{self.name}_{place}")
            sums[f"{self.name}_{place}_min"] = value.min()
            sums[f"{self.name}_{place}_max"] = value.max()
        return columns, sums

    def _pairs(self, size: int) -> list[tuple[int, int]]:
        """The products to sum. Flags are their own squares."""
        return list(combinations_with_replacement(range(size), 2))[int(self.are_flags) :]

    def read(self, cells: Mapping[str, Column]) -> Sums:
        """Make moments of the aggregates."""

        def figures(suffix: str, default: Any = None) -> Floats:
            column = cells.get(f"{self.name}_{suffix}")
            return default if column is None else as_floats(column)  # type: ignore[no-any-return]

        origins = np.array(self.origins)
        count = figures("count", as_floats(cells["units"]))
        sums = np.stack([figures(str(place)) for place in range(len(origins))], axis=1)
        products = sums[:, :, None].repeat(len(origins), axis=2)
        for one, other in self._pairs(len(origins)):
            products[:, one, other] = products[:, other, one] = figures(f"{one}_{other}")
        moments = Moments.of_sums(count, sums, products, origins)
        # What is within the rounding of the sums is no spread, so that a constant shows as one.
        rounding = count[:, None] * np.finfo(float).eps * np.einsum("cvv->cv", products)
        varies = ~(np.einsum("cvv->cv", moments.comoment) <= rounding)
        comoment = np.where(varies[:, :, None] & varies[:, None, :], moments.comoment, 0)
        ends = [
            np.stack([figures(f"{n}_{end}", 0 * count) for n in range(len(self.measured))], axis=1)
            + origins[: len(self.measured)]
            for end in ("min", "max")
        ]
        capped = figures("capped", 0 * count)
        return Sums(Moments(count, moments.total, comoment), ends[0], ends[1], capped)


def as_floats(column: Column) -> Floats:
    """An engine's sums, of whatever type. The sum of no values is zero."""
    return np.array(as_array(column.cast("float64", safe=False).fill_null(0)))


def aggregate(
    units: Any, keys: Sequence[str], counts: Sequence[str], formulas: Sequence[Formula]
) -> dict[str, Column]:
    """For each combination of `keys`: the `units`, the sums of `counts` and those of formulas."""
    import narwhals as nw

    columns, sums = {}, {"units": nw.len()} | {name: nw.col(name).sum() for name in counts}
    for formula in formulas:
        own_columns, own_sums = formula.columns()
        columns |= own_columns
        sums |= own_sums
    groups = units.select(*keys, *counts, **columns).group_by(*keys).agg(**sums)
    return collect(groups.sort(*keys, nulls_last=True))


def by_experiment(
    units: Any, by: Mapping[str, Column], figures: Mapping[str, Floats]
) -> tuple[Any, dict[str, Expression]]:
    """Give each unit the `figures` of its experiment, which has the values `by`."""
    import narwhals as nw
    import pyarrow as pa

    if not by:
        return units, {name: nw.lit(float(column[0])) for name, column in figures.items()}
    lookup = beside(pa.table({**by, **figures}), units)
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
    never = {name: np.where(np.isnan(cap), np.inf, cap) for name, cap in caps.items()}
    return {name: found[name] for name in by}, never
