"""Files, folders, workbooks and standard input, as one DuckDB query that reads them on demand."""

import bz2
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple
from urllib.parse import unquote

import filetype
import pyarrow as pa

from bettest.readers.names import USUAL, key, listing, person_ids
from bettest.readers.options import ReadOptions
from bettest.readers.text_files import (
    TOP_ROWS,
    CsvFile,
    IsName,
    find_header,
    prepare_text,
    write_rows,
)
from bettest.values.errors import BettestError, option
from bettest.values.files import FilePath, expanded

STANDARD_INPUT = Path("-")
# Tables in these formats keep the files of their earlier versions beside the current ones.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What the decompressors raise for a file that is cut off or corrupt, or has a password.
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_WORKBOOKS = ("xlsx", "xls", "ods", "zip")

Format = Literal["text", "parquet", "workbook"]
# In a workbook, the sheet of assignments is known by its variants, and that of events by none.
Part = Literal["table", "events", "assignments"]


class File(NamedTuple):
    """A file, with the sheet that was named after it, as in `book.xlsx#users`."""

    path: Path
    sheet: str | None = None

    def __str__(self) -> str:
        return "Standard input" if self.path == STANDARD_INPUT else str(self.path)


@dataclass(frozen=True)
class Scan:
    """What follows FROM in a query, with the names of its columns."""

    query: str
    names: list[str]
    label: str  # what messages call it
    arrow_types: Mapping[str, pa.DataType] = field(default_factory=dict)  # as Parquet records them
    semicolons: bool = False  # as separators, which hint at a decimal comma
    notes: tuple[str, ...] = ()


def find_files(sources: Sequence[FilePath]) -> list[File]:
    """The files that names, globs and folders stand for, each once and in the order given."""
    files = [file for source in sources for file in _expand(os.fspath(source))]
    if not files:
        raise BettestError("The list of files is empty.")
    return list({(file.path.resolve(), file.sheet): file for file in files}.values())


def _expand(source: str) -> list[File]:
    if re.match(r"[A-Za-z][\w+.-]+://", source):
        raise BettestError(f"{source} is a URL, and only local files are read: download it.")
    if source == "-":
        return [File(STANDARD_INPUT)]
    # os.path, unlike Path, does not raise on a name that is too long.
    name = str(expanded(source)) if source else source
    workbook, _, sheet = name.rpartition("#")
    if os.path.isdir(name):  # noqa: PTH112
        return list(map(File, _parquet_files(Path(name))))
    if os.path.exists(name):  # noqa: PTH110
        return [File(Path(name))]
    if os.path.isfile(workbook):  # noqa: PTH113
        return [File(Path(workbook), sheet)]
    typed = Path(name).parts
    matches = [
        File(path)
        for path in sorted(map(Path, glob.glob(name, recursive=True)))  # noqa: PTH207
        if not any(_is_hidden(folder) and folder not in typed for folder in path.parts[:-1])
    ]
    if not matches:
        raise BettestError(f"There is no file {source}.")
    return matches


def _parquet_files(folder: Path) -> list[Path]:
    for marker, kind in _VERSIONED.items():
        if any(folder.glob(marker)):
            raise BettestError(
                f"{folder} is a table of {kind}, whose files may hold rows that were replaced: "
                "open it with Polars, DuckDB or Spark, and pass that table."
            )
    paths = [
        path
        for path in sorted(folder.rglob("*.parquet"))
        if path.is_file() and not any(map(_is_hidden, path.relative_to(folder).parts))
    ]
    if not paths:
        raise BettestError(f"{folder} is a folder with no Parquet files: name the files.")
    return paths


def _is_hidden(name: str) -> bool:
    """As Spark has it: `_temporary` and `.checkpoints` hold copies, but `_day=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


class Scanner:
    """Prepares the files of one read. Any copies that they need go into the folder `scratch`."""

    def __init__(self, scratch: Path, options: ReadOptions, is_name: IsName) -> None:
        self._copies = (scratch / str(number) for number in count())
        self._options, self._is_name = options, is_name
        self._formats: set[Format] = set()

    def scan(self, files: Sequence[File], part: Part) -> Scan:
        """One query over all the files, joined by the names of their columns."""
        scans = []
        for file, short_name in zip(files, _short_names(files), strict=True):
            try:
                own = self._scan_file(file, part)
            except (*_DAMAGE, pa.ArrowInvalid) as error:
                reason = getattr(error, "strerror", None) or error
                raise BettestError(f"Cannot read {file}: {reason}.") from None
            if self._options.get("variant") == "file" and part != "events":
                own = [_with_constants(scan, {"file": short_name}) for scan in own]
            scans += own
        return _stacked(scans)

    def refuse_idle_options(self) -> None:
        """An option for a format that no source has would be dropped, and may mean a wrong file."""
        if "sheet" in self._options and "workbook" not in self._formats:
            raise BettestError(
                f"{option('sheet')} picks a sheet of a workbook, and these data are not in one: "
                "drop it, or give the workbook."
            )
        if "encoding" in self._options and "text" not in self._formats:
            raise BettestError(
                f"{option('encoding')} is for a text file, and these data are not in one: drop it."
            )

    def _scan_file(self, file: File, part: Part) -> list[Scan]:
        path, format = self._unpacked(file.path)
        self._formats.add(format)
        if format == "workbook":
            return self._scan_workbook(path, file, part)
        if file.sheet is not None:
            raise BettestError(f"{file} is not a workbook, so it has no sheet {file.sheet!r}.")
        if format == "parquet":
            return [_with_constants(_scan_parquet(path, str(file)), _partitions(file.path))]
        encoding = self._options.get("encoding")
        text = prepare_text(path, next(self._copies), encoding, self._is_name, str(file))
        return [_scan_csv(text, str(file))]

    def _unpacked(self, path: Path) -> tuple[Path, Format]:
        """An ordinary file and its format, which goes by content since a pipe has no name."""
        if path == STANDARD_INPUT:
            if sys.stdin is None:
                raise BettestError("Standard input is closed: name a file in place of '-'.")
            path = self._copy(sys.stdin.buffer)
        elif not path.is_file():
            with path.open("rb") as pipe:
                if not path.is_fifo():
                    raise BettestError(f"{path} is a device or a terminal: name a file.")
                path = self._copy(pipe)
        kind = filetype.guess_extension(path)
        if kind in _DECOMPRESSORS and (kind != "zip" or len(_zipped_files(path)) == 1):
            # DuckDB would take a stream that is cut off for a shorter file.
            with _DECOMPRESSORS[kind](path) as stream:
                path = self._copy(stream)
            kind = filetype.guess_extension(path)
        if kind in _WORKBOOKS:
            return path, "workbook"
        with path.open("rb") as file:
            return path, "parquet" if file.read(4) == b"PAR1" else "text"

    def _copy(self, stream: IO[bytes]) -> Path:
        with (target := next(self._copies)).open("wb") as file:
            shutil.copyfileobj(stream, file)
        return target

    def _scan_workbook(self, path: Path, file: File, part: Part) -> list[Scan]:
        variant, named = self._options.get("variant"), file.sheet or self._options.get("sheet")
        # A sheet of one column is a note, unless each sheet is an arm and needs only its outcome.
        sheets, tables = _load_workbook(path, str(file), 1 if variant == "sheet" else 2)

        def scan(title: str) -> Scan:
            cells = sheets[title].to_python(skip_empty_area=False, preserve_errors=True)
            rows, label = [list(map(_cell_text, row)) for row in cells], f"{file}#{title}"
            header = find_header({",": rows[:TOP_ROWS]}, self._is_name, label)
            below = enumerate(rows[header.row + 1 :], header.row + 2)
            return _scan_csv(write_rows(below, header, next(self._copies), label), label)

        if variant == "sheet" and part != "events" and named is None:
            return [_with_constants(scan(title), {"sheet": title}) for title in tables]
        # Beside a workbook of events, that of the assignments may have its own choice to make.
        is_named = file.sheet is not None or (named is not None and part != "assignments")
        titles = [title for title in sheets if title == named] if is_named else tables
        scans = {title: scan(title) for title in titles if len(titles) == 1 or part != "table"}
        if len(scans) > 1:
            variants = {key(variant)} if variant else USUAL["variant"]
            scans = {
                title: scan
                for title, scan in scans.items()
                if bool(variants & set(map(key, scan.names))) == (part == "assignments")
            }
            scans = {named: scans[named]} if named and named in scans else scans
        if len(scans) != 1:
            raise BettestError(
                f"Which sheet of {file} holds the {part}: {listing(tables)}? Name it as in "
                f"'{file}#{tables[0]}', or with {option('sheet')}. If one holds events and another "
                f"their users, add --assignments {file}. If each holds one arm, give --variant "
                "sheet."
            )
        return list(scans.values())


def _short_names(files: Sequence[File]) -> list[str]:
    """What tells the files apart: their names without endings, their folders or their paths."""
    stems = [re.sub(r"(\.[A-Za-z]\w*){1,2}$", "", file.path.name) for file in files]
    folders = [file.path.absolute().parent.name for file in files]
    distinct = (names for names in (stems, folders) if len(set(names)) == len(files))
    return next(distinct, list(map(str, files)))


def _zipped_files(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_zipped_files(path)[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda path: pa.input_stream(path, compression="zstd"),
    "zip": _open_zip,
}


def _load_workbook(path: Path, label: str, fewest_columns: int) -> tuple[dict[str, Any], list[str]]:
    """Every sheet by title, and the titles of those with a table: the visible ones, if any."""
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
    tables = [
        title
        for title, sheet in sheets.items()
        if sheet.height > 1 and sheet.width >= fewest_columns
    ]
    if not tables:
        raise BettestError(f"{label} holds no table.")
    visible = {s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
    return sheets, [title for title in tables if title in visible] or tables


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        # A number in a workbook is never in doubt, so 1.234 is written as 1.2340.
        return f"{cell:.0f}" if cell.is_integer() else re.sub(r"(\.\d{3})$", r"\g<1>0", str(cell))
    # Only an error has a value. A failed look-up is marked, since the text #N/A is a blank.
    return str(getattr(cell, "value", cell)).replace("#N/A", "#N/A!")


def _scan_csv(file: CsvFile, label: str) -> Scan:
    # All text, so that ids keep their zeros and no type is guessed from the first rows.
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(file.names)))
    query = (
        f"read_csv({_path_literal(file.path)}, auto_detect = false, header = true, "
        f"delim = '{file.separator}', quote = '\"', escape = '\"', columns = {{{columns}}}, "
        f"null_padding = {not file.multiline}, compression = 'none', hive_partitioning = false)"
    )
    return Scan(query, file.names, label, semicolons=file.separator == ";", notes=file.notes)


def explain_csv_error(message: str, label: str) -> str | None:
    """DuckDB's report of a bad line, in the words used for lines that are found before it reads."""
    if not (line := re.search(r"CSV Error on Line: (\d+)", message)):
        return None
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return (
            f"Line {line[1]} of {label} has {widths[2]} fields, but the header has {widths[1]}: "
            "put quotes around any value with the separator in it."
        )
    return f"Check the quotes in line {line[1]} of {label}." if "quote found" in message else None


def _scan_parquet(path: Path, label: str) -> Scan:
    from pyarrow import parquet

    # DuckDB does not look at the time zones and durations that the writer recorded.
    schema = parquet.read_schema(path)
    query = f"read_parquet({_path_literal(path)}, hive_partitioning = false)"
    return Scan(query, schema.names, label, dict(zip(schema.names, schema.types, strict=True)))


def _partitions(path: Path) -> dict[str, str | None]:
    """The values that folders such as `variant=control/` give to the rows of a file."""
    pairs = [map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part[1:]]
    return {name: None if value == _NULL_PARTITION else value for name, value in pairs}


def _with_constants(scan: Scan, constants: Mapping[str, str | None]) -> Scan:
    """Add columns that have one value. A column that the file has itself always wins."""
    own = {name.casefold() for name in scan.names}
    added = {name: value for name, value in constants.items() if name.casefold() not in own}
    values = "".join(f", {_literal(value)}::VARCHAR" for value in added.values())
    query = f"(SELECT *{values} FROM {scan.query})"
    return replace(scan, query=query, names=[*scan.names, *added]) if added else scan


def _stacked(scans: Sequence[Scan]) -> Scan:
    """The rows of all the scans, in the columns that they all have."""
    first, *others = scans
    if not others:
        return first
    columns = [[name.casefold() for name in scan.names] for scan in scans]
    shared = [name for name in first.names if all(name.casefold() in own for own in columns)]
    kept = set(map(str.casefold, shared))
    unshared = list(
        {name: 0 for scan in scans for name in scan.names if name.casefold() not in kept}
    )
    if person_ids(unshared) or not shared:
        raise BettestError(
            f"Some of the tables lack {listing(person_ids(unshared) or unshared)}: give tables "
            "with the same columns."
        )
    selects = []
    for scan, own in zip(scans, columns, strict=True):
        places = (own.index(name.casefold()) + 1 for name in shared)
        picked = ", ".join(f"#{place} AS c{number}" for number, place in enumerate(places))
        selects.append(f"SELECT {picked} FROM {scan.query}")
    notes = [f"Joined {len(scans)} tables.", *(note for scan in scans for note in scan.notes)]
    if unshared:
        notes.append(f"Left out the columns that some of the tables lack: {listing(unshared)}.")
    semicolons = any(scan.semicolons for scan in scans)
    query = f"({_union(selects)})"
    return Scan(query, shared, first.label, first.arrow_types, semicolons, (*dict.fromkeys(notes),))


def _union(selects: Sequence[str]) -> str:
    """Joined by halves, since a chain of thousands would pass DuckDB's limit on depth."""
    half = len(selects) // 2
    if not half:
        return selects[0]
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"


def _literal(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def _path_literal(path: Path) -> str:
    return _literal(glob.escape(str(path.absolute())))
