"""The posterior of a user's own model, known through its draws, and the checks on them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, TypeGuard

import numpy as np

from bettest.decision.review import Review
from bettest.decision.verdicts import apply_rule
from bettest.inference.draws import Draws
from bettest.inference.posterior import Diagnostics, Posterior, Ranking, ranking_of_draws
from bettest.models.nuts import HIGHEST_R_HAT, LEAST_ESS, diagnose, r_hat_of, scalars_of
from bettest.models.variables import Names, named_draws
from bettest.values import words
from bettest.values.distribution import Array, Distribution
from bettest.values.errors import BettestError, RandomSeed
from bettest.values.findings import Finding, finding
from bettest.values.rules import Rule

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


def is_trace(data: object) -> TypeGuard[Trace]:
    """Whether this is a container of draws, from either generation of ArviZ."""
    return hasattr(data, "groups") and type(data).__name__ in ("InferenceData", "DataTree")


class OwnPosterior(Posterior):
    """It has no `prior` or `data` of bettest's. A vector of lifts has one for each treatment."""

    method = "draws"
    diagnostics: Diagnostics

    def __init__(self, trace: Trace, lower_is_better: bool, names: Names) -> None:
        self.trace, self.lower_is_better = trace, lower_is_better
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
        return [level.mean() for level in self.levels]

    def _ranking_of_many(self) -> Ranking:
        lifts = self._draws.lifts.reshape(len(self.lifts), -1)
        return ranking_of_draws(lifts, self.lower_is_better)

    def to_arviz(self, draws: int, chains: int, random_seed: RandomSeed) -> Any:
        return self.trace

    def review(self, rule: Rule, margin: float = 0.0) -> tuple[Review, tuple[Finding, ...]]:
        """The rule's verdict, which any fault of the sampler withholds."""
        ruling = apply_rule(rule, self.lifts, len(self.lifts), self.lower_is_better, margin)
        findings = list(self._sampler_findings)
        changed = (self._resampled_verdicts(rule, margin) != ruling.verdict[0]).mean()
        if changed > _MOST_CHANGED:
            findings.append(finding("monte_carlo_error", share=f"{changed:.0%}"))
        withholding = {found.code: np.ones(1, dtype=bool) for found in findings}
        return Review(ruling, {}, withholding, {}), tuple(findings)

    @cached_property
    def _sampler_findings(self) -> list[Finding]:
        run, findings = self.diagnostics, []
        if run.divergences:
            findings.append(finding("divergences", count=words.counted(run.divergences, "time")))
        variable, r_hat, limit = "the lift", run.r_hat, HIGHEST_R_HAT
        if r_hat <= limit:
            (variable, r_hat), limit = _least_converged(self.trace), _HIGHEST_R_HAT_ELSEWHERE
        if not r_hat <= limit:
            findings.append(finding("not_converged", variable=variable, r_hat=r_hat, limit=limit))
        if not run.ess >= LEAST_ESS:
            findings.append(finding("few_effective_draws", ess=run.ess, limit=LEAST_ESS))
        return findings

    def _resampled_verdicts(self, rule: Rule, margin: float) -> Array:
        lifts = self._draws.lifts.reshape(len(self.lifts), -1)
        lifts = lifts[:, :: math.ceil(lifts.shape[1] / _MOST_RESAMPLED_DRAWS)]
        blocks = np.array_split(lifts, min(_BLOCKS, lifts.shape[1]), axis=1)
        verdicts = []
        resamples = np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))
        for chosen in resamples:
            again = [Draws(draws) for draws in np.hstack([blocks[place] for place in chosen])]
            verdicts.append(
                apply_rule(rule, again, len(again), self.lower_is_better, margin).verdict
            )
        return np.ravel(verdicts)


def _refuse_unusable(lifts: Array) -> None:
    if lifts.shape[2] < _FEWEST_DRAWS:
        raise BettestError(f"{lifts.shape[2]} draws a chain are too few to analyze: take more.")
    if (lifts.min(axis=(1, 2)) == lifts.max(axis=(1, 2))).any():
        raise BettestError("Every draw of the lift is the same: name a variable that was sampled.")


def _least_converged(trace: Any) -> tuple[str, float]:
    """The variable of the model with the highest R-hat."""
    worst = "", 1.0
    for name, variable in trace["posterior"].data_vars.items():
        if len(scalars := scalars_of(variable)) <= _LARGEST_DIAGNOSED:
            for draws in scalars:
                if np.ptp(draws) > 0 and (r_hat := r_hat_of(draws)) > worst[1]:
                    worst = words.quoted(str(name)), r_hat
    return worst
