"""`bettest analyze FILE --by COLUMN`"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import click

import bettest
from bettest.cli.output import Output
from bettest.tasks.analyze.many import Batch, analyze_batch
from bettest.values.errors import BettestError
from bettest.views import tables


def analyze_archive(
    sources: Sequence[str],
    columns: Mapping[str, Any],
    table_path: str | None,
    output: Output,
    *,
    prior: str | None,
    rule: str | None,
    lower_is_better: bool,
    split: str | None,
) -> list[str]:
    """Analyze and show the archive, and return the verdicts that occur in it."""
    if output.plot:
        raise BettestError(
            "The table of an archive has no plot: drop --plot, or plot its lifts with "
            "bettest learn."
        )
    if table_path:
        tables.check_table_path(table_path)
    output.guard(sources, also=table_path)
    batch = analyze_batch(
        list(sources), prior, rule=rule, split=split, lower_is_better=lower_is_better, **columns
    )
    output.guard(batch.inputs, also=table_path)
    if table_path:
        tables.write_table(batch.table.to_arrow(), table_path)
    if not output.as_json:
        output.emit(batch, saved=table_path)
    else:
        if output.report:
            bettest.write_report(batch, output.report)
        _stream_json(batch)
    return [verdict for verdict, count in batch.verdicts.items() if count]


def _stream_json(batch: Batch) -> None:
    """As `to_dict()`, but in pieces: a million rows as dicts would take gigabytes."""
    click.echo(
        json.dumps(batch.summary(), indent=2).removesuffix("\n}") + ',\n  "rows": ', nl=False
    )
    for piece in tables.json_rows(batch.table.to_arrow()):
        click.echo(piece, nl=False)
    click.echo("}")
