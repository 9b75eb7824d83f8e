"""A pipe or a compressed file as an ordinary file, and the format that it holds."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from bettest.readers.files.paths import STANDARD_INPUT
from bettest.values.errors import BettestError

# What the decompressors raise for a file that is cut off or corrupt.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
_WORKBOOKS = ("xlsx", "xls", "ods", "zip")
_ENCRYPTED = 1  # a bit in the flags of a zipped file


def unpack(path: Path, scratch: Path) -> tuple[Path, Literal["text", "parquet", "workbook"]]:
    """The format goes by content, since standard input has no name. `scratch` names any copies."""
    import filetype

    # A pipe can be read only once.
    if path == STANDARD_INPUT:
        if sys.stdin is None:
            raise BettestError("Standard input is closed: name a file in place of '-'.")
        path = _copy(sys.stdin.buffer, scratch.with_suffix(".pipe"))
    elif not path.is_file():
        with path.open("rb") as pipe:
            if not path.is_fifo():
                raise BettestError(f"{path} is a device or a terminal: name a file.")
            path = _copy(pipe, scratch.with_suffix(".pipe"))
    kind = filetype.guess_extension(path)
    if kind in _DECOMPRESSORS and (kind != "zip" or len(_zipped_files(path)) == 1):
        # DuckDB would take a stream that is cut off for a shorter file.
        with _DECOMPRESSORS[kind](path) as stream:
            path = _copy(stream, scratch.with_suffix(".unpacked"))
        kind = filetype.guess_extension(path)
    if kind in _WORKBOOKS:
        return path, "workbook"
    # The one format here that filetype does not know.
    with path.open("rb") as file:
        return path, "parquet" if file.read(4) == b"PAR1" else "text"


def _copy(stream: Any, target: Path) -> Path:
    with target.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return target


def _zipped_files(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(_zipped_files(path)[0])
        if member.flag_bits & _ENCRYPTED:
            raise NotImplementedError("it has a password, so unpack it first")
        return archive.open(member)


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": _open_zstd,
    "zip": _open_zip,
}
