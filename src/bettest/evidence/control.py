"""Which arm is the control, going by the arms' names."""

import re
from collections.abc import Sequence

from bettest.values.errors import BettestError, option

_CALLED_CONTROL = ("control", "baseline", r"control[ _](group|arm|\(.*\))|.*\((control|baseline)\)")
_CONTROL_WORDS = (
    "control|ctrl|baseline|original|hold[-_ ]?(?:out|back)|old|current|existing|legacy|placebo"
    "|status[-_ ]?quo|untreated"
)
_LIKE_CONTROL = rf"({_CONTROL_WORDS})([-_ ]?(\d+|[a-z]|group|arm|page|flow|design|version))?"
# A name with such a word hints at an arm's part, without settling it.
_HINTS_CONTROL = re.compile(rf"(?<![a-z])({_CONTROL_WORDS}|default|before|off|none)(?![a-z])")
_HINTS_TREATMENT = re.compile(
    r"(?<![a-z])(treat(ment|ed)?|test|new|variant|variation|challenger|exposed|experiment(al)?"
    r"|after|on)(?![a-z])"
)


def find_control(names: Sequence[str], control: object = None, column: str = "") -> str | None:
    """The arm that `control` names, or else the one whose name says that it is the control.

    `column` is the name of the column of arms. Under `is_control`, the arm 0 is no control.
    """
    if control is not None and str(control) in names:
        return str(control)
    folded = {name: name.strip().casefold() for name in names}
    if control is None:
        patterns = _control_patterns(list(folded.values()), column)
    else:
        patterns = [re.escape(str(control).strip().casefold())]
    for pattern in patterns:
        if len(matches := [name for name in names if re.fullmatch(pattern, folded[name])]) == 1:
            return matches[0]
    if control is not None:
        raise BettestError(
            f"No arm is called {control!r}: set {option('control')} to one of {_listed(names)}."
        )
    return None


def _control_patterns(names: Sequence[str], column: str) -> list[str]:
    """What the control may be called, from the surest name to the least sure."""
    hints = sum(map(may_be_control, names))
    if hints:
        # Beside A and B, a holdout may be outside the test.
        alone = hints == 1 and not {"a", "0"} & set(names)
        return [*_CALLED_CONTROL, *[_LIKE_CONTROL] * alone]
    column = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold()
    if may_be_control(column):
        return ["a"]
    return ["a", "0", *["false|no"] * bool(_HINTS_TREATMENT.search(column))]


def may_be_control(name: str) -> bool:
    """Whether a name hints that its arm is the control."""
    return bool(_HINTS_CONTROL.search(name.casefold()))


def is_arm_name(name: str) -> bool:
    """Whether a label is plainly that of an arm, as `B`, `2`, `control` and `variant_1` are."""
    return len(name) == 1 or may_be_control(name) or bool(_HINTS_TREATMENT.search(name.casefold()))


def control_of_listed(names: Sequence[str], control: object = None) -> str:
    """The control among arms that a user typed or put in a dict.

    It is the first, unless the names say otherwise.
    """
    if (found := find_control(names, control)) is not None:
        return found
    # Above zero for a name that hints at the control, and below for one that hints at a treatment.
    leanings = [
        may_be_control(name) - bool(_HINTS_TREATMENT.search(name.casefold())) for name in names
    ]
    if leanings[0] < max(leanings):
        raise which_control(names)
    return names[0]


def which_control(names: Sequence[str]) -> BettestError:
    """The question to ask when the names do not say which arm is the control."""
    return BettestError(
        f"Which arm is the control? Set {option('control')} to one of {_listed(names)}."
    )


def _listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(map(repr, names[:most])) + ", ..." * (len(names) > most)
