"""Revenue a visitor as conversion × order value, with a prior on the lift of each."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import DataLike, Experiment, as_data
from bettest.inference.containers import LIFT, TREATMENT_DIM
from bettest.inference.models import add_binomial, add_lift
from bettest.values.errors import BettestError
from bettest.values.families import LiftFamily, Normal, StudentT, as_family
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior, PriorLike, as_prior

if TYPE_CHECKING:
    from pymc import Model

# The control's order value is log-normal about the observed one, and this wide: within a factor
# of seven, which a few dozen orders overrule.
_LOG_VALUE_SD = 1.0


def revenue_model(
    prior: PriorLike = None,
    conversions: DataLike | None = None,
    order_values: DataLike | None = None,
    *,
    value_lift: LiftFamily = DEFAULT_PRIOR.lift,
) -> "Model":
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
    from bettest.inference.stack import pm

    chosen = as_prior(prior)
    if not isinstance(chosen, CorrelatedPrior):
        raise BettestError(
            f"The revenue model needs a prior on the lift of conversion, and the {chosen.kind} "
            "prior has none: use the default prior or another correlated one."
        )
    value_lift = as_family(value_lift, "value_lift", (Normal, StudentT))
    totals = _totals(conversions, order_values)
    treatments = list(totals)[1:]
    dims = TREATMENT_DIM if len(treatments) > 1 else None

    with pm.Model(coords={TREATMENT_DIM: treatments} if dims else None) as model:
        rate = pm.Beta("conversion_rate_control", **vars(chosen.control_rate))
        rate_lift = add_lift(
            "conversion_lift", chosen.lift, lower=-1, upper=1 / rate - 1, dims=dims
        )
        # The clip only absorbs rounding at the ceiling.
        new_rate = pm.math.clip(rate * (1 + rate_lift), 0, 1)
        new_rate = pm.Deterministic("conversion_rate_treatment", new_rate, dims=dims)

        typical = pm.Data("typical_order_value", next((arm[3] for arm in totals.values()), 1.0))
        value = pm.LogNormal("order_value_control", pm.math.log(typical), _LOG_VALUE_SD)
        spend_lift = add_lift("order_value_lift", value_lift, lower=-1, dims=dims)
        new_value = pm.Deterministic("order_value_treatment", value * (1 + spend_lift), dims=dims)

        pm.Deterministic("mean_control", rate * value)
        pm.Deterministic("mean_treatment", new_rate * new_value, dims=dims)
        pm.Deterministic(LIFT, (1 + rate_lift) * (1 + spend_lift) - 1, dims=dims)
        if totals:
            first, *others = totals.values()
            _observe("control", rate, value, first, None)
            _observe("treatment", new_rate, new_value, np.array(others).T.squeeze(), dims)
    return model


def _observe(arm: str, rate: Any, value: Any, totals: Any, dims: str | None) -> None:
    from bettest.inference.stack import pm

    conversions, visitors, buyers, mean, sd = totals
    add_binomial(arm, rate, conversions, visitors, dims=dims)
    error = pm.Data(f"standard_error_{arm}", sd / np.sqrt(buyers), dims=dims)
    observed = pm.Data(f"average_order_{arm}", mean, dims=dims)
    pm.Normal(f"observed_order_value_{arm}", value, error, observed=observed, dims=dims)


def _totals(
    conversions: DataLike | None, order_values: DataLike | None
) -> dict[str, tuple[float, ...]]:
    """Each arm's conversions and visitors, then its buyers with their mean and sd."""
    if conversions is None and order_values is None:
        return {}
    counts = _arms(conversions, "conversions", "conversions", "(buyers, visitors)")
    values = _arms(order_values, "order_values", "continuous", "Measurements(buyers, mean, sd)")
    if set(counts) != set(values):
        raise BettestError(
            f"The conversions are of the arms {list(counts)}, and the order values of "
            f"{list(values)}: give both for every arm."
        )
    totals = {name: (*counts[name], *values[name]) for name in counts}
    for name, (bought, _, buyers, mean, _) in totals.items():
        if buyers > bought:
            raise BettestError(
                f"{name!r} has {buyers:,} order values and {bought:,} conversions. Give the spend "
                "of buyers alone, one value each, as where='revenue>0' reads it."
            )
        if mean <= 0:
            raise BettestError(
                f"The mean order value of {name!r} must be above zero, not {mean:g}."
            )
    return totals


def _arms(data: DataLike | None, name: str, kind: str, form: str) -> Experiment:
    arms = None if data is None else as_data(data)
    if arms is None or isinstance(arms, LiftEstimate) or arms.kind != kind:
        raise BettestError(f"The revenue model needs {name}= too, with {form} for each arm.")
    return arms
