"""The few units that carry a continuous metric, and the moments without them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, Columns, Floats, take
from bettest.readers.groups import number_rows
from bettest.readers.users.sums import Formula, Sums, aggregate, by_experiment
from bettest.values.distribution import Mask

# A unit is extreme if its squared deviation is this share of its experiment's total, and it is
# this many sds out. In a small experiment every unit has a large share.
_LEAST_SHARE, _LEAST_SDS = 0.04, 6


def without_outliers(
    units: Any,
    keys: Sequence[str],
    by: Columns,
    kept: Mask,
    found: Sequence[tuple[Formula, Sums]],
) -> list[Moments | None]:
    """For each metric that has extreme units, the moments of the same groups without them.

    `by` and the sums are those of the `kept` groups. The units are read again only if their least
    and greatest values leave room for an extreme one.
    """
    import narwhals as nw

    experiment, first = number_rows(list(by.values()), int(kept.sum()))
    limits: dict[str, Floats] = {}
    for formula, sums in found:
        if not formula.are_flags and (bounds := _bounds(sums, experiment, len(first))):
            limits[f"{formula.name}_centre"], limits[f"{formula.name}_limit"] = bounds
    if not limits:
        return [None] * len(found)
    units, figures = by_experiment(units, {n: take(c, first) for n, c in by.items()}, limits)
    trimmed = {}
    for formula, _ in found:
        if (limit := figures.get(f"{formula.name}_limit")) is not None:
            outcome, *denominator = formula.values()
            expected = figures[f"{formula.name}_centre"] * (denominator or [nw.lit(1.0)])[0]
            trimmed[formula.name] = replace(formula, kept=(outcome - expected).abs() < limit)
    cells = aggregate(units, keys, [], list(trimmed.values()))
    results: list[Moments | None] = []
    for formula, sums in found:
        rest = trimmed[formula.name].read(cells).moments[kept] if formula.name in trimmed else None
        is_less = rest is not None and (rest.count < sums.moments.count).any()
        results.append(rest if is_less else None)
    return results


def _bounds(sums: Sums, experiment: Codes, experiments: int) -> tuple[Floats, Floats] | None:
    """Each experiment's mean or ratio and its least extreme deviation, if any unit may reach it."""
    pooled = sums.moments.pool(experiment, experiments)
    weights = np.zeros_like(pooled.total)
    weights[:, 0] = 1
    is_ratio = sums.lowest.shape[1] == 2
    centre = pooled.total[:, 0] / (pooled.total[:, 1] if is_ratio else pooled.count)
    if is_ratio:
        weights[:, 1] = -centre
    squares = pooled.combine(weights).comoment[:, 0, 0]
    limit = np.sqrt(
        squares * np.maximum(_LEAST_SHARE, _LEAST_SDS**2 / np.maximum(pooled.count - 1, 1))
    )
    limit = np.where(limit > 0, limit, np.inf)
    reach = np.zeros(len(experiment))
    for outcome in (sums.lowest, sums.highest):
        for denominator in (sums.lowest, sums.highest):
            expected = centre[experiment] * (denominator[:, 1] if is_ratio else 1)
            reach = np.fmax(reach, np.abs(outcome[:, 0] - expected))
    if not ((reach >= limit[experiment]) & (sums.moments.count > 0)).any():
        return None
    return np.nan_to_num(centre, posinf=0, neginf=0), limit
