"""`bettest learn`"""

from collections.abc import Callable
from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.cli.reading import with_columns
from bettest.values.errors import BettestError

_ARCHIVE_OPTIONS = (
    options.rule,
    options.lower_is_better,
    click.option(
        "--split",
        metavar="WEIGHTS",
        help="The planned split, as 50/50, to leave out tests that miss it; 'any' skips the check.",
    ),
    options.random_seed,
    click.option("--lift", metavar="COLUMN", help="The lifts, if they stand for the counts."),
    click.option("--standard-error", metavar="COLUMN", help="Their standard errors."),
    with_columns,
    with_output,
)


def archive_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `learn` and `impact` share."""
    for option in reversed(_ARCHIVE_OPTIONS):
        command = option(command)
    return command


@click.command("learn")
@click.argument("sources", nargs=-1, required=True, metavar="FILES...")
@click.option("--output", "path", metavar="FILE", help="Save the prior as a TOML file.")
@click.option("--family", metavar="NAME", help="student_t or normal. By default the better one.")
@click.option("--mu", type=options.PROPORTION, help="Fix the centre of the lifts, as --mu 0.")
@click.option("--control-rate", is_flag=True, help="Learn a prior for the control's rate too.")
@click.option("--backtest", is_flag=True, help="Show what the prior is worth on held-out tests.")
@click.option("--prior", metavar="FILE", help="A prior of your own, for the backtest to compare.")
@archive_options
def command(
    sources: tuple[str, ...],
    path: str | None,
    backtest: bool,
    columns: dict[str, Any],
    output: Output,
    **arguments: Any,
) -> None:
    """Learn a prior from past experiments.

    The files have a row an arm, a comparison or a user, or a lift with its standard error.

    \b
      bettest learn archive.csv --by experiment --output prior.toml
      bettest learn archive.csv --by experiment --backtest --report backtest.html
    """
    if not backtest:
        for name in ("prior", "rule", "lower_is_better"):
            if arguments.pop(name):
                flag = name.replace("_", "-")
                raise BettestError(f"--{flag} applies only to the backtest: add --backtest.")
    output.guard(sources, also=path)
    task = bettest.backtest if backtest else bettest.learn_prior
    result = task(list(sources), **arguments, **columns)
    output.guard(result.inputs, also=path)
    if path:
        result.prior.save(path)
    output.emit(result, saved=path)
