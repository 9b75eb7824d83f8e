"""What stands behind a verdict: the prior, the rule, and how to get the same result again."""

import shlex

from bettest.decision.bets import Belief, bet_test, prior_bets
from bettest.evidence.arms import Counts, LiftEstimate
from bettest.evidence.experiment import Data
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior, Prior
from bettest.values.rules import FunctionRule
from bettest.views.describe.analyze.verdict import is_adjusted
from bettest.views.document import Block, Bullets, Code, Fact, Facts, Section

_METHODS = {
    "exact": "deterministic quadrature, no sampling",
    "normal": "the delta method, an approximation",
}


def bets(result: Analysis) -> Section:
    """The prior and the posterior as bets."""
    from bettest.views.describe.check.parts import prior_blocks

    blocks: list[Block] = []
    if (before := result.prior_lift) is not None:
        test = bet_test(before, Belief(), result.prior)
        blocks += prior_blocks(prior_bets(before, result.metric), test)
    after = Bullets([bet.statement for bet in result.bets])
    return Section("The Bet Test", [*blocks, "After the data, the fair bets are these:", after])


def prior_text(result: Analysis) -> str:
    """The part of the prior that the analysis used."""
    if result.prior is None:
        return "your model's own"
    if result.kind != "conversions" and isinstance(result.prior, CorrelatedPrior):
        return f"lift {result.prior.lift}"
    return str(result.prior)


def section(result: Analysis) -> Section:
    """How it was analyzed."""
    method = _METHODS.get(result.method, "")
    if run := result.posterior.diagnostics:
        divergences = words.counted(run.divergences, "divergence")
        method = (
            f"{run.draws:,} draws, {divergences if run.divergences else 'no divergences'}, R-hat "
            f"{run.r_hat:.3f}, effective sample size {run.ess:,.0f}"
        )
    facts = [
        Fact("Prior", prior_text(result), "the default" if result.prior == DEFAULT_PRIOR else ""),
        Fact("Rule", str(result.rule), f"ship when {result.rule.condition}"),
        Fact("Method", result.method, method),
    ]
    if isinstance(result.data, LiftEstimate):
        facts.append(Fact("Standard error", words.percent(result.data.standard_error)))
    blocks: list[Block] = [Facts(facts)]
    if result.notes:
        blocks.append(Bullets(result.notes))
    if result.for_report and result.data is not None and not is_adjusted(result):
        blocks += _reproduction(result, result.data, result.posterior.prior)
    return Section("How it was analyzed", blocks)


def _reproduction(result: Analysis, data: Data, prior: Prior) -> list[Block]:
    options = [] if isinstance(result.rule, FunctionRule) else ["--rule", str(result.rule)]
    prior_file: list[Block] = []
    if prior != DEFAULT_PRIOR:
        options += ["--prior", "prior.toml"]
        prior_file = ["with this as prior.toml:", Code(prior.to_toml().strip())]
    if result.split is None:
        options += ["--split", "any"]
    elif len(set(result.split)) > 1:
        options += ["--split", "/".join(f"{100 * share:.10g}" for share in result.split)]
    options += ["--method", result.method] * (result.method != "exact")
    options += ["--lower-is-better"] * result.lower_is_better
    if isinstance(data, LiftEstimate):
        lift, error = (f"{100 * value:.12g}%" for value in data)
        options += ["--lift", lift, "--standard-error", error]
    else:
        options += ["--control", data.names[0]]
        options += ["--"] * any(name.startswith("-") for name in data)
        for name, arm in data.items():
            total = arm.conversions if isinstance(arm, Counts) else f"{arm.mean!r}+-{arm.sd!r}"
            options.append(f"{name}={total}/{arm.visitors}")
    command = Code(shlex.join(["bettest", "analyze", *options]))
    return ["The totals alone give the same posterior:", command, *prior_file]
