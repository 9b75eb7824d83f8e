"""A table of totals as cells: a row an arm, a day or a segment, or two arms side by side.

Such a table is small enough to be fetched whole.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from bettest.evidence.archive import Archive
from bettest.evidence.arms import MAX_VISITORS, find_control
from bettest.evidence.moments import Moments
from bettest.readers import names as says
from bettest.readers.cells import (
    ARCHIVE_ADVICE,
    Cells,
    describe_roles,
    number_column,
    number_experiments,
    number_groups,
    refuse_mixture,
)
from bettest.readers.conditions import kept_by, meets, notes_on, parse_where, refuse_if_none_is_kept
from bettest.readers.figures import Figures, check_figures
from bettest.readers.names import key, listing, words
from bettest.readers.parsing import MOST_PASSES, Columns, text_of, tidy_labels
from bettest.readers.repeats import Repeats, arms_that_are_sums, read_repeats, summaries
from bettest.readers.schema import Keys, TotalsSchema
from bettest.readers.tables import Frame, fetch
from bettest.readers.times import DAY, Time, read_time
from bettest.readers.windows import totals_by_age
from bettest.values.errors import BettestError, finite, option, positive, whole
from bettest.values.metric import Metric

MAX_ROWS = 20_000_000
# Few tests are so large that a lift's standard error is under 0.1%.
_LEAST_PERCENT_ERROR = 0.1


@dataclass(frozen=True)
class Fetched:
    """The rows of a table of totals that its filter keeps. The frames share their index.

    Attributes:
        cells: Every column as it is written, by name.
        numbers: The figures, by name.
        misfits: For each figure and the date, the cells that could not be read.
        kept: For each metric that has a filter of its own, the rows that meet it.
        days: The dates, in days.
    """

    cells: pd.DataFrame
    numbers: pd.DataFrame
    misfits: pd.DataFrame
    kept: pd.DataFrame
    days: pd.Series | None
    time: Time | None
    notes: list[str]


def read_totals(schema: TotalsSchema, *, many: bool) -> list[Cells]:
    """The cells of each metric."""
    fetched, results = _fetch(schema), []
    for metric, figures, chosen in _metrics(schema, fetched, many):
        if figures.are_lifts and not many:
            raise BettestError(
                f"The table holds lifts, not arms: {ARCHIVE_ADVICE}, or give one as "
                "bettest.LiftEstimate(lift, standard_error)."
            )
        if metric is not None and metric.where is not None:
            chosen = chosen & fetched.kept[metric.where]
        cells = _cells(schema, fetched, figures, fetched.cells[chosen], metric, many)
        results.append(totals_by_age(cells, schema.options, fetched.time))
    return results


def _fetch(schema: TotalsSchema) -> Fetched:
    table, date = schema.table, schema.keys.date
    every = [*schema.figures, *(figures for _, figures in schema.metrics if figures)]
    counts = list(dict.fromkeys(name for figures in every for name in figures.counts))
    others = list(dict.fromkeys(n for figures in every for n in figures.names if n not in counts))
    names = table.plain_names if table.original is not None else list(dict.fromkeys(table.names))
    filters = list(dict.fromkeys(metric.where for metric, _ in schema.metrics if metric.where))
    for _ in range(MOST_PASSES):
        columns, time, notes = Columns(table, schema.options), None, []
        kept, is_unjudged = kept_by(columns, schema.where), columns.any_misfit()
        wanted = {("cells", name): columns.as_written(name) for name in names}
        for alike in (counts, others):
            for name in alike:
                wanted["numbers", name] = columns.number(name, whole=alike is counts, beside=alike)
        wanted |= {
            ("kept", text): meets(columns, parse_where(text, table.names)) for text in filters
        }
        try:
            if (time := read_time(columns, date) if date else None) is not None:
                wanted["days", ""] = time.clock
        except BettestError as error:
            if "date" in schema.options:
                raise
            notes.append(f"{error} So there is no course by day.")
        wanted |= {("misfits", misfit.column): misfit.rows for misfit in columns.misfits}
        wanted["unjudged", ""] = is_unjudged
        # A caller's own rows are handed back by their places, so they are filtered here.
        if table.original is not None and kept is not None:
            wanted["filter", ""], kept = kept, None
        query = columns.select(
            kept, {f"x{place}": one for place, one in enumerate(wanted.values())}
        )
        rows = fetch(query.head(MAX_ROWS + 1)).set_axis(pd.MultiIndex.from_tuples(wanted), axis=1)
        rows = rows[rows["filter", ""].to_numpy(bool)] if "filter" in rows else rows
        misfits = (rows["misfits"] if "misfits" in rows else rows.iloc[:, :0]).astype(bool)
        if not (misfits.any(axis=None) and columns.learn_from_misfits()):
            break
    if len(rows) > MAX_ROWS:
        raise BettestError(
            f"The table is past the limit of {MAX_ROWS:,} rows of totals. If each row is a user, "
            f"name the ids with {option('unit')}, or give --unit ''."
        )
    if rows.empty:
        refuse_if_none_is_kept(columns, schema.where)
    if rows["unjudged", ""].any():
        raise BettestError(columns.complaint())
    return Fetched(
        rows["cells"].apply(_stripped),
        rows["numbers"].astype(float),
        misfits.reindex(columns=[*counts, *others, date], fill_value=False),
        rows["kept"].astype(bool) if filters else rows.iloc[:, :0],
        rows["days", ""].astype(float) / DAY if time else None,
        time,
        notes + notes_on(columns, schema.where),
    )


def _stripped(cells: pd.Series) -> pd.Series:
    return cells.str.strip() if pd.api.types.is_string_dtype(cells) else cells


def _metrics(
    schema: TotalsSchema, fetched: Fetched, many: bool
) -> Iterator[tuple[Metric | None, Figures, pd.Series]]:
    """Each metric with its columns and its rows, which a column of metrics' names may pick."""
    every_row = pd.Series(True, fetched.cells.index)
    names = sorted(schema.roles.usual("metrics"), key=lambda name: "name" not in key(name))
    listed = {name: tidy_labels(fetched.cells[name]) for name in names if schema.figures}
    if not schema.metrics and (many or not listed):
        figures = schema.figures[0]
        found = figures.sides[0].get("conversions") if figures.is_long else None
        yield Metric(found) if found else None, figures, every_row
        return
    values = [value for value in listed[names[0]].unique() if value] if listed else []
    if listed and not values and not schema.metrics:
        raise BettestError(f"The column {names[0]!r} is blank: fill it in or remove it.")
    for metric, own in schema.metrics or [(Metric(value), None) for value in values]:
        wanted = text_of(metric.column).casefold()
        matches = (labels.str.casefold() == wanted for labels in listed.values())
        if (rows := next((rows for rows in matches if rows.any()), None)) is not None:
            filled = [
                one for one in schema.figures if fetched.numbers[one.names[-1]][rows].notna().any()
            ]
            # Beside a mean and its sd, the conversions of a revenue metric are only its buyers.
            means = [figures for figures in filled if "mean" in figures.sides[0]]
            yield metric, (means or filled or schema.figures)[0], rows
        elif own is not None:
            yield metric, own, every_row
        else:
            raise BettestError(
                f"No row has {metric.column!r} in the column {listing(names)}: set "
                f"{option('metric')} to one of {listing(values, 30)}."
            )


def _cells(
    schema: TotalsSchema,
    fetched: Fetched,
    figures: Figures,
    written: pd.DataFrame,
    metric: Metric | None,
    many: bool,
) -> Cells:
    """One metric, from the `written` rows. Side by side, the treatments' cells come first."""
    keys, notes = schema.keys, list(fetched.notes)
    control = words(text_of(schema.options.get("control")))
    if control in filter(None, figures.arms[1:]):
        figures = Figures(figures.sides[::-1])
    if figures.sides[0].get("conversions") not in keys.add_over:
        check_figures(figures, schema.roles)
    written = _without_summaries(schema, fetched, figures, written, many, notes)
    frame = _whose_rows(schema, figures, written, many, notes)
    sides = [fetched.numbers.loc[written.index, list(side.values())] for side in figures.sides]
    days = fetched.days if not fetched.misfits[keys.date][written.index].any() else None
    if days is None and "date" in schema.options and fetched.days is not None:
        cell = written[keys.date][fetched.misfits[keys.date]].iloc[0]
        raise BettestError(f"{cell!r} in the column {keys.date!r} is not a date like 2024-01-31.")
    repeats = read_repeats(schema, figures, written, frame, sides[-1], days, fetched.time)
    notes += repeats.notes
    if repeats.day is not None:
        frame["day"] = repeats.day
    frame["problem"] = frame["problem"].combine_first(repeats.problems)

    sides = [
        _totals(roles, numbers, written, repeats.is_tally)
        for roles, numbers in zip(figures.sides, sides, strict=True)
    ]
    if not figures.are_lifts and all(map(_are_rates, sides)):
        notes.append("The variances are those of a rate, so these are conversions.")
        sides = [_as_counts(side) for side in sides]
    keys = keys._replace(date=None if repeats.day is None else keys.date, add_over=repeats.labels)
    roles = {role: [side[role] for side in figures.sides] for role in figures.sides[0]}
    named = {"experiment": keys.by, "variant": [keys.variant], **roles, "date": [keys.date]}
    shared = Cells(
        metric,
        "estimate" if figures.are_lifts else "continuous" if "sd" in sides[0] else "conversions",
        keys,
        frame,
        written[keys.labels],
        Moments.of_counts([], []),
        [describe_roles(_shape(figures, repeats), named), *notes],
        dated=bool(fetched.time and fetched.time.dated),
        doubt=fetched.time.doubt if fetched.time and repeats.day is not None else None,
    )
    *controls, treatments = (
        _of_side(shared, side, roles, written, fetched, repeats)
        for side, roles in zip(sides, figures.sides, strict=True)
    )
    if figures.is_long:
        sums = arms_that_are_sums(frame, treatments.moments, keys.variant or "")
        frame = treatments.frame.assign(problem=treatments.frame["problem"].combine_first(sums))
        return replace(treatments, frame=frame)
    both = _side_by_side(schema, figures, treatments, controls, many)
    counted = frame[repeats.counts].sort_values("owner")
    if many and counted["owner"].is_unique:
        return replace(both, comparisons=_own_rows(schema, fetched, figures, counted.index))
    return both


def _shape(figures: Figures, repeats: Repeats) -> str:
    if figures.is_long:
        return "a count for each outcome" if repeats.is_tally else "totals"
    return "lift estimates" if figures.are_lifts else "control and treatment side by side"


def _without_summaries(
    schema: TotalsSchema,
    fetched: Fetched,
    figures: Figures,
    written: pd.DataFrame,
    many: bool,
    notes: list[str],
) -> pd.DataFrame:
    """Leave out empty rows, totals and footers, and say so."""
    numbers = fetched.numbers.loc[written.index, figures.names]
    has_figures = numbers.notna().any(axis=1) | fetched.misfits[figures.names].any(axis=1)
    # A row that has only a name is still to be reported, and a frame's rows all come back.
    naming = [schema.keys.variant, *schema.keys.by] if figures.is_long else written.columns
    bare = written.loc[~has_figures[written.index], list(naming)].astype(object).map(text_of)
    is_empty = bare.map(lambda cell: not cell or says.is_summary(cell)).all(axis=1)
    if many and not figures.is_long and schema.table.original is not None:
        is_empty[:] = False
    rest = written.drop(is_empty.index[is_empty.astype(bool)])
    visitors = numbers.get(figures.sides[-1].get("visitors"))
    rest = rest[~summaries(schema.keys, figures, rest, visitors)]
    if rest.empty:
        raise BettestError("No row holds the figures of an arm.")
    if len(rest) < len(written):
        notes.append(f"Empty rows, totals and footers left out: {len(written) - len(rest):,}.")
    return rest


def _whose_rows(
    schema: TotalsSchema, figures: Figures, written: pd.DataFrame, many: bool, notes: list[str]
) -> pd.DataFrame:
    """Each row's `experiment`, `arm` and `problem`, and a number for its `owner`.

    That is its arm or, side by side, its comparison.
    """
    keys = schema.keys
    experiment, problem = number_experiments(written[list(keys.by)])
    arm = tidy_labels(written[keys.variant]) if keys.variant else "treatment"
    frame = pd.DataFrame({"experiment": experiment, "arm": arm, "problem": problem}, written.index)
    frame["owner"] = number_groups(frame, ["experiment", "arm"])
    if figures.is_long:
        for row in frame.index[(frame["arm"] == "") & frame["problem"].isna()]:
            problem = f"{keys.variant!r} is blank. Fill it in or remove the row."
            frame.loc[row, "problem"] = f"In {_place(written, keys, row)}, {problem}"
        if not many and frame["problem"].notna().any():
            raise BettestError(frame["problem"].dropna().iloc[0])
    elif many:
        dates = written[keys.date].groupby(frame["owner"]).nunique() if keys.date else None
        if figures.are_lifts or not keys.by or dates is None or dates.max() <= 1:
            mixed = [name for name in keys.subjects if written[name].nunique() > 1]
            notes += [
                f"The comparisons differ in {n!r}: {option('where')} picks some." for n in mixed
            ]
            return frame.assign(owner=np.arange(len(frame)), problem=None)
    refuse_mixture(schema.table, written[list(keys.subjects)], experiment, many)
    return frame


def _place(written: pd.DataFrame, keys: Keys, row: int) -> str:
    """Where a row is, for a message."""
    names = filter(None, [*keys.by, keys.variant, keys.date, *keys.segments])
    texts = {name: text_of(written.loc[row, name]) for name in names}
    own = ", ".join(f"{name} {text!r}" for name, text in texts.items() if text)
    return f"data row {row + 1:,}" + (f" ({own})" if own else "")


def _totals(
    roles: Mapping[str, str], numbers: pd.DataFrame, written: pd.DataFrame, is_tally: bool
) -> pd.DataFrame:
    """One arm's `visitors` in each row, and its `conversions`, or its `mean` and `sd`."""
    side = numbers.set_axis(list(roles), axis=1)
    if "lift" in side:
        lift, error = (_as_fraction(roles, role, side, written) for role in side)
        # Two are the fewest values that have a spread.
        return pd.DataFrame({"visitors": 2.0, "mean": lift, "sd": error})
    if "variance" in side:
        variance = side.pop("variance")
        return side.assign(sd=np.sign(variance) * variance.abs() ** 0.5)
    if not is_tally:
        # With no visitors, a blank can only be zero.
        blank = (side["visitors"] == 0) & side.iloc[:, 1].isna()
        return side.mask(blank, 0.0)
    if side["conversions"].dropna().isin([0, 1]).all():
        return side.assign(conversions=side["visitors"] * side["conversions"])
    # Users who all had one outcome are a sample with no spread.
    return side.rename(columns={"conversions": "mean"}).assign(sd=0.0)


def _as_fraction(
    roles: Mapping[str, str], role: str, side: pd.DataFrame, written: pd.DataFrame
) -> pd.Series:
    """A lift or its standard error, where a header may say that they are in percent."""
    if not any(map(says.is_percent, roles.values())):
        return side[role]
    has_sign = written[roles[role]].astype(str).str.contains("%", na=False)
    bare = side[role][~has_sign].dropna()
    # A spreadsheet stores 0.9% as 0.009, whatever the header says.
    is_tiny = role == "standard_error" and bare.max() < _LEAST_PERCENT_ERROR
    if len(bare) and (is_tiny or not says.is_percent(roles[role])):
        raise BettestError(
            f"Cannot tell whether both {' and '.join(map(repr, roles.values()))} are in percent: "
            "write % after each number, or give fractions under names with no %."
        )
    return side[role].where(has_sign, side[role] / 100)


def _are_sound(side: pd.DataFrame) -> pd.Series:
    """The rows whose figures are all there and possible."""
    counts = side.filter(["visitors", "conversions"])
    sound = ((counts >= 0) & (counts % 1 == 0) & (counts <= MAX_VISITORS)).all(axis=1)
    if "sd" not in side:
        return sound
    has_spread = side["sd"].between(0, np.inf, "left") | (side["visitors"] == 1)
    return sound & ((side["visitors"] == 0) | (np.isfinite(side["mean"]) & has_spread))


def _are_rates(side: pd.DataFrame) -> bool:
    """Whether the means and sds are those of outcomes that are all 0 or 1."""
    if "sd" not in side:
        return False
    n, mean, sd = side[_are_sound(side) & (side["visitors"] > 0)].to_numpy().T
    variance = np.where(n > 1, sd, 0) ** 2
    # The variance may be that of the sample or of the population.
    fits = [np.isclose(variance * k, mean * (1 - mean), 1e-7, 0) for k in (1, (n - 1) / n)]
    are_whole = np.isclose(mean * n, np.round(mean * n), rtol=1e-9, atol=1e-6)
    return bool(len(n) and np.all(are_whole & (fits[0] | fits[1])))


def _as_counts(side: pd.DataFrame) -> pd.DataFrame:
    conversions = (side["mean"] * side["visitors"]).round().mask(side["visitors"] == 0, 0)
    return side[["visitors"]].assign(conversions=conversions.where(_are_sound(side)))


def _of_side(
    shared: Cells,
    side: pd.DataFrame,
    roles: Mapping[str, str],
    written: pd.DataFrame,
    fetched: Fetched,
    repeats: Repeats,
) -> Cells:
    """The cells of one side, with the problem of each owner's first bad row."""
    frame, late = shared.frame.copy(), pd.Series(False, side.index)
    sound = _are_sound(side) & ~fetched.misfits.loc[side.index, list(roles.values())].any(axis=1)
    if shared.kind == "conversions":
        visitors = side["visitors"].groupby(frame["owner"])
        # An arm of one row is checked as a whole, like one that was typed.
        excess = (side["conversions"] > side["visitors"]) & (visitors.transform("size") > 1)
        # On a day of little traffic, the conversions may be those of earlier days' visitors.
        if repeats.day is not None and not repeats.is_running:
            late = excess & (side["conversions"] < visitors.transform("mean") / 2)
        sound &= late | ~excess
        moments = Moments.of_counts(side["conversions"], side["visitors"])
    elif shared.kind == "estimate":
        sound &= side["sd"] > 0
        moments = Archive.of_estimates(side["mean"].to_numpy(), side["sd"].to_numpy()).arms[1::2]
    else:
        moments = Moments.of_means(side["visitors"], side["mean"], side["sd"])
    for row in frame[~sound & repeats.counts].drop_duplicates("owner").index:
        fault = _fault(roles, written.loc[row], fetched.numbers.loc[row], fetched.misfits.loc[row])
        frame.loc[row, "problem"] = f"In {_place(written, shared.keys, row)}, {fault}"
    return replace(
        shared,
        frame=frame,
        moments=moments.only((sound & repeats.counts).to_numpy()),
        daily=repeats.gains(moments, sound) if repeats.is_running else None,
        counted={"late_conversions": late.set_axis(frame.set_index(["experiment", "arm"]).index)},
    )


def _fault(
    roles: Mapping[str, str], written: pd.Series, numbers: pd.Series, misfits: pd.Series
) -> str:
    """What makes one side of a row unsound."""
    try:
        for role, name in roles.items():
            if misfits[name]:
                return f"{written[name]!r} in the column {name!r} is not a number. Correct it."
            if np.isnan(numbers[name]):
                return f"{name!r} has no value. Fill it in or remove the row."
            if role in ("visitors", "conversions"):
                whole(numbers[name], repr(name), 0, MAX_VISITORS)
            else:
                (finite if role in ("mean", "lift") else positive)(numbers[name], repr(name))
    except BettestError as error:
        return str(error)
    visitors, conversions = roles["visitors"], numbers[roles["conversions"]]
    return (
        f"there are more conversions ({conversions:,.0f}) than {visitors!r} "
        f"({numbers[visitors]:,.0f}). A visitor converts at most once."
    )


def _side_by_side(
    schema: TotalsSchema, figures: Figures, treatments: Cells, sides: list[Cells], many: bool
) -> Cells:
    """Both sides as one set of cells. Comparisons share an experiment if they share a control."""
    frame, owner = treatments.frame, treatments.frame["owner"].to_numpy()
    stand_ins = Archive.of_estimates(np.zeros(len(frame)), np.ones(len(frame))).arms[::2]
    controls = sides[0] if sides else replace(treatments, moments=stand_ins)
    experiment = owner
    if sides and (schema.keys.by or not many):
        totals = controls.moments.pool(owner, owner.max() + 1)[owner]
        is_faulty = controls.frame["problem"].notna().groupby(owner).transform("any") & many
        identity = treatments.labels[list(schema.keys.subjects)].assign(
            _experiment=frame["experiment"],
            _own=is_faulty * (owner + 1),
            _visitors=totals.count,
            _total=totals.total[:, 0],
            _squares=totals.comoment[:, 0, 0],
        )
        experiment = number_groups(identity, identity.columns)
    if experiment.max() > 0 and not many:
        raise BettestError(
            next(iter(controls.frame["problem"].dropna()), None)
            or "The rows differ in their control, so they are several experiments: pick one with "
            f"{option('where')}, or {ARCHIVE_ADVICE}."
        )
    # Each control is taken from the rows of its experiment's first comparison.
    leads = (pd.Series(owner).groupby(experiment).transform("first") == owner).to_numpy()
    control_name, names = _arm_names(schema, figures, frame["arm"], many)
    frames = [
        frame.assign(experiment=experiment, arm=names, is_control=False),
        controls.frame.assign(experiment=experiment, arm=control_name, is_control=True)[leads],
    ]
    daily = None
    if treatments.daily is not None and controls.daily is not None:
        daily = Moments.concatenate([treatments.daily, controls.daily[leads]])
    index = frames[0].set_index(["experiment", "arm"]).index
    late = sum(side.counted["late_conversions"].set_axis(index) for side in (treatments, *sides))
    return replace(
        treatments,
        frame=pd.concat(frames, ignore_index=True),
        labels=pd.concat([treatments.labels, treatments.labels[leads]], ignore_index=True),
        moments=Moments.concatenate([treatments.moments, controls.moments[leads]]),
        daily=daily,
        counted={"late_conversions": late},
    )


def _arm_names(
    schema: TotalsSchema, figures: Figures, names: pd.Series, many: bool
) -> tuple[str, pd.Series | str]:
    """The name of the control, and those of the treatments."""
    given = schema.options.get("control")
    control = words(text_of(given))
    if schema.keys.variant is None and control and control in figures.arms:
        first, second = (arm.upper() if len(arm) == 1 else arm for arm in figures.arms)
        return first, second
    if control not in ("", "control", *figures.arms):
        raise BettestError(
            f"No arm is called {given!r}: these columns show which is the control, so drop "
            f"{option('control')}."
        )

    def clear(name: str) -> str:
        is_unclear = not name or name.isdigit() or find_control([name])
        return f"treatment {name}".strip() if is_unclear else name

    return "control", names if many else names.map(clear)


def _own_rows(schema: TotalsSchema, fetched: Fetched, figures: Figures, rows: pd.Index) -> Frame:
    """These rows, to hand back. A file's figures are numbers, and its ids stay text."""
    if (original := schema.table.original) is not None:
        every = original.collect() if isinstance(original, nw.LazyFrame) else original
        return every if rows.equals(pd.RangeIndex(len(every))) else every[rows.to_numpy()]
    columns = {}
    for place, (name, cells) in enumerate(fetched.cells.loc[rows].items(), 1):
        is_read = name in figures.names and not fetched.misfits[name][rows].any()
        is_text = is_read and schema.table.kind(name) == "text"
        columns[name or f"column_{place}"] = (
            number_column(fetched.numbers[name][rows].to_numpy()) if is_text else pa.array(cells)
        )
    return nw.from_arrow(pa.table(columns), backend="pyarrow")
