"""Sampling a built-in model by NUTS, and how far any sampler's draws can be trusted."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data
from bettest.inference.draws import LIFT, Draws, level_names
from bettest.inference.posterior import (
    NO_LEVELS,
    Diagnostics,
    ExactPosterior,
    Posterior,
    Ranking,
    Sampling,
    ranking_of_draws,
)
from bettest.values.distribution import Array, Distribution
from bettest.values.errors import BettestError, RandomSeed, seeded, whole
from bettest.values.priors import Prior

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataArray

# The limits that Stan and ArviZ recommend.
HIGHEST_R_HAT = 1.01
LEAST_ESS = 400
_TAIL_QUANTILES = (0.05, 0.95)  # stated, since ArviZ's two generations differ in their default
# A run that fails its checks is tried once more, with smaller steps and this many times the draws.
_ATTEMPTS = ((0.9, 1), (0.99, 4))


def diagnose(trace: "InferenceData", lifts: Array, others: Iterable[Array] = ()) -> Diagnostics:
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


def scalars_of(variable: "DataArray") -> Array:
    """The draws of each entry of an xarray variable, as (entries, chains, draws)."""
    values = np.asarray(variable.transpose("chain", "draw", ...), dtype=float)
    return np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)


def _two_or_more_chains(draws: Array) -> Array:
    """R-hat needs two chains, so a single one is cut in half."""
    return draws if len(draws) > 1 else draws[0, : draws.size // 2 * 2].reshape(2, -1)


class SampledPosterior(Posterior):
    """The posterior of `pymc_model` by NUTS. A run that fails its diagnostics is refused."""

    method = "pymc"
    diagnostics: Diagnostics

    def __init__(self, prior: Prior, data: Data, how: Sampling) -> None:
        super().__init__(prior, data)
        self.trace, self.diagnostics = _sample(prior, data, how)
        self._lifts = _by_arm(self.trace["posterior"][LIFT])
        self.lifts = tuple(map(Draws, self._lifts))
        self._refuse_missed_mass()

    def _refuse_missed_mass(self) -> None:
        """Chains that all miss one of two modes agree with each other, and pass every check."""
        solved = ExactPosterior(self.prior, self.data).lifts
        levels = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
        allowed = 6 * np.sqrt(levels * (1 - levels) / self.diagnostics.ess)
        for sampled, lift in zip(self.lifts, solved, strict=True):
            if (np.abs(sampled.cdf(lift.quantile(levels)) - levels) > allowed).any():
                raise BettestError(
                    "NUTS failed: its chains agree, but missed part of the posterior, as happens "
                    "when it has two modes. Use the exact method."
                )

    @property
    def levels(self) -> Sequence[Distribution]:
        if isinstance(self.data, LiftEstimate):
            raise BettestError(NO_LEVELS)
        variables = (self.trace["posterior"][name] for name in level_names(self.data))
        return [Draws(draws) for variable in variables for draws in _by_arm(variable)]

    @property
    def means(self) -> Sequence[float | None]:
        if isinstance(self.data, LiftEstimate):
            return None, None
        return [float(level.mean()) for level in self.levels]

    def _ranking_of_many(self, gain_sign: int) -> Ranking:
        return ranking_of_draws(gain_sign * self._lifts)

    def to_arviz(self, draws: int, chains: int, random_seed: RandomSeed) -> "InferenceData":
        return self.trace


def _by_arm(variable: "DataArray") -> Array:
    """Draws as (arms, draws of all chains)."""
    draws = scalars_of(variable)
    return draws.reshape(len(draws), -1)


def _sample(prior: Prior, data: Data, how: Sampling) -> tuple["InferenceData", Diagnostics]:
    from bettest.inference.stack import pm
    from bettest.models.experiment import pymc_model

    draws = whole(how.draws, "draws", 10, 10**7)
    tune, chains = whole(how.tune, "tune", 0, 10**7), whole(how.chains, "chains", 2, 256)
    model = pymc_model(prior, data)
    for target_accept, factor in _ATTEMPTS:
        try:
            with _quiet():
                trace = pm.sample(
                    draws * factor,
                    tune=tune,
                    chains=chains,
                    model=model,
                    target_accept=target_accept,
                    random_seed=seeded(how.random_seed),
                    progressbar=how.progressbar,
                    compute_convergence_checks=False,
                )
        except pm.exceptions.SamplingError as error:
            raise BettestError("NUTS failed: it found no start. Use the exact method.") from error
        found = _diagnose(trace, [variable.name for variable in model.free_RVs])
        if found.divergences == 0 and found.r_hat <= HIGHEST_R_HAT and found.ess >= LEAST_ESS:
            return trace, found
    raise BettestError(
        f"NUTS failed its checks: {found.divergences:,} divergences (none allowed), R-hat "
        f"{found.r_hat:.3f} (at most {HIGHEST_R_HAT}), effective sample size {found.ess:.0f} "
        f"(at least {LEAST_ESS}). Use the exact method, or raise draws and tune."
    )


def _diagnose(trace: "InferenceData", names: list[str]) -> Diagnostics:
    posterior = trace["posterior"]
    others = [draws for name in names if name != LIFT for draws in scalars_of(posterior[name])]
    with _quiet():
        return diagnose(trace, scalars_of(posterior[LIFT]), others)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back the sampler's own chatter: the diagnostics speak for it."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
