"""The finding of an analysis by segments."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {
    "segment_split_mismatch": Row(
        "an arm's share of a segment is off the split",
        "The split is off in {column} = {segments}. Users may have been lost from one arm there, "
        "which would bias that segment's lift and the overall one: check its assignment and "
        "logging.",
    ),
}
