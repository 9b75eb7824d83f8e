"""A progress bar for long work."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

Step = TypeVar("Step")


def track(steps: Sequence[Step], label: str, progressbar: bool = True) -> Iterable[Step]:
    """Iterate over `steps`, with a bar on standard error if that is a terminal."""
    if not (progressbar and len(steps) > 1 and sys.stderr and sys.stderr.isatty()):
        return steps
    from rich import console, progress

    return progress.track(steps, label, console=console.Console(stderr=True), transient=True)
