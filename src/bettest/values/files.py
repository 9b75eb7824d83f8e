"""Writing a file whole or not at all, and never over an input."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from bettest.values.errors import BettestError

FilePath = str | PathLike[str]


def same_file(first: FilePath, second: FilePath) -> bool:
    """Whether two names are of one file, through links too. It need not exist yet."""
    one, other = Path(first).expanduser(), Path(second).expanduser()
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def refuse_overwrite(path: FilePath, inputs: Iterable[FilePath]) -> None:
    if any(same_file(path, source) for source in inputs):
        raise BettestError(f"{path} is an input, so it is not overwritten: choose another name.")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes the place of `path` on success."""
    target = Path(path).expanduser().resolve()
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
