"""`bettest analyze`"""

from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.cli.reading import with_columns
from bettest.cli.typed import is_typed, typed_experiment
from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data
from bettest.values.errors import BettestError
from bettest.values.words import read_proportion

_FOR_ARCHIVES = ("prior", "rule", "lower_is_better", "split")


# Unknown options are let through so that -5/100 is refused as a count, not as an option.
@click.command("analyze", context_settings={"ignore_unknown_options": True})
@click.argument("sources", nargs=-1, metavar="ARMS_OR_FILES...")
@options.prior
@options.rule
@options.lower_is_better
@click.option(
    "--split",
    metavar="WEIGHTS",
    help="The planned split, control first, as 90/10. Even unless given; 'any' skips the check.",
)
@click.option("--lift", help="A lift from another tool, as 3.1%; or an archive's column of them.")
@click.option("--standard-error", help="The standard error of --lift, or their column.")
@click.option("--method", metavar="NAME", help="exact (the default), normal or pymc.")
@click.option("--ci-prob", type=options.PROPORTION, help="The mass of the interval shown: 95%.")
@click.option("--ci-kind", metavar="KIND", help="eti (equal tails, the default) or hdi.")
@click.option("--worthwhile", type=options.PROPORTION, help="Show the chance to gain this much.")
@click.option("--rope", type=options.PROPORTION, help="Show the chance of a lift within ± this.")
@click.option("--per-day", type=options.COUNT, help="Visitors a day: should we keep running?")
@click.option("--sensitivity", is_flag=True, help="Show the result under other priors.")
@click.option("--cross-check", is_flag=True, help="Set the three methods side by side.")
@click.option("--draws", type=options.COUNT, help="NUTS draws for each of 4 chains: 1000.")
@options.random_seed
@with_columns
@click.option("--output", "table_path", metavar="FILE", help="Save an archive's table of results.")
@with_output
def command(
    sources: tuple[str, ...],
    columns: dict[str, Any],
    lift: str | None,
    standard_error: str | None,
    table_path: str | None,
    output: Output,
    **arguments: Any,
) -> None:
    """Analyze an experiment, or an archive of them.

    Type each arm as conversions/visitors or mean+-sd/visitors, the control first. Or give CSV,
    Parquet or xlsx files ('-' is standard input) with a row a user, an arm or a day.

    \b
      bettest analyze 200/10000 350/10000
      bettest analyze old=200/10000 new=230/10000 --prior prior.toml --report report.html
      bettest analyze users.csv --variant version --metric converted --control gate_30
      bettest analyze archive.csv --by experiment --output results.csv
    """
    _refuse_unknown_options(sources)
    if "by" in columns or table_path:
        from bettest.cli.archive import analyze_archive

        if any(map(is_typed, sources)):
            raise BettestError("--by and --output are for files of many experiments: try --json.")
        shared = {name: arguments.pop(name) for name in _FOR_ARCHIVES}
        _refuse([name for name, value in arguments.items() if value], "an archive")
        columns |= {"lift": lift, "standard_error": standard_error}
        analyze_archive(sources, columns, table_path=table_path, output=output, **shared)
        return

    data = _data(sources, columns, lift, standard_error)
    given = {name: value for name, value in arguments.items() if value is not None}
    result = bettest.analyze(data, **given, progressbar=options.on_terminal())
    # The JSON holds all that the report shows, so that the two can be held against each other.
    output.emit(result.in_full() if output.report and output.as_json else result)


def _refuse_unknown_options(sources: tuple[str, ...]) -> None:
    for source in sources:
        if source.startswith("--") and not is_typed(source):
            known = [flag for parameter in command.params for flag in parameter.opts]
            raise click.NoSuchOption(source.partition("=")[0], possibilities=known)


def _refuse(names: list[str], what: str) -> None:
    if names:
        raise BettestError(f"--{names[0].replace('_', '-')} does not apply to {what}: drop it.")


def _data(
    sources: tuple[str, ...], columns: dict[str, Any], lift: str | None, error: str | None
) -> Data:
    if lift is not None or error is not None:
        if lift is None or error is None or sources:
            raise BettestError(
                "Give --lift and --standard-error together, and no arms. For the columns of an "
                "archive, add --by or --output."
            )
        _refuse(list(columns), "a lift with its standard error")
        return LiftEstimate(read_proportion(lift), read_proportion(error))
    if not sources:
        raise BettestError("Give the arms, as in 'bettest analyze 200/10000 350/10000', or a file.")
    if any(map(is_typed, sources)):
        _refuse([name for name in columns if name != "control"], "typed arms")
        return typed_experiment(sources, columns.get("control"))
    return bettest.read_experiment(sources[0] if len(sources) == 1 else list(sources), **columns)
