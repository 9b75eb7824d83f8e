"""Several rows of totals for one arm: may they be added?

Only if the names or the options say that each counts different users. Figures cannot show that:
daily active users rise and fall just as new ones do.
"""

import shlex
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bettest.evidence.arms import is_arm_name
from bettest.evidence.moments import Moments
from bettest.readers import names as says
from bettest.readers.cells import ARCHIVE_ADVICE, number_groups
from bettest.readers.figures import Figures
from bettest.readers.names import listing
from bettest.readers.parsing import is_true_or_false, text_of, tidy_labels
from bettest.readers.schema import Keys, TotalsSchema
from bettest.readers.times import Time
from bettest.values.errors import BettestError, option

# A total of distinct users may fall short of the sum of its parts.
_SHARES_OF_A_TOTAL = (0.75, 1.01)
# Running totals fall only when they are restated, and a day's own figures on every other day.
_MOST_RESTATED = 0.35
_FEWEST_FOR_A_COPY = 100  # visitors: smaller rows may have the same figures by chance
_ANSWERS = (
    "Give --daily (cumulative=False in Python) if each row counts new users alone, "
    f"{option('cumulative')} if they are running totals, or {option('where')} to pick one. Active "
    "users cannot be added, since the same people come back: export each day's new users, or a "
    "row a user."
)


@dataclass(frozen=True)
class Repeats:
    """How the rows of each arm relate to one another. The series have the rows' index.

    Attributes:
        series: Equal for rows that differ in their time alone.
        order: Rising with time.
        labels: The columns over whose values rows are added, other than segments.
        is_tally: Whether each row counts the users who had one outcome, as from a group-by.
    """

    series: pd.Series
    order: pd.Series
    problems: pd.Series
    day: pd.Series | None = None
    labels: tuple[str, ...] = ()
    is_tally: bool = False
    is_running: bool = False
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> pd.Series:
        """The rows that make up the totals: all, or the last of each series of running totals."""
        if not self.is_running:
            return pd.Series(True, self.series.index)
        in_order = self.series[self.order.sort_values(kind="stable").index]
        return ~in_order.duplicated(keep="last")[self.series.index]

    def gains(self, running: Moments, usable: pd.Series) -> Moments:
        """What each usable row of running totals adds to the one before it."""
        places = pd.Series(np.arange(len(usable)), usable.index)
        in_order = places[self.order[usable].sort_values(kind="stable").index]
        previous = in_order.groupby(self.series).shift().reindex(usable.index)
        before = running[previous.fillna(0).to_numpy(int)].only(previous.notna().to_numpy())
        return running.only(usable.to_numpy()).without(before)


def read_repeats(
    schema: TotalsSchema,
    figures: Figures,
    written: pd.DataFrame,
    frame: pd.DataFrame,
    numbers: pd.DataFrame,
    days: pd.Series | None,
    time: Time | None,
) -> Repeats:
    """Find what tells the rows of each `owner` in `frame` apart, and ask if they cannot be added.

    `numbers` are one side's figures, and `days` the dates if they could be read.
    """
    keys, owner = schema.keys, frame["owner"]
    no_problems = pd.Series(None, frame.index, object)
    if owner.is_unique:
        return Repeats(owner, 0 * owner, no_problems)
    days = _usable_days(schema, None if days is None else days[frame.index], time)
    period = 0 * owner if keys.date is None else written[keys.date] if days is None else days
    told_apart = pd.DataFrame({"owner": owner, "period": period})
    is_dated = bool(period.groupby(owner).nunique(dropna=False).max() > 1)
    if is_dated:
        _refuse_undated_rows(keys.date or "", written, days)

    outcome = figures.sides[0].get("conversions") if figures.is_long else None
    is_paired = outcome is not None and _are_paired(schema, figures, written, told_apart, numbers)
    is_said = outcome in keys.add_over or bool(outcome and is_true_or_false(schema.table, outcome))
    is_tally = is_paired or is_said
    if is_tally:
        told_apart["outcome"] = numbers.iloc[:, 1]
    named = [name for name in (*keys.segments, *keys.add_over) if name not in figures.names]
    for name in named:
        told_apart[f"label {name}"] = tidy_labels(written[name], keep_na=True)
    unnamed = _further_labels(schema, figures, written, told_apart)
    for name in (*named, *unnamed):
        _refuse_rollups(name, told_apart[f"label {name}"], owner)
    # Such rows are the users themselves, sorted into kinds, and so cannot overlap.
    if unnamed and not is_paired:
        raise _which_labels(unnamed, told_apart)

    # Running totals whose dates are not sure come in the order of their size.
    by_size = pd.Series(np.lexsort(numbers.fillna(0).to_numpy().T[::-1]).argsort(), frame.index)
    series = pd.Series(number_groups(told_apart, told_apart.columns.drop("period")), frame.index)
    repeats = Repeats(
        series,
        by_size if days is None or (time and time.doubt) else days,
        no_problems,
        None if days is None else np.floor(days) if time and time.dated else days,
        tuple(name for name in (*named, *unnamed) if name not in keys.segments),
        is_tally,
    )
    is_repeated = told_apart.duplicated()
    is_running = _are_running_totals(schema, figures, repeats, numbers, is_dated)
    if is_running is None and is_dated:
        by = " ".join(f"--by {shlex.quote(name or '')}" for name in (*keys.by, keys.date))
        reruns = f" If each is another run of the test, give {by}." * bool(keys.by)
        only_rise = len(frame) > 5 * series.nunique() and not _share_that_fall(repeats, numbers)
        likely = "Their counts never fall, which suggests --cumulative. " * only_rise
        raise BettestError(
            f"The rows for each {keys.date!r} may count the same users. {likely}{_ANSWERS}{reruns}"
        )
    if is_running is False:
        is_copy = pd.concat([told_apart, numbers], axis=1).duplicated()
        is_repeated = is_copy & (numbers.iloc[:, 0] >= _FEWEST_FOR_A_COPY) & is_dated
    if not (is_running and keys.date is None):
        repeats = replace(repeats, problems=_repeated(schema, figures, frame, is_repeated))
    over = f" over {listing([*named, *unnamed], 4)}" * bool(named or unnamed)
    note = f"Added up the {len(frame):,} rows{over}, taking each to count different users."
    if is_running:
        note = "The totals are cumulative, so the last row of each counts."
    return replace(repeats, is_running=bool(is_running), notes=(note,))


def _usable_days(
    schema: TotalsSchema, days: pd.Series | None, time: Time | None
) -> pd.Series | None:
    """A number such as 30.04 is more likely a date with no year than a time since the start."""
    if days is None or time is None or time.dated or says.is_elapsed(time.name):
        return days
    if not (days.dropna() % 1).any():
        return days
    if "date" in schema.options:
        raise BettestError(
            f"The column {time.name!r} may hold dates with no year: add the year, or call it "
            "days_since_start."
        )
    return None


def _refuse_undated_rows(date: str, written: pd.DataFrame, days: pd.Series | None) -> None:
    labels = tidy_labels(written[date])
    is_undated = labels.map(says.may_be_total).astype(bool) if days is None else days.isna()
    if is_undated.any():
        row = is_undated.idxmax()
        others = shlex.quote(f"{date}!={text_of(written.loc[row, date])}")
        raise BettestError(
            f"Data row {row + 1:,} has no {date!r}, so it may be the total of the others. Leave "
            f"such rows out with --where {others} (where= in Python), or date them."
        )


def _are_paired(
    schema: TotalsSchema,
    figures: Figures,
    written: pd.DataFrame,
    told_apart: pd.DataFrame,
    numbers: pd.DataFrame,
) -> bool:
    """Whether rows come in pairs that only an outcome of 0 or 1 tells apart, as a group-by's do.

    As totals they would be refused, so that is their one reading.
    """
    visitors, outcome = numbers.columns
    counts_users = says.key(visitors) not in says.USUAL["activity"] or "visitors" in schema.options
    if "conversions" in schema.options or not (
        counts_users and numbers[outcome].isin([0, 1]).all()
    ):
        return False
    labels = written[_possible_labels(schema, figures, written)]
    others = pd.concat([told_apart, labels], axis=1, ignore_index=True)
    is_unique = not others.assign(outcome=numbers[outcome]).duplicated().any()
    return bool(is_unique and others.duplicated(keep=False)[numbers[outcome] == 1].mean() > 0.5)


def _possible_labels(schema: TotalsSchema, figures: Figures, written: pd.DataFrame) -> list[str]:
    """The columns that sort rows into kinds, as a country does and a rate does not."""
    used = [*figures.names, *schema.keys.by, schema.keys.variant, schema.keys.date]
    likeliest = []
    for name in (name for name in schema.table.plain_names if name not in used):
        values = written[name].unique()
        has_words = any(any(map(str.isalpha, text_of(value))) for value in values[:100].tolist())
        if has_words or 2 * len(values) <= len(written):
            likeliest.append((not says.is_segment(name), not has_words, name))
    return [name for *_, name in sorted(likeliest, key=lambda entry: entry[:2])]


def _further_labels(
    schema: TotalsSchema, figures: Figures, written: pd.DataFrame, told_apart: pd.DataFrame
) -> list[str]:
    """The other columns that it takes to tell rows apart, which are added to `told_apart`."""
    found = []
    if (repeated := told_apart.duplicated().sum()) == 0:
        return []
    for name in _possible_labels(schema, figures, written):
        finer = told_apart.assign(finer=tidy_labels(written[name], keep_na=True))
        if (left := finer.duplicated().sum()) < repeated:
            told_apart[f"label {name}"], repeated = finer["finer"], left
            found.append(name)
    # Rows that even these do not tell apart are probably users, or copies.
    return found if repeated <= len(written) / 2 else []


def _which_labels(names: list[str], told_apart: pd.DataFrame) -> BettestError:
    def given(flag: str) -> str:
        return " ".join(f"{flag} {shlex.quote(name)}" for name in names)

    one = shlex.quote(f"{names[0]}={told_apart[f'label {names[0]}'].iloc[0]}")
    return BettestError(
        f"An arm has a row for each {' and '.join(map(repr, names))}, and they may count the same "
        f"users. If each user is in just one row, give {given('--add-over')} (add_over= in Python) "
        f"to add them, or {given('--segment')} to see each too. If not, pick rows with --where "
        f"{one} (where= in Python), or {ARCHIVE_ADVICE}. If the rows are times, name their column "
        "with --date."
    )


def _refuse_rollups(name: str, labels: pd.Series, owner: pd.Series) -> None:
    varies = labels.groupby(owner).transform("nunique") > 1
    for label in filter(says.may_be_total, labels[varies].unique()):
        raise BettestError(
            f"The rows whose {name!r} is {repr(label) if label else 'blank'} may be the total of "
            f"the others. Leave them out with --where {shlex.quote(f'{name}!={label}')} (where= in "
            "Python) or, if they count other users, give them another label."
        )


def _are_running_totals(
    schema: TotalsSchema, figures: Figures, repeats: Repeats, numbers: pd.DataFrame, is_dated: bool
) -> bool | None:
    """What the options say, or else the names. `None` if neither does."""
    if (said := schema.options.get("cumulative")) is not None:
        return said
    if not any(map(says.is_running, figures.counts)):
        if all(says.is_new(side.get("visitors", "")) for side in figures.sides):
            return False if is_dated else None
        if not (is_dated and "time since" in says.words(schema.keys.date or "")):
            return None
    elif not all(map(says.is_running, figures.counts)):
        return None
    if _share_that_fall(repeats, numbers.iloc[:, :1]) > _MOST_RESTATED:
        raise BettestError(
            f"The rows are called cumulative, but their counts often fall. {_ANSWERS}"
        )
    return True


def _share_that_fall(repeats: Repeats, counts: pd.DataFrame) -> float:
    """The share of the steps from one row of a series to its next in which any count falls."""
    steps = counts.loc[repeats.order.sort_values().index].groupby(repeats.series).diff().dropna()
    return float((steps < 0).any(axis=1).mean())


def _repeated(
    schema: TotalsSchema, figures: Figures, frame: pd.DataFrame, is_repeated: pd.Series
) -> pd.Series:
    """The problems of rows that nothing tells apart. If there are many, the table is in doubt."""
    date = schema.keys.date
    advice = f"{_ANSWERS} If each row is a user, name the ids with --unit, or give --unit ''."
    if schema.options.get("cumulative") is False:
        advice = "Remove the copy."
    elif not figures.is_long:
        advice = f"If the rows are several comparisons, {ARCHIVE_ADVICE}. {_ANSWERS}"
    elif date is not None:
        advice = "Remove one, or give --daily to add them. If each row is a user, give --unit ''."
    visitors, outcome = (figures.sides[0].get(role, "") for role in ("visitors", "conversions"))
    if figures.is_long and outcome and says.is_tally(visitors):
        advice = (
            f"If each row counts the users with one value of {outcome!r}, give --add-over "
            f"{shlex.quote(outcome)} (add_over= in Python). {advice}"
        )
    when = "" if date is None else f" with the same {date!r}"
    rows = frame[is_repeated].drop_duplicates("owner").index
    problems = [f"The arm appears again{when} in data row {row + 1:,}. {advice}" for row in rows]
    if is_repeated.mean() > 0.25:
        raise BettestError(problems[0])
    return pd.Series(problems, rows, object).reindex(frame.index)


def summaries(
    keys: Keys, figures: Figures, written: pd.DataFrame, visitors: pd.Series | None
) -> pd.Series:
    """The rows that are named as totals, differences or footers."""
    found = pd.Series(False, written.index)
    for name in filter(None, [*keys.by, keys.date, keys.variant]):
        if pd.api.types.is_string_dtype(written[name]):
            total = "(grand |sub-?)" + "?" * (name != keys.variant or not figures.is_long)
            found |= written[name].str.fullmatch(f"{total}totals?:?", case=False).fillna(False)
    if not figures.is_long or visitors is None:
        return found.astype(bool)
    arms = tidy_labels(written[keys.variant])
    found = found.astype(bool) | arms.map(says.is_summary).astype(bool)
    is_called_total = arms.map(says.may_be_total).astype(bool) & ~found
    if not is_called_total.any():
        return found

    # An arm may be called All too, so its figures must bear the name out.
    experiment = number_groups(written, keys.by)
    is_real, visitors = ~(found | is_called_total), visitors[written.index].fillna(0)
    real_arms = arms.where(is_real).groupby(experiment).transform("nunique")
    whole, claimed = (
        (visitors * rows).groupby(experiment).transform("sum")
        for rows in (is_real, is_called_total)
    )
    is_total = is_called_total & (real_arms > 1)
    is_borne_out = (claimed / whole).between(*_SHARES_OF_A_TOTAL)
    # Merged cells leave blanks too, but as many as there are rows with a name.
    is_rare = (is_real * 1 - is_called_total).groupby(experiment).transform("sum") > 0
    for name in arms[is_total & ~is_borne_out & (arms != "") & (claimed > 0)][:1]:
        raise BettestError(
            f"The arm {name!r} is named like a total, but is not the sum of the others. Leave it "
            f"out with --where {shlex.quote(f'{keys.variant}!={name}')} (where= in Python), or "
            "rename it."
        )
    return found | (is_total & ((arms != "") | (is_borne_out & is_rare)))


def arms_that_are_sums(frame: pd.DataFrame, moments: Moments, variant: str) -> pd.Series:
    """The problems of experiments in which an arm with an unusual name is the sum of the others."""
    figures = pd.DataFrame({"n": moments.count, "x": moments.total[:, 0]}, frame.index)
    own, every = (figures.groupby(frame[name]).transform("sum") for name in ("owner", "experiment"))
    is_odd = ~frame["arm"].map(is_arm_name).astype(bool)
    is_sum = is_odd & (own["x"] != 0) & np.isclose(2 * own, every, 1e-9, 0).all(axis=1)
    problems = pd.Series(None, frame.index, object)
    for _, (experiment, name) in (
        frame.loc[is_sum, ["experiment", "arm"]].drop_duplicates().iterrows()
    ):
        rows = frame["experiment"] == experiment
        if frame.loc[rows, "owner"].nunique() > 2:
            problems[rows] = (
                f"The figures of {name!r} are the sum of the other arms', so it may be a total. "
                f"Leave it out with --where {shlex.quote(f'{variant}!={name}')} (where= in Python) "
                "or, if it is an arm, call it by a letter."
            )
    return problems
