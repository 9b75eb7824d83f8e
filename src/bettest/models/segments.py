"""The model of partially pooled segments, as an ordinary PyMC model to check or to extend.

Import this late: it loads PyMC.
"""

import math
from collections.abc import Sequence

import numpy as np
from pytensor.tensor import TensorVariable

from bettest.evidence.experiment import Breakdown, Experiment, as_data
from bettest.evidence.pairs import CountPairs, MeanPairs, rows_of
from bettest.inference.draws import LIFT, level_names
from bettest.inference.segments import (
    DEVIATION_DEGREES,
    control_signs,
    informative,
    overall_lift_prior,
    segment_pairs,
    segment_visitors,
    spread_scale,
)
from bettest.inference.stack import pm
from bettest.models.experiment import add_binomial, add_lift
from bettest.values.errors import BettestError, one_of
from bettest.values.priors import PriorLike, as_prior, lift_prior

SEGMENT_DIM = "segment"
_OBSERVED_DIM = "observed_segment"  # one with an empty arm has a lift, and no means
# The baselines' priors are flat wherever a likelihood is not nil, and yet proper: a rate's down to
# here, and that of the means out to this many times what the data allow.
_LOWEST_RATE = 1e-9
_MEAN_HEADROOM = 4.0
# Treatment over control, where a lift is held at its floor of -100%.
_SMALLEST_RATIO = 1e-12
# PyMC cannot draw from a truncated Student-t whose upper end is infinite.
_LARGEST_LIFT = 1e6


def segment_model(
    prior: PriorLike = None,
    data: Experiment | None = None,
    *,
    column: str | None = None,
    treatment: str | None = None,
    segments: Sequence[str] | None = None,
) -> pm.Model:
    """Build the PyMC model that `analyze` solves for segments, to check, sample or extend.

    Args:
        prior: A prior or a prior file, which is that of the overall lift; `DEFAULT_PRIOR` if left
            out. Each segment has its own vague prior for its rate.
        data: What `read_experiment` gave with `segments=`. If left out, the model is the prior
            for conversions.
        column: The column of segments, if the data have several.
        treatment: The arm to set against the control, if the data have several.
        segments: The segments' names, for a model with no data; "a", "b" and "c" if left out.
            They count as equally large.

    Returns:
        A model with `overall_lift` and `spread`, and by the dimension `segment`, `relative_lift`,
        `conversion_rate_control` and `conversion_rate_treatment`. A continuous metric has
        `mean_control` and `mean_treatment`, by `observed_segment`. The data are held in `pm.Data`.

    Examples:
        >>> import bettest as bt
        >>> model = bt.segment_model(segments=["web", "android", "ios"])
        >>> [variable.name for variable in model.free_RVs]
        ['overall_lift', 'spread', 'deviation', 'log_larger_rate']
    """
    prior, pairs = as_prior(prior), None
    if data is None:
        if column is not None or treatment is not None:
            raise BettestError("A column or a treatment is chosen from data: give data= as well.")
        names = _checked_names(("a", "b", "c") if segments is None else segments)
        visitors = np.ones(len(names))
    elif segments is not None:
        raise BettestError("The data name their own segments: give data= or segments=, not both.")
    else:
        data, breakdown, place = _chosen(data, column, treatment)
        names, pairs = breakdown.values, segment_pairs(data, breakdown, place)
        visitors = segment_visitors(breakdown, place)

    continuous = isinstance(pairs, MeanPairs)
    family = lift_prior(prior) if continuous else overall_lift_prior(prior)
    with pm.Model(coords={SEGMENT_DIM: names}) as model:
        lower, upper = (None, None) if continuous else (-1, _LARGEST_LIFT)
        overall = add_lift("overall_lift", family, lower=lower, upper=upper)
        spread = pm.HalfNormal("spread", spread_scale(family, visitors))
        deviation = pm.StudentT("deviation", DEVIATION_DEGREES, mu=0, sigma=1, dims=SEGMENT_DIM)
        lift = overall + spread * deviation
        if isinstance(pairs, MeanPairs):
            model.add_coord(_OBSERVED_DIM, np.array(names)[informative(pairs)].tolist())
            _add_means(pm.Deterministic(LIFT, lift, dims=SEGMENT_DIM), data, pairs)
        else:
            floored = pm.math.maximum(lift, _SMALLEST_RATIO - 1)
            _add_conversions(pm.Deterministic(LIFT, floored, dims=SEGMENT_DIM), pairs)
    return model


def _checked_names(segments: Sequence[str]) -> tuple[str, ...]:
    listed = np.ndim(segments) == 1
    names = tuple(map(str, segments)) if listed else ()
    if not names or len(set(names)) < len(names):
        raise BettestError(
            f"segments must list different names, such as ['web', 'ios'], not {segments!r}."
        )
    return names


def _chosen(
    data: Experiment, column: str | None, treatment: str | None
) -> tuple[Experiment, Breakdown, int]:
    """The checked data, the column's breakdown and the treatment's place."""
    checked = as_data(data)
    if not isinstance(checked, Experiment) or not checked.breakdowns:
        raise BettestError("These data have no segments: use read_experiment with segments=.")

    def place(name: str | None, option: str, choices: Sequence[str]) -> int:
        if name is None and len(choices) > 1:
            raise BettestError(f"Choose one of {', '.join(map(repr, choices))} with {option}=.")
        return 0 if name is None else choices.index(one_of(name, option, choices))

    columns = [breakdown.column for breakdown in checked.breakdowns]
    breakdown = checked.breakdowns[place(column, "column", columns)]
    return checked, breakdown, place(treatment, "treatment", checked.names[1:])


def _add_conversions(lift: TensorVariable, pairs: CountPairs | None) -> None:
    """The prior is on the larger of a segment's two rates, so that any lift leaves both below 1."""
    log_larger = pm.Uniform("log_larger_rate", math.log(_LOWEST_RATE), 0, dims=SEGMENT_DIM)
    larger, ratio = pm.math.exp(log_larger), 1 + lift
    control_name, treatment_name = level_names(None)
    control = pm.Deterministic(control_name, larger / pm.math.maximum(ratio, 1), dims=SEGMENT_DIM)
    treatment = pm.Deterministic(
        treatment_name, larger * pm.math.minimum(ratio, 1), dims=SEGMENT_DIM
    )
    if pairs is not None:
        add_binomial("control", control, *pairs[:2], dims=SEGMENT_DIM)
        add_binomial("treatment", treatment, *pairs[2:], dims=SEGMENT_DIM)


def _add_means(lift: TensorVariable, data: Experiment | None, pairs: MeanPairs) -> None:
    """The prior is on the length of a segment's two means, each in its standard error."""
    dims, telling = _OBSERVED_DIM, informative(pairs).nonzero()[0]
    pairs, lift = rows_of(pairs, telling), lift[telling]
    averages, errors = np.array(pairs[::2]), np.sqrt(pairs[1::2])
    arms = ("control", "treatment")
    control_error, treatment_error = (
        pm.Data(f"standard_error_{arm}", error, dims=dims)
        for arm, error in zip(arms, errors, strict=True)
    )
    limit = pm.Data("length_limit", _MEAN_HEADROOM * (np.hypot(*averages / errors) + 3), dims=dims)
    length = pm.Uniform("length", 0, limit, dims=dims)
    sign = pm.Data("sign_control", control_signs(pairs), dims=dims)
    size = length / pm.math.sqrt(control_error**-2 + ((sign + lift) / treatment_error) ** 2)
    means = sign * size, (sign + lift) * size
    for arm, name, mean, error, average in zip(
        arms, level_names(data), means, (control_error, treatment_error), averages, strict=True
    ):
        observed = pm.Data(f"average_{arm}", average, dims=dims)
        mean = pm.Deterministic(name, mean, dims=dims)
        pm.Normal(f"observed_mean_{arm}", mean, error, observed=observed, dims=dims)
