"""Arrays of totals: pooled over days, or taken from the last day if they are cumulative."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.arms import Arm, Counts, Measurements
from bettest.readers.cells import Codes, Floats


class Totals(NamedTuple):
    visitors: Floats
    values: Floats  # conversions, or means if there is an `sd`
    sd: Floats | None = None

    def take(self, rows: Any) -> "Totals":
        return Totals(
            self.visitors[rows], self.values[rows], None if self.sd is None else self.sd[rows]
        )

    def arm(self, row: Any) -> Arm:
        """One row, unchecked."""
        visitors, value = _exact(self.visitors[row]), self.values[row]
        if self.sd is None:
            return Counts(_exact(value), visitors)
        return Measurements(visitors, float(value), float(self.sd[row]))

    def unsound(self) -> Any:
        """The rows that no sum may hide."""
        counts = [self.visitors, self.values] if self.sd is None else [self.visitors]
        sound = np.all([(n >= 0) & (n == np.floor(n)) & np.isfinite(n) for n in counts], axis=0)
        if self.sd is not None:
            spread = (self.sd >= 0) & np.isfinite(self.sd) | (self.visitors == 1)
            sound &= (self.visitors == 0) | (np.isfinite(self.values) & spread)
        return ~sound

    def are_rates(self) -> bool:
        """Whether the means and sds are those of outcomes that are all 0 or 1."""
        n, mean, sd = self.take(~self.unsound() & (self.visitors > 0))
        assert sd is not None
        variance, sample = mean * (1 - mean), np.where(n > 1, sd, 0) ** 2
        fits = [np.isclose(sample * k, variance, rtol=1e-7, atol=0) for k in (1, (n - 1) / n)]
        whole = np.isclose(mean * n, np.round(mean * n), rtol=1e-9, atol=1e-6)
        return bool(len(n) and np.all(whole & (fits[0] | fits[1])))

    def as_counts(self) -> "Totals":
        conversions = np.where(self.visitors == 0, 0, np.round(self.values * self.visitors))
        return Totals(self.visitors, np.where(self.unsound(), np.nan, conversions))

    def pooled(self, groups: Codes, size: int) -> "Totals":
        def add(weights: Floats) -> Floats:
            return np.bincount(groups, weights, size).astype(float)

        visitors = add(self.visitors)
        if self.sd is None:
            return Totals(visitors, add(self.values))
        means = np.where(self.visitors > 0, self.values, 0)
        mean = add(means * (self.visitors / visitors[groups]))
        within = np.where(
            self.visitors > 1, (self.visitors - 1) / (visitors[groups] - 1) * self.sd**2, 0
        )
        between = add(self.visitors * (means - mean[groups]) ** 2) / (visitors - 1)
        return Totals(
            visitors,
            np.where(visitors > 0, mean, 0),
            np.sqrt(add(within) + np.where(visitors > 1, between, 0)),
        )


def join(parts: Sequence[Totals]) -> Totals:
    fields = zip(*parts, strict=True)
    return Totals(*(None if f[0] is None else np.concatenate(f) for f in fields))  # type: ignore[arg-type]


def _exact(number: Any) -> Any:
    return int(number) if float(number).is_integer() else float(number)


def number_groups(*keys: Any) -> tuple[Codes, Codes]:
    """A code for each row's combination of `keys` in order of appearance, and its first row."""
    combined = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        codes = key if key.dtype.kind == "i" else np.unique(key, return_inverse=True)[1]
        combined *= codes.max(initial=0) + 1
        combined += codes
        if combined.max(initial=0) >= 4 * len(combined):
            combined = np.unique(combined, return_inverse=True)[1]
    rows = np.arange(len(combined))
    earliest = np.full(combined.max(initial=0) + 1, len(rows))
    np.minimum.at(earliest, combined, rows)
    leaders = earliest[combined]
    leads = leaders == rows
    return (np.cumsum(leads) - 1)[leaders], rows[leads]


def last_rows(series: Codes, times: Floats) -> Codes:
    """The latest row of each series, in the order of their codes."""
    order = np.lexsort((times, series))
    last: Codes = order[np.append(np.diff(series[order]) != 0, True)]
    return last
