"""Which treatments shipped: by the verdicts, or by a column of yes and no or of arms' names."""

from collections.abc import Sequence

import numpy as np

from bettest.decision.archives import ArchiveDecisions
from bettest.decision.criterion import Criterion
from bettest.evidence.experiment import ComparisonTable
from bettest.values.distribution import Index, Mask
from bettest.values.errors import BettestError, option

_YES = {"1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "x"}
_NO = {"0", "false", "f", "no", "n", "falsch", "nein", "faux", "non", "none", "-"}
# Verdicts are among these, so that a table that `analyze_many` wrote can be totalled.
_YES |= {"ship", "shipped", "launch", "launched", "rolled out"}
_NO |= {"keep_control", "undecided", "withheld", "continue", "not shipped"}
_HOW = "Write yes on the rows of the one arm that shipped and no on the others, or name that arm."


def shipped_by_verdicts(
    table: ComparisonTable, decided: ArchiveDecisions, criterion: Criterion
) -> Mask:
    """The rows of the table that ship, at most one an experiment."""
    rows = ((table.comparison >= 0) & decided.shipped[table.comparison]).nonzero()[0]
    gains = criterion.gain_sign * decided.figures["lift_mean"][table.comparison[rows]]
    best_first = rows[np.argsort(-gains, kind="stable")]
    shipped = np.zeros(len(table), dtype=bool)
    shipped[best_first[np.unique(_experiments(table)[best_first], return_index=True)[1]]] = True
    return shipped


def shipped_by_column(table: ComparisonTable, column: str, labels: Sequence[str]) -> Mask:
    """The rows of the table whose treatment shipped, at most one an experiment.

    Args:
        table: An archive that was read with `column` carried.
        column: Its name, for messages.
        labels: What messages call each row.
    """
    cells = _ShippedColumn(table, column, labels)
    values = {value for both in cells.values for side in both for value in side}
    if not values <= _YES | _NO:
        shipped = cells.as_names()
    else:
        shipped = cells.as_answers()
        cells.refuse_if_names_differ(shipped)
    cells.refuse_several_arms(shipped)
    return shipped


class _ShippedColumn:
    """The column's distinct values on each comparison's control and treatment, in lower case."""

    def __init__(self, table: ComparisonTable, name: str, labels: Sequence[str]) -> None:
        self.table, self.name, self.labels = table, name, labels
        self.values = [[set(map(_lower_case, side)) for side in both] for both in table.carried]
        archive, self.readable = table.archive, table.comparison >= 0
        self.arm = archive.treatments[table.comparison]
        self.experiment = archive.experiment[self.arm]
        self.names = [_lower_case(name) for name in table.names]
        self.first_arms = np.r_[archive.controls, len(self.names)]

    def as_answers(self) -> Mask:
        """Yes on a treatment's rows ships it, whether or not its control's rows say so too."""
        control, treatment = np.array(
            [[self._answer(row, side) for side in both] for row, both in enumerate(self.values)]
        ).T
        shipped: Mask = treatment == "yes"
        # Unless some treatment shows that arms are marked, this may be the experiment's first row.
        unclear = (control == "yes") & (treatment == "blank")
        if unclear.any() and not shipped.any():
            raise self._question(
                unclear.argmax(),
                "is yes for the control and blank for the treatment: did the experiment ship, or "
                "was the control kept?",
            )
        return shipped

    def as_names(self) -> Mask:
        """The arm that an experiment's rows name ships. Blank, no or the control ships nothing."""
        shipped = np.zeros(len(self.values), dtype=bool)
        for row, (control, treatment) in enumerate(self.values):
            values = control | treatment
            if not self.readable[row]:
                shipped[row] = _lower_case(self.labels[row].rpartition(" / ")[2]) in values
                continue
            arms = self._arms(row)
            for value in sorted(values - set(arms)):
                if value not in _NO:
                    raise self._question(
                        row,
                        f"is {value!r}, but its arms are {', '.join(map(repr, arms))}, and the "
                        "column is not all yes or no.",
                    )
            if len(named := sorted(values & set(arms))) > 1:
                raise self._question(row, f"names both {named[0]!r} and {named[1]!r}.")
            shipped[row] = self.names[self.arm[row]] in values
        return shipped

    def refuse_if_names_differ(self, shipped: Mask) -> None:
        """Arms may be called 0 and 1, so that an experiment's 1 is both a yes and a name."""
        if any(
            treatment and control and control != treatment for control, treatment in self.values
        ):
            return
        rows = self.readable.nonzero()[0].tolist()
        if all(set.union(*self.values[row]) & _YES <= set(self._arms(row)) for row in rows):
            differs = self.readable & (self.as_names() != shipped)
            if differs.any():
                raise self._question(differs.argmax(), "may be a yes or no, or an arm's name.")

    def refuse_several_arms(self, shipped: Mask) -> None:
        """An experiment's arms are alternatives, so their lifts cannot both be had."""
        rows = (shipped & self.readable).nonzero()[0]
        experiment = _experiments(self.table)[rows]
        counts = np.bincount(experiment)[experiment]
        if (counts > 1).any():
            row, count = rows[counts.argmax()], counts.max()
            raise self._question(row, f"marks {count} of its experiment's arms: which shipped?")

    def _answer(self, row: int, values: set[str]) -> str:
        answers = {"yes" if value in _YES else "no" for value in values}
        if len(answers) > 1:
            raise self._question(row, "is yes on some rows of one arm, and no on others.")
        return answers.pop() if answers else "blank"

    def _arms(self, row: int) -> list[str]:
        experiment = self.experiment[row]
        return self.names[self.first_arms[experiment] : self.first_arms[experiment + 1]]

    def _question(self, row: int | np.intp, doubt: str) -> BettestError:
        return BettestError(
            f"For {self.labels[int(row)]}, the column {self.name!r} {doubt} {_HOW} Without "
            f"{option('shipped')}, the verdicts say what shipped."
        )


def _experiments(table: ComparisonTable) -> Index:
    """A number for each readable row's experiment, as the user names it.

    Rows of one name that each have a control of their own are apart in the archive, but they are
    still alternatives to each other.
    """
    if not table.by:
        return table.archive.experiment[table.archive.treatments[table.comparison]]
    names = [repr(name) for name in table.table.select(table.by).iter_rows()]
    return np.unique(names, return_inverse=True)[1]


def _lower_case(text: str) -> str:
    return text.strip().casefold()
