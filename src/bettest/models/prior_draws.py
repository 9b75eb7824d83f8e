"""Prior draws of the lift of any PyMC model, and the priors that drive its spread.

PyMC makes every draw. Only the lift's ancestors are sampled, so the likelihood and its data cost
nothing. Import this late: it loads PyMC.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray
from pymc.distributions.transforms import Transform
from pymc.printing import str_for_dist
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort

from bettest.inference.stack import pm
from bettest.models.variables import (
    ImpossibleDraws,
    NamedDraws,
    Names,
    named_draws,
    variables_needed,
)
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, whole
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
_TRIAL_DRAWS = 100  # that look for faults
_ROUNDING = 1e-5  # the most that a transform and its inverse may lose
# PyTensor's Python mode starts at once, where compiling takes seconds. It also refuses a parameter
# out of range, which Numba would draw from without a word. Only a long graph repays compiling.
_PYTHON_MODE, _LONG_GRAPH = "FAST_COMPILE", 30
_DRAWING_ERRORS = (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError)

# Variables to replace, each with a function from it to what takes its place.
Replacements = Mapping[Variable, Callable[[Variable], Variable]]


class Driver(NamedTuple):
    """One of a model's priors, and how much of the lift's spread goes when it is held still."""

    variable: str
    prior: str  # as PyMC writes it: Normal(0, 2.5)
    share: float  # of the lift's interquartile range, or if that is zero its central 98%


class ModelPrior:
    """The prior of a model's lift. One that forward sampling would get wrong is refused."""

    def __init__(self, model: object, names: Names, draws: int | None, seed: int) -> None:
        if not isinstance(model, pm.Model):
            raise BettestError(
                f"This takes a pm.Model, and got {type(model).__module__}.{type(model).__name__}. "
                "Of a Bambi model, call build() and give its backend.model."
            )
        self._model, self._names, self._seed = model, names, seed
        choices = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
        needed = variables_needed(names, choices, cache(lambda: self._example(choices)))
        self._needed = [model[name] for name in needed]
        self._priors = self._priors_behind(self._needed)
        if not self._priors:
            raise BettestError("The lift depends on no random variable, so it has no prior.")
        self._refuse_potentials()
        self._refuse_constraints()
        width = self._numbers_a_draw()
        self._batch = max(_NUMBERS_AT_ONCE // width, 1)
        if draws is None:
            draws = int(np.clip(_NUMBERS_IN_ALL // width, _FEWEST_DRAWS, _MOST_DRAWS))
        self.count = whole(draws, "draws", 10, 10**7)

    def sample(self, count: int | None = None, label: str = "Sampling the prior") -> NamedDraws:
        """One chain of independent draws, or the first `count`. `label` names the progress bar."""
        count = min(count or self.count, self.count)
        return self._lifts(self._draws(self._needed, count, label), self._names)

    def drivers(self, sampled: NamedDraws) -> list[tuple[Driver, ...]]:
        """For each lift, the priors in order of how much it narrows when each is held still."""
        count = max(min(_DRIVER_DRAWS, self.count // 5), 10)
        # Under a spike and slab, most lifts are exactly zero and so are both quartiles.
        tail = _QUARTILE if _spread(sampled, _QUARTILE).all() else _FAR_TAIL
        spread = _spread(sampled, tail)
        prior_draws = zip(*self._draws(self._priors, count), strict=True)
        by_lift: list[list[Driver]] = [[] for _ in sampled.labels]
        for prior, values in zip(self._priors, prior_draws, strict=True):
            try:
                held = [self._holding(prior, at, count) for at in self._held_at(prior, values)]
            except ImpossibleDraws:
                continue  # the lift is undefined at that one value, which is no fault of the model
            narrowest = np.min([_spread(draws, tail) for draws in held], axis=0)
            left = np.divide(narrowest, spread, out=np.ones_like(spread), where=spread > 0)
            for drivers, share in zip(by_lift, np.maximum(1 - left, 0).tolist(), strict=True):
                drivers.append(Driver(prior.name, _written(prior), share))
        return [tuple(sorted(drivers, key=lambda driver: -driver.share)) for drivers in by_lift]

    def _held_at(self, prior: Variable, draws: Sequence[Array]) -> list[Array]:
        """The prior's centre and, if it is a scale, a value near zero."""
        # A prior whose shape is random is held at one value in all of its entries.
        values = np.array(draws) if _same_shape(draws) else np.concatenate(draws, axis=None)
        least, median = np.quantile(values, [0.01, 0.5], axis=0, method="nearest")
        # A scale widens the lift by its size, not by its own spread.
        positive = getattr(self._model.rvs_to_transforms.get(prior), "name", None) == "log"
        if positive and np.all(least < _NEAR_ZERO * median):
            return [least, median]
        # The mean keeps a vector on its simplex or its sum at zero. The median suits all else.
        sums = values.reshape(len(values), -1).sum(axis=1)
        fixed_sum = prior.dtype.startswith("float") and np.ptp(sums) < 1e-9
        return [values.mean(axis=0) if fixed_sum else median]

    def _holding(self, prior: Variable, value: Array, count: int) -> NamedDraws:
        """Draws of the lift with one prior held at a value."""

        def held(variable: Variable) -> Variable:
            constant = np.asarray(value, variable.dtype)
            if constant.ndim < variable.ndim:
                return pt.full_like(variable, constant)
            return variable.type.make_constant(constant)

        draws = self._draws(self._needed, count, f"Holding {prior.name}", {prior: held})
        # With one variable cut off from its parents, a rate may stray past its bounds.
        return self._lifts(draws, self._names | Names(kind="continuous"))

    def _lifts(self, draws: Iterator[list[Array]], names: Names) -> NamedDraws:
        """Reduce draws to lifts a batch at a time, since each may hold a value for every row."""
        batches = []
        while batch := list(islice(draws, self._batch)):
            dataset = self._dataset(self._needed, batch)
            batches.append(named_draws({"prior": dataset}, "prior", **names))
        labels, lifts, control, treatment, kind = zip(*batches, strict=True)
        if len(set(labels)) > 1:
            raise _random_shape("The lift")
        arms = (None if arm[0] is None else np.dstack(arm) for arm in (control, treatment))
        return NamedDraws(labels[0], np.dstack(lifts), next(arms), next(arms), kind[0])

    def _dataset(self, variables: list[Variable], draws: list[list[Array]]) -> xarray.Dataset:
        """The draws, laid out as `pm.sample_prior_predictive` lays them out."""
        arrays, coords = {}, {}
        for variable, column in zip(variables, zip(*draws, strict=True), strict=True):
            if not _same_shape(column):
                raise _random_shape(variable.name)
            name, values = variable.name, np.array(column)
            stated = self._model.named_vars_to_dims.get(name) or [None] * variable.ndim
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(stated)]
            arrays[name] = (["chain", "draw", *dims], values[None])
            for dim, size in zip(dims, values.shape[1:], strict=True):
                labels = self._model.coords.get(dim)
                coords[dim] = np.arange(size) if labels is None else list(labels)
        return xarray.Dataset(arrays, coords)

    def _draws(
        self,
        variables: list[Variable],
        count: int,
        label: str = "",
        replacements: Replacements | None = None,
    ) -> Iterator[list[Array]]:
        """Joint draws, as from `pm.draw`, but one at a time and with the model left as it was."""
        copies = _copied(variables, replacements or {})
        mode = None if count > _TRIAL_DRAWS and _is_long(copies) else _PYTHON_MODE
        try:
            draw = pm.compile([], copies, random_seed=self._seed, mode=mode)
            for _ in track(range(count), label, progressbar=bool(label)):
                with np.errstate(all="ignore"):
                    values = draw()
                yield values
        except _DRAWING_ERRORS as error:
            raise self._refusal(variables, error) from error

    def _refusal(self, variables: list[Variable], error: Exception) -> BettestError:
        """Name the first of the priors behind these variables that cannot be drawn."""
        culprit = "the lift"
        for prior in self._priors_behind(variables):
            try:
                # Its sum has one shape in every draw, as `pm.draw` needs.
                pm.draw(_copied([prior.sum()], {}), _TRIAL_DRAWS, self._seed, mode=_PYTHON_MODE)
            except _DRAWING_ERRORS:
                culprit = prior.name
                break
        if isinstance(error, NotImplementedError):
            return BettestError(
                f"The lift depends on {culprit}, which has no draws to bet on: its prior is "
                "improper (as Flat and HalfFlat are), or has no random method. Make it proper."
            )
        cause = str(error).partition("\n")[0]  # PyTensor adds pages about the graph
        return ImpossibleDraws(
            f"The prior of {culprit} cannot be sampled: {cause}. Look for a parameter or an "
            "index that can leave its range."
        )

    def _example(self, names: list[str]) -> xarray.Dataset:
        """A draw of every variable. An improper prior is no fault until the lift needs it."""
        variables = [self._model[name] for name in names]
        proper = {
            prior: lambda flat: pm.Uniform.dist(size=flat.owner.inputs[1])
            for prior in self._model.free_RVs
            if isinstance(prior.owner.op, pm.Flat | pm.HalfFlat)
        }
        draws = self._draws(variables, 1, replacements=proper)
        return self._dataset(variables, list(draws))

    def _numbers_a_draw(self) -> int:
        """The size of the largest random array on the way to the lift."""
        random = set(self._priors)
        for node in toposort(self._needed):
            if not random.isdisjoint(node.inputs):
                random.update(node.outputs)
        arrays = [v for v in ancestors(self._needed) if v in random and hasattr(v.type, "shape")]
        (draw,) = self._draws(arrays, 1)
        return max(1, *(value.size for value in draw))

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
        transforms = self._model.rvs_to_transforms
        allowed = [_is_allowed(prior, transforms.get(prior)) for prior in self._priors]
        for draw in self._draws([*allowed, *self._priors], _TRIAL_DRAWS):
            for prior, is_allowed in zip(self._priors, draw, strict=False):
                if not is_allowed:
                    raise BettestError(
                        f"{prior.name} is constrained by its transform, which prior draws "
                        "would ignore. Write the constraint into its distribution, as with "
                        "pm.Truncated, or as a sum of positive steps."
                    )


def _copied(variables: list[Variable], replacements: Replacements) -> list[Variable]:
    """A copy of the graph with random generators of its own, since sampling reseeds them."""
    copies = {rng: pytensor.shared(np.random.default_rng(0)) for rng in find_rng_nodes(variables)}
    graph = FunctionGraph(outputs=variables, memo=copies, copy_inputs=False, copy_orphans=False)
    for variable, replace in replacements.items():
        graph.replace(copies[variable], replace(copies[variable]), import_missing=True)
    return list(graph.outputs)


def _is_long(variables: list[Variable]) -> bool:
    """Truncated, Mixture and loops count as long, since each hides a graph of its own."""
    steps = [node.op for node in toposort(variables)]
    return len(steps) > _LONG_GRAPH or any(isinstance(op, HasInnerGraph) for op in steps)


def _is_allowed(prior: Variable, transform: Transform | None) -> Variable:
    """Whether a draw is a value that the prior's transform can reach."""
    if transform is None:
        return pt.constant(True)
    # A sparse Dirichlet has entries that round to zero, where no transform is defined.
    value = prior + np.finfo(prior.dtype).tiny
    free = transform.forward(value, *prior.owner.inputs)
    back = transform.backward(free, *prior.owner.inputs)
    # A variable of `pymc.dims` keeps its ordinary tensor in `values`.
    value, free, back = (getattr(each, "values", each) for each in (value, free, back))
    # Outside its bounds a transform gives NaN. One that fixes a sum drops an entry instead, and
    # comes back to another value.
    in_bounds = pt.isnan(value).any() | ~pt.isnan(free).any()
    comes_back = pt.allclose(back, value, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
    return in_bounds & (pt.eq(free.size, value.size) | comes_back)


def _same_shape(draws: Sequence[Array]) -> bool:
    return len({np.shape(draw) for draw in draws}) == 1


def _random_shape(name: str) -> BettestError:
    return BettestError(
        f"{name} has a shape that changes from draw to draw, so its entries cannot be told apart. "
        "Name a pm.Deterministic of a fixed shape, such as its sum or its mean."
    )


def _written(prior: Variable) -> str:
    text: str = str_for_dist(prior).partition(" ~ ")[2]
    # The first argument of a Truncated is a limit on its sampler's steps, and no parameter.
    if isinstance(prior.owner.op, pm.Truncated):
        text = text.replace("<constant>, ", "", 1)
    # PyMC's word for a vector, or for a parameter that it has transformed.
    return text.replace("<constant>", "...")


def _spread(draws: NamedDraws, tail: float) -> Array:
    """The width of each lift's central range, which leaves `tail` on either side."""
    lower, upper = np.quantile(draws.lifts, [tail, 1 - tail], axis=(1, 2))
    spread: Array = upper - lower
    return spread
