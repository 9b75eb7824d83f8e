"""The same priors and likelihoods as ordinary PyMC models, to sample or to extend.

Import this late: it loads PyMC.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data, DataLike, arm_names, as_data, likelihood_for
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference.draws import LIFT, TREATMENT_DIM, level_names
from bettest.inference.stack import pm
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, fraction
from bettest.values.priors import (
    CorrelatedPrior,
    FlatPrior,
    LiftFamily,
    Normal,
    Prior,
    PriorLike,
    StudentT,
    as_prior,
    lift_prior,
)

# The prior on a continuous control's mean is uniform from zero to this many times the largest
# that any arm's mean could be: flat wherever the likelihood is not nil, and yet proper.
_MEAN_HEADROOM = 4.0
_STANDARD_ERRORS = 8.0
# PyMC 5 cannot draw from a truncated Student-t whose upper bound is infinite.
_NO_CEILING = 1e12


def pymc_model(
    prior: PriorLike = None, data: DataLike | None = None, *, baseline: float | None = None
) -> pm.Model:
    """Build the PyMC model that `analyze` solves, to sample or to extend.

    Args:
        prior: A prior or a prior file; `DEFAULT_PRIOR` if left out.
        data: What `analyze` takes. If left out, the model is the prior of two conversion rates.
        baseline: A known control rate, in place of its prior. It cannot be given with `data`.

    Returns:
        A model with the variables `conversion_rate_control`, `conversion_rate_treatment` and
        `relative_lift` (`mean_control` and `mean_treatment` for a continuous metric). With
        several treatments, theirs have the dimension `treatment`. The data are held in `pm.Data`.

    Examples:
        >>> import bettest as bt
        >>> model = bt.pymc_model(data={"control": (200, 10_000), "new": (230, 10_000)})
        >>> [variable.name for variable in model.free_RVs]
        ['conversion_rate_control', 'relative_lift']
    """
    prior, checked = as_prior(prior), None if data is None else as_data(data)
    if baseline is not None and checked is not None:
        raise BettestError("A baseline stands in for the control's data: give one or the other.")
    treatments = [] if checked is None else arm_names(checked)[1:]
    dims = TREATMENT_DIM if len(treatments) > 1 else None
    pairs = None if checked is None else _by_arm(likelihood_for(checked).pairs)
    with pm.Model(coords={TREATMENT_DIM: treatments} if dims else None) as model:
        if isinstance(checked, LiftEstimate):
            lift = add_lift(LIFT, lift_prior(prior))
            error = pm.Data("standard_error", checked.standard_error)
            pm.Normal("observed_lift", lift, error, observed=pm.Data("estimate", checked.lift))
        elif isinstance(pairs, MeanPairs):
            _add_means(lift_prior(prior), checked, pairs, dims)
        else:
            _add_conversions(prior, pairs, baseline, dims)
    return model


def add_lift(
    name: str,
    lift: LiftFamily,
    *,
    lower: float | None = None,
    upper: TensorVariable | float | None = None,
    dims: str | None = None,
    weak_data: bool = False,
) -> TensorVariable:
    """Add a lift with this prior to the model in context, and return its variable.

    A rate's lift lies between `lower=-1` and `upper=1 / control - 1`. With `dims` there is a lift
    for each treatment, and they share `<name>_centre` and, under a Student-t, `<name>_precision`.
    `weak_data` says that the prior is narrower than the likelihood, which only helps the sampler.
    """
    if lower is not None and upper is None:
        upper = _NO_CEILING

    def within_bounds(
        name: str, family: type[pm.Continuous], dims: str | None = None, **parameters: object
    ) -> TensorVariable:
        if lower is None and upper is None:
            return family(name, **parameters, dims=dims)
        sampled = {"default_transform": _LiftTransform()} if weak_data else {}
        untruncated = family.dist(**parameters)
        return pm.Truncated(name, untruncated, lower=lower, upper=upper, dims=dims, **sampled)

    if dims is None:
        family = pm.Normal if isinstance(lift, Normal) else pm.StudentT
        return within_bounds(name, family, **vars(lift))
    # Half of a lift's variance is the control's own deviation, which all the lifts share.
    scale = lift.sigma / math.sqrt(2)
    if isinstance(lift, StudentT):
        scale = scale / pm.math.sqrt(pm.Gamma(f"{name}_precision", lift.nu / 2, lift.nu / 2))
    centre = within_bounds(f"{name}_centre", pm.Normal, mu=lift.mu, sigma=scale)
    return within_bounds(name, pm.Normal, dims, mu=centre, sigma=scale)


class _LiftTransform(pm.distributions.transforms.Interval):  # type: ignore[misc]
    """The scale on which NUTS samples a rate's lift when the prior is narrow.

    PyMC maps a lift between -1 and 1 / control - 1 to the log odds of the treatment's rate. A
    prior narrower than the data's noise ties those to the control's in a thin ridge, which NUTS
    crosses slowly. Adding the log of the interval's length leaves nearly log(1 + lift), which has
    no such ridge. The bounds are the last two inputs of every truncated variable.
    """

    def __init__(self) -> None:
        super().__init__(bounds_fn=lambda *inputs: inputs[-2:])

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return super().forward(value, *inputs) + _log_length(*inputs[-2:])

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return super().backward(value - _log_length(*inputs[-2:]), *inputs)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return super().log_jac_det(value - _log_length(*inputs[-2:]), *inputs)


def _log_length(lower: TensorVariable, upper: TensorVariable) -> TensorVariable:
    return pm.math.log(upper - lower)


def _by_arm(pairs: Pairs) -> Pairs:
    """The control's columns as numbers, and the treatments' too if there is only one."""
    first = rows_of(pairs, 0)
    return first if len(pairs[0]) == 1 else type(pairs)(*first[:2], *pairs[2:])


def _add_conversions(
    prior: Prior, pairs: CountPairs | None, baseline: float | None, dims: str | None
) -> None:
    control_name, treatment_name = level_names(None)

    def rate(name: str, dims: str | None) -> TensorVariable:
        if isinstance(prior, FlatPrior):
            return pm.Uniform(name, 0, 1, dims=dims)
        return pm.Beta(name, **vars(prior.control_rate), dims=dims)

    if baseline is None:
        control = rate(control_name, None)
    else:
        known = pm.Data("baseline", fraction(baseline, "The baseline"))
        control = pm.Deterministic(control_name, known)
    if isinstance(prior, CorrelatedPrior):
        # The relative error of a rate is about 1 / √conversions.
        weak = pairs is None or np.max(pairs.treatment_conversions) * prior.lift.sigma**2 < 1
        _, treatment = add_lifted_rate(LIFT, prior.lift, control, dims=dims, weak_data=bool(weak))
    else:
        treatment = rate(treatment_name, dims)
        pm.Deterministic(LIFT, treatment / control - 1, dims=dims)
    if pairs is not None:
        add_binomial("control", control, *pairs[:2])
        add_binomial("treatment", treatment, *pairs[2:], dims=dims)


def add_lifted_rate(
    name: str,
    prior: LiftFamily,
    control: TensorVariable,
    *,
    dims: str | None,
    weak_data: bool = False,
) -> tuple[TensorVariable, TensorVariable]:
    """Add the lift `name` of a control's rate, and the treatment's rate, and return both."""
    lift = add_lift(name, prior, lower=-1, upper=1 / control - 1, dims=dims, weak_data=weak_data)
    # The clip only absorbs rounding at the ceiling.
    rate = pm.math.clip(control * (1 + lift), 0, 1)
    return lift, pm.Deterministic("conversion_rate_treatment", rate, dims=dims)


def add_binomial(
    arm: str,
    rate: TensorVariable,
    conversions: ArrayLike,
    visitors: ArrayLike,
    *,
    dims: str | None = None,
) -> None:
    """Add the observed `conversions_<arm>`, with the data `converted_<arm>` and `visitors_<arm>`.

    The counts may be the fractions that an adjusted comparison is worth.
    """
    # Floats, since `pm.set_data` turns a plain number into one.
    counts = np.array([conversions, visitors], dtype=float)
    observed = pm.Data(f"converted_{arm}", counts[0], dims=dims)
    size, name = pm.Data(f"visitors_{arm}", counts[1], dims=dims), f"conversions_{arm}"
    if (counts % 1 == 0).all():
        pm.Binomial(name, size.astype("int64"), rate, observed=observed, dims=dims)
    else:
        pm.CustomDist(
            name,
            size,
            rate,
            logp=_fractional_binomial_logp,
            random=_fractional_binomial_draws,
            observed=observed,
            dims=dims,
        )


def _fractional_binomial_logp(
    value: TensorVariable, visitors: TensorVariable, rate: TensorVariable
) -> TensorVariable:
    """The Binomial formula, which is a Beta density of the rate, with no rounding of the counts."""
    return pm.logp(pm.Beta.dist(value + 1, visitors - value + 1), rate) - pm.math.log(visitors + 1)


def _fractional_binomial_draws(
    visitors: Array, rate: Array, rng: np.random.Generator, size: tuple[int, ...] | None
) -> ArrayLike:
    trials = np.maximum(np.round(visitors), 1).astype(np.int64)
    return rng.binomial(trials, rate, size) * (visitors / trials)


def _add_means(lift: LiftFamily, data: Data | None, pairs: MeanPairs, dims: str | None) -> None:
    control_name, treatment_name = level_names(data)
    # The treatments can pull the control's mean no further than to their own.
    reach = abs(pairs.control_mean) + _STANDARD_ERRORS * math.sqrt(pairs.control_variance)
    limit = _MEAN_HEADROOM * max(reach, np.abs(pairs.treatment_mean).max())
    bound = pm.Data("mean_control_limit", math.copysign(limit, pairs.control_mean))
    control = pm.Uniform(control_name, pm.math.minimum(bound, 0), pm.math.maximum(bound, 0))
    change = abs(control) * add_lift(LIFT, lift, dims=dims)
    treatment = pm.Deterministic(treatment_name, control + change, dims=dims)
    arms = ("control", control, *pairs[:2], None), ("treatment", treatment, *pairs[2:], dims)
    for arm, mean, average, variance, arm_dims in arms:
        observed = pm.Data(f"average_{arm}", average, dims=arm_dims)
        error = pm.Data(f"standard_error_{arm}", np.sqrt(variance), dims=arm_dims)
        pm.Normal(f"observed_mean_{arm}", mean, error, observed=observed, dims=arm_dims)
