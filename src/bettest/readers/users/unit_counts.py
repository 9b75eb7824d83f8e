"""Which groups of units count, and what to say or ask about the others."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bettest.readers.cells import Columns, Floats, as_floats
from bettest.readers.groups import Labels, Remarks, number_rows
from bettest.readers.names import is_running
from bettest.readers.totals.summaries import NOT_AN_ARM
from bettest.readers.users.arm_codes import ArmCodes
from bettest.readers.users.assignments import describe_ids
from bettest.readers.users.roles import UserTables
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option
from bettest.values.findings import finding

# With more rows lacking it, an id that was only guessed may be one that users get by converting.
_MOST_WITHOUT_ID = 0.01
# Amounts that vary between users are seldom the same twice for one.
_FEWEST_COPIES, _MOSTLY_COPIES = 10, 0.8
_UNEVEN_BELOW = 0.001  # a p-value, as for a sample ratio mismatch
FEWEST_TO_JUDGE = 30  # users: of fewer, any share may be chance


class UnitCounts:
    """The groups that the engine returned, sorted by whether their units count."""

    def __init__(self, cells: Columns, arm_codes: ArmCodes | None) -> None:
        self.cells, self.units = cells, as_floats(cells["units"])
        self.rows = self._sum("rows", self.units)
        arm = cells["arm"]
        self.arms = Labels.of(arm, self.rows) if arm_codes is None else arm_codes.decoded(arm)
        codes = np.maximum(self.arms.codes, 0)
        self.unknown = ~self._flags("is_assigned")
        self.summary = self.arms.called(NOT_AN_ARM)[codes] & (
            np.bincount(codes, self.rows)[codes] <= 1
        )
        self.armless = self.arms.called("")[codes] & ~self.unknown
        self.summary |= self.armless & ~self._flags("has_id")
        self.armless &= ~self.summary
        placed = ~(self.unknown | self.summary | self.armless)
        self.anonymous = placed & ~self._flags("has_id")
        self.crossed = placed & ~self.anonymous & ~self._flags("in_one_arm")
        self.kept: Mask = placed & ~self.anonymous & ~self.crossed

    def _sum(self, name: str, default: Floats) -> Floats:
        return as_floats(self.cells[name]) if name in self.cells else default

    def _flags(self, name: str) -> Mask:
        return self._sum(name, np.ones(len(self.units))) > 0

    def are_even(self) -> bool:
        """Whether the arms are of one size but for chance, by Pearson's test."""
        sizes = np.bincount(self.arms.codes[self.kept], self.units[self.kept])
        sizes = sizes[sizes > 0]
        statistic = ((sizes - sizes.mean()) ** 2).sum() / sizes.mean()
        return bool(special.chdtrc(max(len(sizes) - 1, 1), statistic) >= _UNEVEN_BELOW)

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
            remarks.notes.append(
                f"Empty rows, totals and footers left out: {self.rows[self.summary].sum():,.0f}."
            )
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
        rows, anonymous = self.rows[self.kept].sum(), self.rows[self.anonymous].sum()
        units, crossed = self.units[self.kept].sum(), self.units[self.crossed].sum()
        doubt = None
        if crossed and (not units or (crossed > max(units, FEWEST_TO_JUDGE) and not unit.is_named)):
            doubt = f"{crossed / (crossed + units):.0%} of them are in more than one arm"
        elif not unit.is_named and anonymous > _MOST_WITHOUT_ID * (rows + anonymous):
            doubt = f"It is blank in {anonymous:,.0f} rows, which would be left out"
        if doubt is not None:
            raise unit.question(doubt)
        self._refuse_copies(tables, unit.name)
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

    def _refuse_copies(self, tables: UserTables, unit: str) -> None:
        for variable in tables.users.amounts:
            alias = tables.users.variables[variable]
            repeated, copied = (
                as_floats(self.cells[f"{alias}_{what}"])[self.kept].sum()
                for what in ("repeated", "copied")
            )
            if repeated and is_running(variable.column):
                raise BettestError(
                    f"{variable.column!r} is called a running total, so a user's rows cannot be "
                    f"summed. Keep each user's last row, or give --add-over {unit} to sum them."
                )
            if copied >= max(_FEWEST_COPIES, _MOSTLY_COPIES * repeated):
                raise BettestError(
                    f"{copied:,.0f} users have the same {variable.column!r} on each of their rows, "
                    "so the rows may be copies, or repeat a user's total. Keep it on one row a "
                    f"user or, to sum the rows, give --add-over {unit} (add_over= in Python)."
                )

    def _report_events(self, tables: UserTables, remarks: Remarks) -> None:
        assert tables.events is not None
        events = as_floats(self.cells["events"])
        if events.any() and not events[~self.unknown].any():
            ids = describe_ids(tables.events, tables.users)
            raise BettestError(f"No event is of an assigned user: {ids}. Write the ids alike.")
        rows = events[self.unknown].sum()
        if rows and tables.is_filtered:
            remarks.notes.append(f"Events of users who were not kept, left out: {rows:,.0f}.")
        elif rows:
            units, share = self.units[self.unknown].sum(), rows / events.sum()
            remarks.findings.append(finding("unknown_units", rows=rows, units=units, share=share))
        early = self._sum("early_events", 0 * events).sum()
        if early and early == events[~self.unknown].sum():
            raise BettestError(
                f"Every event's {tables.events.keys.date!r} is before its user's "
                f"{tables.keys.date!r}. Name the right column with {option('date')}, or give "
                "--date '' to count every event."
            )
        if early:
            remarks.notes.append(f"Events before their user's assignment left out: {early:,.0f}.")
        if not tables.timed:
            remarks.notes.append("Every event counts, since the tables do not both have times.")
