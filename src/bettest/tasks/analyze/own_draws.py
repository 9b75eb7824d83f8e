"""The posterior of a user's own model, known through its draws, and the checks on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeGuard

import numpy as np

from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.findings import Fields, Found, Row
from bettest.evidence.pairs import MeanPairs
from bettest.inference.draws import Draws
from bettest.inference.posterior import Diagnostics, Posterior, Ranking, ranking_of_draws
from bettest.models.nuts import HIGHEST_R_HAT, LEAST_ESS, diagnose, r_hat_of, scalars_of
from bettest.models.variables import Names, named_draws
from bettest.values import words
from bettest.values.distribution import Array, Distribution, Mask
from bettest.values.errors import BettestError, RandomSeed

if TYPE_CHECKING:
    from xarray import Dataset

_HIGHEST_R_HAT_ELSEWHERE = 1.05  # in any variable of the model but the lift
_FEWEST_DRAWS = 8  # of a chain: R-hat needs four in each half of a single one
# A variable with more entries than this is one of each row of data, and too slow to diagnose.
_LARGEST_DIAGNOSED = 200
# Resampling whole blocks of draws keeps their autocorrelation. A verdict that changes in more than
# this share of resamples is within about two Monte Carlo errors of its threshold.
_BLOCKS, _RESAMPLES, _MOST_CHANGED = 40, 400, 0.025
_MOST_RESAMPLED_DRAWS = 40_000


class Trace(Protocol):
    """ArviZ's InferenceData or xarray's DataTree, which are too slow to import to name them."""

    @property
    def groups(self) -> object: ...

    def __contains__(self, group: str, /) -> bool: ...

    def __getitem__(self, group: str, /) -> "Dataset": ...


def is_trace(data: object) -> TypeGuard[Trace]:
    """Whether this is a container of draws, from either generation of ArviZ."""
    return hasattr(data, "groups") and type(data).__name__ in ("InferenceData", "DataTree")


class Convergence(NamedTuple):
    """The variable about which the chains disagree most, with the R-hat that is accepted of it."""

    variable: str
    r_hat: float
    limit: float


class OwnPosterior(Posterior):
    """It has no `prior` or `data` of bettest's. A vector of lifts has one for each treatment."""

    method = "draws"
    diagnostics: Diagnostics

    def __init__(self, trace: Trace, names: Names) -> None:
        self.trace = trace
        self._draws = named_draws(trace, "posterior", **names)
        control = self._draws.control
        if control is not None and (control != control[0]).any():
            raise BettestError(
                "Each of these lifts has a control of its own, so they are not the arms of one "
                "test: name one entry, or give lift= a function that pools them."
            )
        self.lifts = tuple(map(Draws, self._draws.lifts))
        self.arm_kind = self._draws.kind
        self.names = ("control", *self._draws.labels)
        self.prior_lifts: Sequence[Distribution] | None = None
        if "prior" in trace:
            before = named_draws(trace, "prior", **names)
            self.prior_lifts = tuple(map(Draws, before.lifts))
        _refuse_unusable(self._draws.lifts)
        self.diagnostics = diagnose(trace, self._draws.lifts)

    @property
    def levels(self) -> Sequence[Distribution]:
        control, treatment = self._draws.control, self._draws.treatment
        if control is None or treatment is None:
            raise BettestError("These draws give the lift alone: name control= and treatment=.")
        return [Draws(control[0]), *map(Draws, treatment)]

    @property
    def means(self) -> Sequence[float | None]:
        if self._draws.control is None:
            return [None] * len(self.names)
        return [float(level.mean()) for level in self.levels]

    @property
    def joint_lifts(self) -> Array:
        """The draws of all chains, with a row a treatment."""
        return self._draws.lifts.reshape(len(self.lifts), -1)

    def _ranking_of_many(self, gain_sign: int) -> Ranking:
        return ranking_of_draws(gain_sign * self.joint_lifts)

    def to_arviz(self, draws: int, chains: int, random_seed: RandomSeed) -> Trace:
        return self.trace

    @cached_property
    def convergence(self) -> Convergence:
        """That of the lift, or if it has converged, that of the model's other variables."""
        if not self.diagnostics.r_hat <= HIGHEST_R_HAT:
            return Convergence("the lift", self.diagnostics.r_hat, HIGHEST_R_HAT)
        return Convergence(*_least_converged(self.trace), _HIGHEST_R_HAT_ELSEWHERE)

    def case(self, criterion: Criterion) -> "DrawsCase":
        """The draws as a case to decide."""
        # Draws do not show their data, so those can never confirm what a guardrail's prior says.
        unknown = MeanPairs(*np.full((4, 1, len(self.lifts)), np.nan))
        return DrawsCase(criterion, unknown, solved=self.lifts, names=self.names, posterior=self)


def _refuse_unusable(lifts: Array) -> None:
    if lifts.shape[2] < _FEWEST_DRAWS:
        raise BettestError(f"{lifts.shape[2]} draws a chain are too few to analyze: take more.")
    if (lifts.min(axis=(1, 2)) == lifts.max(axis=(1, 2))).any():
        raise BettestError("Every draw of the lift is the same: name a variable that was sampled.")


def _least_converged(trace: Trace) -> tuple[str, float]:
    """The variable of the model with the highest R-hat."""
    worst = "", 1.0
    for name, variable in trace["posterior"].data_vars.items():
        if len(scalars := scalars_of(variable)) <= _LARGEST_DIAGNOSED:
            for draws in scalars:
                if np.ptp(draws) > 0 and (r_hat := r_hat_of(draws)) > worst[1]:
                    worst = words.quoted(str(name)), r_hat
    return worst


@dataclass(frozen=True, eq=False)
class DrawsCase(Case):
    """One experiment that is known through its draws. Its criterion's prior is not used."""

    posterior: OwnPosterior = field(kw_only=True)

    @property
    def needs_data_alone(self) -> bool:
        """Draws do not show their data."""
        return False

    def with_no_data(self) -> tuple[Mask | bool, Mask | bool]:
        """Where the model's prior draws make a treatment win. A loss is never doubted."""
        before = self.posterior.prior_lifts
        return before is not None and self.apply(before).wins, False

    @cached_property
    def share_changed(self) -> float:
        """The share of resamples of the draws that give another verdict."""
        lifts = self.posterior.joint_lifts
        lifts = lifts[:, :: math.ceil(lifts.shape[1] / _MOST_RESAMPLED_DRAWS)]
        blocks = np.array_split(lifts, min(_BLOCKS, lifts.shape[1]), axis=1)
        resamples = np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))
        verdicts = []
        for chosen in resamples:
            again = [Draws(draws) for draws in np.hstack([blocks[place] for place in chosen])]
            verdicts.append(self.apply(again).verdict)
        return float((np.array(verdicts) != self.apply(self.lifts).verdict).mean())


def _has_diverged(case: DrawsCase) -> bool:
    return case.posterior.diagnostics.divergences > 0


def _has_not_converged(case: DrawsCase) -> bool:
    return not case.posterior.convergence.r_hat <= case.posterior.convergence.limit


def _has_few_effective_draws(case: DrawsCase) -> bool:
    return not case.posterior.diagnostics.ess >= LEAST_ESS


def _is_near_threshold(case: DrawsCase) -> bool:
    return case.share_changed > _MOST_CHANGED


def _sampler_figures(found: Found[DrawsCase]) -> Fields:
    posterior = found.case.posterior
    return posterior.convergence._asdict() | {
        "divergences": words.counted(posterior.diagnostics.divergences, "time"),
        "ess": posterior.diagnostics.ess,
        "least_ess": LEAST_ESS,
        "share": found.case.share_changed,
    }


CHECKS = (
    Row(
        "divergences",
        "the sampler of your own model diverged",
        _has_diverged,
        "The sampler diverged {divergences}, so the draws may miss part of the posterior. Raise "
        "target_accept, or reparameterise the model.",
        _sampler_figures,
        effect="withholds",
        reason="the sampler diverged",
    ),
    Row(
        "not_converged",
        "R-hat is above 1.01 for the lift, or above 1.05 for another variable",
        _has_not_converged,
        "The chains disagree about {variable}: its R-hat is {r_hat:.3f}, and at most {limit} is "
        "accepted. Tune and sample for longer, or reparameterise the model.",
        _sampler_figures,
        effect="withholds",
        reason="the chains have not converged",
    ),
    Row(
        "few_effective_draws",
        "the lift has an effective sample size under 400",
        _has_few_effective_draws,
        "The lift has an effective sample size of {ess:,.0f}, and {least_ess} are needed. Take "
        "more draws.",
        _sampler_figures,
        effect="withholds",
        reason="there are too few effective draws",
    ),
    Row(
        "monte_carlo_error",
        "the verdict is within Monte Carlo error of changing",
        _is_near_threshold,
        "The verdict is within Monte Carlo error of changing: {share:.0%} of resamples of the "
        "draws give another one. Take more draws.",
        _sampler_figures,
        effect="withholds",
        reason="another run of the sampler could change it",
    ),
)
