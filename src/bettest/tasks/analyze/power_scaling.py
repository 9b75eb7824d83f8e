"""Whether the result of a user's own model depends on its prior, by power-scaling.

The prior is raised to a power by reweighting the draws (Kallioinen, Paananen, Bürkner and Vehtari,
2023). The power 1 / w² makes a Normal prior w times as wide, so results go by that width.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bettest.decision.case import Case
from bettest.inference.draws import Draws, smoothed_weights
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.analyze.own_draws import OwnPosterior
from bettest.tasks.analyze.sensitivity import DOUBLINGS, PriorCase, Sensitivity, find_flips
from bettest.values.distribution import Array
from bettest.values.errors import BettestError

_GROUP = "log_prior"
_HOW = "pm.stats.compute_log_prior(idata, model=model)"
_SEARCHED = (0.5, 1, 1.5, 2, 2.5, 3)
# Past this the weights have no variance. ArviZ's 0.7 is for means, and spoils an interval's ends.
HIGHEST_PARETO_K = 0.5
LEAST_ESS = 100  # which leaves a few draws beyond the 95% interval
_CONSTANT = 1e-9  # a range of log densities that is rounding alone


class Weights(NamedTuple):
    """How well the draws stand for the posterior under a prior `scale` times as wide."""

    scale: float
    power: float
    pareto_k: float | None  # none for the prior that was sampled
    ess: float
    reliable: bool


@dataclass(frozen=True, repr=False, eq=False)
class PowerScaling(Sensitivity):
    """Its scales are multiples of the prior's width. `cases` are those with reliable `weights`."""

    topic = "power_scaling"

    variables: tuple[str, ...]  # whose priors were scaled
    weights: tuple[Weights, ...]

    @property
    def scale_name(self) -> str:
        """What the scales measure."""
        return "Width of the prior"

    def in_words(self, scale: float) -> str:
        """A scale, with its unit."""
        return _times(scale)

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {
            "variables": self.variables,
            "weights": [weights._asdict() for weights in self.weights],
        }


def can_be_scaled(posterior: OwnPosterior) -> bool:
    """Whether the draws come with a log prior that power-scaling can use."""
    try:
        _log_prior(posterior)
    except BettestError:
        return False
    return True


def power_scaling_of(decision: Decision, posterior: OwnPosterior) -> PowerScaling:
    """Scale the priors of the variables in the `log_prior` group together."""
    log_prior, variables = _log_prior(posterior)
    draws = len(log_prior)
    # Draws that repeat their neighbours tell less, whatever their weights.
    effective_share = min(posterior.diagnostics.ess / draws, 1.0)
    levels = (np.arange(draws) + 0.5) / draws

    @cache
    def reweighted(doublings: float) -> tuple[Weights, Case | None]:
        scale, power = 2.0**doublings, 4.0**-doublings
        if not doublings:
            return Weights(scale, power, None, effective_share * draws, True), decision.case
        weights, pareto_k = smoothed_weights((power - 1) * log_prior)
        ess = effective_share / float(weights @ weights)
        reliable = pareto_k <= HIGHEST_PARETO_K and ess >= LEAST_ESS
        checked = Weights(scale, power, pareto_k, ess, reliable)
        if not reliable:
            return checked, None
        # Even quantiles stand for the weighted draws without the noise of resampling.
        lifts = np.quantile(
            posterior.joint_lifts, levels, axis=1, weights=weights, method="inverted_cdf"
        )
        return checked, replace(decision.case, solved=[Draws(lift) for lift in lifts.T])

    shown = [reweighted(doublings) for doublings in DOUBLINGS]
    cases = tuple(
        PriorCase.of(f"width {_times(weights.scale)}", weights.scale, decision, case)
        for weights, case in shown
        if case
    )
    flips, searched = find_flips(lambda doublings: reweighted(doublings)[1], 1.0, _SEARCHED)
    all_weights = tuple(weights for weights, _ in shown)
    return PowerScaling(decision.name, cases, flips, searched, variables, all_weights)


def _times(scale: float) -> str:
    return f"×{scale:.3g}"


def _log_prior(posterior: OwnPosterior) -> tuple[Array, tuple[str, ...]]:
    """Each draw's log prior density, and the variables that it is of, but for flat ones."""
    trace = posterior.trace
    if _GROUP not in trace or not trace[_GROUP].data_vars:
        raise BettestError(
            f"sensitivity=True needs the prior's density at each draw, and these draws have no "
            f"{_GROUP} group. Run this first:\n\n    {_HOW}\n\nTo vary the lift's prior alone, add "
            "var_names=[...] with the variables that hold it."
        )
    densities = {}
    for name, variable in trace[_GROUP].data_vars.items():
        is_paired = all(
            dim in variable.dims and np.array_equal(variable[dim], trace["posterior"][dim])
            for dim in ("chain", "draw")
        )
        if not is_paired or not np.isfinite(variable).all():
            raise BettestError(
                f"The {_GROUP} of {name} is not a finite number for each of the posterior's draws. "
                f"Drop that group, and with the model that was sampled, run {_HOW}."
            )
        values = np.asarray(variable.transpose("chain", "draw", ...), dtype=float)
        density = values.reshape(posterior.diagnostics.draws, -1).sum(axis=1)
        if np.ptp(density) > _CONSTANT:
            densities[str(name)] = density
    if not densities:
        raise BettestError(
            f"The {_GROUP} is the same in every draw, as that of a flat or uniform prior is, so no "
            "power changes it. Fit the model under another prior, and compare."
        )
    return np.sum(list(densities.values()), axis=0), tuple(densities)
