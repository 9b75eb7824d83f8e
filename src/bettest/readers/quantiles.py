"""A quantile metric inside the engine: two more queries, after the one that found the cells.

The first finds each arm's quantile, and the second counts each unit's rows below it. An arm has
one quantile over all its units, and another in each segment.
"""

from collections.abc import Sequence
from functools import cached_property

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from bettest.evidence.moments import Moments
from bettest.evidence.quantiles import GRID_STEP, WIDEST, Curve, Doubt
from bettest.readers.assigned import Fate
from bettest.readers.cells import number_groups
from bettest.readers.parsing import looked_up, one_if, tidy_labels
from bettest.readers.sums import MetricSums, fetch_cells
from bettest.readers.tables import Query, fetch
from bettest.values.errors import BettestError

# Their quantiles go back to the engine as numbers in the query.
_MOST_GROUPS = 2500
_SUMS = ("g", "d", "gg", "gd", "dd")  # of a unit's rows below the quantile, and of all its rows


class QuantileSums(MetricSums):
    """A metric that is summed as a mean or a ratio at first, and then gets its quantiles' moments.

    A grouping is "" for the arms, or a column of segments within them.
    """

    def are_flags(self, cells: pd.DataFrame) -> bool:
        return False

    @property
    def can_have_outliers(self) -> bool:
        return False

    def moments(self, cells: pd.DataFrame, grouping: str = "") -> Moments:
        """Those of the first-order values, whose mean in a whole group is its quantile."""
        name, level = f"{self.name} {grouping}", self._level
        g, d, gg, gd, dd = (cells[f"{name} {term}"].to_numpy() for term in _SUMS)
        products = np.array([[gg, gd], [gd, dd]]).transpose(2, 0, 1)
        counts = Moments.of_sums(cells[f"{name} units"].to_numpy(), np.c_[g, d], products)
        curves = {id(curve): curve for curve in self.curves(cells, grouping) if curve}
        forms = {key: curve.linear_form(level) for key, curve in curves.items()}
        weights = np.tile([[0.0, 0.0], [0.0, 1.0]], (len(cells), 1, 1))
        for cell, curve in enumerate(self.curves(cells, grouping)):
            weights[cell, 0, ::-1] = forms.get(id(curve), 0)
        total = np.einsum("cvw,cw->cv", weights, counts.total)
        moments = Moments(counts.count, total, weights @ counts.comoment @ weights.swapaxes(1, 2))
        return moments.of_variables(range(len(self.measure.measured)))

    def curves(self, cells: pd.DataFrame, grouping: str = "") -> list[Curve | None]:
        """The distribution of each cell's group, if that has any values."""
        return list(cells[f"{self.name} {grouping} curve"])

    def doubts(self, cells: pd.DataFrame, grouping: str = "") -> np.ndarray:
        """Each cell's `Doubt`."""
        curves = self.curves(cells, grouping)
        return np.array([one.doubt(self._level) if one else Doubt.FEW_BEYOND for one in curves])

    @property
    def _level(self) -> float:
        assert self.measure.metric.quantile is not None
        return self.measure.metric.quantile

    def added_to(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Run the two queries for each grouping, and add what they found to the cells."""
        for grouping in ("", *self._units.schema.keys.segments):
            cells = pd.concat([cells, self._of_grouping(cells, grouping)], axis=1)
        return cells

    def _of_grouping(self, cells: pd.DataFrame, grouping: str) -> pd.DataFrame:
        units, name = self._units, f"{self.name} {grouping}"
        code, in_engine = self._groups(cells, grouping)
        placed = units.query.filter(nw.col("fate") <= Fate.UNORDERED.value)
        placed = placed.with_columns(code=in_engine)
        counted = placed.filter(nw.col("fate") <= Fate.MOVED.value)
        curves = _curves(self._rows(counted), self._level, whole=not grouping)

        sums = pd.DataFrame(0.0, cells.index, _SUMS)
        # Another metric's outliers may have split a cell, whose first part then takes it all.
        cell, is_first = number_groups(cells, units.keys), ~cells.duplicated(units.keys)
        if curves:
            found = fetch_cells(self._sum_below(placed, curves), units)
            matched = cells[units.keys].merge(found, how="left", on=units.keys)
            sums = matched[list(_SUMS)].fillna(0.0).mul(is_first, axis=0)
        sums["units"] = cells[f"{self.name}_count"].groupby(cell).transform("sum") * is_first
        sums["curve"] = pd.Series([curves.get(one) for one in code.tolist()], dtype=object)
        return sums.add_prefix(f"{name} ")

    def _groups(self, cells: pd.DataFrame, grouping: str) -> tuple[np.ndarray, nw.Expr]:
        """A number for each cell's group, and the same for each unit in the engine."""
        units, alias = self._units, self._units.schema.table.alias
        code, in_engine = np.zeros(len(cells), dtype=np.int64), nw.lit(0).cast(nw.Int64)
        # Open windows are a group of their own, and so is the segment of those with several.
        numbers = ["arm", *filter(None, [units.completed.get(self.measure)])]
        numbers += [name for name in units.keys if grouping and name == f"{alias(grouping)}_varies"]
        for name in numbers:
            size = int(cells[name].max()) + 1
            code = code * size + cells[name].to_numpy(np.int64)
            in_engine = in_engine * size + nw.col(name).fill_null(0)
        for label in filter(None, [*units.schema.keys.by, grouping]):
            written = cells[alias(label)]
            tidy = tidy_labels(written, keep_na=True) if label == grouping else written
            own = pd.factorize(tidy, use_na_sentinel=False)[0]
            known = dict(
                zip(written[written.notna()].tolist(), own[written.notna()].tolist(), strict=True)
            )
            blank = int(own[written.isna()].max(initial=0))
            lookup = looked_up(nw.col(alias(label)), known.items()) if known else nw.lit(blank)
            code = code * (own.max() + 1) + own
            in_engine = in_engine * int(own.max() + 1) + lookup.fill_null(blank)
        if (groups := len(np.unique(code))) > _MOST_GROUPS:
            raise BettestError(
                f"{self.measure.metric.label!r} would need {groups:,} quantiles, one for each arm "
                f"of each experiment or segment, past the limit of {_MOST_GROUPS:,}: read fewer."
            )
        return code, in_engine

    def _rows(self, units: Query, *more: str) -> Query:
        """The values `x` whose quantile is wanted, each with its unit's `code` and `more`."""
        measure, names = self.measure, self._units.names
        value, kept = nw.col(names[measure.outcome]), list(dict.fromkeys(["code", *more]))
        if measure.denominator is None:
            return units.select(*kept, x=value).drop_nulls("x")
        if not self._units.is_combined(measure.outcome):
            counted = nw.col(names[measure.denominator])
            return units.filter(counted > 0).select(*kept, x=value).drop_nulls("x")
        rows, keys = self._unsummed
        return rows.join(units.select(*dict.fromkeys([*keys, *kept])), on=keys)

    @cached_property
    def _unsummed(self) -> tuple[Query, list[str]]:
        """The values `x` of the units' several rows, and the columns that say whose they are."""
        assert self.measure.denominator is not None
        rows, keys = self._units.unsummed[self.measure.outcome.table]
        # The denominator counts the very values.
        rows = rows.select(*keys, x=nw.col(self._units.names[self.measure.denominator]))
        return self._units.host.stored(rows.drop_nulls("x")), keys

    def _sum_below(self, units: Query, curves: dict[int, Curve]) -> Query:
        """For each cell, the sums over its units of their rows below the quantile, and of all."""
        codes, keys = sorted(curves), self._units.keys
        around = zip(*(curves[code].around(self._level) for code in codes), strict=True)
        ends = {
            name: _by_code(codes, numbers)
            for name, numbers in zip(("low", "high", "between"), around, strict=True)
        }
        rows = self._rows(units.with_columns(**ends), *keys, *ends)
        x, low, high, between = (nw.col(name) for name in ("x", *ends))
        # A tied value is half below itself.
        of_low, of_high = (one_if(x < end) + one_if(x <= end) for end in (low, high))
        rows = rows.with_columns(g=((1 - between) * of_low + between * of_high) / 2)
        rows = rows.with_columns(d=nw.lit(1).cast(nw.Float64))
        g, d = nw.col("g"), nw.col("d")
        if self.measure.denominator is not None and self._units.is_combined(self.measure.outcome):
            rows = rows.group_by(*keys, "unit").agg(g.sum(), d.sum())
        terms = zip(_SUMS, (g, d, g * g, g * d, d * d), strict=True)
        return rows.group_by(keys).agg(**{name: term.sum() for name, term in terms})


def _by_code(codes: Sequence[int], numbers: Sequence[float]) -> nw.Expr:
    """The number of each unit's `code`, by a binary search that any engine can run."""
    if len(codes) == 1:
        # Some engines take a written number for a decimal, and would round it.
        return nw.lit(repr(numbers[0])).cast(nw.Float64)
    half = len(codes) // 2
    lower, upper = _by_code(codes[:half], numbers[:half]), _by_code(codes[half:], numbers[half:])
    return nw.when(nw.col("code") < codes[half]).then(lower).otherwise(upper)


def _curves(rows: Query, level: float, *, whole: bool) -> dict[int, Curve]:
    """The distinct values beside each point of the grid: all of it, or that near the quantile."""
    count = nw.col("count")
    values = rows.group_by("code", "x").agg(count=nw.len()).with_columns(count.cast(nw.Float64))
    in_order = {"last": count.cum_sum(), "before": count.shift(1), "previous": nw.col("x").shift(1)}
    values = values.with_columns(
        size=count.sum().over("code"),
        **{name: figure.over("code", order_by="x") for name, figure in in_order.items()},
    )
    last, size = nw.col("last"), nw.col("size")

    def steps_to(rank: nw.Expr) -> nw.Expr:
        log_odds = ((rank + 0.01) / (size - rank + 0.01)).log()
        return ((log_odds - float(special.logit(level))) / GRID_STEP).floor()

    # From the first row of the value before to the last of this one, and one more for rounding.
    first = nw.max_horizontal(last - count - nw.col("before").fill_null(0) - 1, nw.lit(0))
    final = nw.min_horizontal(last + 1, size)
    values = values.with_columns(low=steps_to(first), high=steps_to(final))
    is_kept, reach = nw.col("low") != nw.col("high"), WIDEST / GRID_STEP + 1
    if not whole:
        is_kept &= (nw.col("high") >= -reach) & (nw.col("low") <= reach)
    kept = values.filter(is_kept).select("code", "size", "x", "count", "last", "previous", "before")
    found = fetch(kept).astype(float)
    earlier = found.assign(
        x=found["previous"], count=found["before"], last=found["last"] - found["count"]
    )
    found = pd.concat([found, earlier[earlier["last"] > 0]]).drop_duplicates(["code", "last"])
    found["rank"] = found["last"] - (found["count"] - 1) / 2
    return {
        int(code): Curve(
            own["x"].to_numpy(), own["rank"].to_numpy(), own["count"].to_numpy(), own["size"].max()
        )
        for code, own in found.sort_values("x").groupby("code")
    }
