"""The second half of the query: from a row a unit to each metric's moments in each cell.

A cap is a quantile over all units, so with one the query reads its tables twice. Outliers are
found in the same pass as the sums.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bettest.evidence.moments import Moments
from bettest.readers.assigned import Fate
from bettest.readers.cells import number_groups, without_rounding
from bettest.readers.measures import Measure, Variable
from bettest.readers.parsing import one_if
from bettest.readers.parts import values_by_age
from bettest.readers.tables import ASSIGNMENTS, Query, fetch_arrow
from bettest.readers.units import Units
from bettest.values.distribution import Array, Mask

# A unit is an outlier if its squared deviation is this share of its experiment's total, and it is
# this many sds out. In a small experiment every unit has a large share.
_OUTLIER_SHARE, _OUTLIER_SDS = 0.04, 6
# Squares of values this many sds from zero would round away a millionth of their variance.
_FAR_FROM_ZERO = 1000
_IS_COUNTED = nw.col("fate") <= Fate.MOVED.value

Figures = TypeVar("Figures", nw.Expr, NDArray[Any])


class MetricSums:
    """What the query adds up for one metric, and the moments that follow from it.

    The variables are the outcome, any denominator and the covariates, and then a mark for each
    covariate that may be missing. With a window, the first two follow again for each earlier age.
    """

    def __init__(self, units: Units, measure: Measure, name: str) -> None:
        self.measure, self.name, self._units = measure, name, units
        measured = measure.measured
        self._may_be_missing = any(map(units.may_be_missing, measured))
        self.marked = [one for one in measure.covariates if units.may_be_missing(one)]
        self._origins = [*map(self._origin, measure.variables), *[0.0] * len(self.marked)]
        self._values = self._capped([nw.col(units.names[variable]) for variable in measured])
        if self._may_be_missing and len(measured) > 1:
            has_both = ~self._values[0].is_null() & ~self._values[1].is_null()
            self._values = [nw.when(has_both).then(value) for value in self._values]
        self._earlier: list[nw.Expr] = []
        if len(units.schema.ages_of(measure)) > 1:
            by_age = zip(*(values_by_age(one, units.names[one]) for one in measured), strict=True)
            self._earlier = [value for values in by_age for value in self._capped(list(values))]
        self._origins += [0.0] * len(self._earlier)

    def _origin(self, variable: Variable) -> float:
        """What is subtracted from a variable before it is squared, which only spares digits."""
        is_as_written = variable.combine not in ("any", "count") and not variable.where
        if variable.table != ASSIGNMENTS or variable.column is None or not is_as_written:
            return 0.0
        cells = np.array(self._units.schema.table.examples(variable.column), dtype=object)
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        numbers = numbers[~np.isnan(numbers)]
        is_far = len(numbers) > 1 and abs(numbers.mean()) > _FAR_FROM_ZERO * numbers.std()
        return float(numbers[0]) if is_far else 0.0

    def _is_over_the_cap(self, outcome: nw.Expr) -> nw.Expr:
        return ((outcome > nw.col(f"{self.name}_cap")) & (outcome != 0)).fill_null(False)

    def _capped(self, values: list[nw.Expr]) -> list[nw.Expr]:
        """A ratio's two parts shrink together, so that the unit keeps its own ratio."""
        if self.measure.metric.cap is None:
            return values
        cap = nw.col(f"{self.name}_cap")
        shrunk = [cap, *(value * cap / values[0] for value in values[1:])]
        return [
            nw.when(self._is_over_the_cap(values[0])).then(less).otherwise(value)
            for less, value in zip(shrunk, values, strict=True)
        ]

    def variables(self) -> list[nw.Expr]:
        """Each unit's variables, without those for earlier ages."""
        measured = self._values
        covariates = {one: nw.col(self._units.names[one]) for one in self.measure.covariates}
        others = [
            value.fill_null(self._origin(one)) if one in self.marked else value
            for one, value in covariates.items()
        ]
        others += [one_if(covariates[one].is_null()).cast(nw.Float64) for one in self.marked]
        if self._may_be_missing:
            others = [nw.when(~measured[0].is_null()).then(value) for value in others]
        return [*measured, *others]

    def sums(self) -> dict[str, nw.Expr]:
        """The aggregates of each cell."""
        name, measured = self.name, self._values
        pairs = zip([*self.variables(), *self._earlier], self._origins, strict=True)
        values = [value - origin if origin else value for value, origin in pairs]
        sums = {f"{name}_count": measured[0].count() if self._may_be_missing else nw.len()}
        sums |= {f"{name}_{place}": value.sum() for place, value in enumerate(values)}
        for one, two in combinations_with_replacement(range(len(values)), 2):
            if (product := self._product(one, two)) not in sums:
                sums[product] = (values[one] * values[two]).sum()
        for place, value in enumerate(measured):
            sums |= {f"{name}_{place}_min": value.min(), f"{name}_{place}_max": value.max()}
        if self.measure.metric.cap is not None:
            outcome = nw.col(self._units.names[self.measure.outcome])
            sums[f"{name}_capped"] = one_if(self._is_over_the_cap(outcome)).sum()
            sums[f"{name}_cap_max"] = nw.col(f"{name}_cap").max()
        return sums

    def _product(self, one: int, two: int) -> str:
        """The aggregate of two variables' product. Who had converted by one age has by the next."""
        one, two = sorted([one, two])
        ages = range(len(self._origins) - len(self._earlier), len(self._origins))
        if self.is_surely_a_flag and two in ages and (one == 0 or one in ages):
            return f"{self.name}_{one or two}"
        return f"{self.name}_{one}_{two}"

    def moments(self, cells: pd.DataFrame) -> Moments:
        """From the aggregates that came back."""
        name, places = self.name, range(len(self._origins))
        count = cells[f"{name}_count"].to_numpy()
        sums = _matrix(cells, [f"{name}_{place}" for place in places])
        pairs = [self._product(one, two) for one in places for two in places]
        products = _matrix(cells, pairs).reshape(-1, len(places), len(places))
        rounding = count[:, None] * np.finfo(float).eps * np.einsum("cvv->cv", products)
        return without_rounding(Moments.of_sums(count, sums, products, self._origins), rounding)

    def ends(self, cells: pd.DataFrame, place: int = 0) -> list[Array]:
        """The least and the greatest outcome in each cell, or denominator."""
        return [cells[f"{self.name}_{place}_{end}"].to_numpy() for end in ("min", "max")]

    @property
    def is_surely_a_flag(self) -> bool:
        """Whether the outcome can only be 0 or 1."""
        return self.measure.outcome.combine == "any" and self.measure.denominator is None

    @property
    def can_have_outliers(self) -> bool:
        """Whether a few units could carry the metric."""
        return not self.is_surely_a_flag

    def are_flags(self, cells: pd.DataFrame) -> bool:
        """Whether each unit either converted or did not, so that the outcome is Binomial."""
        if self.measure.denominator or self.measure.outcome.combine in ("sum", "count", "mean"):
            return False
        lowest, highest = self.ends(cells)
        # Between 0 and 1, only those two are their own squares.
        are_squares = np.array_equal(cells[f"{self.name}_0"], cells[f"{self.name}_0_0"])
        return bool(are_squares and not ((lowest < 0) | (highest > 1)).any())

    def may_have_outliers(self, cells: pd.DataFrame, by: Sequence[str]) -> bool:
        """Whether the least and greatest values leave room for one."""
        if self.are_flags(cells) or not self.can_have_outliers:
            return False
        experiment, is_ratio = number_groups(cells, by), self.measure.denominator is not None
        pooled = self.moments(cells).pool(experiment, experiment.max() + 1)
        centre = pooled.total[:, 0] / (pooled.total[:, 1] if is_ratio else pooled.count)
        weights = np.zeros_like(pooled.total)
        weights[:, 0] = 1
        if is_ratio:
            weights[:, 1] = -centre
        squares = pooled.combine(weights).comoment[experiment, 0, 0]
        return any(
            _is_outlier(x - centre[experiment] * d, squares, pooled.count[experiment]).any()
            for x in self.ends(cells)
            for d in (self.ends(cells, 1) if is_ratio else [1])
        )

    def outlier_test(self, by: Sequence[str]) -> tuple[dict[str, nw.Expr], nw.Expr]:
        """Some totals of each unit's experiment and, from those, whether the unit is far out."""
        x, *denominator = self._values
        x = x if denominator else x - self._origins[0]
        d = denominator[0] if denominator else nw.lit(1).cast(nw.Float64)
        terms = {"n": nw.lit(1), "x": x, "d": d, "xx": x * x, "xd": x * d, "dd": d * d}
        totals = {
            f"{self.name}_all_{term}": _over(nw.when(_IS_COUNTED & ~x.is_null()).then(y).sum(), by)
            for term, y in terms.items()
        }
        count, sum_x, sum_d, xx, xd, dd = map(nw.col, totals)
        centre = sum_x / nw.when(sum_d != 0).then(sum_d)
        is_far = _is_outlier(x - centre * d, xx - 2 * centre * xd + centre * centre * dd, count)
        return totals, one_if(is_far)

    def outliers(self, cells: pd.DataFrame) -> Mask:
        """The cells that hold outliers alone."""
        return np.asarray(cells.get(f"{self.name}_outlier", np.zeros(len(cells))) > 0)


def sum_units(units: Units, metrics: Sequence[MetricSums]) -> pd.DataFrame:
    """Run the query: a row for each cell, with its keys, its counts, `units` and the sums."""
    schema = units.schema
    by, query = [schema.table.alias(name) for name in schema.keys.by], units.query
    levels = {
        one.name: (one.measure.metric.cap, units.names[one.measure.outcome]) for one in metrics
    }
    if capped := {name: (level, x) for name, (level, x) in levels.items() if level is not None}:
        caps = _quantiles(query.filter(_IS_COUNTED), by, capped)
        query = query.join(caps, on=by, how="left") if by else query.join(caps, how="cross")

    def run(suspects: Sequence[MetricSums]) -> pd.DataFrame:
        sums = {name: nw.col(name).sum() for name in units.counts}
        totals: dict[str, nw.Expr] = {}
        flags: dict[str, nw.Expr] = {}
        for metric in metrics:
            sums |= metric.sums()
        for metric in suspects:
            own_totals, flags[f"{metric.name}_outlier"] = metric.outlier_test(by)
            totals |= own_totals
        flagged = query.with_columns(**totals).with_columns(**flags) if flags else query
        keys = [*units.keys, *flags]
        return fetch_cells(flagged.group_by(keys).agg(units=nw.len(), **sums), units)

    # To flag outliers the engine must hold all units. Frames and Parquet files are sooner summed
    # without that, and again only if they may have any. So are all rows in Spark, which would
    # gather them on one machine.
    tables = [schema.table, *(events.table for events in schema.events.values())]
    is_costly = any(table.connection is None for table in tables)
    is_read_once = is_costly or (
        (units.repeats or schema.events) and not all(t.is_typed for t in tables)
    )
    if is_read_once and not query.implementation.is_spark_like():
        return run([metric for metric in metrics if metric.can_have_outliers])
    cells = run([])
    counted = cells[cells["fate"] <= Fate.MOVED]
    suspects = [one for one in metrics if len(counted) and one.may_have_outliers(counted, by)]
    return run(suspects) if suspects else cells


def fetch_cells(query: Query, units: Units) -> pd.DataFrame:
    """Run a query. All but the labels are floats: a null is zero, but for a day or an extreme."""
    table = fetch_arrow(query)
    labels = set(map(units.schema.table.alias, units.schema.keys.labels))
    columns: dict[str, object] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in labels:
            columns[name] = pd.arrays.ArrowExtensionArray(column)
        else:
            blank = np.nan if name.endswith(("day", "_min", "_max")) else 0.0
            columns[name] = column.cast(pa.float64(), safe=False).fill_null(blank).to_numpy()
    # pandas finds a column far sooner among names that are Python's strings than Arrow's.
    return pd.DataFrame(columns, columns=pd.Index(list(columns), dtype=object))


def _matrix(cells: pd.DataFrame, names: Sequence[str]) -> Array:
    """Some columns side by side, any of which may come again."""
    columns = {name: cells[name].to_numpy() for name in set(names)}
    return np.column_stack([columns[name] for name in names])


def _is_outlier(deviation: Figures, squares: Figures, count: Figures) -> Figures:
    own = deviation * deviation
    is_far = own * (count - 1) > _OUTLIER_SDS**2 * squares
    is_outlier: Figures = is_far & (own > _OUTLIER_SHARE * squares) & (squares > 0)
    return is_outlier


def _over(total: nw.Expr, by: Sequence[str]) -> nw.Expr:
    """An aggregate of each row's experiment."""
    return total.over(by) if by else total


def _quantiles(units: Query, by: Sequence[str], wanted: Mapping[str, tuple[float, str]]) -> Query:
    """Exact quantiles of each column's non-zero values, which some warehouses only estimate."""
    nonzero = {name: nw.when(nw.col(x) != 0).then(nw.col(x)) for name, (_, x) in wanted.items()}
    is_of_use = nw.any_horizontal((~nw.col(name).is_null() for name in wanted), ignore_nulls=False)
    values, sums = units.select(*by, **nonzero).filter(is_of_use), {}
    for name, (level, _) in wanted.items():
        rank, count = (_over(x, by) for x in (nw.col(name).rank("ordinal"), nw.col(name).count()))
        values = values.with_columns(rank.alias(f"{name}_rank"), count.alias(f"{name}_count"))
        # Linear interpolation between the order statistics on either side.
        place = (nw.col(f"{name}_count").cast(nw.Float64) - 1) * level + 1
        weight = 1 - (nw.col(f"{name}_rank").cast(nw.Float64) - place).abs()
        sums[f"{name}_cap"] = nw.when(weight > 0).then(weight * nw.col(name)).sum()
    return values.group_by(by).agg(**sums) if by else values.select(**sums)
