"""Which column says when users joined, or when events happened.

One that is overlooked would hide a ramp, or let events from before an assignment count. So a column
is known by its values too.
"""

import re

from bettest.readers.cells import Column, matching, text_of
from bettest.readers.columns import ColumnFinder
from bettest.readers.dates import DATE_LIKE, is_numeric_time
from bettest.readers.names import USUAL, is_moment, is_weeks, key, listing
from bettest.readers.tables import Sample

_OF_JOINING = re.compile("assign|expos|enrol|bucket|first|ent(ry|ered)|joined", re.IGNORECASE)
# Dates that have nothing to do with the test, or that may depend on a user's arm.
_UNRELATED = re.compile(
    "birth|dob|export|extract|load|sync|ingest|insert|updat|modif"
    "|last|latest|recent|max|until|exit|churn|cancel|(?<![a-z])end",
    re.IGNORECASE,
)
_OF_AN_OUTCOME = re.compile("order|purchas|convers|convert|paid|click", re.IGNORECASE)
_OF_AN_ACCOUNT = re.compile("sign|regist|install|cohort|(user|account).?creat", re.IGNORECASE)
_LEAST_FILLED = 0.9  # a date that more users lack is that of an outcome
_LONGEST_TEST = 200  # days: accounts that were opened over more are older than the test


def date_of_joining(finder: ColumnFinder, sample: Sample, *, of_assignments: bool) -> str | None:
    """In a table that has each user's arm, the column that says when they joined."""
    if "date" in finder.named:
        return finder.one("date")
    dated = [name for name in _dated(finder, sample) if not _OF_AN_OUTCOME.search(name)]
    joining = [name for name in dated if _OF_JOINING.search(name)]
    if found := joining or _usual(finder, sample):
        return found[0]
    others = [name for name in dated if not _OF_AN_ACCOUNT.search(name)]
    if of_assignments:
        return _only(finder, others)
    recent = [name for name in dated if len(_days(sample, name)) <= _LONGEST_TEST]
    weeks = [name for name in finder.free if name in sample and key(name) == "week"]
    return next(iter([name for name in others if name in recent] or recent or weeks), None)


def date_of_events(finder: ColumnFinder, sample: Sample) -> str | None:
    """In a table of events, the column that says when each happened."""
    if "date" in finder.named:
        return finder.one("date")
    usual = [name for name in _usual(finder, sample) if not _OF_JOINING.search(name)]
    others = [name for name in _dated(finder, sample) if not _OF_JOINING.search(name)]
    others = [name for name in others if not _OF_AN_ACCOUNT.search(name)]
    return usual[0] if usual else _only(finder, others)


def says_joining(name: str) -> bool:
    """Whether a column of dates is known by its name to come no later than the assignment."""
    is_usual = key(name) in USUAL["date"] or is_weeks(name)
    return is_usual or bool(_OF_JOINING.search(name) or _OF_AN_ACCOUNT.search(name))


def _usual(finder: ColumnFinder, sample: Sample) -> list[str]:
    """The columns with a usual name. A time of day says more than a date."""
    usual = [name for name in finder.dates() if name in sample]
    return sorted(usual, key=lambda name: ":" not in text_of(sample[name][0].as_py()))


def _dated(finder: ColumnFinder, sample: Sample) -> list[str]:
    return [
        name
        for name in finder.free
        if name in sample and not _UNRELATED.search(name) and _holds_dates(name, sample[name])
    ]


def _holds_dates(name: str, column: Column) -> bool:
    """Numbers count only under a name such as `ordered_at`, since ids can be of the same size."""
    if matching(column.cast("string"), f"{DATE_LIKE}.*").mean() >= _LEAST_FILLED:
        return True
    cells = column.to_pylist() if is_moment(name) else []
    return sum(is_numeric_time(text_of(cell)) for cell in cells) >= _LEAST_FILLED * len(column)


def _days(sample: Sample, name: str) -> set[str]:
    return {text_of(cell)[:10] for cell in sample[name].unique().to_pylist()}


def _only(finder: ColumnFinder, names: list[str]) -> str | None:
    if len(names) > 1:
        raise finder.question(f"the time, out of {listing(names)}", "date")
    return next(iter(names), None)
