"""One self-contained HTML file for a result."""

from pathlib import Path

from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, refuse_overwrite, replacing
from bettest.views import page
from bettest.views.describe import as_result, describe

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
        scratch.write_text(page.whole_page(describe(result.in_full()), command), encoding="utf-8")
