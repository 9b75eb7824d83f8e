"""The names of the model's variables, and ArviZ's container for their draws."""

from typing import Any

import numpy as np

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data, arm_names
from bettest.values.distribution import Array

LIFT = "relative_lift"
TREATMENT_DIM = "treatment"


def level_names(data: Data | None) -> tuple[str, str]:
    """The variables for the control's rate or mean, and for the treatments'."""
    continuous = data is not None and (isinstance(data, LiftEstimate) or data.kind == "continuous")
    stem = "mean" if continuous else "conversion_rate"
    return f"{stem}_control", f"{stem}_treatment"


def posterior_container(data: Data, lifts: Array, levels: Array | None) -> Any:
    """Draws by (arm, chain, draw), laid out as `pm.sample` lays out those of the PyMC model."""
    from bettest.inference.stack import az

    control, treatment = level_names(data)
    by_treatment = {LIFT: lifts} if levels is None else {LIFT: lifts, treatment: levels[1:]}
    variables = {} if levels is None else {control: levels[0]}
    labels: dict[str, Any] = {}
    if len(lifts) == 1:
        variables |= {name: draws[0] for name, draws in by_treatment.items()}
    else:
        variables |= {name: np.moveaxis(draws, 0, -1) for name, draws in by_treatment.items()}
        labels["coords"] = {TREATMENT_DIM: arm_names(data)[1:]}
        labels["dims"] = {name: [TREATMENT_DIM] for name in by_treatment}
    # Each form of the call silently builds something else on the other side of version 1.
    if az.__version__.startswith("0."):
        return az.from_dict(posterior=variables, **labels)
    return az.from_dict({"posterior": variables}, **labels)
