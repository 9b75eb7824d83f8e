"""Which arm is the control, going by the arms' names."""

import re
from collections.abc import Sequence

from bettest.values.errors import BettestError, option

_CONTROL_NAMES = ("control", "baseline", r"control[ _](group|arm|\(.*\))|.*\((control|baseline)\)")
# Beside a name like these, A and 0 are no longer plainly the control.
_MAYBE_CONTROL = re.compile(
    "(?<![a-z])(control|ctrl|baseline|original|hold-?out|old|current|default)(?![a-z])"
)


def find_control(names: Sequence[str], control: object = None) -> str | None:
    """The arm that `control` names, or else the one plainly called the control, if any."""
    if control is not None and str(control) in names:
        return str(control)
    folded = {name: name.strip().casefold() for name in names}
    patterns = list(_CONTROL_NAMES)
    if control is not None:
        patterns = [re.escape(str(control).strip().casefold())]
    elif not any(_MAYBE_CONTROL.search(name) for name in folded.values()):
        patterns += ["a", "0"]
    for pattern in patterns:
        if len(matches := [name for name in names if re.fullmatch(pattern, folded[name])]) == 1:
            return matches[0]
    if control is not None:
        raise BettestError(
            f"No arm is called {control!r}: set {option('control')} to one of "
            f"{', '.join(map(repr, names))}."
        )
    return None


def control_of_listed(names: Sequence[str], control: object = None) -> str:
    """The control among arms that a user typed or put in a dict, where order may decide."""
    return find_control(names, control) or names[0]
