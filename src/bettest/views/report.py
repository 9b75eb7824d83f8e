"""A document as HTML: a fragment for a notebook, or a self-contained report."""

import base64
from functools import cache
from pathlib import Path

import jinja2

from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, refuse_overwrite, replacing
from bettest.values.version import VERSION
from bettest.values.words import printable
from bettest.views.describe import as_result, describe
from bettest.views.document import Chart, Document

_OTHER_FORMATS = {".pdf", ".png", ".svg", ".md", ".json", ".csv", ".docx", ".pptx", ".xlsx"}


def write_report(result: Result, path: FilePath, *, command: str | None = None) -> None:
    """Write a result as one HTML page, with its charts, that opens offline.

    A failed write leaves an earlier report as it was, and a file that the result was read from is
    never overwritten. It changes none of matplotlib's settings, and may be called from threads.

    Args:
        result: What `analyze`, `scorecard`, `check`, `plan`, `learn_prior` or another task gave.
        path: The file to write.
        command: Shown at the foot of the page as the way to make it again.

    Raises:
        BettestError: If the file cannot be written, is an input, or is named as another format.

    Examples:
        >>> import pathlib, tempfile
        >>> import bettest as bt
        >>> result = bt.analyze({"control": (200, 10_000), "new": (350, 10_000)})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "report.html")
        ...     bt.write_report(result, path)
        ...     "<img" in path.read_text(encoding="utf-8")
        True
    """
    refuse_overwrite(path, as_result(result).inputs)
    if Path(path).suffix.lower() in _OTHER_FORMATS:
        raise BettestError(f"A report is HTML, not {Path(path).suffix}: end its name in .html.")
    with replacing(path) as scratch:
        scratch.write_text(whole_page(describe(result.in_full()), command), encoding="utf-8")


def fragment(document: Document) -> str:
    """Without the charts, which are slow to draw and are one call away in `bettest.plots`."""
    return templates().get_template("fragment.html").render(document=document)


def whole_page(document: Document, command: str | None) -> str:
    """With every chart and style inside it. `command` is shown at the foot."""
    template = templates().get_template("report.html")
    return template.render(document=document, command=command, version=VERSION)


def _image(chart: Chart) -> str:
    from bettest.views.svg import chart_svg

    return "data:image/svg+xml;base64," + base64.b64encode(chart_svg(chart)).decode()


@cache
def templates() -> jinja2.Environment:
    """The pages' templates, which escape all that they are given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bettest.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "image": _image,
        "kind": lambda block: type(block).__name__,
        "text": printable,
    }
    return environment
