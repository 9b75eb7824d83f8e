"""May rows of totals that differ in a label be added? Only if no visitor is counted twice."""

import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bettest.evidence.moments import sum_by
from bettest.readers.cells import Codes, Column, Floats, is_label, is_text, matching
from bettest.readers.groups import ARCHIVE_ADVICE, Labels, max_by, number_groups
from bettest.readers.names import find_column, is_overlapping, is_period, is_segment
from bettest.readers.totals.rows import TotalRows
from bettest.readers.totals.summaries import EVERYONE, LEAST_SHARE_OF_A_TOTAL
from bettest.values.errors import BettestError

# Sums this close are of the same visitors, but for a few who were counted in one query alone.
_SAME, _NEARLY_SAME = 0.001, 0.01
_FEWEST_TO_COMPARE = 20  # smaller counts agree by chance
_MOST_FOR_SUBSETS = 12  # labels, whose 2,048 ways to be split in two are all tried
_MOST_FOR_RUNS = 1728  # labels, of which only each one alone and each run from the first are tried
_MOST_UNSHARED = 0.1  # of the visitors, under labels that some arm lacks
_MOSTLY = 0.9  # of the steps
_HALVES, _KINDS = "some of them are the sum of the others", "its values are of several kinds"
# One column with values of two of these kinds holds two breakdowns.
_KINDS_OF_VALUE = (
    "mobile|desktop|tablet|ios|android",
    "(new|returning|existing)([ _](users?|visitors?|customers?))?",
    "us|usa|uk|gb|de|fr|es|it|ca|au|jp|br|eu",
    "organic|direct|paid|referral|email|social",
    "chrome|safari|firefox|edge",
    "male|female",
)


class _Margins(NamedTuple):
    """The sums for each arm and label, in order of appearance."""

    experiment: Codes
    arm: Codes
    label: Codes
    visitors: Floats
    conversions: Floats  # for a continuous metric, the sum of its values


def find_breakdown(
    rows: TotalRows, cell: Codes, date: str | None
) -> tuple[dict[str, Labels], list[str]]:
    """The columns of labels that tell the rows of one `cell` apart, and the fewest that do."""
    if cell.max() + 1 == len(rows):
        return {}, []
    added_over = _added_over(rows)
    columns = {name: rows.columns[name] for name in (*rows.keys.segments, *added_over)}
    # Comparisons that differ in a label may well be different experiments.
    if rows.figures.is_long:
        others = {n: column for n, column in rows.others.items() if n != date and is_label(column)}
        likeliest = sorted(
            others, key=lambda name: (not is_segment(name), not is_text(others[name]))
        )
        columns |= {name: others[name] for name in likeliest}
    dividers, needed, parts = {}, [], cell
    for name, column in columns.items():
        labels = Labels.of_segments(column)
        finer = number_groups(parts, labels.codes)[0]
        if is_needed := finer.max() > parts.max():
            needed.append(name)
        if is_needed or (
            _holds_words(column) and number_groups(cell, labels.codes)[0].max() > cell.max()
        ):
            dividers[name] = labels
        parts = finer
    return dividers, needed


def _holds_words(column: Column) -> bool:
    return bool(matching(column.unique(), r".*\pL.*").any())


def _added_over(rows: TotalRows) -> list[str]:
    return [find_column(list(rows.columns), name, "add_over") for name in rows.request.add_over]


def check_breakdown(
    rows: TotalRows, experiment: Codes, arm: Codes, dividers: Mapping[str, Labels]
) -> None:
    """Refuse labels that are not one full breakdown of each arm's visitors."""
    totals = rows.sides[-1]
    outcomes = np.nan_to_num(totals.values * (1 if totals.sd is None else totals.visitors))
    unchecked = [name for name in dividers if name not in _added_over(rows)]
    for name in sorted(unchecked, key=is_overlapping, reverse=True):
        labels = dividers[name]
        cell, first = number_groups(arm, labels.codes)
        sums = sum_by(cell, rows.visitors, len(first)), sum_by(cell, outcomes, len(first))
        margins = _Margins(experiment[first], arm[first], labels.codes[first], *sums)
        is_named = name in rows.keys.segments
        choice = f"{name}={labels.names[labels.codes[rows.visitors.argmax()]]}"
        if (whole := _total_among(margins, labels, is_named)) is not None:
            reason = f"those where it is {repr(whole) if whole else 'blank'} may be the total"
            choice = f"{name}!={whole}"
        elif _splits_in_equal_halves(margins):
            reason = _HALVES
        elif is_named or not (reason := _doubt(name, margins, dividers)):
            continue
        if reason in (_HALVES, _KINDS):
            choice = f"{name}!=..."  # one value would be only a part of the visitors
        quoted = shlex.quote(name)
        raise BettestError(
            f"The rows for each {name!r} may count the same visitors, since {reason}. Pick rows "
            f"with --where {shlex.quote(choice)} (where= in Python), or {ARCHIVE_ADVICE}. If each "
            f"row counts different visitors, give --add-over {quoted} (add_over= in Python)."
        )


def _doubt(name: str, margins: _Margins, dividers: Mapping[str, Labels]) -> str:
    """Why the labels of a column may not be segments, if there is a reason."""
    labels = dividers[name]
    if _unshared(margins):
        return "the arms do not share its values"
    if is_segment(name) and not is_overlapping(name):
        return ""
    if is_overlapping(name) or is_period(name):
        return "one visitor may have several"
    if _are_alike_within_arms(margins.arm, margins.visitors, _NEARLY_SAME):
        return "they are of one size"
    if _are_alike_within_arms(margins.arm, margins.conversions, _SAME):
        return "they have the same conversions"
    for other, inner in dividers.items():
        pairs = len(number_groups(labels.codes, inner.codes)[1])
        if len(labels.names) < pairs == len(inner.names):
            return f"each has its own values of {other!r}"
    if len({kind for kind in _KINDS_OF_VALUE if labels.called(kind).any()}) > 1:
        return _KINDS
    passed_on = margins.conversions[margins.conversions >= _FEWEST_TO_COMPARE]
    if len(passed_on) and np.isin(passed_on, margins.visitors).mean() >= 0.5:
        return "the conversions of one are the visitors of another"
    if _moves_one_way(margins, labels):
        return "their size moves one way, as it would with time"
    return ""


def _moves_one_way(margins: _Margins, labels: Labels) -> bool:
    """Whether the labels are numbered, and the visitors never turn from one number to the next."""
    numbers = [re.findall(r"\d+", name) for name in labels.names]
    if len(numbers) < 3 or not all(numbers):
        return False
    rank = np.array([float(found[-1]) for found in numbers])
    order = np.lexsort((rank[margins.label], margins.arm))
    steps = np.diff(margins.visitors[order])[np.diff(margins.arm[order]) == 0]
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) > _MOSTLY)


def _total_among(margins: _Margins, labels: Labels, is_named: bool) -> str | None:
    """A label such as a blank or All, if it is large enough to be the total of the others."""
    for code in labels.called(f"|-|na|none|{EVERYONE}").nonzero()[0]:
        own = margins.label == code
        size, rest = (np.bincount(margins.arm, margins.visitors * rows) for rows in (own, ~own))
        largest = max_by(margins.arm, margins.visitors * ~own)
        possible = (size >= largest) & (largest > 0)
        # A blank is a segment of its own, for one who asks for segments, unless it fits the sum.
        if is_named and labels.names[code] in ("", "NA"):
            possible &= (size >= LEAST_SHARE_OF_A_TOTAL * rest) & (size <= rest) & (rest > largest)
        if possible.sum() > (size > 0).sum() / 2:
            return labels.names[code]
    return None


def _splits_in_equal_halves(margins: _Margins) -> bool:
    """Whether some labels add up to the others in each arm, as with a total or two breakdowns."""
    kept = margins.experiment == margins.experiment[0]
    arm, label = (number_groups(codes[kept])[0] for codes in (margins.arm, margins.label))
    size = int(label.max()) + 1
    if size < 3:
        return False
    if size <= _MOST_FOR_SUBSETS:
        halves = np.arange(1, 2 ** (size - 1))[:, None] >> np.arange(size) & 1
    elif size <= _MOST_FOR_RUNS:
        halves = np.vstack([np.eye(size), np.tri(size)])
    else:
        return False
    equal = np.ones(len(halves), dtype=bool)
    for figure in (margins.visitors, margins.conversions):
        grid = np.zeros((size, arm.max() + 1))
        grid[label, arm] = figure[kept]
        # Labels that are all of one size split evenly without any overlap.
        if figure is margins.visitors and (grid == grid[0]).all():
            return False
        whole = grid.sum(axis=0)
        equal &= (np.abs(2 * halves @ grid - whole) <= _SAME * np.abs(whole) / 2).all(axis=1)
    return bool(equal.any()) and np.abs(margins.conversions[kept]).sum() > 0


def _unshared(margins: _Margins) -> bool:
    """Whether many visitors are under labels that some arm of their experiment lacks."""
    arm_experiment = margins.experiment[number_groups(margins.arm)[1]]
    label = number_groups(margins.experiment, margins.label)[0]
    lacking = np.bincount(label)[label] < np.bincount(arm_experiment)[margins.experiment]
    return bool(margins.visitors[lacking].sum() > _MOST_UNSHARED * margins.visitors.sum())


def _are_alike_within_arms(arm: Codes, figure: Floats, tolerance: float) -> bool:
    """Whether most figures are the same as the others of their arm."""
    count = np.bincount(arm)[arm]
    mean = np.bincount(arm, figure)[arm] / count
    alike = (np.abs(figure - mean) <= tolerance * mean / 2) & (mean >= _FEWEST_TO_COMPARE)
    return bool((count > 1).any() and alike[count > 1].mean() > 0.5)
