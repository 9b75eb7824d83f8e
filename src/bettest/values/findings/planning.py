"""The findings of plans and of following one."""

from bettest.values.findings.row import Row

_HEAVY_TAIL = (
    "Gains above +100% make up {share} of the clairvoyant impact. Any test finds those, so they "
    "would make a plan too short: sizes go by the impact with each gain capped at +100%."
)
_PRIOR_SHIPS = "The rule {rule} would ship with no data, on the prior alone"
_CROSSED = "The test crossed its boundary earlier: on {day}, at {visitors} visitors, the policy "
_PLAN_AGAIN = (
    "The chances are still right, but the thresholds are no longer the quickest, and the planned "
    "impact and run time do not hold. Check that this is the planned metric, or plan again."
)

ROWS: dict[str, Row] = {
    "ships_without_data": Row(
        "the prior leans to a gain, and the rule ships on it alone",
        f"{_PRIOR_SHIPS}, so a small test ships nearly everything and a larger one can deliver "
        "less. If the prior is not to decide, use a stricter rule or a prior centred on zero.",
    ),
    "ships_without_data.held_back": Row(
        "the prior alone meets a rule that asks for evidence",
        f"{_PRIOR_SHIPS}. An analysis withholds such a verdict until the data meet the rule under "
        "the default prior too, and these figures allow for that. If the prior is to decide, use "
        "the rule mean; if not, centre it on zero.",
    ),
    "baseline_conflict.plan": Row(
        "the baseline is outside the central 95% of the analysis's control prior",
        "The baseline of {baseline} is outside the {lower} to {upper} that the analysis's prior "
        "expects. That biases the lift, and the analysis may withhold its verdict. Correct the "
        "baseline or the prior.",
    ),
    "heavy_tail": Row("over a quarter of the ceiling comes from gains above +100%", _HEAVY_TAIL),
    "heavy_tail.rate_prior": Row(
        "the same, under a prior on each rate",
        f"{_HEAVY_TAIL} If you do not expect such lifts, plan with a prior on the lift, and give "
        "this one as --analysis-prior (analysis_prior= in Python).",
    ),
    "out_of_reach": Row(
        "the share is never met, or takes over a year, the population or 100 million visitors",
        "A share of {share} is out of practical reach: {cost}. Lower --share (share= in Python), "
        "use a less strict rule, or test a less noisy metric.",
    ),
    "few_draws": Row(
        "fewer than 30 simulated tests shipped",
        "Only {count} of {draws} simulated tests of {visitors} visitors shipped, too few to trust "
        "that impact or its error. Raise --draws (draws= in Python).",
    ),
    "sequential_falls_short": Row(
        "no policy within the maximum length has the fixed test's impact at its harm",
        "Within {days}, no policy has the fixed test's impact without shipping more harm. This "
        "one has {share} of it. Raise --max-days (max_days= in Python).",
    ),
    "sequential_is_no_sooner": Row(
        "the policy's first look is no earlier than the end of the fixed test",
        "The policy's first look is on day {day}, and the fixed test is over by then. If whole "
        "weeks do not matter for this metric, lower --min-days (min_days= in Python).",
    ),
    "few_conversions_a_look": Row(
        "an arm expects fewer than 20 conversions, or misses, by a typical last look",
        "An arm expects only {count} {outcomes} by the time a typical test ends. The policy treats "
        "the evidence as Gaussian, so its impact, harm and run time are rough here.",
    ),
    "crossed_earlier": Row(
        "the policy would have ended the test on an earlier day, with today's verdict",
        f"{_CROSSED}said to {{action}}, as it still does. That metric was settled then.",
    ),
    "crossed_earlier.since_left": Row(
        "the policy would have ended the test on an earlier day, with another verdict",
        f"{_CROSSED}said to {{action}}. Today's verdict goes by all the data, and differs. The "
        "plan's chance to ship harm and its A/A rate hold only for tests that end at their first "
        "crossing.",
    ),
    "ahead_of_the_calendar": Row(
        "traffic was so high that the policy ends a test before the day of its first look",
        "The data cover only {days}: traffic was above the plan, whose first look was for day "
        "{planned}. If visitors differ by the day of the week, wait until then.",
    ),
    "baseline_far_off": Row(
        "the control is over 1.3 times the policy's baseline, or under it by that factor",
        f"The control's baseline is {{seen}}, far from the planned {{planned}}. {_PLAN_AGAIN}",
    ),
    "noise_far_off": Row(
        "the standard error is over 1.3 times the policy's, or under it by that factor",
        "The standard error is {factor} times what the policy expects at this many visitors. "
        f"{_PLAN_AGAIN}",
    ),
}
