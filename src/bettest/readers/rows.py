"""Rows of totals in memory, with their keys and what is wrong with them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bettest.evidence.arms import MAX_VISITORS
from bettest.readers.cells import Codes, Column, encode, is_label, matching, read_labels, text_of
from bettest.readers.columns import Layout, Request
from bettest.readers.dates import Times, read_times
from bettest.readers.names import key, listing
from bettest.readers.tables import Table
from bettest.readers.totals import Totals, number_groups
from bettest.values.errors import BettestError, finite, positive, whole
from bettest.values.findings import Finding


@dataclass
class Rows:
    table: Table
    layout: Layout
    request: Request
    keys: dict[str, Column]
    sides: list[Totals]  # for lifts, `values` are the lifts and `sd` their standard errors
    places: Codes  # of each row in the table
    unreadable: dict[int, str]  # by place
    notes: list[str]
    findings: list[Finding] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.places)

    def keep(self, kept: Any) -> None:
        if not kept.all():
            self.keys = {name: column.filter(kept) for name, column in self.keys.items()}
            self.sides = [side.take(kept) for side in self.sides]
            self.places = self.places[kept]
            vars(self).pop("unused", None)

    @cached_property
    def unused(self) -> dict[str, Column]:
        """The columns of a table of totals that play no part."""
        used = self.layout.keys + self.layout.figures
        columns = self.table.fetch_others(used)
        kept = np.isin(np.arange(max(map(len, columns.values()), default=0)), self.places)
        return {name: c if kept.all() else c.filter(kept) for name, c in columns.items()}

    def dividers(self, cells: Codes) -> list[str]:
        """The unused columns of labels that tell rows of one cell apart."""
        size = cells.max() + 1
        return [
            name
            for name, column in (self.unused if size < len(self) else {}).items()
            if len(number_groups(cells, encode(column)[0])[1]) > size and is_label(column)
        ]

    def moments(self, times: Times | None) -> Any:
        """Equal for rows of one time, even if their dates could not be read."""
        if times:
            return times.days
        return encode(self.keys[self.layout.date])[0] if self.layout.date else 0 * self.places

    def labels(self) -> tuple[Codes, list[str]]:
        """The code of each row's variant, and the variants' names."""
        if self.layout.variant is None:
            return np.zeros(len(self), dtype=np.int64), ["treatment"]
        return read_labels(self.keys[self.layout.variant], np.nan_to_num(self.sides[-1].visitors))

    def place(self, row: Any) -> str:
        """Where a row is, for a message."""
        texts = {name: text_of(column[row].as_py()) for name, column in self.keys.items()}
        keys = ", ".join(f"{name} {text!r}" for name, text in texts.items() if text)
        if self.layout.shape == "users":
            return f"a row with {keys}"
        return self.request.row_name(self.places[row]) + f" ({keys})" * bool(keys)

    def unsound(self) -> Any:
        return np.any([side.unsound() for side in self.sides], axis=0)

    def problem(self, row: int) -> str | None:
        """What makes a row unsound."""
        try:
            if reason := self.unreadable.get(int(self.places[row])):
                raise BettestError(f"{reason}. Mend or remove it.")
            for columns, side in zip(self.layout.sides, self.sides, strict=True):
                figures: Any = side if "visitors" in columns else side[1:]
                for (role, name), numbers in zip(columns.items(), figures, strict=False):
                    if np.isnan(number := numbers[row]):
                        raise BettestError(f"{name!r} has no value. Fill it in or remove the row.")
                    if role == "visitors" or side.sd is None:
                        whole(number, repr(name), 0, MAX_VISITORS)
                    elif finite(number, repr(name)) < 0 and numbers is side.sd:
                        positive(number, repr(name))
        except BettestError as error:
            return f"In {self.place(row)}, {error}"
        return None

    def mixture(self) -> tuple[str, list[str]] | None:
        """A column that shows several experiments or metrics in one, and some of its values."""
        for name in self.layout.mixers:
            filled = ~matching(self.keys[name], "", null=True)
            codes, values = encode(self.keys[name])
            groups = [0 * codes[filled], *(encode(self.keys[n])[0][filled] for n in self.layout.by)]
            if len(number_groups(*groups, codes[filled])[1]) > len(number_groups(*groups)[1]):
                return name, list(filter(None, map(text_of, values[:7].to_pylist())))
        return None

    def refuse_mixture(self, advice: str) -> None:
        if mixture := self.mixture():
            name, values = mixture
            raise BettestError(
                f"The column {name!r} holds several values ({listing(values, 4)}), which must not "
                f"be pooled: pick one with --where {name}={values[0]} (where= in Python), or "
                f"{advice}."
            )

    def times(self) -> Times | None:
        """The rows' times. A column that was only guessed to hold them stops nothing."""
        if (name := self.layout.date) is None:
            return None
        guessed = self.request.named.get("date") is None
        try:
            times = read_times(self.keys[name], name, self.request.day_first)
        except BettestError as error:
            if not guessed:
                raise
            self.notes.append(f"{error} So there is no course by day.")
            return None
        if times.doubt and not guessed:
            raise BettestError(times.doubt)
        if times.doubt:
            message = f"{times.doubt} Until then there is no course by day."
            self.findings.append(Finding("ambiguous_dates", message))
        is_duration = self.layout.shape == "users" and key(name) == "time" and not times.dated
        return None if guessed and is_duration else times
