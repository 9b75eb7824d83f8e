"""A document as HTML: a fragment for a notebook, or a self-contained report."""

import base64
import os
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2

from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, expanded, refuse_overwrite, replacing
from bettest.values.progress import track
from bettest.values.version import VERSION
from bettest.values.words import printable
from bettest.views.describe import as_result, describe
from bettest.views.document import Card, Chart, Document

_OTHER_FORMATS = {".pdf", ".png", ".svg", ".md", ".json", ".csv", ".docx", ".pptx", ".xlsx"}


def write_report(result: Result, path: FilePath, *, command: str | None = None) -> None:
    """Write a result as one HTML page, with its charts, that opens offline.

    A failed write leaves an earlier report as it was, and a file that the result was read from is
    never overwritten. It changes none of matplotlib's settings, and may be called from threads.

    An overview links to a page for each test. For `index.html`, they go in `index_files/`.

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
    document, file = describe(result.in_full()), expanded(path)
    folder = file.parent / f"{file.stem}_files"
    # The page itself is replaced last, so that its links always lead somewhere.
    with replacing(path) as scratch:
        cards = [block for block in document.blocks if isinstance(block, Card)]
        for card in track(cards, "Writing each test's page"):
            folder.mkdir(exist_ok=True)
            with replacing(folder / f"{card.name}.html") as page:
                back = f"../{_in_a_link(file.name)}"
                page.write_text(whole_page(card.page(), command, back=back), encoding="utf-8")
        scratch.write_text(whole_page(document, command, folder=folder.name), encoding="utf-8")


def fragment(document: Document) -> str:
    """Without the charts, which are slow to draw and are one call away in `bettest.plots`."""
    return templates().get_template("fragment.html").render(document=document)


def whole_page(document: Document, command: str | None, folder: str = "", back: str = "") -> str:
    """With every chart and style inside it.

    `command` is shown at the foot. Cards link to pages in `folder`, which link `back`.
    """
    template = templates().get_template("report.html")
    return template.render(
        document=document, command=command, version=VERSION, folder=folder, back=back
    )


def _in_a_link(name: str) -> str:
    return quote(os.fsencode(name), safe="")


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
        "in_a_link": _in_a_link,
        "kind": lambda block: type(block).__name__,
        "text": printable,
    }
    return environment
