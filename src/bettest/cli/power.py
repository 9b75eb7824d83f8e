"""`bettest power`"""

from typing import Any

import click

from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.cli.plan import repeatable, with_setting
from bettest.tasks.plan.power import power


@click.command("power")
@repeatable("--lift", options.PROPORTION, "A true lift, as 5%. Repeatable.")
@with_setting
@click.option("--daily-looks", is_flag=True, help="Also show what stopping at any verdict does.")
@with_output
def command(output: Output, **arguments: Any) -> None:
    """Find the chance of each verdict at a true lift, A/A included.

    \b
      bettest power --baseline 2.4% --visitors 200000 --lift 5% --lift 10%
      bettest power --baseline 2.4% --per-day 5000 --days 28 --daily-looks
      bettest power --baseline 2.4% --visitors 1e6 --arms 4
    """
    output.emit(power(**arguments))
