"""What the reader asks and says about windows, `as_of` and triggers, and the cohorts it finds."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bettest.evidence.cohorts import Cohorts
from bettest.evidence.moments import Moments
from bettest.evidence.strata import Strata
from bettest.readers import names as says
from bettest.readers.assigned import Fate
from bettest.readers.cells import Cells
from bettest.readers.clocks import End, end_of, written
from bettest.readers.measures import Measure, with_window
from bettest.readers.options import ArchiveOptions
from bettest.readers.parts import ticks
from bettest.readers.questions import counts_by_day, refuse_a_misspelling
from bettest.readers.schema import UnitSchema
from bettest.readers.tables import ASSIGNMENTS
from bettest.readers.times import DAY, Time, holds_dates
from bettest.readers.units import Units
from bettest.values.distribution import Index, Mask
from bettest.values.errors import BettestError, option
from bettest.values.metric import Metric

# With more of the outcomes coming after a day, a change that hurries people could pass for a lift.
_MOST_LATE = 0.05
_BEYOND_CHANCE = 0.001


def about_the_tables(schema: UnitSchema) -> None:
    """Ask about a second column of times in a table of users, which may date their outcomes."""
    if schema.events or "event_time" in schema.options or not schema.needs_an_end:
        return
    table = schema.table
    # Such as "cancel", which ties cancelled_at to an outcome called cancelled.
    stems = {says.words(one.metric.column)[:5] for one in schema.measures}
    for name in table.plain_names:
        is_of_users = says.is_of_the_user(name) and not says.is_of_an_outcome(name)
        may_date_outcomes = not is_of_users or says.words(name)[:5] in stems
        if name != schema.keys.date and may_date_outcomes and holds_dates(table, name):
            raise _does_it_date_outcomes(name, "")


def _does_it_date_outcomes(name: str, seen: str) -> BettestError:
    return BettestError(
        f"{seen}Does {name!r} say when each row's outcome happened? If so, give --event-time "
        f"{shlex.quote(name)} (event_time= in Python), and later ones are left out. If the "
        "outcomes are already those of the window, give --event-time ''."
    )


def about_the_times(units: Units, found: pd.DataFrame) -> None:
    """Refuse times that are missing, or too coarse, where ages are needed."""
    schema, kept = units.schema, found[found["fate"] <= Fate.MOVED]
    is_ordered = any(one.after or one.lookback for one in schema.variables) or schema.trigger
    if units.timeline is None or not (schema.needs_an_end or (is_ordered and schema.events)):
        return
    undated = {(ASSIGNMENTS, schema.keys.date): kept["units"][kept["day"].isna()].sum()}
    for number, (name, events) in enumerate(schema.events.items()):
        undated[name, events.time] = kept.get(f"undated{number}", pd.Series([0])).sum()
    for (name, column), count in undated.items():
        if count and not found.filter(like="misfits").to_numpy().any():
            prefix = f"{name}." * bool(schema.events)
            raise BettestError(
                f"{column!r} is blank for {count:,.0f} of the {name}, so they cannot be placed in "
                f"time. Fill it in, or leave them out with --where '{prefix}{column}!='."
            )
    windowed = [one for one in schema.variables if one.window]
    is_unsaid = not schema.events and "event_time" not in schema.options
    if windowed and is_unsaid and kept["rows"].sum() > kept["units"].sum():
        raise _does_it_date_outcomes(schema.keys.date or "", "Some users have several rows. ")
    for variable in windowed:
        clock, window = units.timeline.clocks.get(variable.table), variable.window
        if clock and clock.has_only_dates and window and (window.start % 1 or window.end % 1):
            raise BettestError(
                f"The {variable.table} have dates but no times of day, so the window {window} "
                "cannot be applied: give whole days."
            )


def about_late_outcomes(units: Units, kept: pd.DataFrame) -> None:
    """Ask for a window if outcomes take time.

    One log of both arms and events gives only a first row for the time of joining, so there it is
    asked for only if the arms differ in how long they take.
    """
    for measure in units.schema.measures:
        name = units.names[measure.outcome]
        if measure.metric.window is not None or f"{name}_late" not in kept:
            continue
        late, done = (kept.groupby("arm")[f"{name}_{what}"].sum() for what in ("late", "done"))
        share = late.sum() / max(done.sum(), 1)
        if share > _MOST_LATE and (units.schema.events or _shares_differ(late, done, share)):
            raise BettestError(
                f"For {share:.0%} of the users who have any, {measure.metric.label!r} comes over "
                "a day after they joined. A change that only hurries people would then pass for a "
                "lift. For how long is a user followed? Give --window 7d (window= in Python) for "
                "each user's first week, or any other length. To count every event so far, as is "
                "fair once all outcomes are in, give --window open."
            )


def _shares_differ(late: pd.Series, done: pd.Series, share: float) -> bool:
    """Pearson's test."""
    statistic = ((late - share * done) ** 2 / (share * (1 - share) * done)).sum()
    return bool(special.chdtrc(len(done) - 1, statistic) < _BEYOND_CHANCE)


def about_the_trigger(units: Units, found: pd.DataFrame, many: bool) -> None:
    """Refuse a trigger that nobody met, or nobody of some arm."""
    if (trigger := units.schema.trigger) is None:
        return
    met = set(found["arm"][found["fate"] <= Fate.MOVED])
    lacking = set(found["arm"][found["fate"] == Fate.NOT_TRIGGERED]) - met
    text = units.schema.options["trigger"]
    if lacking and not met:
        refuse_a_misspelling(units.columns[trigger.table], trigger.condition)
        raise BettestError(f"No user met the trigger {text!r} after their assignment.")
    if lacking and not many:
        raise BettestError(
            f"No user of the arm {units.arms[int(min(lacking)) - 1]!r} met the trigger {text!r}. "
            "It must be logged in every arm, at the moment at which a user would have met the "
            f"change. If it is not, drop {option('trigger')}."
        )


def trigger_differs(units: Units, found: pd.DataFrame, experiment: Index) -> Mask:
    """For each experiment, whether its arms met the trigger at different rates within days."""
    is_counted = (found["fate"] <= Fate.MOVED) | (found["fate"] == Fate.NOT_TRIGGERED)
    cells = found.assign(experiment=experiment, met=found["fate"] <= Fate.MOVED)[is_counted]
    archive = counts_by_day(cells, ["experiment"], "met")
    assert archive.parts is not None
    differs = np.zeros(experiment.max() + 1, dtype=bool)
    found_to_differ = Strata(archive, archive.parts.cells).split_differs_within_days()
    differs[np.unique(cells["experiment"])] = found_to_differ
    return differs


def notes(units: Units, found: pd.DataFrame) -> list[str]:
    """Where the data were taken to end, and who was triggered."""
    schema, timeline, said = units.schema, units.timeline, []
    if timeline is not None and timeline.as_of is not None:
        said.append(f"Wound the data back to {timeline.as_of.text}.")
        said += [
            f"The {name} end at {end.text}. If later ones are missing, so are outcomes."
            for name, end in timeline.latest.items()
            if name != ASSIGNMENTS and end.exact < timeline.as_of.exact - DAY
        ]
        if any(not schema.is_timed(one.outcome) for one in schema.measures):
            said.append("Outcomes that have no times of their own are as the table has them.")
    elif timeline is not None:
        ends = (timeline.ends[one.table].text for one in schema.variables if one.window)
        said += [
            f"The data end at {end}, their latest time. If they are complete up to a later one, "
            f"give it with {option('as_of')}."
            for end in ends
        ]
    if schema.trigger is not None:
        met = found["units"][found["fate"] <= Fate.MOVED].sum()
        rest = found["units"][found["fate"] == Fate.NOT_TRIGGERED].sum()
        said.append(f"Kept the {met:,.0f} users who met the trigger, and left out {rest:,.0f}.")
    return said


def _end_of(units: Units, measure: Measure) -> End | None:
    """The earliest end of a metric's tables, if it has a window or an end was given."""
    if units.timeline is None or not measure.outcome.window:
        return units.timeline.as_of if units.timeline else None
    return min(units.timeline.ends[variable.table] for variable in measure.measured)


def as_of(units: Units, measure: Measure) -> str | None:
    """That end, as it was given or found."""
    return end.text if (end := _end_of(units, measure)) else None


def cohorts_of(
    units: Units, measure: Measure, found: pd.DataFrame, moments: Moments
) -> Cohorts | None:
    """A windowed metric's cells by age."""
    if measure not in units.completed or (end := _end_of(units, measure)) is None:
        return None
    day, started = (found.get(name, found["day"]).to_numpy() for name in ("day", "start_day"))
    completed = found[units.completed[measure]].to_numpy(np.intp)
    ages, unknown = units.schema.ages_of(measure), np.zeros_like(completed)
    return Cohorts(ages, end.local / DAY, unknown, day, started, unknown, completed, moments)


def totals_by_age(cells: Cells, options: ArchiveOptions, time: Time | None) -> Cells:
    """Totals by day of joining, with the days that have completed the metric's window marked."""
    is_estimate = cells.kind == "estimate"
    metric = with_window(cells.metric or Metric("the metric"), options)
    window, end = metric.span, None
    if time is not None and "day" in cells.frame:
        last = ticks(cells.frame["day"].max())
        end = End(last, last, True, written(last, time.dated))
        if "as_of" in options:
            end = end_of(options["as_of"], time._replace(zone=None), end)
            cells = replace(cells, as_of=end.text)
    if window is None or window.is_open:
        return replace(cells, metric=cells.metric and metric)
    if end is None or cells.daily is not None or is_estimate or cells.frame["day"].isna().any():
        raise BettestError(
            f"The window {window} needs to know when users joined, which these totals do not say. "
            "Give a row for each user, or each day's new users with their date."
        )
    day = cells.frame["day"].to_numpy(float)
    completed = (day + window.end <= end.local / DAY).astype(np.intp)
    unknown = np.zeros_like(completed)
    cohorts = Cohorts(
        (window.end,), end.local / DAY, unknown, day, day, unknown, completed, cells.moments
    )
    return replace(cells, metric=metric, cohorts=cohorts, as_of=end.text)
