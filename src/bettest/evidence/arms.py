"""One arm's totals as users give and see them, and their limits."""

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
