"""Revenue a visitor as conversion × order value, with a prior on the lift of each.

Import this late: it loads PyMC.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import DataLike, Experiment, as_data
from bettest.evidence.pairs import rows_of
from bettest.inference.draws import LIFT, TREATMENT_DIM
from bettest.inference.stack import pm
from bettest.models.experiment import add_binomial, add_lift, add_lifted_rate
from bettest.values.errors import BettestError
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior, LiftFamily, PriorLike, as_prior

# The control's order value is log-normal about the observed one, and this wide: within a factor
# of seven, which a few dozen orders overrule.
_LOG_VALUE_SD = 1.0


class _ArmFigures(NamedTuple):
    """One arm, or arrays for several, after any adjustment for covariates or periods."""

    conversions: ArrayLike
    visitors: ArrayLike
    mean_value: ArrayLike
    mean_variance: ArrayLike


class _RevenueData(NamedTuple):
    treatments: list[str]
    control: _ArmFigures
    treated: _ArmFigures


def revenue_model(
    prior: PriorLike = None,
    conversions: DataLike | None = None,
    order_values: DataLike | None = None,
    *,
    value_lift: LiftFamily = DEFAULT_PRIOR.lift,
) -> pm.Model:
    """Build a PyMC model of revenue a visitor, as conversion × order value.

    A discount may raise conversion and lower the order value. This shows each effect beside their
    product. It takes the mean order value as Normal, and assumes no shape for single orders.

    Args:
        prior: The prior of the conversion rate and its lift; `DEFAULT_PRIOR` if left out.
        conversions: Each arm's buyers and visitors, as `analyze` takes them.
        order_values: What those buyers spent, as `analyze` takes it: for each arm the number of
            buyers, and their mean and standard deviation. With no data, the model is the prior.
        value_lift: The prior of the lift of the order value.

    Returns:
        A model in which `relative_lift` is the lift of revenue a visitor, from `mean_control` to
        `mean_treatment`, and `conversion_lift` and `order_value_lift` are its two parts. It also
        has `conversion_rate_` and `order_value_` variables for both. The data are in `pm.Data`.

    Examples:
        >>> import bettest as bt
        >>> model = bt.revenue_model(
        ...     conversions={"control": (480, 20_000), "new": (560, 20_000)},
        ...     order_values={
        ...         "control": bt.Measurements(480, mean=52.0, sd=31.0),
        ...         "new": bt.Measurements(560, mean=49.5, sd=30.0),
        ...     },
        ... )
        >>> bt.check(model).passed
        True
    """
    chosen = as_prior(prior)
    if not isinstance(chosen, CorrelatedPrior):
        raise BettestError(
            f"The revenue model needs a prior on the lift of conversion, and the {chosen.kind} "
            "prior has none: use the default prior or another correlated one."
        )
    # The prior's own checks take PreliZ's families, and refuse any that is not for a lift.
    value_lift = CorrelatedPrior(lift=value_lift).lift
    data = (
        None if conversions is None and order_values is None else _data(conversions, order_values)
    )
    treatments = [] if data is None else data.treatments
    dims = TREATMENT_DIM if len(treatments) > 1 else None

    with pm.Model(coords={TREATMENT_DIM: treatments} if dims else None) as model:
        rate = pm.Beta("conversion_rate_control", **vars(chosen.control_rate))
        rate_lift, new_rate = add_lifted_rate("conversion_lift", chosen.lift, rate, dims=dims)

        typical = pm.Data("typical_order_value", 1.0 if data is None else data.control.mean_value)
        value = pm.LogNormal("order_value_control", pm.math.log(typical), _LOG_VALUE_SD)
        spend_lift = add_lift("order_value_lift", value_lift, lower=-1, dims=dims)
        new_value = pm.Deterministic("order_value_treatment", value * (1 + spend_lift), dims=dims)

        pm.Deterministic("mean_control", rate * value)
        pm.Deterministic("mean_treatment", new_rate * new_value, dims=dims)
        pm.Deterministic(LIFT, (1 + rate_lift) * (1 + spend_lift) - 1, dims=dims)
        if data is not None:
            _observe("control", rate, value, data.control, None)
            _observe("treatment", new_rate, new_value, data.treated, dims)
    return model


def _observe(
    arm: str, rate: TensorVariable, value: TensorVariable, figures: _ArmFigures, dims: str | None
) -> None:
    add_binomial(arm, rate, figures.conversions, figures.visitors, dims=dims)
    error = pm.Data(f"standard_error_{arm}", np.sqrt(figures.mean_variance), dims=dims)
    observed = pm.Data(f"average_order_{arm}", figures.mean_value, dims=dims)
    pm.Normal(f"observed_order_value_{arm}", value, error, observed=observed, dims=dims)


def _data(conversions: DataLike | None, order_values: DataLike | None) -> _RevenueData:
    counts = _arms(conversions, "conversions", "conversions", "(buyers, visitors)")
    values = _arms(order_values, "order_values", "continuous", "Measurements(buyers, mean, sd)")
    (control, *treatments), (value_control, *value_treatments) = counts, values
    if control != value_control or set(treatments) != set(value_treatments):
        raise BettestError(
            f"The conversions are of the arms {list(counts)}, and the order values of "
            f"{list(values)}: give both for every arm, with the same control."
        )
    for name in counts:
        converted, buyers, mean = counts[name][0], values[name].visitors, values[name].mean
        if buyers > converted:
            raise BettestError(
                f"{name!r} has {buyers:,} order values and {converted:,} conversions. Give the "
                "spend of buyers alone, one value each, as where='revenue>0' reads it."
            )
        if mean <= 0:
            raise BettestError(f"The mean order value of {name!r} must be above 0, not {mean:g}.")
    order = np.array([value_treatments.index(name) for name in treatments])
    bought, spent = counts.likelihood.pairs, rows_of(values.likelihood.pairs, order)
    first = _ArmFigures(*(column[0] for column in (*bought[:2], *spent[:2])))
    others = _ArmFigures(*(column.squeeze() for column in (*bought[2:], *spent[2:])))
    return _RevenueData(treatments, first, others)


def _arms(data: DataLike | None, name: str, kind: str, form: str) -> Experiment:
    arms = None if data is None else as_data(data)
    if arms is None or isinstance(arms, LiftEstimate) or arms.kind != kind:
        raise BettestError(f"The revenue model needs {name}= too, with {form} for each arm.")
    return arms
