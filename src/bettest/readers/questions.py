"""Tests on the values of users' rows. Each can only stop the read, with a question.

They run over the whole table, so that the order of its rows cannot matter.
"""

import difflib
import re
import shlex
from contextlib import suppress
from dataclasses import replace

import narwhals as nw
import numpy as np
import pandas as pd

from bettest.evidence.archive import Archive, Days, Parts
from bettest.evidence.moments import Moments
from bettest.evidence.strata import Strata
from bettest.readers import names as says
from bettest.readers.assigned import Fate
from bettest.readers.cells import check_segments, number_groups
from bettest.readers.conditions import Condition, meets
from bettest.readers.measures import Variable
from bettest.readers.names import key, listing
from bettest.readers.parsing import Columns, as_count, is_true_or_false, text_of
from bettest.readers.schema import UnitSchema, other_times
from bettest.readers.sums import MetricSums, sum_units
from bettest.readers.tables import ASSIGNMENTS, SAMPLE, fetch
from bettest.readers.times import holds_dates, holds_numbers
from bettest.readers.units import Units
from bettest.values.errors import BettestError, option

_FEWEST_TO_JUDGE = 30  # users: of fewer, any share may be chance
# With more rows lacking it, an id that was only found may be one that users get by converting.
_MOST_WITHOUT_ID = 0.01
# With more users blank and none at zero, a blank may be how the table writes zero.
_MOST_BLANK = 0.05
# If users were randomised, this many of a column's values would be in several arms, so that none
# being so has a chance under 0.001. Real clusters may have a few strays.
_FEWEST_EXPECTED_MIXED, _MOST_MIXED = 7, 0.2
_LEAST_CLUSTERED = 0.05  # of the units: with fewer in clusters, the noise hardly changes
# A group-by leaves out the combinations of labels that nobody has, but fills this share or more.
_LEAST_FILLED = 0.25
_IF_USERS = f"If each row is a user, name the ids with {option('unit')}, or give --unit ''."
_ONLY_BUYERS = (
    "so it leaves out the users who bought nothing. Give all users with --assignments "
    "(assignments= in Python) or, for the value of an order, --per row (per='row')."
)


def about_the_options(schema: UnitSchema) -> None:
    """Refuse options that are for totals, and tables that are plainly not of all users."""
    options, table = schema.options, schema.table
    if options.get("cumulative"):
        raise BettestError(f"A row a user is not cumulative: drop {option('cumulative')}.")
    if options.get("first_is_control"):
        raise BettestError(f"Users come in no order: name the control with {option('control')}.")
    if options.get("add_over"):
        raise BettestError(
            f"{option('add_over')} is for totals, and these rows are users: drop it. To add up "
            "each user's rows, give --aggregate sum."
        )
    for name in schema.keys.segments:
        check_segments(name, len(table.examples(name)))
    if schema.events:
        return
    if schema.unit is None and "unit" not in options and schema.keys.variant:
        _refuse_totals(schema)
    if all(measure.denominator for measure in schema.measures):
        return
    for name in filter(says.is_order_id, table.plain_names):
        # Orders may be numbered from zero, so one such row proves nothing.
        columns = Columns(table, options)
        marks = ["", "0", *["-"] * (table.kind(name) == "text")]
        lacks = [meets(columns, (Condition(name, "=", mark),)) for mark in marks]
        lacking = nw.any_horizontal(lacks, ignore_nulls=False)
        if len(fetch(columns.select(lacking, {"row": as_count(lacking)}).head(2))) < 2:
            raise BettestError(
                f"Every row has an {name!r}: this is a table of orders, {_ONLY_BUYERS}"
            )


def _refuse_totals(schema: UnitSchema) -> None:
    """Users are many to a combination of labels. A group-by leaves one row for each."""
    table, keys, outcome = schema.table, schema.keys, schema.measures[0].outcome.column
    rows, used = table.sample, [one.column for one in schema.variables if one.column]
    for name in filter(says.is_tally, rows.columns.difference(used)):
        if not rows.drop(columns=name).duplicated().any():
            raise BettestError(
                f"No two rows are alike, so {name!r} may count the users of each. If so, give "
                f"--visitors {shlex.quote(name)} --add-over {shlex.quote(outcome or 'OUTCOME')} "
                f"(visitors= and add_over= in Python). {_IF_USERS}"
            )
    if len(rows) == SAMPLE:
        return
    figures = [name for name in rows.columns if name != keys.variant and holds_numbers(table, name)]
    if all(set(map(text_of, table.examples(name))) <= {"0", "1"} for name in figures):
        return
    is_shared = rows.nunique(dropna=False) <= len(rows) / 2
    labels = list(dict.fromkeys([keys.variant or "", *keys.by]))
    for name in (name for name in rows.columns[is_shared] if name not in labels):
        is_label = name in (outcome, keys.date) or name not in figures
        # One that tells no more rows apart, as a weekday beside a date, is no dimension.
        if (
            is_label
            and number_groups(rows, [*labels, name]).max() > number_groups(rows, labels).max()
        ):
            labels.append(name)
    combinations = rows[labels].nunique(dropna=False).astype(float).prod()
    if not rows.duplicated(labels).any() and (keys.by or len(rows) >= _LEAST_FILLED * combinations):
        raise BettestError(
            f"There is just one row for each {' and '.join(map(repr, labels))}, so the rows look "
            f"like totals. Name the column that counts their users with {option('visitors')}: a "
            f"ratio or a condition needs a row a user. {_IF_USERS}"
        )


def about_the_units(units: Units, found: pd.DataFrame) -> None:
    """Ask if the unit or the way to combine rows is in doubt."""
    schema, fate = units.schema, found["fate"]
    if not (fate <= Fate.UNORDERED).any():
        raise BettestError(f"No row has both a {schema.keys.variant!r} and an id.")
    placed = found[fate <= Fate.UNORDERED]
    moved, stayed = (placed["units"][is_moved].sum() for is_moved in (fate > 0, fate == 0))
    anonymous = (found.get("rows_with_arms", 0) * (fate == Fate.NO_ID)).sum()
    is_found = "unit" not in schema.options and not schema.events
    if moved and (not stayed or (moved > max(stayed, _FEWEST_TO_JUDGE) and is_found)):
        doubt = f"{moved / (moved + stayed):.0%} of them are in more than one arm"
        raise _is_it_the_unit(schema.unit or "", doubt)
    if is_found and anonymous > _MOST_WITHOUT_ID * found["rows"].sum():
        doubt = f"It is blank in {anonymous:,.0f} rows, which would be left out"
        raise _is_it_the_unit(schema.unit or "", doubt)
    if moved and units.time is not None:
        units.time.sure()
    for measure in schema.measures:
        for variable in measure.variables:
            _refuse_to_combine(units, variable, measure.metric.column, placed)


def about_other_columns(units: Units, found: pd.DataFrame) -> None:
    """Ask about an unused column that may be the unit, or the time of joining."""
    schema, placed = units.schema, found[found["fate"] <= Fate.UNORDERED]
    if schema.keys.variant is None or placed.empty:
        return
    if "unit" not in schema.options:
        _refuse_clusters(units, placed)
    if units.time is None and "date" not in schema.options:
        _refuse_a_hidden_ramp(schema)


def _is_it_the_unit(name: str, doubt: str, otherwise: str = "''") -> BettestError:
    return BettestError(
        f"Does {name!r} hold the ids that were assigned to arms? {doubt}. Name the column of ids "
        f"with {option('unit')}, as in --unit {shlex.quote(name)}, or give --unit {otherwise} if "
        "users were assigned one by one."
    )


def _refuse_clusters(units: Units, found: pd.DataFrame) -> None:
    """Ask about a column such as `school`, each of whose values has several users in one arm."""
    schema, columns = units.schema, units.columns[ASSIGNMENTS]
    table, keys = schema.table, schema.keys
    used = [schema.unit, keys.variant, keys.date, *keys.by, *(one.column for one in units.names)]
    used += [schema.picked.column] if schema.picked else []
    by = [table.alias(name) for name in keys.by]
    suspects = {
        name: columns.ids(name)
        for name in table.plain_names
        if name not in used and not says.is_order_id(name) and not holds_dates(table, name)
        if says.is_id(name) or not (says.is_usual(name) or _holds_fractions(units, name))
    }
    if not suspects:
        return
    aliased = {f"{table.alias(name)}_value": cells for name, cells in suspects.items()}
    first_rows = fetch(units.rows(arm=units.arm, **aliased).head(SAMPLE))
    shares = found.groupby("arm")["units"].sum().to_numpy() / found["units"].sum()
    for (name, cells), alias in zip(suspects.items(), aliased, strict=True):
        # Values that are in several arms among the first rows are so in the whole table too.
        if (first_rows.groupby([*by, alias])["arm"].transform("nunique") > 1).mean() > 0.5:
            continue
        ids = {"unit": columns.ids(schema.unit)} if units.repeats and schema.unit else {}
        rows = units.rows(value=cells, arm=units.arm, **ids).drop_nulls(["value", "arm"])
        arm = nw.col("arm")
        if ids:
            rows = rows.group_by(*by, "value", "unit").agg(arm.min())
        values = rows.group_by(*by, "value").agg(size=nw.len(), arm=arm.min(), last=arm.max())
        kinds = values.filter(nw.col("size") > 1).group_by("size", "arm", "last").agg(n=nw.len())
        if _are_clusters(fetch(kinds).astype(float), shares, found, by):
            doubt = "Each of its values has several users, all in one arm"
            raise _is_it_the_unit(name, doubt, shlex.quote(schema.unit or ""))


def _holds_fractions(units: Units, name: str) -> bool:
    examples = units.schema.table.examples(name)
    return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text_of(cell)) for cell in examples[:50])


def _are_clusters(
    kinds: pd.DataFrame, shares: np.ndarray, found: pd.DataFrame, by: list[str]
) -> bool:
    """`kinds` has the number `n` of values with each `size`, first `arm` and `last` arm."""
    chance_to_mix = 1 - (shares ** kinds["size"].to_numpy()[:, None]).sum(axis=1)
    expected, is_mixed = (kinds["n"] * chance_to_mix).sum(), kinds["arm"] != kinds["last"]
    whole = kinds[~is_mixed]
    # Another name for the arms has one value in each, and a treatment's own id none in the control.
    arms = number_groups(found, [*by, "arm"]).max() + 1
    are_many = whole["n"].sum() > 2 * arms and (whole.groupby("arm")["n"].sum() > 2).sum() > 1
    return bool(
        are_many
        and expected >= _FEWEST_EXPECTED_MIXED
        and kinds["n"][is_mixed].sum() <= _MOST_MIXED * expected
        and (whole["n"] * whole["size"]).sum() >= _LEAST_CLUSTERED * found["units"].sum()
    )


def _refuse_a_hidden_ramp(schema: UnitSchema) -> None:
    """Ask about any other column of times over which the split changes."""
    table = schema.table
    used = [schema.unit, *schema.keys.labels, *(one.column for one in schema.variables)]
    numbered = [name for name in table.plain_names if key(name) == "day" or says.is_weeks(name)]
    for name in dict.fromkeys([*other_times(table, used), *numbered]):
        has_changed = False
        keys = schema.keys._replace(date=name, segments=(), subjects=(), carry=None)
        with suppress(BettestError):  # a column that cannot be read as times shows no ramp
            has_changed = _split_changes(
                replace(schema, keys=keys, measures=(), events={}, trigger=None)
            )
        if has_changed and name not in used:
            raise BettestError(
                f"The arms' shares change with {name!r}. If it says when users joined, give --date "
                f"{shlex.quote(name)} (date= in Python), and the arms are compared within days. "
                "If it is a later time or an outcome, give --date ''."
            )


def _split_changes(schema: UnitSchema) -> bool:
    cells = sum_units(Units(schema), [])
    by = [schema.table.alias(name) for name in schema.keys.by]
    archive = counts_by_day(cells[(cells["fate"] <= Fate.MOVED) & cells["day"].notna()], by)
    assert archive.days is not None
    return bool(Strata.of(archive, archive.days).split_changed().any())


def counts_by_day(cells: pd.DataFrame, by: list[str], label: str | None = None) -> Archive:
    """An archive of the units alone: in each arm, by day, and by the values of any `label`."""
    cells = cells.sort_values([*by, "arm"])
    arm, units = number_groups(cells, [*by, "arm"]), cells["units"].to_numpy()
    experiment = number_groups(cells.drop_duplicates([*by, "arm"]), by)
    moments = Moments.of_counts(0 * units, units)

    def strata(*columns: str) -> Days:
        stratum = number_groups(cells, [name for name in columns if name in cells])
        keys, cell = np.unique(np.c_[arm, stratum], axis=0, return_inverse=True)
        return Days(keys[:, 0], 1.0 * keys[:, 1], moments.pool(cell.ravel(), len(keys)), False)

    labelled = strata("day", label) if label else None
    parts = labelled and Parts((str(label),), labelled, labelled.day)
    arms = moments.pool(arm, len(experiment))
    return Archive("conversions", arms, experiment, days=strata("day"), parts=parts)


def _refuse_to_combine(units: Units, variable: Variable, metric: str, found: pd.DataFrame) -> None:
    """Ask how to combine a unit's rows, if it has several and nothing says."""
    name, unit = units.names[variable], units.schema.unit

    def total(what: str) -> float:
        return float(np.sum(found.get(f"{name}_{what}", 0)))

    if varying := total("varies"):
        what = variable.column or " and ".join(map(str, variable.condition))
        raise BettestError(
            f"The covariate {what!r} differs between the rows of {varying:,.0f} users, and no time "
            "says which came first. A later value may carry the outcome. Give each user one value "
            f"from before the test, or name the rows' times with {option('date')}."
        )
    if not (several := total("several")) or (variable.combine == "flag" and not total("stray")):
        return
    prefix = f"{metric}=" if len(units.schema.measures) > 1 else ""
    named = "" if units.schema.metrics_are_named else f"--metric {shlex.quote(metric)} "
    answers = {
        how: f"--aggregate {shlex.quote(prefix + how)}" for how in ("sum", "any", "mean", "max")
    }
    raise BettestError(
        f"{several:,.0f} values of {unit!r} have several rows of {metric!r}. How are they "
        f"combined? Give {answers['sum']} for their total, {answers['any']} for whether any is not "
        f"zero, {answers['mean']} for their mean, or {answers['max']} if each repeats the total "
        f"(aggregate= in Python). For a figure a row, give {named}--per row."
    )


def about_the_outcome(units: Units, sums: MetricSums, found: pd.DataFrame) -> list[str]:
    """Ask if the table may lack the users who did nothing, or hold totals. Gives any notes."""
    schema, measure = units.schema, sums.measure
    column, outcome, are_flags = measure.metric.column, measure.outcome, sums.are_flags(found)
    present = found[f"{sums.name}_count"].sum()
    missing, (lowest, highest) = found["units"].sum() - present, sums.ends(found)
    if not present:
        raise BettestError(f"The column {column!r} has no values.")
    if not np.nan_to_num([lowest, highest]).any():
        refuse_a_misspelling(units.columns[outcome.table], (*outcome.condition, *outcome.where))
    is_named, is_amount = schema.metrics_are_named, says.is_amount(column)
    if outcome.combine == "flag" and not (
        are_flags or is_named or schema.unit or "unit" in schema.options
    ):
        raise BettestError(
            f"The column {column!r} holds more than 0 and 1. If the rows are totals, name the "
            f"visitors with {option('visitors')}; if each is a user, analyze the mean by naming it "
            f"with {option('metric')}."
        )
    if np.nanmin(lowest) <= 0 or outcome.combine == "mean":
        return []

    may_be_zero = are_flags or is_amount or (found["rows"] > found["units"]).any()
    is_often_blank = missing > _MOST_BLANK * (present + missing)
    if may_be_zero and is_often_blank and "blank_as_zero" not in schema.options:
        raise BettestError(
            f"{column!r} is blank for {missing:,.0f} users and zero for none. Give "
            f"{option('blank_as_zero')} if a blank is zero, or --blank-as-missing "
            "(blank_as_zero=False) to leave them out."
        )
    if schema.events or measure.denominator or missing:
        return []
    for condition in schema.where:
        if says.is_kind_of_event(condition.column) and (are_flags or is_amount):
            raise BettestError(
                f"No user has a zero for {column!r} among the rows where {condition}, so the "
                "filter may leave out those who did nothing. Make it the metric's own where=, or "
                f"give all users with {option('assignments')}."
            )
    columns = units.columns[ASSIGNMENTS]
    of_orders = any(
        not columns.any_row(meets(columns, (Condition(name, "=", ""),)))
        for name in filter(says.is_of_an_order, schema.table.plain_names)
    )
    is_many = present >= _FEWEST_TO_JUDGE
    if is_many if are_flags else of_orders or (is_amount and is_many and not is_named):
        sure = "" if of_orders or are_flags else f" If it lists all, give --metric {column}."
        raise BettestError(
            f"No user has a zero for {column!r}: this may be a table of orders, "
            f"{_ONLY_BUYERS}{sure}"
        )
    advice = f"If the table lists buyers alone, give all users with {option('assignments')}."
    return [f"No user has a zero for {column!r}. {advice}"] * is_amount


def refuse_a_misspelling(columns: Columns, conditions: tuple[Condition, ...]) -> None:
    """No row meets the conditions. That may be right, unless a value is nearly the one given."""
    for name, sign, value in conditions:
        if (
            sign != "="
            or columns.table.kind(name) != "text"
            or is_true_or_false(columns.table, name)
        ):
            continue
        values = sorted(map(text_of, columns.distinct(columns.raw(name), most=SAMPLE)))
        close = difflib.get_close_matches(value.casefold(), list(map(str.casefold, values)), n=1)
        if close and close[0] != value.casefold():
            raise BettestError(
                f"No row has {value!r} in the column {name!r}, which holds {listing(values)}. Did "
                f"you mean {close[0]!r}?"
            )
