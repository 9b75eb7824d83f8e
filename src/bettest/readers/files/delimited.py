"""Delimited text, made ready for DuckDB: a regular file as it is, and any other as a tidy copy.

One quick pass over the bytes settles which it is, so that nothing depends on how far down a file
an irregular line stands.
"""

import csv
import re
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bettest.readers.files.csv_rows import (
    ALIGNED,
    RULE,
    CsvFile,
    rows_below,
    split_lines,
    write_rows,
)
from bettest.readers.files.headers import TOP_ROWS, Header, find_header
from bettest.readers.request import Request
from bettest.values.errors import BettestError, option

_SEPARATORS = ",;\t|"
_BLOCK = 1 << 18  # bytes that stay in the processor's cache while they are checked


class _Survey(NamedTuple):
    """What DuckDB needs of a file that it is to stream."""

    utf8: bool
    row_a_line: bool  # with one kind of line end, and no quote left open at the end of a line


def prepare_text(path: Path, copy: Path, request: Request, label: str) -> CsvFile:
    """`path` itself if DuckDB can stream it, or else a tidy copy of it at `copy`."""
    survey = _survey(path)
    regular = request.encoding is None and survey.utf8 and survey.row_a_line
    encoding = request.encoding or ("utf-8" if survey.utf8 else _find_encoding(path, label))
    try:
        with path.open(encoding=encoding, newline=None) as text:
            top = [line.removeprefix("\ufeff") for line in islice(text, TOP_ROWS)]
            header = _text_header(top, request, label)
            if regular and _starts_plainly(top, header):
                return CsvFile(path, header.names, header.separator, multiline=False)
            rows = rows_below(header, chain(top, text), label)
            tidy = write_rows(rows, header, copy, label)
    except (UnicodeError, LookupError) as error:
        raise BettestError(
            f"Cannot read {label} as {encoding} ({error}): change {option('encoding')}."
        ) from None
    if encoding == "windows-1252" and request.encoding is None:
        note = f"The text is not UTF-8, so it was read as Windows-1252: see {option('encoding')}."
        return tidy._replace(notes=(*tidy.notes, note))
    return tidy


def _survey(path: Path) -> _Survey:
    row_a_line = True
    with path.open("rb") as file:
        windows = file.readline(_BLOCK).endswith(b"\r\n")
        file.seek(0)
        while block := file.read(_BLOCK) + file.readline():
            if not block.isascii() and block.decode(errors="ignore").encode() != block:
                return _Survey(utf8=False, row_a_line=False)
            row_a_line = row_a_line and _ends_alike(block, windows) and _closes_quotes(block)
    return _Survey(utf8=True, row_a_line=row_a_line)


def _ends_alike(lines: bytes, windows: bool) -> bool:
    """Whether every line ends in CR LF if `windows`, and in LF alone if not."""
    if not windows:
        return b"\r" not in lines
    codes = np.frombuffer(b" " + lines + b" ", np.uint8)
    return np.array_equal(codes[:-1] == ord("\r"), codes[1:] == ord("\n"))


def _closes_quotes(lines: bytes) -> bool:
    """Whether every line has an even number of quotes."""
    if b'"' not in lines:
        return True
    # A running parity of the quotes, at a bit a byte, as fast JSON parsers keep it. Counting
    # them line by line would add a third to the time that DuckDB takes.
    codes = np.frombuffer(lines + b"\n" * (64 - len(lines) % 64), np.uint8)
    inside, ends = (np.packbits(codes == mark, bitorder="little").view("<u8") for mark in b'"\n')
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    carried = np.logical_xor.accumulate(inside >= 2**63)[:-1]
    inside[1:] = np.where(carried, ~inside[1:], inside[1:])
    return not (inside & ends).any()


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


def _text_header(top: list[str], request: Request, label: str) -> Header:
    if top and re.search(r"[\x00-\x08\x0e-\x19]", top[0]):
        raise _not_text(label)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(top)):
        raise BettestError(f"{label} is JSON: save it as CSV or Parquet, or pass a dataframe.")
    try:
        readings = {mark: list(split_lines(top, mark, strict=False)) for mark in _SEPARATORS}
        # Spaces separate the columns only if nothing else does in most lines.
        filled = sum(bool(line.strip()) for line in top)
        split = max(sum(len(row) > 1 for row in rows) for rows in readings.values())
        if split < min(2, filled) and any(re.search(r"\S  +\S", line) for line in top):
            readings = {ALIGNED: list(split_lines(top, ALIGNED, strict=False))}
    except csv.Error as error:
        raise BettestError(f"Cannot read the first lines of {label}: {error}.") from None
    return find_header(readings, request, label)


def _starts_plainly(top: list[str], header: Header) -> bool:
    """Whether the first lines have none of the habits that DuckDB would not follow."""
    if header.row or header.separator == ALIGNED:
        return False
    too_wide = any(
        len(row) > len(header.names) for row in split_lines(top, header.separator, strict=False)
    )
    return not too_wide and not any('  "' in line or RULE.fullmatch(line.strip()) for line in top)
