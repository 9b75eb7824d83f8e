"""The planned division of visitors between the arms."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from bettest.values.errors import BettestError, positive

Split = tuple[float, ...]
SplitLike = Sequence[float] | Mapping[str, float] | str | None
_LARGEST_WEIGHT, _LARGEST_RATIO = 1e15, 10**6


def split_weights(value: SplitLike) -> tuple[float, ...] | dict[str, float] | None:
    """The weights of a split such as "90/10", in order or by name. "any" gives `None`."""
    if isinstance(value, Mapping):
        return dict(zip(map(str, value), _checked(value.values()), strict=True))
    weights: object = value
    if isinstance(value, str):
        if value.strip().lower() == "any":
            return None
        try:
            weights = [float(part.strip(" %")) for part in re.split("[/:,]", value)]
        except ValueError:
            weights = None
    if not isinstance(weights, Collection) or len(weights) < 2:
        raise BettestError(
            f"The split {value!r} must have a weight for each arm, the control first, such as 2/1."
        )
    return _checked(weights)


def _checked(weights: Iterable[object]) -> tuple[float, ...]:
    numbers = tuple(positive(weight, "A weight of the split") for weight in weights)
    if numbers and max(numbers) > min(_LARGEST_WEIGHT, _LARGEST_RATIO * min(numbers)):
        raise BettestError(
            f"The weights of a split must be under {_LARGEST_WEIGHT:g}, and within a factor of "
            f"{_LARGEST_RATIO:,} of each other, not {list(numbers)}."
        )
    return numbers


def as_split(value: SplitLike, names: Sequence[str]) -> Split | None:
    """The planned share of each of these arms: even for `None`, and `None` for "any"."""
    if value is None:
        return (1 / len(names),) * len(names)
    weights = split_weights(value)
    if weights is None:
        return None
    if isinstance(weights, Mapping):
        weights = tuple(weights[name] for name in names) if set(weights) == set(names) else ()
    if len(weights) != len(names):
        example = "/".join(["2"] + ["1"] * (len(names) - 1))
        raise BettestError(
            f"The split {value!r} must have a weight for each of {', '.join(map(repr, names))}, "
            f"in that order, such as {example}."
        )
    return tuple(weight / sum(weights) for weight in weights)
