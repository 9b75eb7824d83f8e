"""For how long each user is followed: a span of ages, counted from their assignment."""

import math
import re
from typing import NamedTuple

from bettest.values import words
from bettest.values.errors import BettestError

# An arm has no lift until this many of its users have completed the window, or all have.
FEWEST_CLOSED = 100
# The last part is measured on the closed windows alone. If all outcomes fell in it, those must be
# expected to show this many, or its variance could be far too low.
FEWEST_OUTCOMES = 20
_DAYS_IN = {"min": 1 / 1440, "minute": 1 / 1440, "h": 1 / 24, "hour": 1 / 24, "d": 1, "day": 1}
_DAYS_IN |= {"w": 7, "week": 7}
_LONGEST = 3650  # days
# An engine sums a product for each pair of parts, and finer ones add little information.
_MOST_PARTS = 8
_ROUND_HOURS = (1, 2, 3, 6, 12)


class Window(NamedTuple):
    """The ages from `start` up to but not including `end`, in days. `str` gives its text."""

    start: float
    end: float
    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def is_open(self) -> bool:
        """Whether it has no end, so that each user counts for as long as they were seen."""
        return math.isinf(self.end)

    @property
    def in_words(self) -> str:
        """As in "within 14 days"."""
        if self.is_open:
            return "so far"
        if not self.start:
            return f"within {duration(self.end)}"
        return f"between {duration(self.start)} and {duration(self.end)} after joining"

    @property
    def ages(self) -> tuple[float, ...]:
        """The ends of the parts into which it is cut, at round hours or days."""
        shortest = (self.end - self.start) / _MOST_PARTS
        steps = [hours / 24 for hours in _ROUND_HOURS if hours / 24 >= shortest - 1e-9]
        step = steps[0] if steps else math.ceil(shortest)
        parts = math.ceil((self.end - self.start) / step - 1e-9)
        return (*(self.start + step * part for part in range(1, parts)), self.end)


OPEN = Window(0.0, math.inf, "open")


def as_window(value: object) -> Window | None:
    """Read `72h`, `14d`, `7d..8d` or `open`."""
    if value is None or isinstance(value, Window):
        return value
    text = str(value).strip().lower()
    if text == OPEN.text:
        return OPEN
    first, dots, last = (part.strip() for part in text.rpartition(".."))
    start, end = days_in(first, "window") if dots else 0.0, days_in(last, "window")
    if start >= end:
        mend = f"did you mean {last}..{first}?" if start > end else "its end does not count."
        raise BettestError(f"The window {text!r} must end after it starts: {mend}")
    return Window(start, end, text)


def days_in(text: str, what: str) -> float:
    """The days in a length of time such as `72h`. `what` is the argument that gave it."""
    found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]+?)s?", text.strip().lower(), re.ASCII)
    if not found or found[2] not in _DAYS_IN:
        others = ", a span such as 7d..8d, or open" * (what == "window")
        raise BettestError(
            f"Cannot read {text!r:.40} as a {what}: give a number with its unit, such as 30min, "
            f"72h, 14d or 2w{others}."
        )
    if (days := float(found[1]) * _DAYS_IN[found[2]]) > _LONGEST:
        raise BettestError(f"The {what} {text!r:.40} is past the limit of {_LONGEST:,} days.")
    return days


def duration(days: float) -> str:
    """As in "14 days" and "36 hours"."""
    for noun in ("day", "hour"):
        if (number := round(float(days) / _DAYS_IN[noun], 6)).is_integer():
            return words.counted(number, noun)
    return words.counted(round(days / _DAYS_IN["minute"], 2), "minute")
