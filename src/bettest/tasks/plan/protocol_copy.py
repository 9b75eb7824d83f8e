"""Saving a planned protocol under another name, with its paths still leading to the same files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bettest.values.errors import BettestError
from bettest.values.files import FilePath, expanded, replacing
from bettest.values.protocol import NAMED_PRIORS, Protocol, load_protocol


@contextmanager
def starting_from(protocol: Protocol, path: FilePath, followed: str) -> Iterator[None]:
    """See that `path` holds the protocol's metrics. A new copy goes again if the block fails."""
    target = expanded(path)
    if target.is_file() and target.stat().st_size:
        if _decided_on(load_protocol(target), followed) != _decided_on(protocol, followed):
            raise BettestError(
                f"{path} does not have the metrics that were planned, so it is not overwritten: "
                "delete it, or choose another name."
            )
        yield
        return
    with replacing(target) as scratch:
        scratch.write_text(_moved(protocol.path, target.resolve().parent), encoding="utf-8")
    try:
        yield
    except BaseException:
        target.unlink()
        raise


def _decided_on(protocol: Protocol, followed: str) -> list[object]:
    """The metrics, less what the saving of a policy itself checks, or a move changes."""
    return [
        (metric.label, metric.role) if metric.label == followed else replace(metric, prior=None)
        for metric in protocol.metrics
    ]


def _moved(file: Path, folder: Path) -> str:
    """The text of a protocol, as it must be in another folder."""
    import tomlkit

    def moved(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(moved, path))
        if not isinstance(path, str) or path in NAMED_PRIORS or expanded(path).is_absolute():
            return path
        return Path(os.path.relpath(file.parent.resolve() / path, folder)).as_posix()

    document: Any = tomlkit.parse(file.read_text(encoding="utf-8-sig"))
    listed = document.get("metric", [])
    metrics = listed if isinstance(listed, list) else [listed]
    tables = document.get("tables", {})
    places = [(document, key) for key in ("extends", "prior", "assignments")]
    places += [(tables, name) for name in tables]
    places += [(metric, "prior") for metric in metrics if isinstance(metric, dict)]
    for table, key in places:
        if key in table and (path := moved(table[key])) != table[key]:
            table[key] = path
    return tomlkit.dumps(document)
