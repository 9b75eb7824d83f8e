"""`bettest learn` and `bettest impact`: what an archive of experiments teaches, and gained."""

from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.values.errors import BettestError

_archive = options.together(
    options.declared("rule", "lower_is_better"),
    options.reworded(
        "split",
        "The planned split, as 50/50, to leave out tests that miss it; 'any' skips the check.",
    ),
    options.declared("random_seed"),
    click.option("--lift", metavar="COLUMN", help="The lifts, if they stand for the counts."),
    click.option("--standard-error", metavar="COLUMN", help="Their standard errors."),
    options.with_reading,
    with_output,
)


@click.command("learn")
@click.argument("sources", nargs=-1, required=True, metavar="FILES...")
@click.option("--output", "path", metavar="FILE", help="Save the prior as a TOML file.")
@click.option("--family", metavar="NAME", help="student_t or normal. By default the better one.")
@click.option("--mu", type=options.PROPORTION, help="Fix the centre of the lifts, as --mu 0.")
@click.option("--control-rate", is_flag=True, help="Learn a prior for the control's rate too.")
@click.option("--backtest", is_flag=True, help="Show what the prior is worth on held-out tests.")
@click.option("--prior", metavar="FILE", help="A prior of your own, for the backtest to compare.")
@_archive
def learn(
    sources: tuple[str, ...],
    path: str | None,
    backtest: bool,
    reading: dict[str, Any],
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
            if arguments[name] is not None:
                flag = name.replace("_", "-")
                raise BettestError(f"--{flag} applies only to the backtest: add --backtest.")
    output.guard(sources, also=path)
    task = bettest.backtest if backtest else bettest.learn_prior
    result = task(list(sources), **options.given(arguments), **reading)
    output.guard(result.inputs, also=path)
    if path:
        result.prior.save(path)
    output.emit(result, saved=path)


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
@_archive
def impact(
    sources: tuple[str, ...], reading: dict[str, Any], output: Output, **arguments: Any
) -> None:
    """Total what the shipped experiments delivered.

    Observed lifts claim too much, since winners are partly the tests that got lucky. Give every
    experiment of one metric, the losers too.

    \b
      bettest impact archive.csv --by experiment --shipped shipped
      bettest impact archive.csv --by experiment --value 12,000,000 --report impact.html
    """
    output.guard(sources)
    output.emit(bettest.total_impact(list(sources), **options.given(arguments), **reading))
