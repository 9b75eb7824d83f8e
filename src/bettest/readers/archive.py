"""Many experiments, from any table, as arrays with a row a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from bettest.evidence import archive as moments
from bettest.evidence import arms
from bettest.evidence.arms import LiftEstimate
from bettest.evidence.comparisons import ComparisonTable
from bettest.evidence.control import find_control
from bettest.evidence.experiment import as_data
from bettest.evidence.moments import Moments
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.readers.cells import Codes, Column, as_column, encode, label_of, matching
from bettest.readers.columns import Request
from bettest.readers.loading import read_rows
from bettest.readers.names import is_elapsed, is_running, listing, words
from bettest.readers.repeats import running_order
from bettest.readers.rows import Rows
from bettest.readers.tables import Table, read_source
from bettest.readers.totals import Totals, join, last_rows, number_groups
from bettest.values.errors import BettestError, one_of, option
from bettest.values.metric import Metric

_SIDES = ("control", "treatment")
_WEEK = 7


@dataclass(frozen=True, eq=False)
class Archive(ComparisonTable):
    """A table of comparisons, with each as a pair."""

    pairs: Any = None  # NaN in bad rows
    visitors: Any = None  # of control and treatment; None for lift estimates
    experiment: Any = None  # from 0, equal for comparisons that share a control


def read_archive(
    source: Any,
    *,
    by: str | Sequence[str] | None = None,
    control: object = None,
    where: Mapping[str, object] | None = None,
    cumulative: bool | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    carry: str | None = None,
    **columns: Any,
) -> ComparisonTable:
    """Read a table of many experiments. A bad comparison gets its reason and stops no other.

    `by` names the column or columns that tell experiments apart. The other arguments are those
    of `read_experiment`, with `lift` and `standard_error` for the columns of lift estimates.
    """
    if isinstance(source, ComparisonTable):
        return source
    roles = ["variant", "metric", "visitors", "conversions", "mean", "sd", "variance", "unit"]
    for role in columns:
        one_of(role, "argument", [*roles, "date", "lift", "standard_error"])
    keys = [by] if isinstance(by, str) else list(by or ())
    if isinstance(columns.get("metric"), Metric):
        columns["metric"] = columns["metric"].column
    request = Request(columns, keys, where or {}, cumulative, day_first, decimal, sheet, encoding)
    return read_source(source, request, lambda table: _read(table, request, control))


def _read(table: Table, request: Request, control: object) -> Archive:
    rows = read_rows(table, request, archive=True)
    if control is not None and words(str(control)) in rows.layout.arms[1:]:
        rows.layout = replace(rows.layout, sides=rows.layout.sides[::-1])
        rows.sides.reverse()
        rows.notes.append(f"The control is {str(control)!r}.")
    experiments = np.arange(len(rows))
    nameless = np.zeros(len(rows), dtype=bool)
    if keys := [rows.keys[name] for name in rows.layout.by]:
        # Rows with no id would otherwise be pooled as one experiment.
        nameless = np.all([matching(key, "", null=True) for key in keys], axis=0)
        own = [(experiments + 1) * nameless] if nameless.any() else []
        experiments = number_groups(*(encode(key)[0] for key in keys), *own)[0]
    if rows.layout.is_long:
        frame, sides, problems, experiments = _long(table, rows, experiments, nameless, control)
    else:
        frame, sides, problems, experiments = _wide(table, rows, experiments)
    pairs, visitors = _checked(sides, problems)
    notes, findings = tuple(rows.notes), tuple(rows.findings)
    good = np.flatnonzero(~np.array(problems, dtype=bool))
    good = good[np.argsort(experiments[good], kind="stable")]
    comparison = np.full(len(problems), -1)
    comparison[good] = np.arange(len(good))
    if len(sides) == 1:
        archive = moments.Archive.of_estimates(sides[0].values[good], sides[0].sd[good])
    else:
        _, first, number = np.unique(experiments[good], return_index=True, return_inverse=True)
        both = join([sides[0].take(good[first]), sides[1].take(good)])
        number = np.append(np.arange(len(first)), number)
        order = np.argsort(number, kind="stable")
        n, values, sd = both.take(order)
        cells = Moments.of_counts(values, n) if sd is None else Moments.of_means(n, values, sd)
        archive = moments.Archive(
            "conversions" if sd is None else "continuous", cells, number[order]
        )
    names = ["treatment"] * len(archive.arms)
    for place in archive.controls:
        names[place] = "control"
    read = frame, archive, comparison, problems, names, notes, findings, table.files
    return Archive(*read, pairs=pairs, visitors=visitors, experiment=experiments)


Comparisons = tuple[Any, list[Totals], list[str | None], Codes]


def _mostly_repeat(series: Codes) -> bool:
    return bool((np.bincount(series)[series] > 1).mean() > 0.5)


def _is_course(rows: Rows, series: Codes) -> bool:
    """Whether the dated rows of a wide table follow its comparisons through time."""
    layout, request = rows.layout, rows.request
    if request.by or request.cumulative is not None or any(map(is_running, layout.figures)):
        return True
    if _mostly_repeat(series):
        if is_elapsed(layout.date or ""):
            return True
        # On a copy, so that doubts about the dates are reported once.
        times = replace(rows, notes=[], findings=[]).times()
        for days in times.readings if times else ():
            order = np.lexsort((days, series))
            gaps = np.diff(days[order])[np.diff(series[order]) == 0]
            if (gaps <= _WEEK).mean() > 0.5 and not rows.dividers(series):
                return True
    rows.notes.append(
        f"Each row is a comparison of its own. If the rows of one {layout.by[0]!r} are its days, "
        f"name that column with {option('by')}."
    )
    return False


def _reduced(rows: Rows, series: Codes, first: Codes) -> tuple[list[Totals], Any, Codes | None]:
    """Each series' totals and problem, and the rows that these are, unless they are sums."""
    rows.refuse_mixture(f"add it to {option('by')}")
    layout, size, last = rows.layout, len(first), first
    expected = layout.date or rows.request.cumulative is not None or layout.shape == "users"
    expected = expected or any(map(is_running, layout.figures)) or _mostly_repeat(series)
    if size < len(rows) and expected:
        if (order := running_order(rows, series, rows.times())) is None:
            sides = [side.pooled(series, size) for side in rows.sides]
            return sides, _problems(rows, np.arange(len(rows)), series, size), None
        last = last_rows(series, order)
    problems = _problems(rows, last, series, size)
    if not expected:
        for row in np.flatnonzero(first[series] != np.arange(len(rows))):
            problems[series[row]] = (
                f"The arm appears again in {rows.place(row)}: remove one row, or give --daily "
                "(cumulative=False) to add them up."
            )
    return [side.take(last) for side in rows.sides], problems, last


def _problems(rows: Rows, used: Codes, series: Codes, size: int) -> Any:
    problems = np.full(size, None)
    for row in used[rows.unsound()[used]][::-1]:
        problems[series[row]] = rows.problem(row)
    return problems


def _wide(table: Table, rows: Rows, experiments: Codes) -> Comparisons:
    layout, every = rows.layout, np.arange(len(rows))
    sides, last = rows.sides, every
    if layout.by and layout.date and layout.shape == "wide" and experiments.max() + 1 < len(rows):
        others = [encode(rows.keys[n])[0] for n in (layout.variant, *layout.mixers) if n]
        series, first = number_groups(experiments, *others)
        moments = number_groups(series, encode(rows.keys[layout.date])[0])[1]
        if len(first) < len(moments) and _is_course(rows, series):
            if len(moments) < len(rows):
                place = rows.place(np.setdiff1d(every, moments)[0])
                raise BettestError(
                    f"A comparison has its {layout.date!r} again in {place}: remove it, or "
                    f"name what tells comparisons apart with {option('by')}."
                )
            sides, problems, latest = _reduced(rows, series, first)
            if latest is None:
                keys = {n: rows.keys[n].take(first) for n in layout.keys if n != layout.date}
                return _frame(table, keys, sides), sides, problems.tolist(), experiments[first]
            order = np.argsort(latest)
            sides, last = [side.take(order) for side in sides], latest[order]
    if mixture := rows.mixture():
        rows.notes.append(
            f"The comparisons differ in {mixture[0]!r}: {option('where')} picks some."
        )
    problems = _problems(rows, last, every, len(rows))[last]
    frame = table.in_memory()
    if len(last) < len(frame):
        frame = frame[rows.places[last]]
    return frame, sides, problems.tolist(), experiments[last]


def _long(
    table: Table, rows: Rows, experiments: Codes, nameless: Any, control: object
) -> Comparisons:
    import pyarrow as pa

    assert rows.layout.variant is not None
    labels, names = rows.labels()
    series, first = number_groups(experiments, labels)
    (totals,), arm_problems, _ = _reduced(rows, series, first)
    if "" in names:
        arm_problems[labels[first] == names.index("")] = (
            f"{rows.layout.variant!r} is blank: fill it in."
        )
    labels, experiments = labels[first], experiments[first]
    are_controls = _are_controls(names, labels, experiments, label_of(control, names))
    controls = last_rows(experiments, 1.0 * are_controls)[experiments]
    alone = np.bincount(experiments)[experiments] == 1
    paired = are_controls[controls] & ~alone
    kept = np.flatnonzero(~paired | (controls != np.arange(len(first))))
    controls, paired = controls[kept], paired[kept]
    problems = np.where(
        arm_problems[controls].astype(bool), arm_problems[controls], arm_problems[kept]
    )
    for row in np.flatnonzero(~paired):
        name = "the control" if control is None else repr(str(control))
        problems[row] = f"No arm of this experiment is {name}: name it with {option('control')}."
        if nameless[first[kept[row]]]:
            problems[row] = f"{rows.layout.by[0]!r} is blank: fill it in."
        elif alone[kept[row]]:
            problems[row] = _reason(arms.check_arm_count, 1, [names[labels[kept[row]]]])
    sides = [totals.take(controls), totals.take(kept)]
    for figures in sides[0]:
        if figures is not None:
            figures[~paired] = np.nan
    columns = {name: rows.keys[name].take(first[kept]) for name in rows.layout.by}
    columns["control"] = pa.array(names).take(pa.array(labels[controls], mask=~paired))
    columns[rows.layout.variant] = pa.array(names).take(labels[kept])
    return _frame(table, columns, sides), sides, problems.tolist(), experiments[kept]


def _are_controls(names: list[str], labels: Codes, experiments: Codes, control: object) -> Any:
    """Which arms are controls, each judged among the arms of its own experiment."""
    if control is not None:
        return labels == names.index(find_control(names, control) or "")
    find = cache(find_control)
    found = np.array([find((name,)) is not None for name in names])[labels]
    if not found.any():
        raise BettestError(
            f"Which arm is the control? Set {option('control')} to one of {listing(names)}."
        )
    # Only a second candidate, or a label such as holdout, can change an experiment's choice.
    rivals = found | np.array([find(("a", name)) is None for name in names])[labels]
    contests: dict[int, dict[str, int]] = {}
    for row in np.flatnonzero(
        rivals & (np.bincount(experiments, rivals)[experiments] > 1)
    ).tolist():
        contests.setdefault(experiments[row], {})[names[labels[row]]] = row
    for contest in contests.values():
        for name, row in contest.items():
            found[row] = name == find(tuple(contest))
    return found


def _frame(table: Table, keys: dict[str, Column], sides: list[Totals]) -> Any:
    """A table of comparisons in wide form, in the caller's own library where it has one."""
    import narwhals as nw
    import pyarrow as pa

    columns = dict(keys)
    for arm, side in zip(_SIDES, sides, strict=True):
        figures = {"conversions": side.values, "visitors": side.visitors}
        if side.sd is not None:
            figures = {"visitors": side.visitors, "mean": side.values, "sd": side.sd}
        columns |= {f"{arm}_{role}": as_column(numbers) for role, numbers in figures.items()}
    return nw.from_arrow(pa.table(columns), backend=table.backend)


def _reason(check: Any, *arguments: Any) -> str | None:
    try:
        check(*arguments)
    except BettestError as error:
        return str(error)
    return None


def _checked(sides: list[Totals], problems: list[str | None]) -> tuple[Pairs, Any]:
    """Find the suspect rows at once, and let the checks on one experiment word their problems."""
    control, treatment = sides[0], sides[-1]
    pairs: Pairs
    if len(sides) == 1:
        assert control.sd is not None
        pairs, fine = MeanPairs.of_estimates(control.values, control.sd), control.sd > 0
    elif control.sd is None or treatment.sd is None:
        pairs = CountPairs(control.values, control.visitors, treatment.values, treatment.visitors)
        fine = np.all([(s.values <= s.visitors) & (s.visitors > 0) for s in sides], axis=0)
    else:
        variances = control.sd**2 / control.visitors, treatment.sd**2 / treatment.visitors
        pairs = MeanPairs(control.values, variances[0], treatment.values, variances[1])
        fine = abs(control.values) > arms.CLEARLY_NONZERO * np.sqrt(variances[0])
        fine &= (np.minimum(*variances) > 0) & (
            np.minimum(control.visitors, treatment.visitors) > 1
        )
    for side in sides:
        fine &= ~side.unsound() & (side.visitors <= arms.MAX_VISITORS)
    for row in np.flatnonzero(~fine):
        data: Any = {name: side.arm(row) for name, side in zip(_SIDES, sides, strict=False)}
        if len(sides) == 1:
            data = LiftEstimate(*data["control"][1:])
        problems[row] = problems[row] or _reason(as_data, data)
    bad = np.array(problems, dtype=bool)
    visitors = tuple(np.where(bad, np.nan, side.visitors) for side in sides)
    blanked = type(pairs)(*(np.where(bad, np.nan, figures) for figures in pairs))
    return blanked, visitors if len(sides) == 2 else None
