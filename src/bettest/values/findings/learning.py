"""The findings of learning from an archive, and of its total impact."""

from bettest.values.findings.row import Row

_NO_SPREAD = (
    "Sampling noise explains all the differences between these lifts, as it would in A/A tests, "
    "so all that is known of their true scale is that it is below about {upper}. "
)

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
    "bad_rows": Row(
        "faulty comparisons were left out of the learning",
        "Left out {share} as faulty; analyzing the archive lists each. The first: {problem}",
    ),
    "sample_ratio_mismatch.left_out": Row(
        "comparisons that miss the stated split were left out of the learning",
        "Left out {share} whose arms do not match the planned split.",
    ),
    "sample_ratio_mismatch.learnt_from": Row(
        "more experiments miss an even split than chance explains",
        "The arms differ in size by more than chance in {share}, which were learnt from all the "
        "same. If they should be even, leave them out by setting --split (split= in Python) to "
        "50/50; --split any skips this check.",
    ),
    "near_ceiling": Row(
        "many controls have under 10 visitors who did not convert",
        "Nearly every visitor converts in {share}, where a lift has no room and the fit is biased. "
        "Count the rarer outcome instead, as churn for retention.",
    ),
    "huge_lifts": Row(
        "most of an archive's lift estimates are beyond ±50%",
        "Most of these lifts are beyond ±{size}. If they are percentages, write 2.5% as 0.025 or "
        "with its sign: as they stand, 2.5 is +250%.",
    ),
    "sampled": Row(
        "an archive of over 100,000 comparisons was sampled",
        "Learnt from a random sample of whole experiments, with {share}.",
    ),
    "few_experiments": Row(
        "a prior is learnt from under 20 experiments",
        "Little is known from only {count}: the scale of true lifts may be anywhere from {lower} "
        "to {upper}. The scale leans on the default prior's, and is widened so that no change "
        "stays plausible. Learn again when you have {enough} or more.",
    ),
    "few_experiments.impact": Row(
        "a total impact rests on under 20 experiments",
        "With only {count}, little is known of how much of a win is luck, so go by the interval. "
        "Older tests of the same metric would narrow it: add them, marked as not shipped.",
    ),
    "no_spread": Row(
        "noise explains every difference between an archive's lifts",
        _NO_SPREAD + "The prior keeps heavy tails, so that a clear effect can overrule it.",
    ),
    "no_spread.normal": Row(
        "the same, with a Normal asked for",
        _NO_SPREAD + "A Normal's scale is held at {least} or more, so that a real effect can move "
        "it. The Student-t family does that better.",
    ),
    "narrow_spread": Row(
        "the learnt scale is under 1% and the tails look thin",
        "These lifts are all tiny, and show no heavy tails. The prior keeps them anyway, so that a "
        "clear effect can overrule it.",
    ),
    "narrow_spread.normal": Row(
        "the same, with a Normal asked for",
        "So narrow a Normal will resist any real effect: prefer the Student-t family.",
    ),
    "too_small_to_score": Row(
        "comparisons are too small to be split in half for a backtest",
        "{share} were learnt from but not scored: {needed}.",
    ),
    "shipped_left_out": Row(
        "something that shipped has no usable data, so the total leaves it out",
        "The total leaves out {count} that shipped, for faulty data, no conversions or a missed "
        "split. The first is {first}.",
    ),
    "huge_total": Row(
        "a total impact is over tenfold",
        "These changes compound to over ten times the metric. That holds only if they were all "
        "made to one product, on top of each other. If not, pick one with --where.",
    ),
    "only_winners": Row(
        "nearly every experiment of the archive shipped",
        "{shipped} of {count} shipped. If the tests that lost are missing from this table, add "
        "them: without them nothing shows how much of a win is luck, and the total is too high.",
    ),
}
