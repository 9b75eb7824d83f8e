"""The sheets of a workbook, each written as plain CSV."""

import re
from pathlib import Path
from typing import Any

from bettest.readers.cells import TWO_WAYS
from bettest.readers.files.csv_rows import CsvFile, write_rows
from bettest.readers.files.headers import TOP_ROWS, find_header
from bettest.readers.names import listing
from bettest.readers.request import Request
from bettest.values.errors import BettestError, option


def prepare_sheets(
    path: Path, scratch: Path, request: Request, label: str, *, every: bool
) -> dict[str, CsvFile]:
    """The sheet that was asked for, the only one with a table, or `every` one, by title."""
    sheets, tables = _load(path, label)
    if not tables:
        raise BettestError(f"{label} holds no table.")
    chosen = tables if request.sheet is None else [t for t in sheets if t == request.sheet]
    if not chosen or (len(chosen) > 1 and not every):
        raise BettestError(
            f"Set {option('sheet')} to a sheet of {label}: {listing(tables)}. If each holds one "
            f"arm, set {option('variant')} to 'sheet'."
        )
    files = {}
    for number, title in enumerate(chosen):
        cells = sheets[title].to_python(skip_empty_area=False, preserve_errors=True)
        rows = [list(map(_cell_text, row)) for row in cells]
        header = find_header({",": rows[:TOP_ROWS]}, request, label)
        below = enumerate(rows[header.row + 1 :], header.row + 2)
        files[title] = write_rows(below, header, scratch.with_suffix(f".{number}.csv"), label)
    return files


def _load(path: Path, label: str) -> tuple[dict[str, Any], list[str]]:
    """Every sheet by title, and the titles of those with a table, the visible ones if any."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False)
            for title in book.sheet_names
        }
    except CalamineError as error:
        raise BettestError(
            f"Cannot read {label} as a workbook: {error}. If it is a zip of several files, "
            "unpack it."
        ) from None
    tables = [title for title, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
    visible = {s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
    return sheets, [title for title in tables if title in visible] or tables


def _cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        # A number in a workbook is never in doubt, so 1.234 is written as 1.2340.
        doubtful = re.match(TWO_WAYS, str(cell))
        return f"{cell:.0f}" if cell.is_integer() else f"{cell}0" if doubtful else str(cell)
    # Only an error has a value. A failed look-up is marked, since the text #N/A is a blank.
    return str(getattr(cell, "value", cell)).replace("#N/A", "#N/A!")
