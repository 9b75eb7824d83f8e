"""The first screen of an analysis: one sentence and its figures."""

import math
from collections.abc import Mapping
from typing import Any

from bettest.decision.verdicts import central_lift
from bettest.evidence.experiment import Experiment
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.distribution import INTERVAL_KINDS, Distribution
from bettest.values.findings import TABLE
from bettest.values.rules import ChanceRule, IntervalRule, RopeRule
from bettest.views.document import Fact, Facts, Tone

TONES: dict[str, Tone] = {
    "ship": "good",
    "keep_control": "bad",
    "undecided": "neutral",
    "continue": "neutral",
    "withheld": "warning",
}
# The chances at which an arm is called the best, and at which an effect is called probable.
_SURELY_BEST, _PROBABLE = 0.9, 0.75


def headline(result: Analysis) -> str:
    """The verdict in one sentence, which names the metric."""
    name, several = words.quoted(result.candidate), len(result.lifts) > 1
    if result.withheld_by:
        reason = TABLE[result.withheld_by].reason
        return f"Verdict withheld: {reason}, so do not act on the figures for {result.metric} yet."
    change = effect(result.lift, result.metric)
    if result.verdict == "ship":
        return f"Ship {name}: it {change}.{_standing_among_arms(result) if several else ''}"
    if result.verdict == "keep_control":
        subject = f"even the leading treatment, {name}," if several else name
        return f"{keep_the_control(result.decision.names[0])}: {subject} {change}."
    subject = f"the leading treatment, {name}," if several else name
    return f"Undecided: {_why_undecided(result, subject)}."


def keep_the_control(name: str) -> str:
    """The verdict, with the control's name if that says anything."""
    return "Keep the control" + ("" if name.casefold() == "control" else f", {words.quoted(name)}")


def _standing_among_arms(result: Analysis) -> str:
    chance = result.arms[result.decision.candidate + 1]["prob_best"]
    arms = f"{len(result.arms)} arms"
    if chance >= _SURELY_BEST:
        return f" It is very likely the best of the {arms} ({words.chance(chance)})."
    return (
        f" Another may be better, though: this one has a {words.chance(chance)} chance to be best."
    )


def _why_undecided(result: Analysis, subject: str) -> str:
    rule, metric = result.rule, result.metric
    if nobody_converted(result):
        return f"no arm has any {metric} yet, so check the tracking or wait for data"
    if isinstance(rule, RopeRule):
        reach = max(map(abs, result.lift.interval(0.95, "hdi")))
        if reach < rule.half_width:
            region = words.stated(rule.half_width)
            return f"{subject} moves {metric} by under {region}, too small to matter"
    why = "which is not enough for the rule to pick either"
    if isinstance(rule, ChanceRule):
        why = f"and the rule needs {words.stated(rule.level)} to ship it"
        if result.prob_beats_control < 0.5:
            why = f"and the rule drops it only below {words.stated(1 - rule.level)}"
    chance = words.chance(result.prob_beats_control)
    return f"the chance that {subject} beats the control on {metric} is {chance}, {why}"


def nobody_converted(result: Analysis) -> bool:
    """Whether the data are conversions, and hold none."""
    return all(arm["conversions"] == 0 for arm in result.arms)


def effect(lift: Distribution, metric: str) -> str:
    """What a treatment does to a metric, as the predicate of a sentence."""
    _, size = central_lift(lift)
    lower, upper = lift.interval()
    if abs(size) < min(upper - lower, 1) / 1000:
        return f"is expected to leave {metric} about the same"
    verb = "raise" if size > 0 else "lower"
    likely = (lift.prob_above(0.0) if size > 0 else lift.cdf(0.0)) >= _PROBABLE
    how = f"probably {verb}s" if likely else f"is expected to {verb}"
    return f"{how} {metric} by about {words.percent(abs(size))}"


def interval_label(result: Analysis) -> str:
    """The name of the interval that is shown."""
    return f"{words.stated(result.summaries.ci_prob)} {INTERVAL_KINDS[result.summaries.ci_kind]}"


def key_figures(result: Analysis) -> Facts:
    """The candidate's figures, the posterior lift first."""
    arm = result.arms[result.decision.candidate + 1]
    lower, upper = arm["ci_lower"], arm["ci_upper"]
    kind, lift = central_lift(result.lift)
    facts = [
        Fact(
            "Posterior lift" if kind == "mean" else "Posterior lift (median)",
            words.lift(lift, upper - lower),
            f"{interval_label(result)} {words.lift_range(lower, upper)}",
        ),
        Fact(
            "Chance to beat the control",
            words.chance(result.prob_beats_control),
            "by being lower" if result.lower_is_better else "",
        ),
        Fact(
            "Expected loss",
            words.loss(result.expected_loss),
            "the average harm from shipping, against keeping the control",
        ),
    ]
    if math.isfinite(result.observed_lift):
        observed = words.lift(result.observed_lift, upper - lower)
        adjusted = "adjusted, but " * is_adjusted(result)
        facts.append(Fact("Observed lift", observed, f"{adjusted}before allowing for noise"))
    elif result.arms[0]["conversions"] == 0:
        facts.append(Fact("Observed lift", "none", "the control has no conversions"))
    if "variance_removed" in arm:
        facts.append(variance_removed(arm))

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


def is_adjusted(result: Analysis) -> bool:
    """Whether the lift is another than the one that the arms' totals give."""
    return isinstance(result.data, Experiment) and result.data.likelihood.is_adjusted


def variance_removed(arm: Mapping[str, Any]) -> Fact:
    """What the covariates did for one treatment's comparison."""
    share, traffic = arm["variance_removed"], arm["traffic_multiple"]
    label = "Variance removed by covariates"
    if not share:
        return Fact(label, "none", "there are too few users or conversions to fit them")
    if not share > 0.005:
        return Fact(label, "none", "they do not predict the metric")
    worth = f"{traffic - 1:.0%} more" if traffic < 2 else f"{traffic:,.1f} times the"
    return Fact(label, f"{share:.0%}", f"worth {worth} traffic")
