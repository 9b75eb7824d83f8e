"""`bettest impact`"""

from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.learn import archive_options
from bettest.cli.output import Output


@click.command("impact")
@click.argument("sources", nargs=-1, required=True, metavar="FILES...")
@click.option(
    "--shipped",
    metavar="COLUMN",
    help="What shipped: yes or no, or the arm's name. By default, what the verdicts would ship.",
)
@click.option(
    "--value",
    type=options.COUNT,
    metavar="AMOUNT",
    help="What the metric was worth before, such as a year's revenue, to show money.",
)
@click.option("--prior", metavar="FILE", help="For the verdicts. The total learns its own.")
@archive_options
def command(
    sources: tuple[str, ...], columns: dict[str, Any], output: Output, **arguments: Any
) -> None:
    """Total what the shipped experiments delivered.

    Observed lifts claim too much, since winners are partly the tests that got lucky. Give every
    experiment of one metric, the losers too.

    \b
      bettest impact archive.csv --by experiment --shipped shipped
      bettest impact archive.csv --by experiment --value 12,000,000 --report impact.html
    """
    output.guard(sources)
    output.emit(bettest.total_impact(list(sources), **arguments, **columns))
