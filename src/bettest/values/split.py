"""The planned division of visitors between the arms."""

import re
from collections.abc import Collection, Mapping, Sequence

from bettest.values.errors import BettestError, positive

Split = tuple[float, ...]
SplitLike = Sequence[float] | Mapping[str, float] | str | None


def split_weights(value: SplitLike) -> tuple[float, ...] | dict[str, float] | None:
    """The weights of a split such as "90/10", in order or by name. "any" gives `None`."""
    what = "A weight of the split"
    if isinstance(value, Mapping):
        return {str(name): positive(weight, what) for name, weight in value.items()}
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
    return tuple(positive(weight, what) for weight in weights)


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
