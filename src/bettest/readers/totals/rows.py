"""Rows of totals in memory: their figures as numbers, and what is wrong with each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bettest.evidence.arms import MAX_VISITORS
from bettest.evidence.moments import Moments
from bettest.readers.cells import (
    Codes,
    Column,
    Columns,
    Floats,
    Parsed,
    matching,
    read_numbers,
    take,
    text_of,
)
from bettest.readers.columns import Keys
from bettest.readers.groups import Labels
from bettest.readers.names import is_percent
from bettest.readers.request import Request
from bettest.readers.tables import SourceTable
from bettest.readers.totals.figures import Figures
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, finite, positive, whole

# Few tests are so large that a lift's standard error is under 0.1%.
_LEAST_PERCENT_ERROR = 0.1


class Totals(NamedTuple):
    """The figures of one arm in each row. A lift and its error are held as a mean and its sd."""

    visitors: Floats
    values: Floats  # conversions, or means if there is an `sd`
    sd: Floats | None = None

    def take(self, rows: Any) -> "Totals":
        """Some of the rows."""
        return Totals(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]

    def unsound(self) -> Mask:
        """The rows whose figures are missing or impossible, which no sum may hide."""
        counts = [self.visitors, self.values] if self.sd is None else [self.visitors]
        sound: Mask = np.all(
            [(n >= 0) & (n == np.floor(n)) & (n <= MAX_VISITORS) for n in counts], axis=0
        )
        if self.sd is not None:
            spread = (self.sd >= 0) & np.isfinite(self.sd) | (self.visitors == 1)
            sound &= (self.visitors == 0) | (np.isfinite(self.values) & spread)
        return ~sound

    def are_rates(self) -> bool:
        """Whether the means and sds are those of outcomes that are all 0 or 1."""
        if self.sd is None:
            return False
        kept = ~self.unsound() & (self.visitors > 0)
        n, mean = self.visitors[kept], self.values[kept]
        variance = np.where(n > 1, self.sd[kept], 0) ** 2
        # The variance may be that of the sample or of the population.
        fits = [np.isclose(variance * k, mean * (1 - mean), 1e-7, 0) for k in (1, (n - 1) / n)]
        counted = np.isclose(mean * n, np.round(mean * n), rtol=1e-9, atol=1e-6)
        return bool(len(n) and np.all(counted & (fits[0] | fits[1])))

    def as_counts(self) -> "Totals":
        """Rates as conversions."""
        conversions = np.where(self.visitors == 0, 0, np.round(self.values * self.visitors))
        return Totals(self.visitors, np.where(self.unsound(), np.nan, conversions))

    def moments(self) -> Moments:
        """A cell for each row."""
        if self.sd is None:
            return Moments.of_counts(self.values, self.visitors)
        return Moments.of_means(self.visitors, self.values, self.sd)


@dataclass(frozen=True, eq=False)
class TotalRows:
    """The rows of one metric in a table of totals."""

    request: Request
    keys: Keys
    figures: Figures
    columns: Columns  # all of the table's
    sides: tuple[Totals, ...]
    places: Codes  # of each row in the table
    unreadable: Mapping[int, str]  # by place

    @classmethod
    def parse(
        cls,
        table: SourceTable,
        columns: Columns,
        places: Codes,
        figures: Figures,
        keys: Keys,
        request: Request,
    ) -> Self:
        """Read the figures in `columns`, which hold the table's rows at `places`."""
        roles = {name: role for side in figures.sides for role, name in side.items()}
        counts = [name for name, role in roles.items() if role in ("visitors", "conversions")]
        parsed: dict[str, Parsed] = {}
        for names in (counts, [name for name in roles if name not in counts]):
            cells = {name: columns[name] for name in names}
            parsed |= read_numbers(cells, names is counts, request.decimal, table.semicolons)
        if request.archive and not figures.is_long:
            # The table comes back to the user, with these columns as numbers.
            table.numbers.update({n: p.numbers for n, p in parsed.items() if not p.unreadable})
        sides = []
        for side in figures.sides:
            numbers = [parsed[name].numbers for name in side.values()]
            if figures.are_lifts:
                lifts = _as_fractions({name: columns[name] for name in side.values()}, numbers)
                # Two are the fewest values that have a spread.
                numbers = [np.full(len(places), 2.0), *lifts]
            elif figures.tallied:
                numbers = _of_tally(*numbers)
            elif "variance" in side:
                numbers[2] = np.sign(numbers[2]) * np.sqrt(np.abs(numbers[2]))
            elif "conversions" in side:
                numbers[1] = np.where((numbers[0] == 0) & np.isnan(numbers[1]), 0, numbers[1])
            sides.append(Totals(*numbers))
        unreadable = {
            int(places[row]): why for one in parsed.values() for row, why in one.unreadable.items()
        }
        return cls(request, keys, figures, columns, tuple(sides), places, unreadable)

    def __len__(self) -> int:
        return len(self.places)

    def keep(self, kept: Mask) -> "TotalRows":
        """Only these rows."""
        if kept.all():
            return self
        columns = {name: take(column, kept) for name, column in self.columns.items()}
        sides = tuple(side.take(kept) for side in self.sides)
        return replace(self, columns=columns, sides=sides, places=self.places[kept])

    @cached_property
    def arms(self) -> Labels:
        """Each row's variant. Side by side, that is the treatment."""
        if self.keys.variant is None:
            return Labels(np.zeros(len(self), dtype=np.int64), ["treatment"])
        return Labels.of(self.columns[self.keys.variant], self.visitors)

    @cached_property
    def visitors(self) -> Floats:
        """The visitors of each row, or of its treatment: zero if they are missing."""
        return np.nan_to_num(self.sides[-1].visitors, posinf=0, neginf=0)

    @property
    def others(self) -> dict[str, Column]:
        """The columns that play no part so far."""
        used = {*self.keys.names, *self.figures.names}
        return {name: column for name, column in self.columns.items() if name not in used}

    def place(self, row: Any) -> str:
        """Where a row is, for a message."""
        texts = {name: text_of(self.columns[name][row].as_py()) for name in self.keys.names}
        keys = ", ".join(f"{name} {text!r}" for name, text in texts.items() if text)
        return self.request.row_name(self.places[row]) + (f" ({keys})" if keys else "")

    def problem(self, row: int, side: int) -> str:
        """What makes one side of a row unsound."""
        names, totals = self.figures.sides[side], self.sides[side]
        figures: Any = totals[1:] if self.figures.are_lifts else totals
        try:
            if reason := self.unreadable.get(int(self.places[row])):
                raise BettestError(f"{reason}. Correct or remove it.")
            for name, numbers in zip(names.values(), figures, strict=False):
                if np.isnan(number := numbers[row]):
                    raise BettestError(f"{name!r} has no value. Fill it in or remove the row.")
                if numbers is totals.visitors or totals.sd is None:
                    whole(number, repr(name), 0, MAX_VISITORS)
                elif finite(number, repr(name)) <= 0 and numbers is totals.sd:
                    positive(number, repr(name))
        except BettestError as error:
            return f"In {self.place(row)}, {error}"
        return (
            f"In {self.place(row)}, there are more conversions ({totals.values[row]:,.0f}) than "
            f"{names.get('visitors')!r} ({totals.visitors[row]:,.0f}). A visitor converts at most "
            "once."
        )


def _of_tally(visitors: Floats, outcome: Floats) -> list[Floats]:
    """Visitors who all had one outcome are a sample with no spread."""
    if np.isin(outcome[~np.isnan(outcome)], (0, 1)).all():
        return [visitors, visitors * outcome]
    return [visitors, outcome, np.zeros(len(outcome))]


def _as_fractions(columns: Columns, figures: list[Floats]) -> list[Floats]:
    """Lifts and their standard errors, where a header may say that they are in percent."""
    if not any(map(is_percent, columns)):
        return figures
    lift, error = columns
    signed = [matching(column, ".*%") for column in columns.values()]
    bare = [~sign & ~np.isnan(numbers) for sign, numbers in zip(signed, figures, strict=True)]
    unmarked = any(b.any() and not is_percent(n) for n, b in zip(columns, bare, strict=True))
    # A spreadsheet stores 0.9% as 0.009, whatever the header says.
    if unmarked or (bare[1].any() and figures[1][bare[1]].max() < _LEAST_PERCENT_ERROR):
        raise BettestError(
            f"Cannot tell whether both {lift!r} and {error!r} are in percent: write % after each "
            "number, or give fractions under names with no %."
        )
    return [np.where(b, numbers / 100, numbers) for b, numbers in zip(bare, figures, strict=True)]
