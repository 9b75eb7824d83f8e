"""Rows that sum up a table and are no part of its data: totals, differences and footers."""

import numpy as np

from bettest.evidence.arms import is_arm_name
from bettest.readers.cells import BLANK, Codes, matching, take
from bettest.readers.groups import Groups, Remarks, max_by, number_groups, number_rows
from bettest.readers.totals.rows import TotalRows
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError

_SURE_TOTAL = "(grand |sub-?)totals?:?"
_TOTAL = rf"{_SURE_TOTAL}|(.*\btotals?\b.*|totale|totaal|sum|summe|somme|overall|(ins)?gesamt):?"
_ALL = "all|any|both|combined|everyone|alle|tous|tout|todos|tutti|всего|итого|合計|总计|全体"
EVERYONE = rf"{_TOTAL}|[(_<*]*({_ALL})(\b.*|_.*)?|\*"
_SURE_DIFFERENCE = (
    r"(\w+\.? |% ?)?(diff\.?|diff[eé]rence|differenz|uplift|significance|p[-_ ]?value)\b.*"
    r"|% ?change|change ?\(?%\)?|\S+ (vs\.?|minus) (a|control|baseline)"
)
# An arm may be called one of these too.
_DIFFERENCE = (
    r"(\w+\.? |% ?)?(delta|δ|∆|lift|change|gap|improvement|effect|confidence|ratio|unterschied)\b.*"
    r"|\w+ ?[-−–/] ?(a|control|baseline)"
)
_AVERAGE = "average|avg|mean"
_FOOTER = r"\(\d+ rows?.*\)|(exported|generated|downloaded) (on|at|by|from)\b.*|(source|note):.*"
NOT_AN_ARM = f"{_SURE_TOTAL}|totals?:?|sum:?|{_FOOTER}"
# A total of distinct users may fall short of the sum of its parts.
LEAST_SHARE_OF_A_TOTAL = 0.75
# A difference in visitors, or in percent, is under this share of the smallest arm.
_NEGLIGIBLE = 0.05


def without_summaries(rows: TotalRows, remarks: Remarks, *, keep_empty: bool) -> TotalRows:
    """Leave out the rows that are no data, and say so."""
    figureless = np.all([np.isnan(side.values) for side in rows.sides], axis=0)
    figureless &= np.isnan(rows.sides[0].visitors) | rows.figures.are_lifts
    figureless &= ~np.isin(rows.places, list(rows.unreadable))
    empty, footer = figureless & (not keep_empty), np.zeros(len(rows), dtype=bool)
    if empty.any():
        for name, column in rows.columns.items():
            footer |= figureless & matching(column, _FOOTER)
            # A row that has only a name is still to be reported.
            if name in rows.keys.names or not rows.figures.is_long:
                empty &= matching(column, BLANK, null=True)
    rows = _without(rows, empty & ~footer, "Empty rows", remarks)
    rows = _without(rows, footer[~(empty & ~footer)], "Footers", remarks)
    rows = _without(rows, _totals_of_other_keys(rows), "Rows of totals", remarks)
    if rows.figures.is_long:
        total, difference = _summary_arms(rows)
        rows = _without(rows, total, "Rows of totals", remarks)
        rows = _without(rows, difference[~total], "Rows of differences", remarks)
    return rows


def _without(rows: TotalRows, dropped: Mask, what: str, remarks: Remarks) -> TotalRows:
    if dropped.all():
        raise BettestError("No row holds the figures of an arm.")
    if dropped.any():
        remarks.notes.append(f"{what} left out: {dropped.sum():,}.")
    return rows.keep(~dropped)


def _totals_of_other_keys(rows: TotalRows) -> Mask:
    """An experiment may be called Overall, so its arms or its figures must bear the label out."""
    keys, total = rows.keys, np.zeros(len(rows), dtype=bool)
    for name in filter(None, [*keys.by, keys.date, None if rows.figures.is_long else keys.variant]):
        # Matched against the distinct values, which is quicker in a large archive.
        if not matching(rows.columns[name].unique(), _TOTAL).any():
            continue
        called = matching(rows.columns[name], _TOTAL)
        total |= matching(rows.columns[name], _SURE_TOTAL) | called & (name == keys.date)
        if rows.figures.is_long:
            total |= called & rows.arms.called(f"|{_TOTAL}")[rows.arms.codes]
        rest = rows.visitors[~called].sum()
        several = len(take(rows.columns[name], ~called).unique()) > 1
        if several and rows.visitors[called].sum() >= LEAST_SHARE_OF_A_TOTAL * rest:
            total |= called
    return total


def _summary_arms(rows: TotalRows) -> tuple[Mask, Mask]:
    """The rows whose variant is the total or average of the real arms, and their difference."""
    patterns = (f"|{EVERYONE}", _AVERAGE, _SURE_DIFFERENCE, _DIFFERENCE, _SURE_TOTAL)
    called = [rows.arms.called(pattern) for pattern in patterns]
    if not np.any(called):
        return np.zeros(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
    experiment = number_rows([rows.columns[name] for name in rows.keys.by], len(rows))[0]
    arm, first = number_groups(experiment, rows.arms.codes)
    experiment, visitors = experiment[first], np.bincount(arm, rows.visitors)
    total, average, sure_difference, difference, sure_total = (
        names[rows.arms.codes[first]] for names in called
    )
    real = ~(total | average | sure_difference | difference)
    arms, whole = (np.bincount(experiment, real * each)[experiment] for each in (1, visitors))
    largest = max_by(experiment, np.where(real, visitors, -np.inf))[experiment]
    smallest = -max_by(experiment, np.where(real, -visitors, -np.inf))[experiment]

    # Subtotals, such as "A Total" and "B Total", are the sum only when taken together.
    claimed = np.bincount(experiment, total * visitors)[experiment]
    blank, size = rows.arms.called("")[rows.arms.codes[first]], np.bincount(arm)
    total &= (claimed >= LEAST_SHARE_OF_A_TOTAL * whole) | (visitors == 0) & ~blank
    # Merged cells leave blanks too, but as many as there are rows with a name.
    total &= ~blank | (size < np.bincount(experiment, real * size)[experiment])
    total |= average & (np.abs(visitors - whole / arms) <= 1)
    difference &= (visitors <= _NEGLIGIBLE * smallest) | (visitors == largest - smallest)
    total = total & (arms >= 2) | sure_total
    difference = (difference | sure_difference) & (arms >= 2)
    return total[arm], difference[arm]


def summed_arms(groups: Groups, arm: Codes) -> dict[int, str]:
    """The problems of experiments in which one arm, under any name, is the sum of the others.

    Either that arm is a total, or one of the others is a difference. Made-up figures for a control
    and two treatments of half its size are let through.
    """
    if np.bincount(groups.experiment).max() < 3:
        return {}
    first = number_groups(arm)[1]
    experiment, (codes, names) = groups.experiment[first], groups.arms.take(first)
    visitors = np.bincount(arm, groups.moments.count)
    outcomes = np.bincount(arm, groups.moments.total[:, 0])
    summed = (np.bincount(experiment, visitors > 0)[experiment] > 2) & (outcomes != 0)
    for figure in (visitors, outcomes):
        summed &= np.isclose(2 * figure, np.bincount(experiment, figure)[experiment], 1e-9, 0)
    if not summed.any():
        return {}
    is_odd = ~np.array([is_arm_name(name) for name in names])[codes]
    is_small = visitors < _NEGLIGIBLE * np.bincount(experiment, visitors)[experiment]
    summed &= is_odd | (np.bincount(experiment, is_odd & is_small)[experiment] > 0)
    problems: dict[int, str] = {}
    variant = groups.keys.variant
    for place in summed.nonzero()[0]:
        problem = (
            f"The figures of {names[codes[place]]!r} are the sum of the other arms', so one row "
            f"may be a total or a difference. Leave it out with --where '{variant}!=...' "
            "(where= in Python) or, if all are arms, call them control, B and C."
        )
        problems |= dict.fromkeys(first[experiment == experiment[place]].tolist(), problem)
    return problems
