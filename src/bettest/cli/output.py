"""Where a command's result goes: the terminal or JSON, and a plot or a report."""

import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from itertools import combinations
from typing import Any

import click

from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, refuse_overwrite, same_file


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
            from bettest.views.sheet import save_charts

            save_charts(result, self.plot)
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


def with_output(command: Callable[..., None]) -> Callable[..., None]:
    """Add --json, --plot and --report, and hand them to the command as `output`."""

    @click.option("--json", "as_json", is_flag=True, help="Print strict JSON alone.")
    @click.option("--plot", metavar="FILE", help="Save the figures as PNG, SVG or PDF.")
    @click.option("--report", metavar="FILE", help="Write a self-contained HTML report.")
    @wraps(command)
    def wrapper(as_json: bool, plot: str | None, report: str | None, **arguments: Any) -> None:
        command(output=Output(as_json, plot, report), **arguments)

    return wrapper
