"""Arms typed on the command line: `200/10000`, `new=230/10000` or `mean+-sd/visitors`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from bettest.evidence.arms import Measurements
from bettest.evidence.experiment import Experiment
from bettest.values.errors import BettestError
from bettest.values.words import read_count, read_number

_NUMBER = r"[-+−]?(?:\.?\d[\d.,_]*(?:e[-+]?\d+)?|nan|inf)"
_ARM = re.compile(
    rf"(?:(?P<name>.+)=)?(?P<value>{_NUMBER})(?:(?:\+-|\+/-|±)(?P<sd>{_NUMBER}))?/(?P<size>{_NUMBER})",
    re.IGNORECASE | re.DOTALL,
)
# Meant as an arm, though not readable as one, such as 200/10k.
_NEARLY = re.compile(r"(.+=)?\d[\d.,%a-z]*/\d[\d.,]*[%a-z]?", re.IGNORECASE)


def is_typed(text: str) -> bool:
    """Whether an argument is meant as an arm, and not as a file."""
    # Path.exists would raise on a name that is too long for a file.
    return bool(_ARM.fullmatch(text) or _NEARLY.fullmatch(text)) and not os.path.exists(text)  # noqa: PTH110


def typed_experiment(texts: Sequence[str], control: str | None) -> Experiment:
    """Unnamed arms are the control and then the treatments, in the order typed."""
    arms: dict[str, Any] = {}
    for index, text in enumerate(texts):
        if not (parts := _ARM.fullmatch(text)):
            raise BettestError(
                f"Cannot read {text!r} as an arm: write conversions/visitors, as 200/10000, and "
                "do not mix typed arms with files."
            )
        unnamed = "treatment" if len(texts) == 2 else f"treatment {index}"
        name = parts["name"] or (unnamed if index else "control")
        if name in arms:
            raise BettestError(f"Two arms are called {name!r}: name each, as new=230/10000.")
        size = read_count(parts["size"])
        if parts["sd"]:
            arms[name] = Measurements._make(
                (size, read_number(parts["value"]), read_number(parts["sd"]))
            )
        else:
            arms[name] = read_count(parts["value"]), size
    return Experiment.of_arms(arms, control)
