"""Prior draws of the lift of any PyMC model, and the priors that drive its spread.

Only the lift's ancestors are sampled, so the likelihood and its data cost nothing.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray
from pymc.printing import str_for_dist
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bettest.inference.stack import pm
from bettest.models.batched import BatchSampler
from bettest.models.variables import (
    ImpossibleDraws,
    NamedDraws,
    Names,
    named_draws,
    variables_needed,
)
from bettest.values.distribution import Array
from bettest.values.errors import BettestError
from bettest.values.progress import track

# The default leaves a share with a Monte Carlo error of at most 0.25 points. A lift that takes
# many numbers a draw, as one that averages over rows of data does, gets fewer draws.
_MOST_DRAWS, _FEWEST_DRAWS, _NUMBERS_IN_ALL = 40_000, 1_000, 4_000_000
_NUMBERS_AT_ONCE = 500_000
# Drivers are only ranked and shown to the nearest 5%, which takes far fewer draws.
_DRIVER_DRAWS = 8_000
# A positive variable is a scale if 1% of its prior is below this share of its median.
_NEAR_ZERO = 0.1
_QUARTILE, _FAR_TAIL = 0.25, 0.01
_CONSTRAINT_DRAWS = 100
# What stands in for a variable that cannot be sampled, when only shapes are being looked at.
_PLACEHOLDER = 0.5


class Driver(NamedTuple):
    """One of a model's priors, and how much of the lift's spread goes when it is held still."""

    variable: str
    prior: str  # as PyMC writes it: Normal(0, 2.5)
    share: float  # of the lift's interquartile range, or if that is zero its central 98%


class ModelPrior:
    """The prior of a model's lift. One that forward sampling would get wrong is refused."""

    def __init__(self, model: pm.Model, names: Names, seed: int) -> None:
        self._model, self._names, self._seed = model, names, seed
        choices = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
        self._needed = variables_needed(names, choices, cache(lambda: self._example(choices)))
        self._priors = self._priors_behind([model[name] for name in self._needed])
        if not self._priors:
            raise BettestError("The lift depends on no random variable, so it has no prior.")
        self._refuse_potentials()
        self._refuse_constraints()
        probe = BatchSampler(2, [seed], {})
        self._dataset(probe, self._needed)
        self._width = probe.width

    @property
    def default_draws(self) -> int:
        return int(np.clip(_NUMBERS_IN_ALL // self._width, _FEWEST_DRAWS, _MOST_DRAWS))

    def sample(self, draws: int) -> NamedDraws:
        """One chain of independent draws."""
        return self._sample(draws, self._names, {})

    def _sample(self, draws: int, names: Names, held: Mapping[Variable, Any]) -> NamedDraws:
        step = max(_NUMBERS_AT_ONCE // self._width, 1)
        batches = []
        for start in track(range(0, draws, step), "Sampling the prior"):
            sampler = BatchSampler(min(step, draws - start), [self._seed, start], held)
            prior = {"prior": self._dataset(sampler, self._needed)}
            batches.append(named_draws(prior, "prior", **names))
        labels, lifts, control, treatment, kind = zip(*batches, strict=True)
        arms = (None if arm[0] is None else np.dstack(arm) for arm in (control, treatment))
        return NamedDraws(labels[0], np.dstack(lifts), next(arms), next(arms), kind[0])

    def drivers(self, sampled: NamedDraws) -> list[tuple[Driver, ...]]:
        """For each lift, the priors in order of how much it narrows when each is held still."""
        draws = max(min(_DRIVER_DRAWS, sampled.lifts.shape[2] // 5), 10)
        # Under a spike and slab, most lifts are exactly zero and so are both quartiles.
        tail = _QUARTILE if _range(sampled.lifts, _QUARTILE).all() else _FAR_TAIL
        spread = _range(sampled.lifts, tail)
        by_prior = []
        for variable in self._priors:
            held = self._spread_holding(variable, draws, tail)
            left = np.divide(held, spread, out=np.ones_like(spread), where=spread > 0)
            prior = _written(variable)
            by_prior.append([Driver(variable.name, prior, max(1 - x, 0.0)) for x in left.tolist()])
        return [
            tuple(sorted(found, key=lambda driver: -driver.share))
            for found in zip(*by_prior, strict=True)
        ]

    def _spread_holding(self, variable: Variable, draws: int, tail: float) -> Array:
        """Each lift's spread when one variable is held still."""

        def spread_at(value: Any) -> Array:
            # With one variable cut off from its parents, a rate may stray past its bounds.
            unbounded = self._names | Names(kind="continuous")
            return _range(self._sample(draws, unbounded, {variable: value}).lifts, tail)

        values = self._draws_of(BatchSampler(draws, [self._seed], {}), variable)
        transform = self._model.rvs_to_transforms.get(variable)
        least, median = np.quantile(values, [0.01, 0.5], axis=0, method="nearest")
        # A scale widens the lift by its size, not by its own spread, so it is held near zero.
        if getattr(transform, "name", None) == "log" and np.all(least < _NEAR_ZERO * median):
            return np.minimum(spread_at(least), spread_at(median))
        # The mean keeps a vector on its simplex or its sum at zero. The median suits all else.
        if variable.dtype.startswith("float") and np.ptp(values.reshape(draws, -1).sum(1)) < 1e-9:
            return spread_at(values.mean(axis=0))
        return spread_at(median)

    def _priors_behind(self, variables: list[Variable]) -> list[Variable]:
        behind = set(ancestors(variables))
        return [variable for variable in self._model.basic_RVs if variable in behind]

    def _refuse_potentials(self) -> None:
        for potential in self._model.potentials:
            if shared := [v.name for v in self._priors_behind([potential]) if v in self._priors]:
                raise BettestError(
                    f"The Potential {potential.name!r} reweights {', '.join(shared)}, on which the "
                    "lift depends, and prior draws would ignore it. If it is a likelihood, check "
                    "the model built without it. If it is part of the prior, write it as a "
                    "distribution, such as pm.Truncated."
                )

    def _refuse_constraints(self) -> None:
        """A transform such as `ordered` narrows the prior for NUTS, and not for forward draws."""
        sampler = BatchSampler(_CONSTRAINT_DRAWS, [self._seed], {})
        for variable in self._priors:
            self._draws_of(sampler, variable)
        for variable in self._priors:
            if transform := self._model.rvs_to_transforms.get(variable):
                unconstrained = transform.forward(variable, *variable.owner.inputs)
                if np.isnan(self._draws_of(sampler, unconstrained)).any():
                    raise BettestError(
                        f"{variable.name} is constrained by its transform, which prior draws "
                        "would ignore. Write the constraint into its distribution, as with "
                        "pm.Truncated, or as a sum of positive steps."
                    )

    def _example(self, names: list[str]) -> xarray.Dataset:
        """Two draws of every variable. An improper prior is no fault until the lift needs it."""
        improper: dict[Variable, Array] = {}
        for variable in self._model.free_RVs:
            if isinstance(variable.owner.op, pm.Flat | pm.HalfFlat):
                shaped = pm.Normal.dist(size=variable.owner.inputs[1])
                shape = BatchSampler(1, [self._seed], improper).sample(shaped).shape[1:]
                improper[variable] = np.full(shape, _PLACEHOLDER)
        return self._dataset(BatchSampler(2, [self._seed], improper), names)

    def _dataset(self, sampler: BatchSampler, names: list[str]) -> xarray.Dataset:
        """The draws, laid out as `pm.sample_prior_predictive` lays them out."""
        arrays, coords = {}, {}
        for name in names:
            values = self._draws_of(sampler, self._model[name])
            stated = self._model.named_vars_to_dims.get(name) or [None] * (values.ndim - 1)
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(stated)]
            arrays[name] = (["chain", "draw", *dims], values[None])
            for dim, size in zip(dims, values.shape[1:], strict=True):
                labels = self._model.coords.get(dim)
                coords[dim] = np.arange(size) if labels is None else list(labels)
        return xarray.Dataset(arrays, coords)

    @staticmethod
    def _draws_of(sampler: BatchSampler, variable: Variable) -> Any:
        try:
            with np.errstate(all="ignore"):
                return sampler.sample(variable)
        except NotImplementedError as error:
            raise BettestError(
                f"The lift depends on {variable.name}, which has no draws to bet on: its prior is "
                "improper (as Flat and HalfFlat are), or has no random method. Make it proper."
            ) from error
        except ValueError as error:
            raise ImpossibleDraws(
                f"The prior of {variable.name} cannot be sampled: {error}. Look for a parameter "
                "that can leave its range."
            ) from error


def _written(variable: Variable) -> str:
    text: str = str_for_dist(variable).partition(" ~ ")[2]
    # The first argument of a Truncated is a limit on its sampler's steps, and no parameter.
    if isinstance(variable.owner.op, pm.Truncated):
        text = text.replace("<constant>, ", "", 1)
    # PyMC's word for a vector, or for a parameter that it has transformed.
    return text.replace("<constant>", "...")


def _range(lifts: Array, tail: float) -> Array:
    """The width of each lift's central range, which leaves `tail` on either side."""
    lower, upper = np.quantile(lifts, [tail, 1 - tail], axis=(1, 2))
    spread: Array = upper - lower
    return spread
