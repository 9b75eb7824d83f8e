"""The scale on which NUTS samples a rate's lift when the prior is narrow. Import this late.

PyMC maps a lift between -1 and 1 / control - 1 to the log odds of the treatment's rate. A prior
that is narrower than the data's noise ties those to the control's in a thin ridge, which NUTS
crosses slowly. Adding log(1 / control) leaves nearly log(1 + lift), which has no such ridge.
"""

from typing import Any

from bettest.inference.stack import pm


def _bounds(*inputs: Any) -> tuple[Any, ...]:
    """They are the last inputs of every truncated variable."""
    return inputs[-2:]


def _log_length(inputs: tuple[Any, ...]) -> Any:
    lower, upper = _bounds(*inputs)
    return pm.math.log(upper - lower)


class LiftTransform(pm.distributions.transforms.Interval):  # type: ignore[misc]
    """PyMC's transform of an interval, plus the log of the interval's length."""

    def __init__(self) -> None:
        super().__init__(bounds_fn=_bounds)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return super().forward(value, *inputs) + _log_length(inputs)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return super().backward(value - _log_length(inputs), *inputs)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return super().log_jac_det(value - _log_length(inputs), *inputs)
