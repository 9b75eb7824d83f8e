"""Prior checks, comparisons of priors and elicited priors, in words."""

from collections.abc import Sequence
from dataclasses import replace

from bettest import plots
from bettest.decision.bets import Bet, BetTest
from bettest.tasks.check.comparison import PriorComparison
from bettest.tasks.check.elicitation import Elicitation
from bettest.tasks.check.predictive import Predictive
from bettest.tasks.check.prior_check import THRESHOLDS, PriorCheck
from bettest.values import words
from bettest.values.distribution import Distribution
from bettest.views.describe import description
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Table,
)

_RANGE_HEADER = ["", "Median", "95% between"]


def bet_blocks(check: PriorCheck) -> list[Block]:
    """A checked prior as bets, and whether it passes the Bet Test."""
    return prior_blocks(check.bets, check.bet_test)


def prior_blocks(bets: Sequence[Bet], test: BetTest) -> list[Block]:
    """Any prior as bets, and whether it passes the Bet Test."""
    return [
        "To hold this prior is to accept these bets:",
        Bullets([bet.statement for bet in bets]),
        f"It {'passes' if test.passed else 'fails'} the Bet Test. {test.reason}",
    ]


def _passes(check: PriorCheck) -> str:
    return "passes" if check.passed else "fails"


def _high_baseline(check: PriorCheck) -> list[Block]:
    rate = check.prior.control_rate
    baseline = check.baseline or (rate.mean() if rate.informative else 0)
    if baseline <= 0.7:
        return []
    within = check.belief.within
    moved = within * baseline / (1 - baseline)
    return [
        Notice(
            f"At a baseline of {baseline:.0%}, a lift of {words.stated(within)} changes the number "
            f"who do not convert by {moved:,.0%}, so a prior on this lift says little. Count the "
            "rarer outcome, such as churn, and set lower-is-better."
        )
    ]


def _setting(check: PriorCheck) -> list[Fact]:
    facts = [Fact("Method", "PyMC forward samples")] if check.method == "pymc" else []
    if check.baseline is not None:
        facts.append(Fact("Known baseline", words.stated(check.baseline)))
    return facts


@description.register
def _check(check: PriorCheck) -> Document:
    advice = "If you would refuse one, change the prior: elicit one from your beliefs."
    lead: list[Block] = [
        check.bet_test.reason,
        *_high_baseline(check),
        Facts([Fact("Prior", str(check.prior)), *_setting(check)]),
    ]
    sections = [
        Section("The prior as bets", [Bullets([bet.statement for bet in check.bets]), advice]),
        Section("How large it says lifts are", _lift_blocks(check)),
        Section("What it expects", _rate_blocks(check)),
    ]
    if check.predictive is not None:
        sections.append(_predictive(check.predictive))
    beyond = words.chance(1 - check.bet_test.probability)
    headline = (
        f"This prior {_passes(check)} the Bet Test: it says that {beyond} of tests move "
        f"{check.metric} by {words.stated(check.belief.within)} or more."
    )
    return Document("Prior check", headline, lead, sections, "good" if check.passed else "bad")


def _lift_blocks(check: PriorCheck) -> list[Block]:
    header = ["Lift beyond", "Share of tests"]
    rows = [[f"±{words.stated(size)}", words.chance(check.share(size))] for size in THRESHOLDS]
    if check.method == "pymc":
        header += ["Monte Carlo error", "Exact"]
        for row, size in zip(rows, THRESHOLDS, strict=True):
            row += [f"±{check.share_error(size):.2%}", words.chance(check.exact.share(size))]
    return [
        Chart("The prior density of the lift, with quantiles", lambda ax: plots.lift(check, ax=ax)),
        Chart("The share of tests beyond each size of lift", lambda ax: plots.shares(check, ax=ax)),
        Table(header, rows),
    ]


def _rate_blocks(check: PriorCheck) -> list[Block]:
    rows = [_range_row(f"{name.capitalize()} rate", rate) for name, rate in check.rates.items()]
    blocks: list[Block] = [
        Table(_RANGE_HEADER, [*rows, _range_row("Lift", check.lift, signed=True)]),
        Chart("The prior density of each arm's rate", lambda ax: plots.rates(check, ax=ax)),
    ]
    if check.baseline is None:
        alt = "The joint prior density of the two rates"
        blocks.append(Chart(alt, lambda ax: plots.joint(check, ax=ax), 4.6))
    return blocks


def _range_row(name: str, distribution: Distribution, signed: bool = False) -> list[str]:
    ends = distribution.quantile([0.025, 0.5, 0.975])
    width = min(ends[2] - ends[0], abs(ends).max()) or None
    lower, median, upper = (words.percent(end, signed=signed, resolution=width) for end in ends)
    return [name, median, f"{lower} and {upper}"]


def _predictive(expected: Predictive) -> Section:
    rows = []
    for name, counts in zip(("Control", "Treatment"), expected[1:3], strict=True):
        lower, median, upper = counts.quantile([0.025, 0.5, 0.975])
        rows.append([f"{name} conversions", f"{median:,.0f}", f"{lower:,.0f} and {upper:,.0f}"])
    rows.append(_range_row("Observed lift", expected.observed_lift, signed=True))
    note = (
        f"From {len(expected.control_conversions.values):,} simulated tests. Noise makes observed "
        "lifts larger than true ones."
    )
    if expected.undefined_share:
        share = words.chance(expected.undefined_share)
        note += f" In {share} of them the control has no conversions, and so no observed lift."
    title = f"What a test of {expected.visitors:,} visitors would show"
    return Section(title, [Table(_RANGE_HEADER, rows), note])


@description.register
def _comparison(comparison: PriorComparison) -> Document:
    first = next(iter(comparison.checks.values()))
    rows = [
        [
            row["name"],
            "pass" if row["passed"] else "fail",
            words.chance(row["share_within_belief"]),
            f"±{words.percent(row['typical_lift'])}",
            words.chance(row["share_beyond_50"]),
        ]
        for row in comparison.to_dict()["priors"]
    ]
    within = f"Within ±{words.stated(first.belief.within)}"
    table = Table(["Prior", "Bet Test", within, "Even odds beyond", "Beyond ±50%"], rows)
    passed = sum(one.passed for one in comparison.checks.values())
    headline = (
        f"{passed} of {len(rows)} priors {'passes' if passed == 1 else 'pass'} the Bet Test "
        f"against the belief that {first.belief}."
    )
    lead: list[Block] = [
        table,
        *([Facts(setting)] if (setting := _setting(first)) else []),
        Chart("The density of the lift under each prior", lambda ax: plots.lift(comparison, ax=ax)),
        Chart("Each prior's share of large lifts", lambda ax: plots.shares(comparison, ax=ax)),
    ]
    sections = []
    for name, one in comparison.checks.items():
        expected = _predictive(one.predictive).blocks if one.predictive else []
        sections.append(Section(name, [f"Prior: {one.prior}.", *bet_blocks(one), *expected]))
    return Document("Priors compared", headline, lead, sections)


@description.register
def _elicitation(made: Elicitation) -> Document:
    check = made.check
    facts = [
        Fact(
            name.capitalize(),
            f"{words.chance(held)} between {words.stated(lower, signed=name == 'lift')} and "
            f"{words.stated(upper, signed=name == 'lift')}",
            "after truncation" if name == "lift" else "",
        )
        for name, lower, upper, held in made.statements
    ]
    notices = _high_baseline(check)
    if any(statement.held < made.mass - 0.001 for statement in made.statements):
        notices.append(
            Notice(
                "The flat control prior allows baselines near 100%, which leave no room for such "
                f"lifts. At a low baseline the range holds {words.stated(made.mass)}, as you "
                "asked. Give --control-rate to rule the high ones out."
            )
        )
    checked = _check(check)
    charts = checked.charts[:2]
    if made.control_rate is not None:
        rate = {"control rate": check.prior.control_rate}
        alt = "The elicited prior of the control rate, with the stated range"
        charts.insert(0, Chart(alt, lambda ax: plots.betas(rate, between=made.control_rate, ax=ax)))
    return replace(
        checked,
        title="Elicited prior",
        headline=f"Your prior is: {check.prior}.",
        lead=[Facts(facts), *notices, *charts],
        sections=[Section("The Bet Test", bet_blocks(check))],
    )
