"""One variable among a model's draws: by its name, as one entry of it, or by a function."""

import re
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from bettest.values.errors import BettestError, one_of

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

# A variable's name, one entry of it as ArviZ labels it (`p[new]`), or a function of the draws.
Variable = str | Callable[["Dataset"], ArrayLike]

# Room for a lift a segment. A longer vector is nearly always a value for each observation.
MAX_LIFTS = 500
_ENTRY = re.compile(r"(.+?)\[(.+)\]")


class ImpossibleDraws(BettestError):
    """A model that is rightly named, but whose parameters give numbers that cannot be."""


def listed(choices: Collection[Hashable]) -> str:
    """The sentence that follows a wrong name."""
    return f"The variables are {', '.join(map(str, choices))}."


def select(dataset: "Dataset", variable: Variable | None, role: str) -> "DataArray":
    """The finite draws of one variable, with the chain and the draw as the first dimensions."""
    if callable(variable):
        values = _by_function(dataset, variable).rename(f"the {role}")
    else:
        values = _by_name(dataset, str(variable)).rename(variable)
    values = values.transpose("chain", "draw", ...).astype(float)
    if not 0 < (count := values[0, 0].size) <= MAX_LIFTS:
        raise BettestError(
            f"{values.name} has {count:,} values a draw, and the limit is {MAX_LIFTS}. If it has "
            "one for each observation, average over them."
        )
    if undefined := float(np.mean(~np.isfinite(values.values))):
        raise ImpossibleDraws(
            f"{values.name} is NaN or infinite in {share_in_words(undefined)} of its draws: "
            "look for a division by zero, the logarithm of a negative number, or a prior so wide "
            "that it overflows."
        )
    return values


def _by_name(dataset: "Dataset", name: str) -> "DataArray":
    entry = _ENTRY.fullmatch(name)
    if name in dataset.data_vars or entry is None:
        return dataset[one_of(name, "variable", list(map(str, dataset.data_vars)))]
    values = _by_name(dataset, entry[1])
    dimensions = values.transpose("chain", "draw", ...).dims[2:]
    labels = [label.strip() for label in entry[2].split(",", len(dimensions) - 1)]
    if not dimensions:
        raise BettestError(f"{entry[1]} is one number a draw, so it has no entry {name}.")
    for dimension, label in zip(dimensions, labels, strict=False):
        values = values.isel({dimension: position_of(label, values, dimension)}, drop=True)
    return values


def position_of(label: str, values: "DataArray", dimension: Hashable) -> int:
    """Where a label is along a dimension. A number is a position, unless labels are numbers."""
    known = [str(value) for value in values[dimension].values]
    if label.isdecimal() and int(label) < len(known) and not any(map(str.isdecimal, known)):
        return int(label)
    return known.index(one_of(label, f"entry of {values.name}", known))


def _by_function(dataset: "Dataset", function: Callable[["Dataset"], ArrayLike]) -> "DataArray":
    import xarray

    try:
        with np.errstate(all="ignore"):
            values = function(dataset)
    except (KeyError, AttributeError) as error:
        raise BettestError(
            f"Your function of the draws failed: {error}. {listed(dataset)}"
        ) from error
    sizes = dataset.sizes["chain"], dataset.sizes["draw"]
    if not isinstance(values, xarray.DataArray) and np.shape(values)[:2] == sizes:
        others = [f"axis_{axis}" for axis in range(2, np.ndim(values))]
        values = xarray.DataArray(values, dims=["chain", "draw", *others])
    if not isinstance(values, xarray.DataArray) or not {"chain", "draw"} <= {*values.dims}:
        raise BettestError(
            "Your function of the draws must return a value for each chain and draw, as "
            "lambda draws: draws['p_new'] / draws['p_old'] - 1 does."
        )
    return values


def names_read(
    variable: Variable, choices: Collection[str], example: Callable[[], "Dataset"]
) -> list[str]:
    """Which of `choices` a variable needs. A function needs those that it fails without."""
    if isinstance(variable, str):
        entry = None if variable in choices else _ENTRY.fullmatch(variable)
        return [one_of(entry[1] if entry else variable, "variable", choices)]
    dataset = example()
    _by_function(dataset, variable)
    return [name for name in choices if _fails(variable, dataset.drop_vars(name))]


def _fails(function: Callable[["Dataset"], ArrayLike], dataset: "Dataset") -> bool:
    try:
        with np.errstate(all="ignore"):
            function(dataset)
    except (KeyError, AttributeError):
        return True
    return False


def share_in_words(share: float) -> str:
    """A share of draws, which shows even if it is one in a million."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
