"""Rows that are no data: empty ones, footers, sums of other rows, and users of no arm."""

import re
from typing import Any

import numpy as np

from bettest.evidence.control import find_control
from bettest.readers.cells import BLANK, Codes, Floats, encode, matching
from bettest.readers.names import listing
from bettest.readers.rows import Rows
from bettest.readers.totals import number_groups
from bettest.values.errors import BettestError
from bettest.values.findings import Finding

_SURE_TOTAL = "(grand |sub-?)totals?:?"
_TOTAL = f"{_SURE_TOTAL}|(totals?|totale|sum|summe|overall|gesamt|all (arms|variants|groups)):?"
_MAYBE_TOTAL = rf"{BLANK}|all|both|combined|.*\btotal\b.*"
_FOOTER = r"\(\d+ rows?.*\)|(exported|generated|downloaded) (on|at|by|from)\b.*|(source|note):.*"
# A total of distinct users may fall short of the sum of its parts.
_LEAST_SHARE = 0.75


def drop_strays(rows: Rows, empty: Any, sizes: Floats) -> None:
    """Leave them out, and say so. `empty` marks the rows that have no figures."""
    layout = rows.layout
    footer = armless = np.zeros(len(rows), dtype=bool)
    if empty.any():
        figureless = empty
        # A comparison with only a name is still to be reported.
        for name, column in (rows.keys | ({} if layout.is_long else rows.unused)).items():
            footer = footer | figureless & matching(column, _FOOTER)
            if layout.shape != "users" or name == layout.variant:
                empty = empty & matching(column, BLANK, null=True)
        empty = empty & ~footer
    total = _totals(rows, ~(empty | footer), sizes)
    if layout.shape == "users" and layout.variant:
        armless = matching(rows.keys[layout.variant], BLANK, null=True) & ~(total | empty | footer)
    for dropped, what in ((empty, "Empty rows"), (footer, "Footers"), (total, "Rows of totals")):
        if dropped.any():
            rows.notes.append(f"{what} left out: {sizes[dropped].sum():,.0f}.")
    if armless.any():
        message = f"Rows left out for having no {layout.variant!r}: {sizes[armless].sum():,.0f}."
        rows.findings.append(Finding("missing_variants", message))
    rows.keep(~(empty | footer | total | armless))
    if not len(rows):
        raise BettestError(f"No row has both a {layout.variant or 'name'!r} and figures.")


def _totals(rows: Rows, filled: Any, sizes: Floats) -> Any:
    """An arm or an experiment may be called Total, so the figures must bear the label out."""
    layout, total = rows.layout, np.zeros(len(rows), dtype=bool)
    for name, column in rows.keys.items():
        called = matching(column, _TOTAL + r"|.* total" * (name == layout.date)) & filled
        if not called.any():
            continue
        total |= called & (matching(column, _SURE_TOTAL) | (name == layout.date))
        if layout.shape == "users":
            total |= called & (sizes[called].sum() == 1)
            continue
        total |= called & np.isnan(rows.sides[0].visitors) & layout.is_long
        for other in rows.keys.keys() - {name, *layout.mixers}:
            total |= called & matching(rows.keys[other], f"{BLANK}|{_TOTAL}", null=True)
        peers = _peers(rows, name)
        total |= _are_sums(rows, name, called, filled & ~total, peers, name != layout.variant)
    if layout.shape == "arms" and layout.variant:
        total |= _unnamed_totals(rows, layout.variant, filled & ~total)
    return total


def _unnamed_totals(rows: Rows, variant: str, live: Any) -> Any:
    """The rows, under any other label, that are just the sum or the average of the other arms."""
    codes, names = rows.labels()
    total = np.zeros(len(rows), dtype=bool)
    if len(names) < 3 or all(len(name) == 1 for name in names):
        return total
    peers = _peers(rows, variant)

    def labelled(pattern: str) -> Any:
        return np.array([bool(re.fullmatch(pattern, name, re.I)) for name in names])[codes]

    if (called := labelled(_MAYBE_TOTAL)).any():
        for groups in (peers, 0 * peers):
            total |= _are_sums(rows, variant, called, live & ~total, groups, exact=True)
    visitors, values, sd = rows.sides[0]
    live = live & ~total
    count = _sums(peers, live, np.ones(len(rows)))
    sums = [(own, _sums(peers, live, own)) for own in (visitors, values)]
    middling = np.all([np.abs(own - whole / count) <= 0.5 for own, whole in sums], axis=0)
    total |= live & (count > 2) & middling & labelled("average|avg|mean")
    halves = live & (count > 2) & np.all([2 * own == whole for own, whole in sums], axis=0)
    # A real arm would not be the sum on every day, nor be called B or control.
    steady = np.flatnonzero(np.bincount(codes, live & ~halves) == 0)
    odd = [code for code in steady if len(names[code]) > 1 and not find_control([names[code]])]
    if (
        sd is None
        and odd
        and (found := _are_sums(rows, variant, np.isin(codes, odd), live, peers, True)).any()
    ):
        message = (
            f"Left out {listing([names[code] for code in np.unique(codes[found])])}, whose figures "
            "are the sum of the other arms'. If it is an arm, give it a name of one letter."
        )
        rows.findings.append(Finding("summed_variant", message))
        total |= found
    return total


def _peers(rows: Rows, name: str) -> Codes:
    """Equal for the rows that differ in no other key."""
    others = [encode(column)[0] for other, column in rows.keys.items() if other != name]
    return number_groups(0 * rows.places, *others)[0]


def _sums(groups: Codes, chosen: Any, figures: Floats) -> Any:
    return np.bincount(groups, np.nan_to_num(figures) * chosen)[groups]


def _are_sums(rows: Rows, name: str, suspects: Any, live: Any, groups: Codes, exact: bool) -> Any:
    """Which suspects, taken together in their group, add up two or more other labels."""
    suspects, parts = suspects & live, live & ~suspects
    labels = number_groups(groups, encode(rows.keys[name])[0], 1 * parts)[1]
    several = np.bincount(groups[labels], parts[labels])[groups] > 1
    several &= np.bincount(groups, parts)[groups] > np.bincount(groups, suspects)[groups]
    visitors, values, sd = rows.sides[0]
    own, whole = (_sums(groups, chosen, visitors) for chosen in (suspects, parts))
    fits = own == whole if exact else own >= _LEAST_SHARE * whole
    if exact and sd is None:
        fits &= _sums(groups, suspects, values) == _sums(groups, parts, values)
    return suspects & several & fits
