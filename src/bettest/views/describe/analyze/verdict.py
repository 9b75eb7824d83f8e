"""The first screen of an analysis: one sentence and its figures."""

from bettest.evidence.experiment import arm_names
from bettest.tasks.analyze.decision import central_lift
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.distribution import INTERVAL_KINDS
from bettest.values.rules import ChanceRule, IntervalRule, RopeRule
from bettest.views.document import Fact, Facts, Tone

TONES: dict[str, Tone] = {
    "ship": "good",
    "keep_control": "bad",
    "undecided": "neutral",
    "withheld": "warning",
}
_WHY_WITHHELD = {
    "sample_ratio_mismatch": "visitors were not split between the arms as expected",
    "baseline_conflict": "the prior is wrong about the baseline, and that changes the answer",
}


def headline(result: Analysis) -> str:
    name, treatments = words.quoted(result.candidate), len(result.lifts)
    if reason := result.review.withheld_by:
        return f"Verdict withheld: {_WHY_WITHHELD[reason]}, so do not act on these figures yet."
    if result.verdict == "ship":
        best = f", the best of {treatments} treatments" if treatments > 1 else ""
        return f"Ship {name}{best}: it {_effect(result)}."
    if result.verdict == "keep_control":
        control = arm_names(result.data)[0]
        which = "" if control.casefold() == "control" else f", {words.quoted(control)}"
        subject = f"even the best treatment, {name}," if treatments > 1 else name
        return f"Keep the control{which}: {subject} {_effect(result)}."
    if nobody_converted(result):
        return "Undecided: nobody has converted in any arm, so check the tracking or wait for data."
    if result.decision.alone is not None:
        return f"Undecided: {name} leads, but whether it wins depends on the other arms."
    subject = f"the leading treatment, {name}," if treatments > 1 else name
    rule, why = result.rule, "which is not enough for the rule to pick either"
    if (
        isinstance(rule, RopeRule)
        and max(map(abs, result.lift.interval(0.95, "hdi"))) < rule.half_width
    ):
        region = words.stated(rule.half_width)
        return f"Undecided: the lift of {subject} is within ±{region}, too small to matter."
    if isinstance(rule, ChanceRule):
        why = f"and the rule needs {words.stated(rule.level)} to ship it"
        if result.prob_beats_control < 0.5:
            why = f"and the rule drops it only below {words.stated(1 - rule.level)}"
    chance = words.chance(result.prob_beats_control)
    return f"Undecided: the chance that {subject} beats the control is {chance}, {why}."


def nobody_converted(result: Analysis) -> bool:
    return all(arm["conversions"] == 0 for arm in result.arms)


def _effect(result: Analysis) -> str:
    _, lift = central_lift(result.lift)
    lower, upper = result.lift.interval()
    if abs(lift) < min(upper - lower, 1) / 1000:
        return f"is expected to leave {result.metric} about the same"
    verb = "raise" if lift > 0 else "lower"
    likely = (result.lift.prob_above(0.0) if lift > 0 else result.lift.cdf(0.0)) >= 0.75
    how = f"probably {verb}s" if likely else f"is expected to {verb}"
    return f"{how} {result.metric} by about {words.percent(abs(lift))}"


def interval_label(result: Analysis) -> str:
    return f"{words.stated(result.summaries.ci_prob)} {INTERVAL_KINDS[result.summaries.ci_kind]}"


def key_figures(result: Analysis) -> Facts:
    arm = result.arms[result.decision.candidate + 1]
    lower, upper = arm["ci_lower"], arm["ci_upper"]
    kind, lift = central_lift(result.lift)
    observed = words.lift(result.observed_lift, upper - lower)
    seen = "before allowing for noise"
    if not observed.endswith("%"):
        observed, seen = "none", "the control has no conversions"
    interval = f"{interval_label(result)} {words.lift_range(lower, upper)}"
    facts = [
        Fact("Observed lift", observed, seen),
        Fact(
            "Posterior lift" if kind == "mean" else "Posterior lift (median)",
            words.lift(lift, upper - lower),
            interval,
        ),
        Fact(
            "Chance to beat the control",
            words.chance(result.prob_beats_control),
            "by being lower" if result.lower_is_better else "",
        ),
        Fact("Expected loss", words.loss(result.expected_loss), "the average harm from shipping"),
    ]
    ci_prob, ci_kind, worthwhile, rope = result.summaries
    if isinstance(result.rule, IntervalRule) and (ci_prob, ci_kind) != (result.rule.mass, "eti"):
        ends = words.lift_range(*result.lift.interval(result.rule.mass))
        facts.append(
            Fact("The rule's interval", ends, f"{words.stated(result.rule.mass)}, equal tails")
        )
    if worthwhile is not None:
        label = f"Chance to gain over {words.stated(worthwhile)}"
        facts.append(Fact(label, words.chance(arm["prob_worthwhile"])))
    if rope is not None:
        region = " to ".join(words.stated(bound, signed=True) for bound in rope)
        facts.append(Fact("Chance of no real change", words.chance(arm["prob_in_rope"]), region))
    return Facts(facts)
