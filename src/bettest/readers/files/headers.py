"""Which of a file's first lines names the columns, and which separator it uses."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from bettest.readers.filters.where import where_columns
from bettest.readers.names import USUAL, key, listing
from bettest.readers.request import Request
from bettest.values.errors import BettestError

TOP_ROWS = 50  # the header must be among these
NUMBER = re.compile(r"[-+$€£]?\d+([., ]\d{3})*([.,]\d+)? ?%?")
_LONGEST_NAME = 100
Rows = list[list[str]]


class Header(NamedTuple):
    names: list[str]
    row: int  # from 0
    separator: str


def find_header(readings: Mapping[str, Rows], request: Request, label: str) -> Header:
    """The row that is most like names of columns, in the top rows as each separator splits them."""
    filtered_on = {key(column) for column in where_columns(request.where)}

    def is_name(cell: str) -> bool:
        return len(cell) < _LONGEST_NAME and (request.knows(cell) or key(cell) in filtered_on)

    headers = [
        Header([cell.strip() for cell in row], number, separator)
        for separator, rows in readings.items()
        for number, row in enumerate(rows)
        if "".join(row).strip()
    ]
    if not headers:
        raise BettestError(f"{label} is empty.")
    best = max(headers, key=lambda header: _likeness(header.names, is_name))
    _check_table(readings[best.separator], best, is_name, label)
    return best


class _Likeness(NamedTuple):
    """How much a row looks like a header. Rows are ranked by these, in this order."""

    known_names: int  # 0 unless there are several, since a title may well hold one
    all_words: bool
    cells: int


def _likeness(row: list[str], is_name: Callable[[str], bool]) -> _Likeness:
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) < 2:
        return _Likeness(0, False, len(cells))
    words = [cell for cell in cells if not re.fullmatch(r"[-+\d., ]+", cell)]
    known = sum(map(is_name, words))
    return _Likeness(known if known > 1 else 0, len(words) == len(cells), len(cells))


def _count_numbers(row: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell.strip())) for cell in row)


def _check_table(rows: Rows, header: Header, is_name: Callable[[str], bool], label: str) -> None:
    """Refuse what is not one table with its names along the top."""
    earlier_header, rows_of_figures = False, 0
    for number, row in enumerate(rows[: header.row], 1):
        rows_of_figures += _count_numbers(row) > 1
        is_data = earlier_header and _count_numbers(row) and sum(map(bool, row)) > 1
        # A title may have one line of figures, such as its dates.
        if is_data or rows_of_figures > 1:
            raise BettestError(
                f"{label} has data in line {number}, above the header in line {header.row + 1}: "
                "keep one table in a file or sheet, with one header."
            )
        earlier_header = earlier_header or _likeness(row, is_name).known_names > 0
    known = sum(map(is_name, header.names))
    if not known and 2 * _count_numbers(header.names) >= len(header.names):
        raise BettestError(
            f"{label} starts with data ({listing(header.names, 4)}): add a first line that names "
            "the columns, such as variant,visitors,conversions."
        )
    row_labels = {
        key(row[0][:_LONGEST_NAME])
        for row in rows[header.row + 1 :]
        if 0 < _count_numbers(row) == len(row) - 1
    }
    outcomes = USUAL["conversions"] | USUAL["mean"]
    if known < 3 and row_labels & USUAL["visitors"] and row_labels & outcomes:
        raise BettestError(
            f"{label} has a column for each arm and a row for each figure: transpose it, so that "
            "each arm is a row."
        )
