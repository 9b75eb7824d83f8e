"""How numbers are written for people, and read from them."""

import datetime
import math
import re
import reprlib
from collections.abc import Sequence

from bettest.values.errors import BettestError

# Squares and products of typed numbers must stay finite, and a float ends at 1e308.
_LARGEST_TYPED = 1e100
_LARGEST_PERCENT = 1e8  # a millionfold lift, which is far past any real one
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot move the cursor or flip the line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: float, noun: str) -> str:
    """As in "1 day" and "1,200 days"."""
    return f"{number:,.15g} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """As in "a, b and c". A long list names the first `most`, and says how many more there are."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def day(when: datetime.date | float) -> str:
    """A date, or a number of days since the start."""
    return when.isoformat() if isinstance(when, datetime.date) else f"day {when:g}"


def quoted(name: str) -> str:
    return f'"{name}"'


def percent(
    value: float,
    *,
    signed: bool = False,
    resolution: float | None = None,
    against: Sequence[float] = (),
) -> str:
    """A rate or lift with one decimal, or as many as show two digits of `resolution`.

    Give the figures of one interval its width as their `resolution`, so that they agree in
    their decimals and stay apart. By default it is the value itself.

    More decimals are added until it differs from each threshold that it is held `against`. Rounding
    keeps the order of figures that it keeps apart, so a threshold may be shown in the same way.
    """
    if not math.isfinite(value):
        return "unbounded" if math.isinf(value) else "undefined"
    size = 100 * abs(value if resolution is None else resolution)
    decimals = min(max(1, 1 - math.floor(math.log10(size))), 10) if 0 < size < math.inf else 1
    if abs(value) >= 1e7:  # a billion percent
        return f"{100 * value:{'+' if signed else ''}.1e}%"
    if abs(value) >= 10 and size >= 100:
        decimals = 0
    # The end of an interval that barely clears zero shows its side; rounding noise does not.
    if abs(100 * value) < size * 1e-6:
        value = 0.0
    others = [other for other in (0, *against) if not math.isclose(value, other, rel_tol=1e-12)]
    while decimals < 12 and round(100 * value, decimals) in (
        round(100 * other, decimals) for other in others
    ):
        decimals += 1
    return f"{100 * value:{'+' if signed and value else ''},.{decimals}f}%"


def lift(value: float, resolution: float | None = None) -> str:
    return percent(value, signed=True, resolution=resolution)


def lift_range(lower: float, upper: float, against: Sequence[float] = ()) -> str:
    """An interval of lifts, with enough decimals to keep its ends apart."""
    return " to ".join(
        percent(end, signed=True, resolution=upper - lower, against=against)
        for end in (lower, upper)
    )


def stated(value: float, *, signed: bool = False) -> str:
    """A percentage that someone chose, such as a threshold: 95%, not 95.0%."""
    digits = 12 if 0.9999 < value < 1 else 6
    return f"{100 * value:{'+' if signed and value else ''},.{digits}g}%"


def percentile(level: float) -> str:
    """As in "median", "95th percentile" and "99.9th percentile"."""
    number = f"{100 * level:.6g}"
    ending = (
        "th"
        if re.search(r"\.|1.$", number)
        else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")
    )
    return "median" if level == 0.5 else f"{number}{ending} percentile"


def chance(probability: float, against: Sequence[float] = ()) -> str:
    """A probability, never rounded to 0% or 100%, nor to a threshold that it is held `against`."""
    if probability > 1 - (tail := _least_shown(1e-3, [1 - other for other in against])):
        return f">{stated(1 - tail)}"
    if probability < (tail := _least_shown(1e-3, against)):
        return f"<{_power_of_ten(tail)}"
    return percent(probability, resolution=1, against=(1, *against))


def loss(value: float, against: Sequence[float] = ()) -> str:
    """An expected loss, which is never quite nothing."""
    if value < (least := _least_shown(1e-5, against)):
        return f"<{_power_of_ten(least)}"
    return percent(value, resolution=max(value, 1e-4), against=against)


def _least_shown(usual: float, thresholds: Sequence[float]) -> float:
    """A power of ten, such that whatever is below it is below every threshold too."""
    least = min([usual, *(threshold for threshold in thresholds if threshold > 0)])
    return 10.0 ** math.floor(math.log10(least) + 1e-9)


def _power_of_ten(value: float) -> str:
    return f"{100 * value:.15f}".rstrip("0") + "%"


def odds(probability: float) -> str:
    """The odds on an event, as a bookmaker would say them."""
    likelier = max(probability, 1 - probability)
    ratio = likelier / max(1 - likelier, 1e-300)
    if ratio < 1.1:
        return "even odds"
    size = "over 1,000" if ratio > 1000 else f"{ratio:.2g}" if ratio < 10 else f"{ratio:,.0f}"
    return f"{size} to 1 {'on' if probability > 0.5 else 'against'}"


def amount(value: float) -> str:
    """A mean or a sum of money, to four digits or whole units."""
    if math.isinf(value):
        return "unbounded"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def read_number(text: str) -> float:
    """A typed number, which must be finite."""
    return _read_float(text, text, "10000 or 12.5", _LARGEST_TYPED)


def _read_float(digits: str, typed: str, examples: str, limit: float) -> float:
    try:
        number = float(digits.replace("−", "-"))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise BettestError(f"{reprlib.repr(typed)} is not a number: write it like {examples}.")
    if abs(number) > limit:
        raise BettestError(f"{reprlib.repr(typed)} is too large: the limit is {limit:g}.")
    return number


def read_count(text: str) -> float:
    """A count is whole, so 10,000 and 10.000 can only be ten thousand."""
    return read_number(re.sub("[.,]", "", text) if _GROUPED.fullmatch(text) else text)


def read_proportion(text: str) -> float:
    """Read `2.4%` and `0.024` alike. A bare number of 1 or more is likely a slip."""
    cleaned = text.strip().replace("−", "-")
    number = _read_float(cleaned.removesuffix("%"), text, "2.4% or 0.024", _LARGEST_PERCENT)
    if cleaned.endswith("%"):
        # Rounded so that 2.4% is the very float that 0.024 is.
        return float(f"{number / 100:.15g}")
    if abs(number) >= 1:
        raise BettestError(f"{cleaned} would be {stated(number)}: did you mean {cleaned}%?")
    return number
