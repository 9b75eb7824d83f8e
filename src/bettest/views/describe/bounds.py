"""Why a bound is stricter than the rule, and what a goal with a margin has shown."""

from bettest.decision.case import Case
from bettest.decision.thresholds import Thresholds
from bettest.tasks.analyze.analysis import Analysis
from bettest.values import words
from bettest.views.document import Fact


def bound_facts(case: Case) -> list[Fact]:
    """The bounds of one metric that are stricter than its rule, each with its reason."""
    rule, luck, facts = case.criterion.rule, case.multiplicity, []
    if case.rule != rule and not case.holds_by_default:
        label = "Bound to hold" if case.is_guardrail else "Bound to win"
        why = f"stricter than the rule, as luck has {luck.ways_to_win} to try"
        facts.append(Fact(label, case.rule.demand, why))
    if case.rule_to_lose != rule:
        label = "Bound to breach" if case.is_guardrail else "Bound to lose"
        why = f"stricter than the rule, as luck has {luck.ways_to_breach} to try"
        facts.append(Fact(label, case.rule_to_lose.demand, why))
    return facts


def harm_beyond(result: Analysis, margin: float | None, metric: str) -> str:
    """As in "a fall of over 3% in conversion"."""
    size = f" of over {words.stated(margin)}" if margin else ""
    return f"a {'rise' if result.lower_is_better else 'fall'}{size} in {metric}"


def margin_headline(result: Analysis, subject: str, keep: str) -> str:
    """The verdict on a goal that need only stay within its margin."""
    harm = harm_beyond(result, result.decision.criterion.accepted_harm, result.measured)
    if result.verdict == "ship":
        return f"Ship {words.quoted(result.candidate)}: the data rule out {harm}."
    if result.verdict == "keep_control":
        return f"{keep}: {subject} causes {harm}."
    return f"Undecided: the data do not yet rule out that {subject} causes {harm}."


def margin_facts(result: Analysis, thresholds: Thresholds) -> list[Fact]:
    """The chance that the rule looks at, if the metric has a margin."""
    criterion = result.decision.criterion
    if not criterion.accepted_harm:
        return []
    chance = thresholds.chance(float(criterion.lead(result.lift).prob_above(0.0)))
    margin = words.stated(criterion.accepted_harm)
    return [Fact("Chance to be within the margin", chance, f"harm of up to {margin} is accepted")]
