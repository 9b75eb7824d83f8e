"""Where a result goes: the terminal or JSON, a report, a plot, or the file of a table."""

import json
import math
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bettest.cli.options import Command
from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, refuse_overwrite, replacing, same_file
from bettest.values.plain import plain

if TYPE_CHECKING:
    import pyarrow as pa

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_CHUNK = 20_000  # rows that are held as Python objects at a time
# What a spreadsheet would run as a formula, and the signed numbers among it, which it would not.
_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?%?$"


@dataclass(frozen=True)
class Output:
    """What --json, --plot and --report asked for."""

    as_json: bool
    plot: str | None
    report: str | None

    def guard(self, inputs: Iterable[FilePath | None], also: FilePath | None = None) -> None:
        """Refuse outputs, `also` among them, that would overwrite an input or each other."""
        sources = [source for source in inputs if source]
        paths = [path for path in (self.plot, self.report, also) if path]
        for path in paths:
            refuse_overwrite(path, sources)
        for first, second in combinations(paths, 2):
            if same_file(first, second):
                raise BettestError(f"Two outputs are both called {first}: rename one.")

    def emit(self, result: Result, saved: str | None = None) -> None:
        """Show the result. `saved` is a file that the command has written itself."""
        self.guard(result.inputs)
        if self.plot:
            _save_charts(result, self.plot)
        if self.report:
            from bettest.views.report import write_report

            typed = shlex.join(["bettest", *click.get_current_context().obj])
            write_report(result, self.report, command=typed)
        if self.as_json:
            click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False))
        else:
            click.echo(repr(result))
            for path in filter(None, (saved, self.plot, self.report)):
                click.echo(f"Wrote {path}", err=True)


def with_output(command: Command) -> Command:
    """Add --json, --plot and --report, and hand them to the command as `output`."""

    @click.option("--json", "as_json", is_flag=True, help="Print strict JSON alone.")
    @click.option("--plot", metavar="FILE", help="Save the figures as PNG, SVG or PDF.")
    @click.option("--report", metavar="FILE", help="Write a self-contained HTML report.")
    @wraps(command)
    def wrapper(as_json: bool, plot: str | None, report: str | None, **arguments: Any) -> None:
        command(output=Output(as_json, plot, report), **arguments)

    return wrapper


def _save_charts(result: Result, path: FilePath) -> None:
    """Lay every chart of the result on one sheet, in matplotlib's own style.

    That is a setting of the whole process, which only the command has to itself.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    from bettest.plots.style import WIDTH
    from bettest.views.describe import describe

    if Path(path).suffix.lower() not in _PLOT_FORMATS:
        raise BettestError(f"Cannot save a plot as {path}: end its name in .png, .svg or .pdf.")
    charts = describe(result).charts
    if not charts:
        raise BettestError("This result has nothing to plot: drop --plot.")
    columns = min(len(charts), 2)
    rows = range(math.ceil(len(charts) / columns))
    heights = [max(c.height for c in charts[columns * row :][:columns]) + 0.4 for row in rows]
    with style.context("default"), warnings.catch_warnings(), replacing(path) as scratch:
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=((WIDTH + 0.4) * columns, sum(heights)))
        figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.15)
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for index, chart in enumerate(charts):
            chart.draw(figure.add_subplot(grid[index]))
        figure.savefig(scratch, dpi=150)


def check_table_path(path: FilePath) -> None:
    """Refuse a format that cannot be written, before the work is done."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise BettestError(
            f"Cannot save the table as {path}: end its name in .csv, .parquet or .json."
        )


def write_table(table: "pa.Table", path: FilePath) -> None:
    """Write a PyArrow table whole or not at all, in the format that the name ends in."""
    check_table_path(path)
    with replacing(path) as scratch:
        _WRITERS[Path(path).suffix.lower()](table, scratch)


def print_table_as_json(summary: Mapping[str, Any], table: "pa.Table") -> None:
    """The summary with the table under "rows". A million rows as dicts would take gigabytes."""
    click.echo(json.dumps(summary, indent=2).removesuffix("\n}") + ',\n  "rows": ', nl=False)
    for piece in _json_rows(table):
        click.echo(piece, nl=False)
    click.echo("}")


def _json_rows(table: "pa.Table") -> Iterator[str]:
    """A strict JSON array with an object a line, in pieces, so that memory stays flat."""
    encoder = json.JSONEncoder(allow_nan=False, default=str)
    yield "["
    for start in range(0, len(table), _CHUNK):
        rows = plain(table.slice(start, _CHUNK).to_pylist())
        yield ("," if start else "") + "\n" + ",\n".join(map(encoder.encode, rows))
    yield "\n]"


def _write_json(table: "pa.Table", path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_json_rows(table))
        file.write("\n")


def _write_parquet(table: "pa.Table", path: Path) -> None:
    from pyarrow import parquet

    parquet.write_table(table, path)


def _write_csv(table: "pa.Table", path: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv

    names = _as_text(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table([*map(_as_text, table.columns)], names), path)


def _as_text(column: "pa.Array") -> "pa.Array":
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind):
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    if "string" not in str(column.type):
        return column
    column = column.cast(pa.string())
    formula, number = (pc.match_substring_regex(column, each) for each in (_FORMULA, _NUMBER))
    if not pc.any(unsafe := pc.and_not(formula, number)).as_py():
        return column
    return pc.if_else(unsafe, pc.binary_join_element_wise("'", column, ""), column)


_WRITERS: dict[str, Callable[["pa.Table", Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".json": _write_json,
}
