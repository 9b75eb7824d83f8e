"""`bettest overview`: every experiment of a folder of protocols."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bettest.cli import BAD_INPUT, CHOSEN_VERDICT, options
from bettest.cli.output import Output, write_table
from bettest.cli.warehouse import Warehouse, without_secrets
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.values.errors import BettestError
from bettest.values.words import counted, listed, printable

_MOST_NAMED = 5


@click.command("overview")
@click.argument("folder")
@click.argument("events", nargs=-1)
@options.declared("assignments", "as_of", "time_zone", "where", "segments")
@options.declared("variant", "control", "unit", "date", "event_time")
@options.prior
@click.option("--report", metavar="FILE", help="Write the page, and one for each test beside it.")
@click.option("--json", "as_json", is_flag=True, help="Print strict JSON alone.")
@click.option("--output", "archive", metavar="FILE", help="Save an archive for learn and impact.")
@click.option(
    "--fail-on",
    type=click.Choice([*VERDICT_WORDS, "drop", "breach"]),
    multiple=True,
    help=f"Exit with {CHOSEN_VERDICT} if any test has this verdict, an arm to drop or a breached "
    "guardrail. Repeatable.",
)
def overview(
    folder: str,
    events: tuple[str, ...],
    report: str | None,
    as_json: bool,
    archive: str | None,
    fail_on: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Show every live experiment, first those that need a person.

    FOLDER holds a protocol for each. EVENTS may be left out if they name their tables. With an
    Ibis URL in BETTEST_CONNECTION, a table may be one of that warehouse. A broken protocol stops
    no other, and makes the exit code 2.

    \b
      bettest overview live/ --report index.html
      bettest overview live/ events.parquet --assignments exposures.parquet --json --fail-on breach
      bettest overview finished/ --output archive.csv
    """
    import pyarrow as pa

    from bettest.tasks.overview import overview_of

    output, warehouse = Output(as_json, None, report), Warehouse()
    if archive is not None and Path(archive).suffix.lower() not in (".csv", ".parquet"):
        raise BettestError(f"Cannot save the archive as {archive!r}: name it .csv or .parquet.")
    given = options.given(arguments)
    given["assignments"] = warehouse.source(given.get("assignments"))
    result = overview_of(folder, warehouse.source(list(events) or None), given, warehouse.table)
    tests = [replace(x, error=x.error and without_secrets(x.error)) for x in result.experiments]
    result = replace(result, experiments=tuple(tests))

    output.guard(result.inputs, also=archive)
    saved = None
    if archive is not None and len(rows := result.to_archive()):
        write_table(pa.Table.from_pandas(rows), saved := archive)
    output.emit(result, saved=saved)
    if broken := [test.name for test in tests if test.error]:
        names = printable(listed(broken, _MOST_NAMED))
        click.echo(f"bettest: error: {counted(len(broken), 'protocol')} broke: {names}.", err=True)
        sys.exit(BAD_INPUT)
    if archive is not None and saved is None:
        raise BettestError(f"No test has a goal with a lift to go by, so {archive} is not written.")
    if any(test.signals.intersection(fail_on) for test in tests):
        sys.exit(CHOSEN_VERDICT)
