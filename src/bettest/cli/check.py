"""`bettest check` and `bettest elicit`: put a prior to the Bet Test, or make one."""

from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.decision.bets import Belief
from bettest.tasks.check.elicitation import Bounds, Elicitation
from bettest.values.errors import BettestError

_BOUNDS: dict[str, Any] = {"type": options.PROPORTION, "nargs": 2, "metavar": "LOWER UPPER"}

_belief = options.together(
    click.option(
        "--within",
        type=options.PROPORTION,
        default=Belief.within,
        help="Your belief for the Bet Test: over half of true lifts are within ± this (10%).",
    ),
    click.option(
        "--within-mass",
        type=options.PROPORTION,
        help="The share of them that you believe to be, as 80%.",
    ),
    click.option(
        "--sure-of-sign",
        type=options.PROPORTION,
        default=Belief.sure_of_sign,
        help="The most that you are sure of a win, or of a loss, before any data (80%).",
    ),
)


@click.command("check")
@click.argument("priors", nargs=-1, metavar="[PRIOR]...")
@options.prior
@_belief
@options.baseline
@click.option("--visitors", type=options.COUNT, help="Show the data that N visitors would give.")
@click.option("--method", metavar="NAME", help="exact (the default) or pymc.")
@click.option("--draws", type=options.COUNT, help="Prior draws for --method pymc: 40,000.")
@options.declared("random_seed")
@with_output
def check(
    priors: tuple[str, ...],
    prior: str | None,
    within: float,
    within_mass: float | None,
    sure_of_sign: float,
    output: Output,
    **arguments: Any,
) -> None:
    """Put priors to the Bet Test.

    Each PRIOR is a prior file, 'flat' or 'default'. Several are compared in one table.

    \b
      bettest check prior.toml
      bettest check prior.toml flat --within 5% --within-mass 80%
    """
    named = [*priors, *([prior] if prior else [])] or ["default"]
    belief = Belief(within, within_mass, sure_of_sign)
    if len(named) > 1:
        output.emit(bettest.compare_priors(named, belief=belief, **options.given(arguments)))
    else:
        output.emit(bettest.check(named[0], belief=belief, **options.given(arguments)))


@click.command("elicit")
@click.option("--control-rate", **_BOUNDS, help="Where the baseline probably is, as 1% 4%.")
@click.option("--lift", **_BOUNDS, help="Where true lifts mostly are, as -10% 10%.")
@click.option("--mass", type=options.PROPORTION, default=0.94, help="How sure you are: 94%.")
@click.option(
    "--family", default="student_t", metavar="NAME", help="student_t (default) or normal."
)
@click.option("--nu", type=options.NUMBER, metavar="N", help="Student-t degrees of freedom: 3.")
@_belief
@click.option("--output", "path", metavar="FILE", help="Save the prior as a TOML file.")
@click.option("--page", metavar="FILE", help="Write an HTML page with sliders, to send to someone.")
@click.option(
    "--prior", "--compare", "compare", metavar="FILE", help="A prior to show on the page."
)
@options.baseline
@options.reworded("per_day", "Visitors a day, in all arms.")
@with_output
def elicit(
    control_rate: Bounds | None,
    lift: Bounds | None,
    within: float,
    within_mass: float | None,
    sure_of_sign: float,
    path: str | None,
    page: str | None,
    compare: str | None,
    baseline: float | None,
    per_day: float | None,
    output: Output,
    **arguments: Any,
) -> None:
    """Make a prior from what you believe.

    \b
      bettest elicit --control-rate 1% 4% --lift -10% 10% --output prior.toml
      bettest elicit --page elicit.html --baseline 2.4% --per-day 5000
    """
    output.guard([], also=path)
    belief = Belief(within, within_mass, sure_of_sign)
    if page is not None:
        from bettest.views.elicitation_page import write_elicitation_page

        if path or output != Output(False, None, None):
            raise BettestError(
                "--page leaves the choice of a prior to whoever opens it, so there is none yet for "
                "--output, --json, --plot or --report: drop one of the two."
            )
        write_elicitation_page(
            page,
            control_rate=control_rate,
            lift=lift,
            belief=belief,
            compare=compare,
            baseline=baseline,
            per_day=per_day,
            **arguments,
        )
        click.echo(f"Wrote {page}. It opens in any browser, with no network.")
        return
    for name, value in (("prior", compare), ("baseline", baseline), ("per-day", per_day)):
        if value is not None:
            raise BettestError(f"--{name} is for the page: add --page FILE, or drop it.")
    prior = bettest.elicit(control_rate=control_rate, lift=lift, **arguments)
    if path:
        prior.save(path)
    checked = bettest.check(prior, belief=belief)
    output.emit(Elicitation(prior, checked, control_rate, lift, arguments["mass"]), saved=path)
