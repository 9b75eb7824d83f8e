"""Which files a name, a glob or a folder stands for."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from bettest.values.errors import BettestError
from bettest.values.files import FilePath

STANDARD_INPUT = Path("-")
# Tables in these formats keep the files of their earlier versions beside the current ones.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_paths(sources: Sequence[FilePath]) -> list[Path]:
    """Each file once, in the order given."""
    found = {path.resolve(): path for source in sources for path in _expand(os.fspath(source))}
    if not found:
        raise BettestError("The list of files is empty.")
    return list(found.values())


def describe_path(path: Path) -> str:
    return "Standard input" if path == STANDARD_INPUT else str(path)


def short_names(paths: Sequence[Path]) -> list[str]:
    """What tells the files apart: their names without endings, or else their paths."""
    stems = [re.sub(r"(\.[A-Za-z]\w*){1,2}$", "", path.name) for path in paths]
    if len(set(stems)) == len(paths):
        return stems
    folders = [path.absolute().parent.name for path in paths]
    return folders if len(set(folders)) == len(paths) else [str(path) for path in paths]


def partitions(path: Path) -> dict[str, str | None]:
    """The values that folders such as `variant=control/` give to the rows of a file."""
    pairs = [map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part[1:]]
    return {key: None if value == _NULL_PARTITION else value for key, value in pairs}


def _expand(source: str) -> list[Path]:
    if re.match(r"[A-Za-z][\w+.-]+://", source):
        raise BettestError(f"{source} is a URL, and only local files are read: download it.")
    if source == "-":
        return [STANDARD_INPUT]
    # os.path, unlike Path, does not raise on a name that is too long or an unknown ~user.
    name = os.path.expanduser(source)  # noqa: PTH111
    if os.path.isdir(name):  # noqa: PTH112
        return _parquet_files(Path(name))
    if os.path.exists(name):  # noqa: PTH110
        return [Path(name)]
    typed = Path(name).parts
    matches = [
        path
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
