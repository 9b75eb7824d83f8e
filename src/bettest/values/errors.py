"""The one error for bad input, and the checks on single values that raise it."""

import difflib
import math
from collections.abc import Collection
from numbers import Number
from typing import Any

import numpy as np

RandomSeed = int | np.random.Generator | None

_NUMBERS = (int, float, Number)  # the first two spare most values the slow abstract check


class BettestError(ValueError):
    """Input that bettest cannot answer for. The message names the value and how to correct it.

    It is a `ValueError`. The command prints its message and exits with 2.

    Examples:
        >>> import bettest as bt
        >>> try:
        ...     bt.read_experiment("no-such-file.csv")
        ... except bt.BettestError as error:
        ...     print(error)
        There is no file no-such-file.csv.
    """


def option(name: str) -> str:
    """Name an argument for a message that both Python and command-line users read."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def finite(value: Any, name: str) -> float:
    """`value` as a float. Here and below, `name` is what a message calls it."""
    if isinstance(value, bool) or not (isinstance(value, _NUMBERS) or hasattr(value, "dtype")):
        raise BettestError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        raise BettestError(f"{name} is too large to compute with.") from None
    except (TypeError, ValueError):
        raise BettestError(f"{name} must be one ordinary number, not {value!r}.") from None
    if not math.isfinite(number):
        raise BettestError(f"{name} must be a finite number, not {number}.")
    return number


def positive(value: Any, name: str) -> float:
    number = finite(value, name)
    if number <= 0:
        raise BettestError(f"{name} must be above zero, not {number:g}.")
    return number


def whole(value: Any, name: str, lowest: int, highest: int) -> int:
    """A whole number from `lowest` to `highest`."""
    number = finite(value, name)
    if not number.is_integer():
        raise BettestError(f"{name} must be a whole number, not {number}.")
    if number < lowest:
        raise BettestError(f"{name} must be at least {lowest:,}, not {number:,.15g}.")
    if number > highest:
        raise BettestError(f"{name} is {number:,.15g}, past the limit of {highest:,}.")
    return int(number)


def fraction(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    number = finite(value, name)
    if not 0 < number < 1:
        hint = f" Did you mean {number / 100:g} ({number:g}%)?" if 1 < number < 100 else ""
        raise BettestError(
            f"{name} must lie between 0 and 1 (0% and 100%), not {number:g} "
            f"({100 * number:g}%).{hint}"
        )
    return number


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise BettestError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def seeded(random_seed: Any) -> np.random.Generator:
    """The generator for a seed, or the caller's own generator."""
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise BettestError(
            f"random_seed must be a whole number from 0, not {random_seed!r}."
        ) from None


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """One of `choices`. The message suggests the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    close = difflib.get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise BettestError(f"Unknown {name} {value!r}: choose from {', '.join(choices)}.{hint}")
