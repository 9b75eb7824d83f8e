"""What should make a reader doubt a verdict, in words that say what to do."""

from typing import NamedTuple

from bettest.decision import checks
from bettest.evidence.experiment import Experiment, arm_names, pairs_of
from bettest.evidence.pairs import CountPairs, Pairs, observed_lift
from bettest.tasks.analyze.comparison import has_two_modes, with_flat_control
from bettest.tasks.analyze.course import Course
from bettest.tasks.analyze.decision import Decision, central_lift
from bettest.values import words
from bettest.values.distribution import gain_of
from bettest.values.errors import option
from bettest.values.findings import Finding
from bettest.values.split import Split

VERDICT_WORDS = {
    "ship": "ship",
    "keep_control": "keep the control",
    "undecided": "undecided",
    "withheld": "withheld",
}


class Review(NamedTuple):
    findings: tuple[Finding, ...]
    withheld_by: str | None  # the code of the finding
    flat_control: Decision | None  # the decision under a flat control prior, after a conflict


def review(decision: Decision, split: Split | None, course: Course | None) -> Review:
    posterior = decision.posterior
    prior, data = posterior.prior, posterior.data
    pairs = pairs_of(data)
    findings, withheld_by, flat_control = [], None, None
    if isinstance(data, Experiment) and split and (mismatch := _mismatch(data, split)):
        findings.append(mismatch)
        withheld_by = mismatch.code
    if course and course.split_failed_on is not None:
        findings.append(_split_changed(words.day(course.split_failed_on), bool(withheld_by)))
    if isinstance(pairs[0], CountPairs) and checks.baseline_conflicts(prior, pairs[0]):
        flat_control = decision.under(with_flat_control(prior))
        findings.append(_baseline_conflict(pairs[0], decision, flat_control))
        if flat_control.outcome != decision.outcome:
            withheld_by = withheld_by or "baseline_conflict"
    if decision.alone is not None:
        findings.append(_arms_disagree(decision))

    names = arm_names(data)[1:]
    named_pairs, lifts = zip(names, pairs, strict=True), zip(names, posterior.lifts, strict=True)
    if surprising := {name: p for name, p in named_pairs if checks.lift_conflicts(prior, p)}:
        findings.append(_lift_conflict(surprising))
    if torn := [name for name, lift in lifts if has_two_modes(prior, lift)]:
        findings.append(_two_modes(torn))
    if isinstance(data, Experiment):
        findings += data.findings
    return Review(tuple(findings), withheld_by, flat_control)


def _mismatch(data: Experiment, split: Split) -> Finding | None:
    visitors = [arm.visitors for arm in data.arms.values()]
    p_value = checks.split_p_value(visitors, split)
    if p_value >= checks.MISMATCH_BELOW:
        return None
    shares = [count / sum(visitors) for count in visitors]
    worst = max(range(len(split)), key=lambda arm: (shares[arm] - split[arm]) ** 2 / split[arm])
    worst = 0 if len(split) == 2 else worst
    gap = abs(shares[worst] - split[worst])
    seen, planned = (words.percent(s[worst], resolution=gap) for s in (shares, split))
    evidence = f"p = {p_value:.5f}" if p_value > 1e-5 else "p < 0.00001"
    return Finding(
        "sample_ratio_mismatch",
        f"The arm {words.quoted(list(data)[worst])} got {seen} of the visitors, not the expected "
        f"{planned}, which chance does not explain ({evidence}). A fault in assignment or logging "
        "may bias every figure. If the split was planned, state it with "
        f"{option('split')}, as 90/10 with the control first; --split any skips this check.",
    )


def _split_changed(day: str, in_total: bool) -> Finding:
    message = f"The split went wrong on {day}: look at what changed then."
    if not in_total:
        message += " The totals hide it, but arms that ran on different days are not comparable."
    return Finding("split_changed", message)


def _baseline_conflict(pair: CountPairs, decision: Decision, flat: Decision) -> Finding:
    rate = decision.posterior.prior.control_rate
    observed = pair.control_conversions / pair.control_visitors
    lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
    changed = flat.outcome != decision.outcome
    return Finding(
        "baseline_conflict",
        f"The control converted at {words.percent(observed)}, but its prior, {rate}, expects "
        f"{lower} to {upper}, and a wrong baseline distorts the lift. With a flat control prior "
        f"the lift of {words.quoted(flat.name)} is {words.lift(central_lift(flat.lift)[1])} "
        f"({words.lift_range(*flat.lift.interval())}), its chance to beat the control "
        f"{words.chance(flat.gain.prob_above())}, and the verdict "
        + (
            f"{words.quoted(VERDICT_WORDS[flat.verdict])} instead. Mend the control prior."
            if changed
            else "the same."
        ),
    )


def _arms_disagree(decision: Decision) -> Finding:
    assert decision.alone is not None
    alone = gain_of(decision.alone, decision.posterior.lower_is_better)
    return Finding(
        "arms_disagree",
        f"{words.quoted(decision.name)} beats the control with a chance of "
        f"{words.chance(decision.gain.prob_above())} when all arms inform the baseline, and of "
        f"{words.chance(alone.prob_above())} on its own two arms. Only one of these meets the "
        "rule, as happens when variants share a change. Test it against the control alone.",
    )


def _lift_conflict(surprising: dict[str, Pairs]) -> Finding:
    seen = ", ".join(
        f"{words.quoted(name)} ({words.lift(observed_lift(pair))})"
        for name, pair in surprising.items()
    )
    return Finding(
        "lift_conflict",
        f"The observed lift of {seen} is in the outer 1% of what the prior predicts. A figure "
        "this surprising is often a fault (Twyman's law): check the tracking, the assignment "
        "and bot traffic. If they are sound, the prior may be too narrow for this change.",
    )


def _two_modes(names: list[str]) -> Finding:
    return Finding(
        "two_modes",
        f"The lift of {', '.join(map(words.quoted, names))} has two peaks: either it is small, "
        "as the prior says, or it is near what was observed. The mean lies between them and "
        "misleads, so read the whole interval. More data will settle it.",
    )
