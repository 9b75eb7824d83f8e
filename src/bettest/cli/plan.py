"""`bettest plan`"""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.tasks.plan.planning import plan
from bettest.tasks.plan.protocol_file import stated_in
from bettest.tasks.plan.setting import DEFAULT_DRAWS
from bettest.values.errors import BettestError

Command = TypeVar("Command", bound=Callable[..., None])


def repeatable(name: str, kind: Any, text: str) -> Callable[[Command], Command]:
    """An option that may be given several times, and is `None` if it is not given at all."""
    return click.option(
        name, type=kind, multiple=True, callback=lambda _, __, values: values or None, help=text
    )


_SHARED = [
    options.prior,
    options.baseline,
    click.option(
        "--mean", type=options.NUMBER, help="The control's mean, for a continuous metric."
    ),
    click.option(
        "--sd", type=options.NUMBER, help="One visitor's standard deviation, beside --mean."
    ),
    click.option(
        "--variance-reduction",
        type=options.PROPORTION,
        help="The share of the variance that covariates will remove, as 40%.",
    ),
    repeatable("--visitors", options.COUNT, "In all arms. Repeat for a curve."),
    options.per_day,
    repeatable("--days", options.COUNT, "A length, with --per-day. Repeatable."),
    options.rule,
    options.lower_is_better,
    click.option("--arms", type=options.COUNT, help="How many, with the control: 2."),
    options.split,
    click.option(
        "--analysis-prior", metavar="FILE", help="Analyze under another prior, or 'flat'."
    ),
    click.option("--method", metavar="NAME", help="exact (the default), normal or simulate."),
    click.option("--analysis-method", metavar="NAME", help="For simulated tests: exact or normal."),
    click.option(
        "--draws", type=options.COUNT, default=DEFAULT_DRAWS, help="Simulated tests: 10,000."
    ),
    options.random_seed,
]


def with_setting(command: Command) -> Command:
    """Add the options that `plan` and `power` share."""
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.command("plan")
@with_setting
@click.option("--share", type=options.PROPORTION, help="Of the clairvoyant impact to reach: 80%.")
@click.option(
    "--population", type=options.COUNT, help="Find the size that gains most over N visitors."
)
@click.option("--value", type=options.NUMBER, help="What a conversion is worth, to show money.")
@click.option(
    "--horizon", type=options.NUMBER, metavar="DAYS", help="How long a shipped change pays: 365."
)
@click.option("--sequential", is_flag=True, help="Find a stopping policy that decides sooner.")
@click.option("--min-days", type=options.COUNT, help="The policy's first look: day 7.")
@click.option("--max-days", type=options.COUNT, help="Its last look: twice the fixed length.")
@click.option("--look-every", type=options.COUNT, metavar="DAYS", help="1, or 7 for weekly looks.")
@click.option("--day-cost", type=options.NUMBER, help="What a day of testing costs, with --value.")
@click.option("--output", "protocol", metavar="FILE", help="Write the policy into this protocol.")
@click.option("--goal", metavar="NAME", help="The protocol's metric that the policy is for.")
@click.option("--cross-check", is_flag=True, help="Show all three methods side by side.")
@with_output
def command(output: Output, protocol: str | None, goal: str | None, **arguments: Any) -> None:
    """Find how long to run a test, or when to stop it, by its expected impact.

    \b
      bettest plan --prior prior.toml --baseline 2.4% --per-day 5000
      bettest plan --baseline 2.4% --per-day 5000 --days 28 --sequential --output test.toml
      bettest plan --mean 31 --sd 80 --population 500000 --rule mean
    """
    if protocol is None:
        if goal is not None:
            raise BettestError("--goal names a metric of a protocol: add --output.")
        output.emit(plan(**arguments))
        return
    if not arguments["sequential"]:
        raise BettestError("--output writes a stopping policy: add --sequential.")
    stated = stated_in(protocol, goal)
    # A protocol's prior is that of the analysis, and the true one too unless another is given.
    if "prior" in stated and arguments["analysis_prior"] is not None:
        del stated["prior"]
    result = plan(**arguments | {key: stated[key] for key in stated if not arguments[key]})
    output.guard(result.inputs, also=protocol)
    result.save(protocol, goal=goal)
    output.emit(result, saved=protocol)
