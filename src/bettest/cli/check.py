"""`bettest check`"""

from typing import Any

import click

from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.decision.bets import Belief
from bettest.tasks.check.prior_check import check, compare_priors

sure_of_sign = click.option(
    "--sure-of-sign",
    type=options.PROPORTION,
    default=Belief.sure_of_sign,
    help="The most that you are sure of a win, or of a loss, before any data (80%).",
)


@click.command("check")
@click.argument("priors", nargs=-1, metavar="[PRIOR]...")
@options.prior
@options.belief
@sure_of_sign
@options.baseline
@click.option("--visitors", type=options.COUNT, help="Show the data that N visitors would give.")
@click.option("--method", default="exact", metavar="NAME", help="exact (the default) or pymc.")
@click.option("--draws", type=options.COUNT, help="Prior draws for --method pymc: 40,000.")
@options.random_seed
@with_output
def command(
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
    arguments["belief"] = Belief(within, within_mass, sure_of_sign)
    if len(named) > 1:
        output.emit(compare_priors(named, **arguments))
    else:
        output.emit(check(named[0], **arguments))
