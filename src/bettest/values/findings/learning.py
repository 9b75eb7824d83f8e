"""The findings that sum up the analysis of an archive."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {
    "sample_ratio_mismatch.archive": Row(
        "comparisons of an archive miss the planned split",
        "State a planned split with --split 90/10, or skip the check with --split any.",
    ),
    "lift_conflict.archive": Row(
        "lifts of an archive are in the outer 1% of what the prior predicts",
        "If that is far over 1 in 100, the prior is too narrow: bettest learn fits one to the "
        "archive.",
    ),
}
