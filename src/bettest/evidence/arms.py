"""Arms as users give and see them: their totals, their limits, and which is the control."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bettest.values.distribution import Array, Mask
from bettest.values.errors import BettestError, finite, option, positive, whole

MAX_VISITORS = 10**10
MAX_ARMS = 64
# Within this many standard errors of zero, a control's mean has no sure sign and a lift no meaning.
CLEARLY_NONZERO = 3
# Means and sds are squared and multiplied by counts, which must stay within floating point.
_LARGEST_VALUE, _SMALLEST_SD = 1e100, 1e-100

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


class Counts(NamedTuple):
    """One arm of a conversion metric. A plain pair `(conversions, visitors)` is taken as one."""

    conversions: int
    visitors: int

    @property
    def mean(self) -> float:
        """The observed rate: NaN if the arm has no visitors."""
        return self.conversions / self.visitors if self.visitors else float("nan")


class Measurements(NamedTuple):
    """One arm of a continuous metric, such as revenue a visitor.

    Attributes:
        visitors: The number of units in the arm.
        mean: Their mean, of either sign.
        sd: The sample standard deviation of one unit.

    Examples:
        >>> import bettest as bt
        >>> control = bt.Measurements(visitors=20_000, mean=5.2, sd=21.0)
        >>> bt.analyze({"control": control, "new": bt.Measurements(20_000, 6.0, 22.5)}).verdict
        'ship'
    """

    visitors: int
    mean: float
    sd: float


class LiftEstimate(NamedTuple):
    """A relative lift and its standard error from another tool, to analyze under a prior.

    Attributes:
        lift: The observed lift, as a fraction.
        standard_error: Its standard error.

    Examples:
        >>> import bettest as bt
        >>> result = bt.analyze(bt.LiftEstimate(lift=0.031, standard_error=0.012))
        >>> round(result.lift.mean(), 3)
        0.029
    """

    lift: float
    standard_error: float


Arm = Counts | Measurements


def is_clearly_nonzero(mean: Array, variance: Array) -> Mask:
    """Whether each control's mean, with this variance, has a sure sign."""
    clear: Mask = np.abs(mean) > CLEARLY_NONZERO * np.sqrt(variance)
    return clear


def check_arm_count(count: int, some_names: Sequence[str]) -> None:
    """Refuse an experiment with too few arms or too many."""
    if 2 <= count <= MAX_ARMS:
        return
    listed = ", ".join(map(repr, some_names[:4]))
    if count < 2:
        found = f"only one, {listed}" if count else "none"
        raise BettestError(f"A test needs a control and a treatment arm, but there is {found}.")
    raise BettestError(
        f"There are more arms than the limit of {MAX_ARMS} ({listed}, ...). If these are "
        f"ids, name the column of variants with {option('variant')}."
    )


def checked_arm(name: str, arm: Any) -> Arm:
    """The arm with plain numbers, or an error that says what is impossible about it."""
    if isinstance(arm, Measurements):
        visitors = whole(arm.visitors, f"The number of visitors in {name!r}", 0, MAX_VISITORS)
        if visitors == 0:
            return Measurements(0, 0.0, 0.0)
        mean, sd = finite(arm.mean, f"The mean of {name!r}"), finite(arm.sd, f"The sd of {name!r}")
        if sd != 0:
            positive(sd, f"The sd of {name!r}")
        if max(abs(mean), sd) > _LARGEST_VALUE or 0 < sd < _SMALLEST_SD:
            raise BettestError(
                f"The arm {name!r} has a mean of {mean:g} and an sd of {sd:g}, past the limits of "
                f"{_SMALLEST_SD:g} to {_LARGEST_VALUE:g}. Measure it in other units."
            )
        return Measurements(visitors, mean, sd)
    try:
        conversions, visitors = arm
    except (TypeError, ValueError):
        raise BettestError(
            f"The arm {name!r} is {arm!r}: give (conversions, visitors), or "
            "bettest.Measurements(visitors, mean, sd) for a continuous metric."
        ) from None
    visitors = whole(visitors, f"The number of visitors in {name!r}", 0, MAX_VISITORS)
    conversions = whole(conversions, f"The number of conversions in {name!r}", 0, MAX_VISITORS)
    if conversions > visitors:
        raise BettestError(
            f"The arm {name!r} has more conversions ({conversions:,}) than visitors "
            f"({visitors:,}). Conversions come first, and a visitor converts at most once."
        )
    return Counts(conversions, visitors)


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
        return [*_CALLED_CONTROL, *[_LIKE_CONTROL, *_control_among_its_kind(names)] * alone]
    column = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold()
    if may_be_control(column):
        return ["a"]
    return ["a", "0", *["false|no"] * bool(_HINTS_TREATMENT.search(column))]


def _control_among_its_kind(names: Sequence[str]) -> list[str]:
    """A name such as Control Banner, if each other arm is a test or a banner too.

    Beside Sidebar, Control Panel is no control.
    """
    own = next(filter(may_be_control, names))
    parts = set(re.findall(r"[^\W_]+", own))
    are_alike = (is_arm_name(name) or parts & set(re.findall(r"[^\W_]+", name)) for name in names)
    is_denied = parts & {"no", "not", "non"}
    is_said = parts & {"control", "ctrl", "baseline", "holdout"} and not is_denied
    return [re.escape(own)] if is_said and len(names) > 1 and all(are_alike) else []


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
        f"Which arm is the control: {_listed(names)}? Name it, as with --control "
        f"{shlex.quote(names[0])} (control= in Python)."
    )


def _listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(map(repr, names[:most])) + ", ..." * (len(names) > most)
