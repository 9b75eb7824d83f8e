"""Which groups of units count, and what to say or ask about the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bettest.evidence.arms import MAX_ARMS
from bettest.readers.cells import BLANK, Column, Floats, as_array, matching
from bettest.readers.groups import Labels, Remarks, number_rows, take
from bettest.readers.names import is_amount, is_of_an_order
from bettest.readers.request import Request
from bettest.readers.totals.summaries import NOT_AN_ARM
from bettest.readers.users.assignments import describe_ids
from bettest.readers.users.roles import ONLY_BUYERS, UserTables
from bettest.readers.users.sums import Formula, Sums, as_floats
from bettest.readers.users.variables import Measure
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option
from bettest.values.findings import finding

# With more rows lacking it, an id that was only guessed may be one that users get by converting.
_MOST_WITHOUT_ID = 0.01
# With more users blank and none at zero, a blank may be how the table writes zero.
_MOST_BLANK = 0.05
_FEWEST_TO_JUDGE = 30  # users, of whom it is odd that all converted
_SEARCHED_ROWS = 2_000_000  # for the place of a cell that is no number


class UnitCounts:
    """The groups that the engine returned, sorted by whether their units count."""

    def __init__(self, cells: Mapping[str, Column]) -> None:
        import pyarrow as pa

        self.cells, self.units = cells, as_floats(cells["units"])
        self.rows = self._sum("rows", self.units)
        size = len(self.units)
        self._written = pa.concat_arrays([cells["arm"], cells.get("other_arm", cells["arm"])])
        self._both = Labels.of(self._written, np.append(self.rows, self.rows))
        self.arms = self._both.take(slice(size))
        self.unknown = ~self._flags("is_assigned")
        lone = np.bincount(self.arms.codes, self.rows)[self.arms.codes] <= 1
        self.summary = matching(cells["arm"], NOT_AN_ARM) & lone
        self.armless = np.array([not name for name in self.arms.names])[self.arms.codes]
        self.armless &= ~self.unknown
        placed = ~(self.unknown | self.summary | self.armless)
        self.anonymous = placed & ~self._flags("has_id")
        self.crossed = placed & ~self.anonymous & (self.arms.codes != self._both.codes[size:])
        self.kept: Mask = placed & ~self.anonymous & ~self.crossed

    def _sum(self, name: str, default: Floats) -> Floats:
        return as_floats(self.cells[name]) if name in self.cells else default

    def _flags(self, name: str) -> Mask:
        if name not in self.cells:
            return np.ones(len(self.units), dtype=bool)
        flags: Mask = as_array(self.cells[name].cast("uint8")) > 0
        return flags

    def other_spellings(self) -> dict[Any, Any]:
        """If a user's rows may differ in how they spell one arm, the spelling to use for each."""
        if "other_arm" not in self.cells or self.cells["arm"].equals(self.cells["other_arm"]):
            return {}
        codes = dict(zip(self._written.to_pylist(), self._both.codes.tolist(), strict=True))
        usual = {code: cell for cell, code in codes.items() if self._both.names[code]}
        respelt = {cell: usual.get(code) for cell, code in codes.items()}
        return {cell: name for cell, name in respelt.items() if cell != name}

    def written_arms(self) -> list[Any]:
        """The arms that count, as the table writes them."""
        return list(take(self.cells["arm"], self.kept).unique().to_pylist())

    def concerns(self, by: Sequence[str]) -> dict[str, Mask]:
        """For each finding about users who were left out, the kept groups of their experiments."""
        experiment = number_rows([self.cells[name] for name in by], len(self.units))[0]
        left_out = {
            "units_in_two_arms": self.crossed,
            "missing_variants": self.armless,
            "missing_units": self.anonymous,
        }
        return {
            code: np.isin(experiment[self.kept], experiment[groups])
            for code, groups in left_out.items()
            if groups.any()
        }

    def report(self, tables: UserTables, remarks: Remarks) -> None:
        """Say what was combined and what was left out, or ask if the unit is in doubt."""
        variant, unit = tables.keys.variant, tables.users.unit
        if tables.events is not None:
            self._report_events(tables, remarks)
        if self.summary.any():
            remarks.notes.append(f"Totals and footers left out: {self.summary.sum():,}.")
        if self.armless.any():
            rows = self.rows[self.armless].sum()
            remarks.findings.append(finding("missing_variants", column=variant, rows=rows))
        if unit is not None:
            self._report_units(tables, remarks)
        if not self.kept.any():
            raise BettestError(f"No row has a {variant!r}.")

    def _report_units(self, tables: UserTables, remarks: Remarks) -> None:
        unit = tables.users.unit
        assert unit is not None
        rows, units, crossed = (
            self.rows[self.kept].sum(),
            self.units[self.kept].sum(),
            self.units[self.crossed].sum(),
        )
        anonymous = self.rows[self.anonymous].sum()
        doubt = None
        if crossed and not units:
            doubt = "All of its ids are in more than one arm"
        elif not unit.is_named and anonymous > _MOST_WITHOUT_ID * (rows + anonymous):
            doubt = f"It is blank in {anonymous:,.0f} rows, which would be left out"
        if doubt is not None:
            raise unit.question(doubt)
        if rows > units:
            remarks.notes.append(
                f"Combined {rows:,.0f} rows into {units:,.0f} users by {unit.name!r}."
            )
        if anonymous:
            remarks.findings.append(finding("missing_units", column=unit.name, rows=anonymous))
        if crossed:
            share = crossed / (crossed + units)
            remarks.findings.append(
                finding("units_in_two_arms", column=unit.name, units=crossed, share=share)
            )

    def _report_events(self, tables: UserTables, remarks: Remarks) -> None:
        assert tables.events is not None
        events = as_floats(self.cells["events"])
        if events.any() and not events[~self.unknown].any():
            ids = describe_ids(tables.events, tables.users)
            raise BettestError(f"No event is of an assigned user: {ids}. Write the ids alike.")
        if self.unknown.any():
            rows, units = events[self.unknown].sum(), self.units[self.unknown].sum()
            share = rows / events.sum()
            remarks.findings.append(finding("unknown_units", rows=rows, units=units, share=share))
        if early := self._sum("early_events", 0 * events).sum():
            remarks.notes.append(f"Events before their user's assignment left out: {early:,.0f}.")
        if not tables.timed:
            remarks.notes.append("Every event counts, since the tables do not both have times.")


def check_outcome(
    tables: UserTables,
    measure: Measure,
    formula: Formula,
    sums: Sums,
    counts: UnitCounts,
    request: Request,
    remarks: Remarks,
) -> None:
    """Report users who have no outcome, and ask if the table may lack those who did nothing."""
    column, moments = measure.metric.column, sums.moments
    present, missing = moments.count.sum(), counts.units[counts.kept] - moments.count
    if not present:
        raise BettestError(f"The column {column!r} has no values.")
    if measure.must_be_flags and not formula.are_flags:
        raise BettestError(
            f"The column {column!r} holds more than 0 and 1. If the rows are totals, name the "
            f"visitors with {option('visitors')}; if each is a user, analyze the mean by naming it "
            f"with {option('metric')}."
        )
    least = sums.lowest[moments.count > 0, 0].min()
    never_zero = moments.total[:, 0].sum() == present if formula.are_flags else least > 0
    combined = bool((counts.rows > counts.units)[counts.kept].any())
    may_be_zero = formula.are_flags or is_amount(column) or combined
    is_often_blank = missing.sum() > _MOST_BLANK * (present + missing.sum())
    if never_zero and may_be_zero and is_often_blank and request.blank_as_zero is None:
        raise BettestError(
            f"{column!r} is blank for {missing.sum():,.0f} users and zero for none. Give "
            f"{option('blank_as_zero')} if a blank is zero, or --blank-as-missing "
            "(blank_as_zero=False) to leave them out."
        )
    if never_zero and tables.events is None and measure.denominator is None and not missing.any():
        _refuse_buyers_alone(tables, measure, formula, present, combined, request, remarks)
    if missing.any():
        arms = counts.arms.take(counts.kept)
        by_arm = sorted(
            zip(arms.names, np.bincount(arms.codes, missing, len(arms.names)), strict=True)
        )
        each = ", ".join(f"{n:,.0f} in {name!r}" for name, n in by_arm[:MAX_ARMS] if name)
        lacking = " or ".join(
            map(repr, dict.fromkeys(v.column for v in measure.variables if v.combine != "max"))
        )
        units = present + missing.sum()
        remarks.findings.append(
            finding(
                "missing_outcomes", missing=missing.sum(), units=units, column=lacking, by_arm=each
            )
        )
        remarks.concerns["missing_outcomes"] = missing > 0


def _refuse_buyers_alone(
    tables: UserTables,
    measure: Measure,
    formula: Formula,
    users: float,
    combined: bool,
    request: Request,
    remarks: Remarks,
) -> None:
    """An outcome that is never zero may come from a table that lists only those who have one."""
    column, sample = measure.metric.column, tables.users.sample
    of_orders = any(
        is_of_an_order(name) and not matching(cells, BLANK, null=True).any()
        for name, cells in sample.items()
    )
    if formula.are_flags:
        is_partial = users >= _FEWEST_TO_JUDGE
    else:
        is_partial = of_orders or (is_amount(column) and combined and not request.metrics)
    if is_partial:
        raise BettestError(
            f"No user has a zero for {column!r}: this may be a table of orders, {ONLY_BUYERS}"
        )
    if is_amount(column):
        remarks.notes.append(
            f"No user has a zero for {column!r}. If the table lists buyers alone, give all users "
            f"with {option('assignments')}."
        )


def unreadable_cell(tables: UserTables, measure: Measure, request: Request) -> str:
    """Why the sums of a metric are not finite."""
    for variable in measure.variables:
        rows = tables.source_of(variable)
        if (unreadable := rows.numbers[variable].unreadable) is not None:
            cell, complaint = unreadable
            place = rows.table.fetch([variable.column], _SEARCHED_ROWS)[variable.column].index(cell)
            where = f" (first in {request.row_name(place.as_py())})" * (place.as_py() >= 0)
            return f"{complaint[0].upper()}{complaint[1:]}{where}. Correct or remove it."
    names = " or ".join(map(repr, dict.fromkeys(variable.column for variable in measure.variables)))
    return (
        f"{names} holds a value that is not finite, or too large to square. Correct or remove it."
    )
