"""The lift and the two arms among a model's draws, where the user's names say that they are."""

import itertools
import re
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from bettest.inference.draws import LIFT
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, one_of

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataArray, Dataset

# A variable's name, one entry of it as ArviZ labels it (`p[new]`), or a function of the draws.
Variable = str | Callable[["Dataset"], ArrayLike]
MetricKind = Literal["conversions", "continuous"]

# Room for a lift a segment. A longer vector is nearly always a value for each observation.
_MAX_LIFTS = 500
_ENTRY = re.compile(r"(.+?)\[(.+)\]")
# The builders' own arms. A model of revenue has both pairs, and its lift is that of the means.
_BUILT_IN_ARMS = (
    ("mean_control", "mean_treatment"),
    ("conversion_rate_control", "conversion_rate_treatment"),
)
_NAMED_AS_MEAN = re.compile(r"(?<![a-z])(means?|mu|avg|average)(?![a-z])", re.IGNORECASE)
# With more of its draws than this outside 0 to 1, a variable is not a rate with a loose prior.
_NEARLY_ALL = 0.9
# A heavy-tailed prior, such as a Cauchy on the log-odds, has a few draws whose rate rounds to zero.
# Such a prior should get its Bet Test, whose shares are then off by at most this much.
_MOST_UNDERFLOWS = 0.01
_TINY = np.finfo(float).tiny
# Larger lifts are cut to this, so that their squares can still be summed.
_HUGE_LIFT = 1e100


class ImpossibleDraws(BettestError):
    """A model that is rightly named, but whose parameters give numbers that cannot be."""


class NotRates(ImpossibleDraws):
    """Arms that were taken for rates, and are means or log-odds."""


class Names(TypedDict, total=False):
    """The keywords that say where a model keeps its lift."""

    control: Variable | None
    treatment: Variable | None
    lift: Variable | None
    kind: MetricKind | None


class NamedDraws(NamedTuple):
    """Read-only draws. All three arrays are (lifts, chains, draws), so a shared control repeats."""

    labels: tuple[str, ...]
    lifts: Array
    control: Array | None
    treatment: Array | None
    kind: MetricKind | None  # whether the arms are rates or means; None for a lift alone


def named_draws(
    container: "InferenceData",
    group: Literal["prior", "posterior"],
    *,
    control: Variable | None = None,
    treatment: Variable | None = None,
    lift: Variable | None = None,
    kind: MetricKind | None = None,
) -> NamedDraws:
    """Find the lift in what `pm.sample` or `pm.sample_prior_predictive` returned.

    With no names, those of the builders are looked for. The arms are rates unless `kind` or
    their names (`mean_old`, `mu_new`) say that they are means. Their values cannot say so: a
    log-odds that was named by mistake looks just like a mean, and gives a wrong lift.
    """
    dataset = _dataset(container, group)
    names = Names(control=control, treatment=treatment, lift=lift, kind=kind)
    control, treatment, lift = _variables(names, dataset)
    if kind is not None:
        one_of(kind, "kind", get_args(MetricKind))

    if control is None or treatment is None:
        lifts = _select(dataset, lift, "lift")
        return NamedDraws(_labels(lifts), _by_lift(lifts), None, None, kind)
    old, new = _select(dataset, control, "control"), _select(dataset, treatment, "treatment")
    if isinstance(control, str) and control == treatment:
        raise BettestError(f"The control and the treatment are both {control!r}: name two arms.")
    if lift is None:
        new = _without_control(new, control)
    if kind is None:
        means = all(_NAMED_AS_MEAN.search(str(arm.name)) for arm in (old, new))
        kind = "continuous" if means else "conversions"
    if kind == "conversions":
        _refuse_impossible_rates(old)
        _refuse_impossible_rates(new)
    old = _broadcast(old, new)
    lifts = _lift_between(old, new, group) if lift is None else _select(dataset, lift, "lift")
    if names.get("control") is None and lifts.shape != new.shape:
        # A builder's overall lift, whose arms are by segment.
        return NamedDraws(_labels(lifts), _by_lift(lifts), None, None, kind)
    arms = (_by_lift(_broadcast(arm, lifts)) for arm in (old, new))
    return NamedDraws(_labels(lifts), _by_lift(lifts), next(arms), next(arms), kind)


def variables_needed(
    names: Names, choices: Collection[str], example: Callable[[], "Dataset"]
) -> list[str]:
    """Those of a model's variables that `named_draws` will read, so that no others are sampled.

    `example` gives a draw of all of them.
    """
    needed = set()
    for variable in _variables(names, choices):
        if isinstance(variable, str):
            entry = None if variable in choices else _ENTRY.fullmatch(variable)
            needed.add(one_of(entry[1] if entry else variable, "variable", choices))
        elif variable is not None:
            # A function needs the variables that it fails without.
            _by_function(example(), variable)
            needed |= {name for name in choices if _fails(variable, example().drop_vars(name))}
    return [name for name in choices if name in needed]


def _dataset(container: "InferenceData", group: str) -> "Dataset":
    import xarray

    if group not in getattr(container, "keys", tuple)():
        maker = "pm.sample" if group == "posterior" else "pm.sample_prior_predictive"
        raise BettestError(
            f"This {type(container).__name__} has no {group} group: give what {maker} returned."
        )
    # A group is a Dataset in ArviZ 0 and a DataTree in ArviZ 1.
    return xarray.Dataset(dict(container[group].data_vars))


def _variables(names: Names, choices: Collection[Hashable]) -> tuple[Variable | None, ...]:
    """The control, the treatment and the lift as they were named, or else the builders' own."""
    control, treatment, lift = names.get("control"), names.get("treatment"), names.get("lift")
    for variable in control, treatment, lift:
        if not (variable is None or isinstance(variable, str) or callable(variable)):
            raise BettestError(
                f"Give a variable's name or a function of the draws, not {variable!r}. "
                + _listed(choices)
            )
    if (control is None) != (treatment is None):
        raise BettestError("Name both arms, as control= and treatment=, or else name the lift=.")
    if control is not None or lift is not None:
        return control, treatment, lift
    if LIFT not in choices:
        raise BettestError(
            "Say where the lift is: name the two arms (control= and treatment=), or give lift= a "
            f"variable's name or a function of the draws. {_listed(choices)}"
        )
    found = (arms for arms in _BUILT_IN_ARMS if all(name in choices for name in arms))
    return *next(found, (None, None)), LIFT


def _listed(choices: Collection[Hashable]) -> str:
    """The sentence that follows a wrong name."""
    return f"The variables are {', '.join(map(str, choices))}."


def _select(dataset: "Dataset", variable: Variable | None, role: str) -> "DataArray":
    """The finite draws of one variable, with the chain and the draw as the first dimensions."""
    if callable(variable):
        values = _by_function(dataset, variable).rename(f"the {role}")
    else:
        values = _by_name(dataset, str(variable)).rename(variable)
    values = values.transpose("chain", "draw", ...).astype(float)
    if not 0 < (count := values[0, 0].size) <= _MAX_LIFTS:
        raise BettestError(
            f"{values.name} has {count:,} values a draw, and the limit is {_MAX_LIFTS}. If it has "
            "one for each observation, average over them."
        )
    if undefined := float(np.mean(~np.isfinite(values.values))):
        raise ImpossibleDraws(
            f"{values.name} is NaN or infinite in {_share_in_words(undefined)} of its draws: "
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
        values = values.isel({dimension: _position_of(label, values, dimension)}, drop=True)
    return values


def _position_of(label: str, values: "DataArray", dimension: Hashable) -> int:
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
    except (LookupError, AttributeError) as error:
        raise BettestError(
            f"Your function of the draws failed: {error}. {_listed(dataset)}"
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


def _fails(function: Callable[["Dataset"], ArrayLike], dataset: "Dataset") -> bool:
    try:
        _by_function(dataset, function)
    except BettestError:
        return True
    return False


def _share_in_words(share: float) -> str:
    """A share of draws, which shows even if it is one in a million."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _refuse_impossible_rates(rate: "DataArray") -> None:
    if not (outside := float(((rate < 0) | (rate > 1)).mean())):
        return
    seen = f"run from {float(rate.min()):.3g} to {float(rate.max()):.3g}"
    if outside > _NEARLY_ALL:
        raise NotRates(
            f"{rate.name} cannot be a conversion rate, since its draws {seen}. If the arms are "
            "means, such as revenue a visitor, add kind='continuous'. If they are log-odds, name "
            "their inverse logits, or give control= and treatment= functions of the draws."
        )
    raise ImpossibleDraws(
        f"{rate.name} is an impossible rate in {_share_in_words(outside)} of its draws, which "
        f"{seen}. If the arms are means, such as revenue a visitor, add kind='continuous'. If "
        "they are rates, bound their priors between 0 and 1, or name inverse logits."
    )


def _broadcast(values: "DataArray", like: "DataArray") -> "DataArray":
    """Match dimensions by name, or by position where PyMC made the names up."""
    if set(values.dims) <= set(like.dims):
        if all(values[name].equals(like[name]) for name in values.dims[2:]):
            return values.broadcast_like(like).transpose(*like.dims)
    elif values.shape == like.shape:
        return like.copy(data=values.values).rename(values.name)
    raise BettestError(
        f"{values.name} and {like.name} do not pair up: their dimensions are "
        f"{dict(values.sizes)} and {dict(like.sizes)}."
    )


def _lift_between(control: "DataArray", treatment: "DataArray", group: str) -> "DataArray":
    """A control that rounds to zero gives a huge lift, or none if the treatment does too."""
    size = np.abs(control.values)
    zero = float((size < _TINY).mean())
    if zero > (_MOST_UNDERFLOWS if group == "prior" else 0):
        raise ImpossibleDraws(
            f"{control.name} is zero in {_share_in_words(zero)} of its draws, or so near it that "
            "it rounds to zero, and a relative lift is undefined there. That usually comes from a "
            "very vague prior on the control: narrow it to the levels that you think possible."
        )
    with np.errstate(over="ignore"):
        lifts = (treatment.values - control.values) / np.maximum(size, _TINY)
    return treatment.copy(data=lifts.clip(-_HUGE_LIFT, _HUGE_LIFT))


def _without_control(treatment: "DataArray", control: Variable) -> "DataArray":
    """With control="p[A]" and treatment="p", the treatments are the other entries of p."""
    prefix = f"{treatment.name}["
    if treatment.ndim != 3 or not (isinstance(control, str) and control.startswith(prefix)):
        return treatment
    dimension = treatment.dims[2]
    labelled = treatment.assign_coords({dimension: treatment[dimension]})
    place = _position_of(control[len(prefix) : -1].strip(), labelled, dimension)
    return labelled.drop_isel({dimension: place}) if labelled.shape[2] > 1 else treatment


def _labels(lifts: "DataArray") -> tuple[str, ...]:
    if lifts.ndim == 2:
        return ("treatment",)
    axes = [lifts[dimension].values for dimension in lifts.dims[2:]]
    labels = [", ".join(map(str, entry)) for entry in itertools.product(*axes)]
    if len(set(labels)) < len(labels):
        raise BettestError(f"The coordinates of {lifts.name} repeat: give each its own label.")
    numbered = all(axis.dtype.kind in "iu" for axis in axes)
    return tuple(
        f"{str(lifts.name).removeprefix('the ')}[{at}]" if numbered else at for at in labels
    )


def _by_lift(values: "DataArray") -> Array:
    draws: Array = np.moveaxis(values.values.reshape(*values.shape[:2], -1), -1, 0).copy()
    draws.flags.writeable = False
    return draws
