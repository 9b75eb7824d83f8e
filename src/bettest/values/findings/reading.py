"""The findings of the readers."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {
    "missing_outcomes": Row(
        "some users have no outcome",
        "Left out {missing:,.0f} of {units:,.0f} users, who have no {column} ({by_arm}). If a "
        "blank means zero, give --blank-as-zero (blank_as_zero=True in Python).",
    ),
    "missing_variants": Row(
        "some rows have no arm", "Rows left out for having no {column!r}: {rows:,.0f}."
    ),
    "missing_units": Row(
        "some rows have no id", "Rows left out for having no {column!r}: {rows:,.0f}."
    ),
    "missing_dates": Row(
        "some visitors have no date",
        "Visitors with no {column!r}: {units:,.0f}. They count in the result, but not in its "
        "course by day.",
    ),
    "units_in_two_arms": Row(
        "some ids are in more than one arm",
        "Ids in {column!r} that are in more than one arm: {units:,.0f}. They are {share:.2%} of "
        "all, and were left out. Check the assignment.",
    ),
    "unknown_units": Row(
        "some events belong to no assigned user",
        "Events of users who are not among the assignments: {rows:,.0f} ({share:.2%} of all), from "
        "{units:,.0f} ids. They were left out.",
    ),
    "late_conversions": Row(
        "a day of little traffic has more conversions than visitors",
        "Rows with more conversions than visitors: {rows:,}, from {place}. They were added, as "
        "conversions that came late.",
    ),
    "similar_variants": Row(
        "two arms' names differ only in punctuation",
        "{first!r} and {second!r} were read as two arms. If they are one, spell it one way.",
    ),
    "ambiguous_dates": Row(
        "the day cannot be told from the month or the year",
        "{doubt} Until then they are read so that they lie closest together.",
    ),
}
