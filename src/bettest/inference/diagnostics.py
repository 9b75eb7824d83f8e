"""How far draws from a sampler can be trusted, be it bettest's own or a user's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bettest.inference.posterior import Diagnostics
from bettest.values.distribution import Array

# The limits that Stan and ArviZ recommend.
HIGHEST_R_HAT = 1.01
LEAST_ESS = 400
_TAIL_QUANTILES = (0.05, 0.95)  # stated, since ArviZ's two generations differ in their default


def diagnose(trace: Any, lifts: Array, others: Iterable[Array] = ()) -> Diagnostics:
    """The worst R-hat and effective sample size among the lifts and some other scalars.

    Args:
        trace: ArviZ's container, for its divergences.
        lifts: Draws of shape (treatments, chains, draws).
        others: More draws, each of shape (chains, draws).
    """
    from bettest.inference.stack import az

    scalars = [_two_or_more_chains(draws) for draws in (*lifts, *others)]
    bulk = [az.ess(draws, method="bulk") for draws in scalars]
    tail = [az.ess(draws, method="tail", prob=_TAIL_QUANTILES) for draws in scalars]
    ess = float(np.min([bulk, tail]))
    divergences = 0
    if "sample_stats" in trace and "diverging" in trace["sample_stats"]:
        divergences = int(trace["sample_stats"]["diverging"].sum())
    highest = float(np.max([r_hat_of(draws) for draws in scalars]))
    error = float(np.sqrt((lifts > 0).var(axis=(1, 2)).max() / ess))
    return Diagnostics(lifts[0].size, divergences, highest, ess, error)


def r_hat_of(draws: Array) -> float:
    """The R-hat of one scalar's draws, of shape (chains, draws)."""
    from bettest.inference.stack import az

    return float(az.rhat(_two_or_more_chains(draws)))


def scalars_of(variable: Any) -> Array:
    """The draws of each entry of an xarray variable, as (entries, chains, draws)."""
    values = np.asarray(variable.transpose("chain", "draw", ...), dtype=float)
    return np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)


def _two_or_more_chains(draws: Array) -> Array:
    """R-hat needs two chains, so a single one is cut in half."""
    return draws if len(draws) > 1 else draws[0, : draws.size // 2 * 2].reshape(2, -1)
