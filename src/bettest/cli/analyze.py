"""`bettest analyze`"""

import sys
from collections.abc import Collection, Iterable
from typing import Any

import click
from click.core import ParameterSource

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.cli.reading import with_columns
from bettest.cli.scorecard import ScorecardRequest, with_scorecard
from bettest.cli.typed import is_typed, typed_experiment
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data, Experiment
from bettest.values.errors import BettestError
from bettest.values.words import read_proportion

_FOR_ARCHIVES = ("prior", "rule", "lower_is_better", "split")
# Python itself exits with 1 on a crash, and bad input exits with 2.
_CHOSEN_VERDICT_EXIT = 3


# Unknown options are let through so that -5/100 is refused as a count, not as an option.
@click.command("analyze", context_settings={"ignore_unknown_options": True})
@click.argument("sources", nargs=-1, metavar="ARMS_OR_FILES...")
@options.prior
@options.rule
@options.lower_is_better
@click.option(
    "--split",
    metavar="WEIGHTS",
    help="The planned split, control first, as 90/10. Even unless given; 'any' takes any.",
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
@with_scorecard
@with_columns
@click.option("--output", "table_path", metavar="FILE", help="Save an archive's table of results.")
@click.option(
    "--fail-on",
    type=click.Choice(list(VERDICT_WORDS)),
    multiple=True,
    help=f"Exit with {_CHOSEN_VERDICT_EXIT} on this verdict, for pipelines. Repeatable.",
)
@with_output
def command(
    sources: tuple[str, ...],
    columns: dict[str, Any],
    scorecard: ScorecardRequest,
    lift: str | None,
    standard_error: str | None,
    table_path: str | None,
    fail_on: tuple[str, ...],
    output: Output,
    **arguments: Any,
) -> None:
    """Analyze an experiment on one metric or several, or an archive of experiments.

    Type each arm as conversions/visitors or mean+-sd/visitors, the control first. Or give CSV,
    Parquet or xlsx files ('-' is standard input) with a row an event, a user, an arm or a day.

    \b
      bettest analyze 200/10000 350/10000
      bettest analyze old=200/10000 new=230/10000 --prior prior.toml --report report.html
      bettest analyze users.csv --variant version --metric converted --control gate_30
      bettest analyze users.csv --metric converted --guardrail revenue --margin 2%
      bettest analyze users.csv --protocol checkout.toml
      bettest analyze archive.csv --by experiment --output results.csv
    """
    _refuse_unknown_options(sources)
    # An option that was left out must not contradict a protocol.
    source_of = click.get_current_context().get_parameter_source
    given = {
        name: arguments[name]
        for name in arguments
        if source_of(name) is not ParameterSource.DEFAULT
    }
    estimate = {"lift": lift, "standard_error": standard_error}
    several = scorecard.is_asked_for or isinstance(columns.get("metric"), tuple)
    several |= "aggregates" in columns

    if "by" in columns or table_path:
        from bettest.cli.archive import analyze_archive

        if any(map(is_typed, sources)):
            raise BettestError("--by and --output are for files of many experiments: try --json.")
        if several:
            raise BettestError("An archive is analyzed a metric at a time: give one --metric.")
        _refuse([name for name in given if name not in _FOR_ARCHIVES], "an archive")
        shared = {name: arguments[name] for name in _FOR_ARCHIVES}
        found = analyze_archive(sources, columns | estimate, table_path, output, **shared)
        _exit_if_chosen(found, fail_on)
        return

    result: Any
    if several:
        _refuse([name for name, value in estimate.items() if value], "a scorecard")
        # A protocol may name its own tables.
        source = _source(sources, columns) if sources or not scorecard.protocol else None
        result = scorecard.run(source, columns, given)
    else:
        data = _data(sources, columns, lift, standard_error)
        result = bettest.analyze(data, **given, progressbar=options.on_terminal())
    # The JSON holds all that the report shows, so that the two can be held against each other.
    output.emit(result.in_full() if output.report and output.as_json else result)
    _exit_if_chosen([result.verdict], fail_on)


def _exit_if_chosen(verdicts: Iterable[str], chosen: Collection[str]) -> None:
    if any(verdict in chosen for verdict in verdicts):
        sys.exit(_CHOSEN_VERDICT_EXIT)


def _refuse_unknown_options(sources: tuple[str, ...]) -> None:
    for source in sources:
        if source.startswith("--") and not is_typed(source):
            known = [flag for parameter in command.params for flag in parameter.opts]
            raise click.NoSuchOption(source.partition("=")[0], possibilities=known)


def _refuse(names: list[str], what: str) -> None:
    if names:
        flag = next(option.opts[0] for option in command.params if option.name == names[0])
        raise BettestError(f"{flag} does not apply to {what}: drop it.")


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
    source = _source(sources, columns)
    return source if isinstance(source, Experiment) else bettest.read_experiment(source, **columns)


def _source(sources: tuple[str, ...], columns: dict[str, Any]) -> Experiment | str | list[str]:
    """Typed arms, or the files to read."""
    if not sources:
        raise BettestError("Give the arms, as in 'bettest analyze 200/10000 350/10000', or a file.")
    if any(map(is_typed, sources)):
        _refuse([name for name in columns if name != "control"], "typed arms")
        return typed_experiment(sources, columns.get("control"))
    return sources[0] if len(sources) == 1 else list(sources)
