"""The rows of an irregular file, checked one by one and written again as plain CSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bettest.readers.files.headers import NUMBER, Header
from bettest.values.errors import BettestError

if TYPE_CHECKING:
    from _csv import Reader

ALIGNED = " "  # columns that are lined up with spaces, as a console prints them
RULE = re.compile(r"[-+=:| ]*(---|===)[-+=:| ]*")  # under the header of psql or Markdown
_CODE_FENCE = ["```"]  # the end of a table that was pasted from Markdown
NumberedRows = Iterable[tuple[int, list[str]]]


class CsvFile(NamedTuple):
    """UTF-8 text with one header line."""

    path: Path
    names: list[str]
    separator: str
    multiline: bool  # whether a value may hold a line break; if so, no row is short
    notes: tuple[str, ...] = ()


def split_lines(lines: Iterable[str], separator: str, *, strict: bool) -> "Reader":
    """The cells of each row. If `strict`, a misplaced quote raises `csv.Error`."""
    if separator == ALIGNED:
        lines = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def rows_below(header: Header, lines: Iterable[str], label: str) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header, with the number of its first line."""
    lines = iter(lines)
    # A title need not be well-formed, as in `"Checkout" test`.
    title = split_lines(lines, header.separator, strict=False)
    *_, names = islice(title, header.row + 1)
    if any(name.count("\n") and name.count(header.separator) >= len(names) - 1 for name in names):
        raise BettestError(f"Check the quotes in the header of {label}: one takes in the next row.")
    offset = last = title.line_num
    reader = split_lines(lines, header.separator, strict=True)
    try:
        for row in reader:
            first, last = last + 1, offset + reader.line_num
            if last > first and _swallows_rows(row, header):
                raise BettestError(
                    f"Check the quotes in line {first} of {label}: one opens there, and takes "
                    f"the rows up to line {last} into one value."
                )
            is_rule = first == offset + 1 and RULE.fullmatch("".join(row))
            if not is_rule and row != _CODE_FENCE:
                yield first, row
    except csv.Error as error:
        raise BettestError(f"Check the quotes in line {last + 1} of {label}: {error}.") from None


def write_rows(rows: NumberedRows, header: Header, target: Path, label: str) -> CsvFile:
    """Write the header and the rows below it, each as wide as it is."""
    width = len(header.names)
    separator = "," if header.separator == ALIGNED else header.separator
    with target.open("w", encoding="utf-8", newline="") as file:
        write = csv.writer(file, delimiter=separator).writerow
        write(range(width))
        for line, row in rows:
            if len(row) != width:
                if not "".join(row).strip():
                    continue
                row = _fit_row(row, header, f"Line {line} of {label}")
            write(row)
    notes = ("Skipped the lines above the header.",) if header.row else ()
    return CsvFile(target, header.names, separator, multiline=True, notes=notes)


def _fit_row(row: list[str], header: Header, place: str) -> list[str]:
    """Pad a short row, and cut the empty cells off a long one."""
    width = len(header.names)
    # Google Analytics labels this row past its end.
    if row[width:] == ["Grand total"] and not row[0]:
        return [row[width], *row[1:width]]
    # With no separator, a missing value would move the others to the left.
    aligned = header.separator == ALIGNED and len(row) > 1 and not row[0].startswith("(")
    if aligned or "".join(row[width:]).strip():
        advice = f"put quotes around any value with a {header.separator!r} in it"
        raise BettestError(
            f"{place} has {len(row)} fields, but the header has {width}: "
            f"{'separate the columns with commas or tabs' if aligned else advice}."
        )
    return (row + [""] * width)[:width]


def _swallows_rows(row: list[str], header: Header) -> bool:
    """Whether the lines of a quoted value are themselves rows, as after a stray quote."""
    width = len(header.names)
    first, *later = (
        line.split(header.separator) for line in header.separator.join(row).split("\n")
    )
    as_wide = [cells for cells in later if len(cells) == width]
    if len(as_wide) > 2 and 2 * len(as_wide) > len(later):
        return True
    # Free text has a line with the right number of commas by chance, but not the same figures.
    free = next(place for place, cell in enumerate(row) if "\n" in cell)
    model = first if len(first) == width else row
    return any(_are_alike(cells, model, free) for cells in as_wide)


def _are_alike(cells: list[str], model: list[str], skipped: int) -> bool:
    pairs = [pair for place, pair in enumerate(zip(cells, model, strict=False)) if place != skipped]
    return all(_kind(cell) == _kind(other) for cell, other in pairs if cell and other)


def _kind(cell: str) -> tuple[bool, bool]:
    """Whether a cell is a number, and whether it follows a space as a part of a sentence does."""
    return bool(NUMBER.fullmatch(cell)), cell.startswith(" ")
