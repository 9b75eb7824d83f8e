"""The total impact of what shipped, in words."""

import math

from bettest import plots
from bettest.tasks.learn.impact_result import Estimate, ShippedTest, TotalImpact
from bettest.values import words
from bettest.values.errors import option
from bettest.values.priors import DEFAULT_PRIOR, Prior
from bettest.views.describe import description
from bettest.views.describe.listing import listing
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Tone,
)


@description.register
def _impact(impact: TotalImpact) -> Document:
    lead: list[Block] = [Notice(finding.message) for finding in impact.findings]
    sections = [Section("How it was worked out", _method(impact))]
    if impact.notes:
        sections.append(Section("How the data were read", [Bullets(impact.notes)]))
    if not impact.tests:
        headline = f"Of {words.counted(impact.experiments, 'experiment')}, nothing shipped."
        return Document("Total impact", headline, lead, sections)

    metric = impact.metric.label if impact.metric else "the metric"
    shipped = "that the verdicts ship" if impact.criterion else "that shipped"
    headline = (
        f"The {len(impact.tests):,} of {words.counted(impact.experiments, 'test')} {shipped} "
        f"likely moved {metric} by {_likely(impact)} "
        f"({words.lift_range(impact.total_lower, impact.total_upper)}), against the "
        f"{words.lift(impact.observed_total)} observed."
    )
    # In inches: a line for each test, up to the most that the plot draws.
    height = min(2.2 + 0.24 * len(impact.tests), 7.0)
    alt = "Claimed against likely lift, by test"
    chart = Chart(alt, lambda ax: plots.claimed_impact(impact, ax=ax), height)
    lead += [Facts(_facts(impact)), chart]
    tests = sorted(
        impact.tests, key=lambda test: test.lift_mean, reverse=not impact.lower_is_better
    )
    header = ["Test", "Claimed", "Likely", "95% interval"]
    table = listing(header, [_row(test) for test in tests], len(tests), "--json gives them all.")
    sections.insert(0, Section("What shipped, the best first", table))
    return Document("Total impact", headline, lead, sections, _tone(impact))


def _likely(impact: TotalImpact) -> str:
    return words.lift(impact.total_mean, impact.total_upper - impact.total_lower)


def _tone(impact: TotalImpact) -> Tone:
    if impact.findings:
        return "warning"
    if impact.total_lower <= 0 <= impact.total_upper:
        return "neutral"
    return "good" if impact.prob_gain > 0.5 else "bad"


def _facts(impact: TotalImpact) -> list[Fact]:
    interval = words.lift_range(impact.total_lower, impact.total_upper)
    facts = [
        Fact("Likely total", _likely(impact), f"95% interval {interval}"),
        Fact("Claimed total", words.lift(impact.observed_total), "the observed lifts, compounded"),
    ]
    if impact.money and impact.value:
        mean, lower, upper = map(_money, impact.money)
        detail = f"{lower} to {upper}, on a value of {_money(impact.value)}"
        facts.append(Fact("Saving" if impact.lower_is_better else "Worth", mean, detail))
    better = "lower is better" if impact.lower_is_better else ""
    return [*facts, Fact("Chance of a gain", words.chance(impact.prob_gain), better)]


def _money(amount: float) -> str:
    """To three digits, since the rest are noise."""
    amount = float(f"{amount:.3g}")
    for size, letter in ((1e9, "B"), (1e6, "M")):
        if size <= abs(amount) < math.inf:
            return f"{amount / size:,g}{letter}"
    return words.amount(amount)


def _row(test: ShippedTest) -> list[str]:
    width = test.lift_upper - test.lift_lower
    lifts = (words.lift(lift, width) for lift in (test.observed_lift, test.lift_mean))
    return [test.name, *lifts, words.lift_range(test.lift_lower, test.lift_upper)]


def _method(impact: TotalImpact) -> list[Block]:
    if impact.criterion is None:
        source = f"The column {impact.shipped_column!r} says what shipped."
    else:
        source = (
            f"A test counts as shipped when {impact.criterion.rule.condition}, under "
            f"{_named(impact.criterion.prior)}. If a column says what really shipped, name it "
            f"with {option('shipped')}."
        )
    shrinkage = (
        "Winners are partly the tests that got lucky, so each lift is shrunk towards those of all "
        f"{words.counted(impact.experiments, 'experiment')}. Their true lifts have a centre of "
        f"{_range(impact.centre, signed=True)} and a scale of {_range(impact.scale)}, and the "
        "intervals allow for that doubt."
    )
    assumptions = (
        "The total assumes that each change reaches all users, lasts, and neither helps nor "
        "hinders the others."
    )
    return [Bullets([source, shrinkage, assumptions])]


def _named(prior: Prior) -> str:
    return "the default prior" if prior == DEFAULT_PRIOR else f"your prior ({prior})"


def _range(estimate: Estimate, signed: bool = False) -> str:
    width = estimate.upper - estimate.lower
    mean, lower, upper = (words.percent(x, signed=signed, resolution=width) for x in estimate)
    return f"{mean} ({lower} to {upper})"
