"""How the noise in one metric goes with that in another: one more query over the same units.

A metric's noise is what is left of each unit's outcome after any denominator and covariates.
"""

from itertools import combinations_with_replacement

import narwhals as nw
import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.assigned import Fate
from bettest.readers.sums import MetricSums
from bettest.readers.tables import fetch
from bettest.readers.users import Run
from bettest.values.distribution import Array


def correlations(run: Run) -> Array:
    """Between the metrics, among the units that have completed every window.

    A quantile is no sum over units, so it is given none.
    """
    units, metrics, found = run
    ends = {name: len(units.schema.ages_of(measure)) for measure, name in units.completed.items()}
    query = units.query.filter(nw.col("fate") <= Fate.MOVED.value)
    cells = found[found["fate"] <= Fate.MOVED]
    for name, end in ends.items():
        query, cells = query.filter(nw.col(name) == end), cells[cells[name] == end]
    residuals = {
        f"residual{place}": _residual(sums, sums.moments(cells))
        for place, sums in enumerate(metrics)
        if not sums.measure.metric.quantile and len(cells)
    }
    products = np.zeros((len(metrics), len(metrics)))
    if len(residuals) > 1:
        caps = {f"{one.name}_cap": found.get(f"{one.name}_cap_max") for one in metrics}
        limits = {name: nw.lit(float(cap.max())) for name, cap in caps.items() if cap is not None}
        query = (query.with_columns(**limits) if limits else query).select(**residuals)
        pairs = list(combinations_with_replacement(residuals, 2))
        sums = {f"{one}_{two}": (nw.col(one) * nw.col(two)).sum() for one, two in pairs}
        places = [int(name.removeprefix("residual")) for name in residuals]
        rows, columns = np.array(list(combinations_with_replacement(places, 2))).T
        totals = fetch(query.select(**sums)).to_numpy(float)[0]
        products[rows, columns] = products[columns, rows] = totals
    sds = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    # Rounded, since an engine adds in any order and a plan must be repeatable.
    matrix: Array = (products / np.outer(sds, sds)).round(6)
    np.fill_diagonal(matrix, 1.0)
    return matrix


def _residual(sums: MetricSums, cells: Moments) -> nw.Expr:
    """Each unit's share in the error of the estimate: none, if it lacks the metric."""
    variables, measured = sums.variables(), len(sums.measure.measured)
    pooled = cells.of_variables(range(len(variables))).pool(np.zeros(len(cells), np.intp), 1)
    mean, comoment = pooled.mean[0], pooled.comoment[0]
    weights = np.ones(1) if measured == 1 else np.array([mean[1], -mean[0]]) * np.sign(mean[1])
    with_metric = comoment[measured:, :measured] @ weights
    slopes = np.linalg.lstsq(comoment[measured:, measured:], with_metric)[0]
    terms = zip(variables, mean.tolist(), np.r_[weights, -slopes].tolist(), strict=True)
    return nw.sum_horizontal(
        ((value - centre) * weight).fill_null(0) for value, centre, weight in terms
    )
