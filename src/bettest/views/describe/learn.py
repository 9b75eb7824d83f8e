"""Learnt priors, backtests and total impacts, in words."""

import math

from bettest import plots
from bettest.tasks.learn.backtesting import Backtest, Score, Shipping
from bettest.tasks.learn.impact import Estimate, ShippedTest, TotalImpact
from bettest.tasks.learn.learning import FOLDS, LearntPrior
from bettest.values import words
from bettest.values.errors import option
from bettest.values.priors import DEFAULT_PRIOR
from bettest.views.describe import description
from bettest.views.describe.check import prior_blocks
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Code,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Table,
    Tone,
    listing,
)

_PARAMETERS = {"mu": "Centre (mu)", "sigma": "Scale (sigma)", "nu": "Tails (nu)"}
_TO_USE_IT = "Next: save it with --output, and give it to plan and analyze with --prior."
_FAMILIES = {"student_t": "Student-t", "normal": "Normal"}


@description.register
def _learnt(learnt: LearntPrior) -> Document:
    typical, rare = (words.percent(bet.lift) for bet in learnt.bets[:2])
    headline = (
        f"Going by {words.counted(learnt.experiments, 'experiment')}, half of true lifts are "
        f"within ±{typical}, and 1 in 20 is beyond ±{rare}."
    )
    lead = [*(Notice(finding.message) for finding in learnt.findings), *_fit(learnt)]
    doubtful = any(finding.code in ("few_experiments", "no_spread") for finding in learnt.findings)
    tone: Tone = "warning" if doubtful else "neutral"
    return Document("Learnt prior", headline, lead, _sections(learnt), tone)


def _fit(learnt: LearntPrior) -> list[Block]:
    lift = learnt.prior.lift
    family = _FAMILIES[lift.family]
    reason = ""
    if learnt.held_out:
        rival = min(learnt.held_out, key=learnt.held_out.__getitem__)
        gap = -learnt.held_out[rival]
        how = "a near tie with" if gap < 2 else "better than"
        reason = (
            f"{how} {_FAMILIES[rival]} on held-out experiments, by {gap:,.1f} in log likelihood"
        )
    facts = [Fact("Family", family, reason)]
    for name, label in _PARAMETERS.items():
        if name in vars(lift):
            facts.append(Fact(label, *_parameter(name, vars(lift)[name], learnt)))
    rate = learnt.prior.control_rate
    if rate.informative:
        lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
        facts.append(Fact("Control rate", str(rate), f"95% of controls from {lower} to {upper}"))
    facts.append(Fact("Learnt from", words.counted(learnt.comparisons, "comparison")))
    return [
        Facts(facts),
        Chart(
            "Observed lifts beside what the prior predicts",
            lambda ax: plots.prior_fit(learnt, ax=ax),
        ),
        Chart("Observed against shrunk lifts", lambda ax: plots.shrinkage(learnt, ax=ax)),
    ]


def _parameter(name: str, value: float, learnt: LearntPrior) -> tuple[str, str]:
    if name not in learnt.intervals:
        return (f"{value:g}" if name == "nu" else words.stated(value)), "fixed"
    lower, upper = learnt.intervals[name]
    if name == "nu":
        shown = [f"{number:.1f}" for number in (value, lower, upper)]
    else:
        shown = [
            words.percent(number, signed=name == "mu", resolution=upper - lower)
            for number in (value, lower, upper)
        ]
    return shown[0], f"95% interval {shown[1]} to {shown[2]}"


def _sections(learnt: LearntPrior) -> list[Section]:
    bet_test = learnt.bet_test
    bets = prior_blocks(learnt.bets, bet_test)
    if not bet_test.passed:
        bets.append("That belief is only a common one: these experiments speak against it.")
    return [
        Section("The prior as bets", bets),
        Section("The prior file", [Code(learnt.prior.to_toml().rstrip()), _TO_USE_IT]),
        *_reading(learnt.notes),
    ]


def _reading(notes: tuple[str, ...]) -> list[Section]:
    return [Section("How the data were read", [Bullets(notes)])] if notes else []


@description.register
def _backtest(backtest: Backtest) -> Document:
    scores = list(backtest.scores.values())
    method = (
        f"{words.counted(backtest.comparisons, 'comparison')} of "
        f"{words.counted(backtest.experiments, 'experiment')}, each split at random into halves "
        f"{'once' if backtest.splits == 1 else f'{backtest.splits} times'}. A prior sees each half "
        f"in turn and is scored on the other. The learnt one is refitted in {FOLDS} folds, "
        "never on the experiment that it is scored on."
    )
    lead: list[Block] = [
        *(Notice(finding.message) for finding in backtest.findings),
        method,
        Table(["Prior", "Squared error", "Coverage", "Log score"], [*map(_accuracy, scores)]),
        "Squared error is that of the lift (of its log, for conversions), as a share of the "
        "observed lift's, with its standard error. Coverage is of the 95% predictive interval. The "
        "log score is the gain over the flat prior in predicting one comparison: higher is better.",
        Chart(
            "The error of the lift under each prior",
            lambda ax: plots.backtest_errors(backtest, ax=ax),
        ),
    ]
    gain = "fall" if backtest.lower_is_better else "lift"
    curse: list[Block] = [
        f"Shipping at most one arm an experiment, when {backtest.rules[0].condition}: the mean "
        f"{gain} that the winners claimed, and what they delivered in the other half.",
        Table(["Prior", "Shipped", "Claimed", "Delivered"], [*map(_winners, scores)]),
        Chart("Claimed against delivered lifts", lambda ax: plots.winners_curse(backtest, ax=ax)),
    ]
    impact: list[Block] = [
        f"The sum of the {gain}s delivered, with the number of experiments shipped in brackets.",
        Table(
            ["Prior", *map(str, backtest.rules)],
            [[score.name, *map(_impact, score.rules)] for score in scores],
        ),
    ]
    sections = [
        Section("The winner's curse", curse),
        Section("Total impact by rule", impact),
        Section("The prior learnt from every experiment", _fit(backtest.learnt)),
        *_sections(backtest.learnt),
    ]
    learnt, default = (_error(backtest.scores[name]) for name in ("learnt", "default"))
    headline = (
        f"On held-out experiments, the learnt prior has {learnt} of the squared error of the "
        f"observed lift, and the default prior has {default}."
    )
    return Document("Backtest", headline, lead, sections)


def _error(score: Score) -> str:
    return f"{score.error_ratio:.0%} ± {score.error_ratio_se:.0%}"


def _accuracy(score: Score) -> list[str]:
    return [score.name, _error(score), f"{score.coverage:.1%}", f"{score.log_score:+.3f}"]


def _winners(score: Score) -> list[str]:
    shipping = score.rules[0]
    if not shipping.shipped:
        return [score.name, "0", "", ""]
    size = abs(shipping.claimed) or None
    gains = (words.lift(gain, size) for gain in (shipping.claimed, shipping.delivered))
    return [score.name, _shipped(shipping), *gains]


def _impact(shipping: Shipping) -> str:
    return f"{words.lift(shipping.total_impact)} ({_shipped(shipping)})"


def _shipped(shipping: Shipping) -> str:
    return f"{shipping.shipped:.2g}" if shipping.shipped < 10 else f"{shipping.shipped:,.0f}"


@description.register
def _total_impact(impact: TotalImpact) -> Document:
    lead: list[Block] = [Notice(finding.message) for finding in impact.findings]
    sections = [Section("How it was worked out", _method(impact)), *_reading(impact.notes)]
    if not impact.tests:
        headline = f"Of {words.counted(impact.experiments, 'experiment')}, nothing shipped."
        return Document("Total impact", headline, lead, sections)

    metric = impact.metric.phrase if impact.metric else "the metric"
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
        prior = impact.criterion.prior
        named = "the default prior" if prior == DEFAULT_PRIOR else f"your prior ({prior})"
        source = (
            f"A test counts as shipped when {impact.criterion.rule.condition}, under {named}. If a "
            f"column says what really shipped, name it with {option('shipped')}."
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


def _range(estimate: Estimate, signed: bool = False) -> str:
    width = estimate.upper - estimate.lower
    mean, lower, upper = (words.percent(x, signed=signed, resolution=width) for x in estimate)
    return f"{mean} ({lower} to {upper})"
