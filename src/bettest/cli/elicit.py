"""`bettest elicit`"""

from typing import Any

import click

from bettest.cli import options
from bettest.cli.check import sure_of_sign
from bettest.cli.output import Output, with_output
from bettest.decision.bets import Belief
from bettest.tasks.check.elicitation import Bounds, Elicitation, elicit
from bettest.tasks.check.prior_check import check
from bettest.values.errors import BettestError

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
@click.option("--page", metavar="FILE", help="Write an HTML page with sliders, to send to someone.")
@click.option(
    "--prior", "--compare", "compare", metavar="FILE", help="A prior to show on the page."
)
@options.baseline
@options.per_day
@with_output
def command(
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
    prior = elicit(control_rate=control_rate, lift=lift, **arguments)
    if path:
        prior.save(path)
    output.emit(
        Elicitation(prior, check(prior, belief=belief), control_rate, lift, arguments["mass"]),
        saved=path,
    )
