"""The findings of an analysis."""

from bettest.values.findings.row import Row

_PRIOR_DECIDES = (
    "The prior alone would say {verdict}, and these data do not bear it out: under the default "
    "prior, {second_look}. "
)

ROWS: dict[str, Row] = {
    "sample_ratio_mismatch": Row(
        "the arms' sizes do not match the planned split",
        "The arm {arm} got {seen} of the visitors, not the expected {planned}, which chance does "
        "not explain ({evidence}). A fault in assignment or logging may bias every figure. If the "
        "split was planned, state it with --split (split= in Python), as 90/10 with the control "
        "first. If it was changed on purpose, give the data by day with --split any, and the arms "
        "are compared within days.",
        "withholds",
        "visitors were not split between the arms as expected",
    ),
    "sample_ratio_mismatch.empty_arm": Row(
        "an arm has no visitors",
        "The arm {arm} got no visitors. If it was meant to run, the fault in assignment or logging "
        "may bias the other arms too. If not, leave it out, as with --where.",
        "withholds",
        "an arm got no visitors",
    ),
    "split_changed": Row(
        "the split differs between days, so the arms were compared within days",
        "The split changed on {day}. Arms that ran on different days are not comparable, so every "
        "figure compares them within days{left_out}. If the change was not planned, look at what "
        "happened then.",
    ),
    "split_changed.incomparable": Row(
        "the split differs between days, and the arms cannot be compared within days",
        "The split changed on {day}, and the arms cannot be compared within days: no day has them "
        "all, or the days are not those on which users joined. Give each user the date of their "
        "assignment, or analyze one period with --where.",
        "withholds",
        "the arms ran on different days",
    ),
    "dates_in_doubt": Row(
        "the split differs between days, and yet the totals are even",
        "The totals are split evenly although the days are not. That happens when the dates are "
        "those of a later event, such as the last visit, and comparing within days then hides a "
        "real effect. With no dates, {second_look}. If the dates are not those of assignment, "
        "ignore them with --date ''. If the split really changed, say so with --split any.",
        "withholds if the verdict differs",
        "it depends on whether the dates are those of assignment",
    ),
    "split_differs_by_label": Row(
        "totals were added over a label between whose values the split differs",
        "The arms hold different mixes of {columns}, which can make up a lift that is in none of "
        "its values (Simpson's paradox). Compared within each, {second_look}. Check the "
        "assignment, or analyze one value at a time with --where.",
        "withholds if the verdict differs",
        "the arms hold different mixes of users, and that changes the answer",
    ),
    "days_disagree": Row(
        "the daily lifts disagree beyond chance, so the interval was widened",
        "The lift differs between days by more than chance explains, so days are taken as the "
        "units of noise, which makes the standard error {factor} times as large. {trend}",
    ),
    "covariate_imbalance": Row(
        "a covariate differs between the arms far beyond chance",
        "The covariate {covariate} differs between the arms far beyond chance ({evidence}). It was "
        "probably measured after assignment, and adjusting for it would remove part of the real "
        "effect. Drop it, or use its value from before the test.",
        "withholds",
        "a covariate was probably measured after assignment",
    ),
    "outliers": Row(
        "a few units carry over half of the variance",
        "Over half of the variance comes from {units}. Without {them}, the observed lift is "
        "{trimmed} and not {observed}, {second_look}. Check {them} for bots or errors. To "
        "limit the largest values, winsorise with --cap 99.9% (cap=0.999 in Python).",
        "withholds if the verdict differs",
        "it depends on a few extreme units",
    ),
    "baseline_conflict": Row(
        "the control's rate is not what its prior expects",
        "The control converted at {observed}, but its prior, {prior}, expects {lower} to {upper}, "
        "and a wrong baseline distorts the lift. With a flat control prior, {second_look}.{advice}",
        "withholds if the verdict differs",
        "the prior is wrong about the baseline, and that changes the answer",
    ),
    "prior_decides": Row(
        "the prior gives the verdict with no data, and the default prior does not give it",
        _PRIOR_DECIDES + "The rule claims evidence, so gather more data, or centre the prior on 0.",
        "withholds",
        "it comes from the prior and not from the data",
    ),
    "prior_decides.stands": Row(
        "the same, under a rule that claims no evidence",
        _PRIOR_DECIDES + "Act on it only if you would have done so without a test.",
    ),
    "lift_conflict": Row(
        "the observed lift is in the outer 1% of what the prior predicts",
        "The observed lift of {seen} is in the outer 1% of what the prior predicts. A figure this "
        "surprising is often a fault (Twyman's law): check the tracking, the assignment and bot "
        "traffic. If they are sound, the prior may be too narrow for this change.",
    ),
    "two_modes": Row(
        "the posterior has two peaks, so its mean misleads",
        "The lift of {arms} has two peaks: either it is small, as the prior says, or it is near "
        "what was observed. The mean lies between them and misleads, so read the whole interval. "
        "More data will settle it.",
    ),
    "segment_split_mismatch": Row(
        "an arm's share of a segment is off the split",
        "The split is off in {column} = {segments}. Users may have been lost from one arm there, "
        "which would bias that segment's lift and the overall one: check its assignment and "
        "logging.",
    ),
    "too_little_data": Row(
        "a metric of a scorecard cannot be analyzed yet",
        "{problem} No lift is shown.",
        "withholds",
        "there is too little data",
    ),
    "guardrail_on_prior": Row(
        "a guardrail would hold only because of its prior",
        "The guardrail {metric} would hold on its prior alone, but the data do not show that yet.",
    ),
    "guardrail_on_data": Row(
        "the data alone settle a guardrail",
        "The data alone settle this guardrail: {figures}.",
    ),
    "divergences": Row(
        "the sampler of your own model diverged",
        "The sampler diverged {count}, so the draws may miss part of the posterior. Raise "
        "target_accept, or reparameterise the model.",
        "withholds",
        "the sampler diverged",
    ),
    "not_converged": Row(
        "R-hat is above 1.01 for the lift, or above 1.05 for another variable",
        "The chains disagree about {variable}: its R-hat is {r_hat:.3f}, and at most {limit} is "
        "accepted. Tune and sample for longer, or reparameterise the model.",
        "withholds",
        "the chains have not converged",
    ),
    "few_effective_draws": Row(
        "the lift has an effective sample size under 400",
        "The lift has an effective sample size of {ess:,.0f}, and {limit} are needed. Take more "
        "draws.",
        "withholds",
        "there are too few effective draws",
    ),
    "monte_carlo_error": Row(
        "the verdict is within Monte Carlo error of changing",
        "The verdict is within Monte Carlo error of changing: {share} of resamples of the draws "
        "give another one. Take more draws.",
        "withholds",
        "another run of the sampler could change it",
    ),
}
