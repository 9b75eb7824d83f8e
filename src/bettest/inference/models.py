"""The same priors and likelihoods as ordinary PyMC models, to sample or to extend."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Experiment, arm_names, as_data
from bettest.inference.containers import LIFT, TREATMENT_DIM, level_names
from bettest.values.errors import BettestError, fraction
from bettest.values.families import LiftFamily, Normal
from bettest.values.priors import CorrelatedPrior, FlatPrior, Prior, as_prior, lift_prior


def pymc_model(
    prior: Any = None,
    data: Mapping[Any, Any] | LiftEstimate | None = None,
    *,
    baseline: float | None = None,
) -> Any:
    """Build a `pm.Model` of the prior, with the likelihood of `data` if there are any.

    Its variables are `conversion_rate_control`, `conversion_rate_treatment` and `relative_lift`
    (`mean_control` and `mean_treatment` for a continuous metric). With several treatments the
    last two have the dimension `treatment`. A `baseline` fixes the control's rate.
    """
    from bettest.inference.stack import pm

    prior, checked = as_prior(prior), None if data is None else as_data(data)
    treatments = [] if checked is None else arm_names(checked)[1:]
    dims = TREATMENT_DIM if len(treatments) > 1 else None
    if baseline is not None and checked is not None:
        raise BettestError("A baseline stands in for the control's data: give one or the other.")
    with pm.Model(coords={TREATMENT_DIM: treatments} if dims else None) as model:
        if isinstance(checked, LiftEstimate):
            lift = _lift(pm, lift_prior(prior), None, dims)
            pm.Normal("observed_lift", lift, checked.standard_error, observed=checked.lift)
        elif checked is not None and checked.kind == "continuous":
            _add_means(pm, lift_prior(prior), checked, dims)
        else:
            _add_conversions(pm, prior, checked, baseline, dims)
    return model


def _lift(pm: Any, lift: LiftFamily, upper: Any, dims: str | None) -> Any:
    family = pm.Normal if isinstance(lift, Normal) else pm.StudentT
    return pm.Truncated(LIFT, family.dist(**vars(lift)), lower=-1, upper=upper, dims=dims)


def _add_conversions(
    pm: Any, prior: Prior, data: Experiment | None, baseline: float | None, dims: str | None
) -> None:
    control_name, treatment_name = level_names(data)

    def rate(name: str, dims: str | None) -> Any:
        if isinstance(prior, FlatPrior):
            return pm.Uniform(name, 0, 1, dims=dims)
        return pm.Beta(name, **vars(prior.control_rate), dims=dims)

    if baseline is None:
        control = rate(control_name, None)
    else:
        known = pm.math.constant(fraction(baseline, "The baseline"), dtype="float64")
        control = pm.Deterministic(control_name, known)
    if isinstance(prior, CorrelatedPrior):
        lift = _lift(pm, prior.lift, 1 / control - 1, dims)
        # The clip only absorbs rounding at the ceiling.
        within = pm.math.clip(control * (1 + lift), 0, 1)
        treatment = pm.Deterministic(treatment_name, within, dims=dims)
    else:
        treatment = rate(treatment_name, dims)
        pm.Deterministic(LIFT, treatment / control - 1, dims=dims)
    if data is not None:
        first, others = _columns(data)
        pm.Binomial("conversions_control", first[1], control, observed=first[0])
        pm.Binomial("conversions_treatment", others[1], treatment, observed=others[0], dims=dims)


def _add_means(pm: Any, lift: LiftFamily, data: Experiment, dims: str | None) -> None:
    control_name, treatment_name = level_names(data)
    (size, mean, sd), (sizes, means, sds) = _columns(data)
    control = pm.HalfFlat(control_name, initval=mean)
    treatment = pm.Deterministic(
        treatment_name, control * (1 + _lift(pm, lift, None, dims)), dims=dims
    )
    pm.Normal("observed_mean_control", control, sd / size**0.5, observed=mean)
    pm.Normal("observed_mean_treatment", treatment, sds / sizes**0.5, observed=means, dims=dims)


def _columns(data: Experiment) -> tuple[Any, Any]:
    """The control's totals, and the treatments' by field."""
    control, *treatments = data.values()
    return control, np.array(treatments).T if len(treatments) > 1 else treatments[0]
