"""Rows of text as people save them, made ready for DuckDB.

A regular file is streamed as it is, and any other is checked row by row and written again as plain
CSV. One pass over the bytes settles which it is, however far down an irregular line stands.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bettest.readers.names import USUAL, key, listing
from bettest.values.errors import BettestError, option

if TYPE_CHECKING:
    from _csv import Reader

TOP_ROWS = 50  # the header must be among these
_SEPARATORS = ",;\t|"
_SPACES = " "  # one or many between columns, as a console prints them
_RULE = re.compile(r"[-+=:| ]*(---|===)[-+=:| ]*")  # under the header of psql or Markdown
_CODE_FENCE = ["```"]  # the end of a table that was pasted from Markdown
_NUMBER = re.compile(r"[-+$€£]?\d+([., ]\d{3})*([.,]\d+)? ?%?")
_LONGEST_NAME = 100
_BLOCK = 1 << 18  # bytes that stay in the processor's cache while they are checked
_ALL_BUT_QUOTES_AND_LINE_ENDS = bytes(set(range(256)) - set(b'"\r\n'))

Rows = list[list[str]]
IsName = Callable[[str], bool]  # whether a cell is a usual name of a column, or one that was given


class Header(NamedTuple):
    """The row that names the columns."""

    names: list[str]
    row: int  # from 0
    separator: str


class CsvFile(NamedTuple):
    """UTF-8 text with one header line."""

    path: Path
    names: list[str]
    separator: str
    multiline: bool  # whether a value may hold a line break; if so, no row is short
    notes: tuple[str, ...] = ()


def prepare_text(
    path: Path, copy: Path, encoding: str | None, is_name: IsName, label: str
) -> CsvFile:
    """`path` itself if DuckDB can stream it, or else a tidy copy of it at `copy`."""
    is_regular = encoding is None and _is_regular(path)
    used = encoding or ("utf-8" if is_regular else _find_encoding(path, label))
    try:
        with path.open(encoding=used, newline=None) as text:
            top = [line.removeprefix("\ufeff") for line in islice(text, TOP_ROWS)]
            header = _text_header(top, is_name, label)
            if is_regular and _starts_plainly(top, header):
                return CsvFile(path, header.names, header.separator, multiline=False)
            tidy = write_rows(_rows_below(header, chain(top, text), label), header, copy, label)
    except (UnicodeError, LookupError) as error:
        raise BettestError(
            f"Cannot read {label} as {used} ({error}): change {option('encoding')}."
        ) from None
    if used == "windows-1252" and encoding is None:
        note = f"The text is not UTF-8, so it was read as Windows-1252: see {option('encoding')}."
        return tidy._replace(notes=(*tidy.notes, note))
    return tidy


def _is_regular(path: Path) -> bool:
    """Whether the file is UTF-8, with one kind of line end and no quote left open on a line."""
    with path.open("rb") as file:
        is_windows = file.readline(_BLOCK).endswith(b"\r\n")
        file.seek(0)
        while block := file.read(_BLOCK) + file.readline():
            if not block.isascii() and block.decode(errors="ignore").encode() != block:
                return False
            if not is_windows and b'"' not in block and b"\r" not in block:
                continue
            marks = block.translate(None, _ALL_BUT_QUOTES_AND_LINE_ENDS).replace(b'""', b"")
            if marks.replace(b"\r\n" if is_windows else b"\n", b""):
                return False
    return True


def _find_encoding(path: Path, label: str) -> str:
    """What a byte order mark says, or else UTF-8 if that is valid, or else Windows-1252."""
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so it ends the search before the library starts to guess.
    found = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252", "latin-1"])
    if found.original_encoding == "latin-1":
        raise _not_text(label)
    return found.original_encoding or "utf-8"


def _not_text(label: str) -> BettestError:
    return BettestError(
        f"{label} is not Parquet, a workbook or text in a usual encoding: save it as UTF-8 CSV, "
        f"or give {option('encoding')}, such as utf-16-le or shift_jis."
    )


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> "Reader":
    """The cells of each row. If `strict`, a misplaced quote raises `csv.Error`."""
    if separator == _SPACES:
        lines = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _text_header(top: list[str], is_name: IsName, label: str) -> Header:
    if top and re.search(r"[\x00-\x08\x0e-\x19]", top[0]):
        raise _not_text(label)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(top)):
        raise BettestError(f"{label} is JSON: save it as CSV or Parquet, or pass a dataframe.")
    try:
        readings = {mark: list(_split(top, mark)) for mark in _SEPARATORS + _SPACES}
    except csv.Error as error:
        raise BettestError(f"Cannot read the first lines of {label}: {error}.") from None
    return find_header(readings, is_name, label)


def find_header(readings: Mapping[str, Rows], is_name: IsName, label: str) -> Header:
    """The row that is most like names of columns, in the top rows as each separator splits them."""
    headers = [
        Header([cell.strip() for cell in row], number, separator)
        for separator, rows in readings.items()
        for number, row in enumerate(rows)
        if "".join(row).strip()
    ]
    if not headers:
        raise BettestError(f"{label} is empty.")

    def likeness(header: Header) -> tuple[int, bool, int]:
        return _likeness(header.names, is_name)

    best = max((header for header in headers if header.separator != _SPACES), key=likeness)
    spaced = [header for header in headers if header.separator == _SPACES]
    # A title has spaces too, so they separate only if nothing else does, and in rows of one width.
    if spaced and not likeness(best)[0]:
        width, rows = Counter(len(header.names) for header in spaced).most_common(1)[0]
        as_wide = [header for header in spaced if len(header.names) == width or rows == 1]
        best = max([best, *as_wide], key=likeness)
    _check_table(readings[best.separator], best, is_name, label)
    return best


def _likeness(row: list[str], is_name: IsName) -> tuple[int, bool, int]:
    """How much a row is like a header: its known names, whether it is all words, and its width."""
    cells = [cell.strip() for cell in row if cell.strip()]
    texts = [cell for cell in cells if not re.fullmatch(r"[-+\d., ]+", cell)]
    known = sum(len(cell) < _LONGEST_NAME and is_name(cell) for cell in texts)
    # A title may well hold one known name.
    return known if known > 1 else 0, len(texts) == len(cells) > 1, len(cells)


def _count_numbers(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in row)


def _check_table(rows: Rows, header: Header, is_name: IsName, label: str) -> None:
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
        earlier_header = earlier_header or _likeness(row, is_name)[0] > 0
    known = sum(is_name(name[:_LONGEST_NAME]) for name in header.names)
    if not known and 2 * _count_numbers(header.names) >= len(header.names):
        raise BettestError(
            f"{label} starts with data ({listing(header.names, 4)}): add a first line that names "
            "the columns, such as variant,visitors,conversions."
        )
    below = [row for row in rows[header.row + 1 :] if 0 < _count_numbers(row) == len(row) - 1]
    row_labels = {key(row[0][:_LONGEST_NAME]) for row in below}
    outcomes = USUAL["conversions"] | USUAL["mean"]
    if known < 3 and row_labels & USUAL["visitors"] and row_labels & outcomes:
        raise BettestError(
            f"{label} has a column for each arm and a row for each figure: transpose it, so that "
            "each arm is a row."
        )


def _starts_plainly(top: list[str], header: Header) -> bool:
    """Whether the first lines have none of the habits that DuckDB would not follow."""
    if header.row or header.separator == _SPACES:
        return False
    too_wide = any(len(row) > len(header.names) for row in _split(top, header.separator))
    return not too_wide and not any('  "' in line or _RULE.fullmatch(line.strip()) for line in top)


def _rows_below(
    header: Header, lines: Iterator[str], label: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header, with the number of its first line."""
    # A title need not be well-formed, as in `"Checkout" test`.
    title = _split(lines, header.separator)
    *_, names = islice(title, header.row + 1)
    if any(name.count("\n") and name.count(header.separator) >= len(names) - 1 for name in names):
        raise BettestError(f"Check the quotes in the header of {label}: one takes in the next row.")
    offset = last = title.line_num
    reader = _split(lines, header.separator, strict=True)
    try:
        for row in reader:
            first, last = last + 1, offset + reader.line_num
            if last > first and _swallows_rows(row, header):
                raise BettestError(
                    f"Check the quotes in line {first} of {label}: one opens there, and takes "
                    f"the rows up to line {last} into one value."
                )
            is_rule = first == offset + 1 and _RULE.fullmatch("".join(row))
            if not is_rule and row != _CODE_FENCE:
                yield first, row
    except csv.Error as error:
        raise BettestError(f"Check the quotes in line {last + 1} of {label}: {error}.") from None


def _swallows_rows(row: list[str], header: Header) -> bool:
    """Whether the lines of a quoted value are themselves rows, as after a stray quote."""
    width, separator = len(header.names), header.separator
    first, *later = (line.split(separator) for line in separator.join(row).split("\n"))
    as_wide = [cells for cells in later if len(cells) == width]
    if len(as_wide) > 2 and 2 * len(as_wide) > len(later):
        return True
    # Free text has a line with the right number of commas by chance, but not the same figures.
    quoted = next(place for place, cell in enumerate(row) if "\n" in cell)
    model = first if len(first) == width else row

    def kind(cell: str) -> tuple[bool, bool]:
        return bool(_NUMBER.fullmatch(cell)), cell.startswith(" ")

    def is_like_the_row(cells: list[str]) -> bool:
        pairs = enumerate(zip(cells, model, strict=False))
        return all(kind(a) == kind(b) for place, (a, b) in pairs if a and b and place != quoted)

    return any(map(is_like_the_row, as_wide))


def write_rows(
    rows: Iterable[tuple[int, list[str]]], header: Header, target: Path, label: str
) -> CsvFile:
    """Write the header and the numbered rows below it, each as wide as it is."""
    width = len(header.names)
    separator = "," if header.separator == _SPACES else header.separator
    with target.open("w", encoding="utf-8", newline="") as file:
        write = csv.writer(file, delimiter=separator).writerow
        write(range(width))
        for line, row in rows:
            if len(row) == width:
                write(row)
            elif "".join(row).strip():
                write(_fitted(row, header, f"Line {line} of {label}"))
    notes = ("Skipped the lines above the header.",) if header.row else ()
    return CsvFile(target, header.names, separator, multiline=True, notes=notes)


def _fitted(row: list[str], header: Header, place: str) -> list[str]:
    """Pad a short row, and cut the empty cells off a long one."""
    width = len(header.names)
    # Google Analytics labels this row past its end.
    if row[width:] == ["Grand total"] and not row[0]:
        return [row[width], *row[1:width]]
    # With no separator, a missing value would move the others to the left.
    is_spaced = header.separator == _SPACES and len(row) > 1 and not row[0].startswith("(")
    if is_spaced or "".join(row[width:]).strip():
        advice = f"put quotes around any value with a {header.separator!r} in it"
        raise BettestError(
            f"{place} has {len(row)} fields, but the header has {width}: "
            f"{'separate the columns with commas or tabs' if is_spaced else advice}."
        )
    return (row + [""] * width)[:width]
