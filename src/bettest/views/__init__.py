"""How results are shown. This module is `Result.display`, so it imports the rest only when used."""

from bettest.tasks.result import Result


def text(result: Result) -> str:
    """The result for a console."""
    from bettest.views import describe, terminal

    return terminal.render(describe.describe(result))


def html(result: Result) -> str:
    """The result for a notebook."""
    from bettest.views import describe, report

    return report.fragment(describe.describe(result))
