"""What stands behind a verdict: the arms, the prior, and how to get the same result again."""

import math
import shlex
from typing import Any

from bettest import plots
from bettest.evidence.arms import Counts, LiftEstimate
from bettest.evidence.experiment import Experiment
from bettest.tasks.analyze.decision import central_lift
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior
from bettest.values.rules import FunctionRule
from bettest.views.describe.analyze.verdict import interval_label
from bettest.views.document import Block, Bullets, Chart, Code, Fact, Facts, Section, Table

_METHODS = {
    "exact": "deterministic quadrature, no sampling",
    "normal": "the delta method, an approximation",
}


def estimate(result: Analysis) -> Section:
    """The lift before and after the data, and the arms."""
    treatments = len(result.lifts)
    alt = "The lift under the prior and the posterior, with zero and the observed lift marked"
    blocks: list[Block] = [Chart(alt, lambda ax: plots.lift(result, ax=ax))]
    tall = max(3.2, 1.7 + 0.24 * treatments)
    if treatments > 1:
        alt = "Each treatment's posterior lift and interval against its observed lift"
        blocks = [Chart(alt, lambda ax: plots.arms(result, ax=ax), tall), _lifts(result), *blocks]
    if result.for_report:
        blocks.append(_why_shrunk(result))
    if isinstance(result.data, Experiment):
        alt = "Each arm's posterior, with what was observed marked"
        blocks += [Chart(alt, lambda ax: plots.rates(result, ax=ax), tall), _totals(result)]
        if treatments == 1 and not result.for_report:
            alt = "The joint posterior of the two arms"
            blocks.append(Chart(alt, lambda ax: plots.joint(result, ax=ax), 4.2))
    return Section("What the data say", blocks)


def _why_shrunk(result: Analysis) -> str:
    observed, (_, lift) = result.observed_lift, central_lift(result.lift)
    if not math.isfinite(observed):
        return (
            "The control has no conversions, so there is no observed lift, and the estimate "
            "rests largely on the prior."
        )
    lower, upper = result.lift.interval()
    seen, estimated = (words.lift(value, upper - lower) for value in (observed, lift))
    if abs(observed - lift) < (upper - lower) / 100:
        return f"The estimate, {estimated}, is close to the observed {seen}: the data dominate."
    centre = float(result.prior_check.lift.median())
    if isinstance(result.prior, CorrelatedPrior) and (lift - observed) * (centre - observed) > 0:
        return (
            f"The test observed {seen}, and the estimate is shrunk to {estimated}. An observed "
            "lift is the true lift plus luck, and the prior holds large true lifts to be rare, "
            "so part of it is put down to luck. With more data it would shrink less."
        )
    return (
        f"The test observed {seen}, and the estimate is {estimated}, since it also weighs what "
        "the prior and any other arms say about the baseline."
    )


def _lifts(result: Analysis) -> Table:
    header = ["Arm", "Lift", interval_label(result), "Beats control", "Is best", "Loss if chosen"]
    rows = []
    for arm in result.arms:
        cells = ["", "", ""]
        if lift := result.lifts.get(arm["name"]):
            lower, upper = arm["ci_lower"], arm["ci_upper"]
            cells = [
                words.lift(central_lift(lift)[1], upper - lower),
                words.lift_range(lower, upper),
                words.chance(arm["prob_beats_control"]),
            ]
        if arm["prob_best"] is not None:
            cells += [words.chance(arm["prob_best"]), words.loss(arm["expected_loss_if_chosen"])]
        rows.append([_name(result, arm), *cells])
    return Table(header[: len(rows[0])], rows)


def _name(result: Analysis, arm: dict[str, Any]) -> str:
    name = str(arm["name"])
    return name if name in result.lifts or name.casefold() == "control" else f"{name} (control)"


def _totals(result: Analysis) -> Table:
    rows = []
    for arm in result.arms:
        if result.kind == "conversions":
            rates = arm["conversions"] / arm["visitors"], arm["rate_mean"]
            noise = math.sqrt(abs(rates[1] * (1 - rates[1])) / arm["visitors"])
            shown = [words.percent(rate, resolution=4 * noise) for rate in rates]
            cells = [f"{arm['conversions']:,}", *shown]
        else:
            cells = [words.amount(arm[key]) for key in ("sd", "mean", "rate_mean")]
        rows.append([_name(result, arm), f"{arm['visitors']:,}", *cells])
    header = ["Conversions", "Observed rate", "Posterior rate"]
    if result.kind == "continuous":
        header = ["SD", "Observed mean", "Posterior mean"]
    return Table(["Arm", "Visitors", *header], rows)


def bets(result: Analysis) -> Section:
    from bettest.views.describe.check import bet_blocks

    after = Bullets([bet.statement for bet in result.bets])
    blocks = [*bet_blocks(result.prior_check), "After the data, the fair bets are these:", after]
    return Section("The Bet Test", blocks)


def setting(result: Analysis) -> Section:
    method = _METHODS.get(result.method, "")
    if run := result.posterior.diagnostics:
        method = (
            f"NUTS: {run.draws:,} draws, no divergences, R-hat {run.r_hat:.3f}, effective sample "
            f"size {run.ess:,.0f}"
        )
    prior = str(result.prior)
    if result.kind != "conversions" and isinstance(result.prior, CorrelatedPrior):
        prior = f"lift {result.prior.lift}"
    facts = [
        Fact("Prior", prior, "the default" if result.prior == DEFAULT_PRIOR else ""),
        Fact("Rule", str(result.rule), f"ship when {result.rule.condition}"),
        Fact("Method", result.method, method),
    ]
    if isinstance(result.data, LiftEstimate):
        facts.append(Fact("Standard error", words.percent(result.data.standard_error)))
    blocks: list[Block] = [Facts(facts)]
    if isinstance(result.data, Experiment) and result.data.notes:
        blocks.append(Bullets(result.data.notes))
    if result.for_report:
        blocks += _reproduction(result)
    return Section("How it was analyzed", blocks)


def _reproduction(result: Analysis) -> list[Block]:
    options = ["--rule", str(result.rule)]
    prior_file: list[Block] = []
    if result.prior != DEFAULT_PRIOR:
        options += ["--prior", "prior.toml"]
        prior_file = ["with this as prior.toml:", Code(result.prior.to_toml().strip())]
    if result.split is None:
        options += ["--split", "any"]
    elif len(set(result.split)) > 1:
        options += ["--split", "/".join(f"{100 * share:.10g}" for share in result.split)]
    options += ["--method", result.method] * (result.method != "exact")
    options += ["--lower-is-better"] * result.lower_is_better
    if isinstance(result.data, LiftEstimate):
        lift, error = (f"{100 * value:.12g}%" for value in result.data)
        options += ["--lift", lift, "--standard-error", error]
    else:
        options += ["--control", next(iter(result.data))]
        options += ["--"] * any(name.startswith("-") for name in result.data)
        for name, arm in result.data.items():
            total = arm.conversions if isinstance(arm, Counts) else f"{arm.mean!r}+-{arm.sd!r}"
            options.append(f"{name}={total}/{arm.visitors}")
    if isinstance(result.rule, FunctionRule):
        options = options[2:]
    command = Code(shlex.join(["bettest", "analyze", *options]))
    return ["The totals alone give the same posterior:", command, *prior_file]
