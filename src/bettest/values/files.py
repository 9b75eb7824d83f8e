"""Reading a TOML file; and writing any file whole or not at all, and never over an input."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from bettest.values.errors import BettestError, finite

FilePath = str | PathLike[str]
Built = TypeVar("Built")

_DEEPEST = 10  # levels of tables and lists, of which no file needs over four


def expanded(path: FilePath) -> Path:
    """A path that a user gave, with its home folder in place of `~`."""
    if "\0" in str(path):
        raise BettestError(f"A path cannot hold a NUL character, as {str(path)!r} does.")
    # Path.expanduser would raise on an unknown ~user.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def load_toml(path: FilePath, what: str, build: Callable[[dict[str, Any]], Built]) -> Built:
    """Build something from a TOML file. Every error names the file, as "the {what} {path}"."""
    try:
        layout = tomllib.loads(expanded(path).read_text(encoding="utf-8-sig"))
        for key, value in layout.items():
            _refuse_unusable(value, key)
        return build(layout)
    except OSError as error:
        raise BettestError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except BettestError as error:
        raise BettestError(f"In the {what} {path}: {error}") from None
    except ValueError as error:  # of syntax, of encoding, or a number with thousands of digits
        raise BettestError(f"The {what} {path} is not TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise BettestError(f"The {what} {path} is nested too deeply to read.") from None


def _refuse_unusable(value: object, key: str, depth: int = 0) -> None:
    """Refuse what TOML allows, but Python cannot compute with, open, or quote in a message."""
    if depth > _DEEPEST:
        raise BettestError(f"{key} is nested too deeply to read.")
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            _refuse_unusable(part, key, depth + 1)
    elif isinstance(value, int):
        finite(int(value), f"A number in {key}")
    elif isinstance(value, str) and "\0" in value:
        raise BettestError(f"{key} cannot hold a NUL character, as {value!r} does.")


def same_file(first: FilePath, second: FilePath) -> bool:
    """Whether two names are of one file, through links too. It need not exist yet."""
    one, other = expanded(first), expanded(second)
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def refuse_overwrite(path: FilePath, inputs: Iterable[FilePath]) -> None:
    if any(same_file(path, source) for source in inputs):
        raise BettestError(f"{path} is an input, so it is not overwritten: choose another name.")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes the place of `path` on success."""
    target = expanded(path).resolve()
    if target.exists() and not target.is_file():
        raise BettestError(f"Cannot write {path}: it is not an ordinary file. Give a file name.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bettest-") as folder:
            scratch = Path(folder) / target.name
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise BettestError(f"Cannot write {path}: {error.strerror or error}.") from error
