"""`bettest elicit`"""

from typing import Any

import click

from bettest.cli import options
from bettest.cli.check import sure_of_sign
from bettest.cli.output import Output, with_output
from bettest.decision.bets import Belief
from bettest.tasks.check.elicitation import Bounds, Elicitation, elicit
from bettest.tasks.check.prior_check import check

_BOUNDS: dict[str, Any] = {"type": options.PROPORTION, "nargs": 2, "metavar": "LOWER UPPER"}


@click.command("elicit")
@click.option("--control-rate", **_BOUNDS, help="Where the baseline probably is, as 1% 4%.")
@click.option("--lift", **_BOUNDS, help="Where true lifts mostly are, as -10% 10%.")
@click.option("--mass", type=options.PROPORTION, default=0.94, help="How sure you are: 94%.")
@click.option(
    "--family", default="student_t", metavar="NAME", help="student_t (default) or normal."
)
@click.option("--nu", type=options.NUMBER, metavar="N", help="Student-t degrees of freedom: 3.")
@options.belief
@sure_of_sign
@click.option("--output", "path", metavar="FILE", help="Save the prior as a TOML file.")
@with_output
def command(
    control_rate: Bounds | None,
    lift: Bounds | None,
    within: float,
    within_mass: float | None,
    sure_of_sign: float,
    path: str | None,
    output: Output,
    **arguments: Any,
) -> None:
    """Make a prior from what you believe.

    \b
      bettest elicit --control-rate 1% 4% --lift -10% 10% --output prior.toml
    """
    output.guard([], also=path)
    belief = Belief(within, within_mass, sure_of_sign)
    prior = elicit(control_rate=control_rate, lift=lift, **arguments)
    if path:
        prior.save(path)
    output.emit(
        Elicitation(prior, check(prior, belief=belief), control_rate, lift, arguments["mass"]),
        saved=path,
    )
