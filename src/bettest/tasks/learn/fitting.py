"""The lift prior that makes an archive likeliest, its family, and how well it is known."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.tasks.learn import newton
from bettest.tasks.learn.halves import log_lift
from bettest.tasks.learn.history import History
from bettest.tasks.learn.likelihoods import Likelihoods
from bettest.values.distribution import Array, Index, Numbers
from bettest.values.families import Beta, LiftFamily, Normal, StudentT
from bettest.values.progress import track

FAMILIES = (StudentT.family, Normal.family)
FOLDS = 5
RESAMPLES = 200
FEW_EXPERIMENTS = 20
NARROW_SCALE = 0.01
_THIN_TAILS = 5.0

# A point is (mu, log sigma, log(nu - 1)): with nu above 1, the prior has a mean.
_LOWEST = np.array([-0.99, math.log(1e-7), math.log(1e-3)])
_HIGHEST = np.array([100.0, math.log(100.0), math.log(1e3)])
_DEFAULT_TAILS = math.log(2)
_SUREST_SHAPE = 400.0  # baselines drift, so none is known to better than 5% of itself
_EVIDENCE_OF_SPREAD = 3.0  # in log likelihood, over every lift being the same


@dataclass(frozen=True, eq=False)
class Model:
    """A family of priors for an archive, and which of the three parameters are free."""

    history: History
    likelihoods: Likelihoods
    family: str
    free: tuple[int, ...]

    def lift(self, point: Array) -> LiftFamily:
        mu, sigma, nu = _parameters(point)
        return Normal(mu, sigma) if self.family == Normal.family else StudentT(nu, mu, sigma)

    def move(self, point: Array, step: Array) -> Array:
        """The centre moves in units of sigma."""
        whole = np.zeros((*step.shape[:-1], 3))
        whole[..., self.free] = step
        whole[..., 0] *= math.exp(point[1])
        moved: Array = np.clip(point + whole, _LOWEST, _HIGHEST)
        return moved

    def around(self, point: Array) -> tuple[Array, Array]:
        """The log evidence of each comparison, and the penalty, on the stencil."""
        points = self.move(point, newton.stencil(len(self.free)))
        return self.likelihoods.log_evidence([*map(self.lift, points)]), _log_hyperprior(*points.T)

    def log_evidence(self, point: Array) -> Array:
        return self.likelihoods.log_evidence([self.lift(point)])[:, 0]


def _parameters(point: Array) -> tuple[float, float, float]:
    return point[0], math.exp(point[1]), 1 + math.exp(point[2])


def _log_hyperprior(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    """A pull towards the default prior that is worth two or three experiments.

    It vanishes as sigma squared, so the estimate never reaches zero.
    """
    sigma = np.exp(log_sigma)
    scale = 2 * log_sigma - 3 * np.log1p(sigma / 0.025)
    pull: Array = scale - np.log1p((mu / sigma) ** 2) - (log_tails - _DEFAULT_TAILS) ** 2 / 2
    return pull


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    point: Array

    @property
    def lift(self) -> LiftFamily:
        return self.model.lift(self.point)

    @cached_property
    def _around(self) -> tuple[Array, Array]:
        return self.model.around(self.point)

    def refit(self, weights: Numbers, tolerance: float = 1e-3) -> "Fit":
        """The best prior when each experiment counts as often as its weight."""
        model, by_row = self.model, weights[self.model.history.experiment]

        def objective(point: Array) -> Array:
            evidence, penalty = self._around if point is self.point else model.around(point)
            values: Array = by_row @ evidence + penalty
            return values

        size = len(model.free)
        return Fit(model, newton.maximise(objective, model.move, self.point, size, tolerance))

    def shows_spread(self, weights: Array) -> bool:
        """Whether the true lifts differ by more than sampling noise would explain."""
        same = replace(self.model, family=Normal.family).log_evidence(
            np.array([self.point[0], _LOWEST[1], 0.0])
        )
        gain = weights[self.model.history.experiment] @ (self._around[0][:, 0] - same)
        return bool(gain > _EVIDENCE_OF_SPREAD)

    def held_out(self, weights: Array, folds: Index) -> float:
        """The log likelihood of each fold of experiments under the prior of the other folds."""
        score = 0.0
        for fold in range(FOLDS):
            trained = self.refit(weights * (folds != fold), 0.02)
            tested = (weights * (folds == fold))[self.model.history.experiment]
            score += tested @ self.model.log_evidence(trained.point)
        return float(score)

    def intervals(
        self, rng: np.random.Generator, progressbar: bool
    ) -> dict[str, tuple[float, float]]:
        """95% intervals of the free parameters, from resampling whole experiments.

        Resamples of a few experiments all look alike, so no interval is narrower than the
        curvature of the fit implies.
        """
        model, count = self.model, self.model.history.experiments
        points = [
            self.refit(np.bincount(rng.integers(count, size=count), minlength=count), 0.3)
            for _ in track(range(RESAMPLES), "Resampling", progressbar)
        ]
        lower, upper = np.quantile([fit.point for fit in points], [0.025, 0.975], axis=0)
        evidence, penalty = self._around
        _, covariance = newton.derivatives(evidence.sum(axis=0) + penalty, len(model.free))
        reach = special.ndtri(0.975) * np.sqrt(covariance.diagonal())
        lower = np.minimum(lower, model.move(self.point, -reach))
        upper = np.maximum(upper, model.move(self.point, reach))
        ends = list(zip(_parameters(lower), _parameters(upper), strict=True))
        return {("mu", "sigma", "nu")[index]: ends[index] for index in model.free}


class Choice(NamedTuple):
    fit: Fit
    shows_spread: bool
    held_out: dict[str, float]  # by family, less the best; empty if they were not compared


class Learner:
    """Fits one archive, or any weighted part of it."""

    def __init__(self, history: History, family: str | None, mu: float | None) -> None:
        self.history, likelihoods = history, Likelihoods(history.pairs)
        observed, variance = log_lift(history.pairs)
        lifts, errors = np.expm1(observed), np.sqrt(variance)
        centre = np.median(lifts) if mu is None else mu
        # From the wide side, where every comparison pulls on the fit.
        spread = np.quantile(np.hypot(lifts - centre, errors), 0.9)
        point = np.clip([centre, math.log(spread), _DEFAULT_TAILS], _LOWEST, _HIGHEST)
        free = (0, 1) if mu is None else (1,)
        self._latest = [
            Fit(Model(history, likelihoods, name, free if name == "normal" else (*free, 2)), point)
            for name in (FAMILIES if family is None else [family])
        ]

    def choose(self, weights: Array, rng: np.random.Generator) -> Choice:
        """Without evidence on the tails they stay heavy, so that later data can overrule them."""
        first = self._latest[0] = self._latest[0].refit(weights)
        shows_spread, lift = first.shows_spread(weights), first.lift
        # Tails seen among tiny lifts say nothing of real effects, which thin ones would rule out.
        narrow = lift.sigma < NARROW_SCALE
        if not shows_spread or (narrow and isinstance(lift, StudentT) and lift.nu > _THIN_TAILS):
            model = replace(first.model, free=tuple(sorted(set(first.model.free) - {2})))
            heavy = Fit(model, np.r_[first.point[:2], _DEFAULT_TAILS]).refit(weights)
            return Choice(heavy, shows_spread, {})
        if narrow or len(self._latest) == 1 or weights.sum() < FEW_EXPERIMENTS:
            return Choice(first, True, {})
        self._latest[1] = self._latest[1].refit(weights)
        folds = np.zeros(len(weights), dtype=np.intp)
        folds[weights > 0] = deal(int(weights.sum()), rng)
        scores = np.array([fit.held_out(weights, folds) for fit in self._latest])
        held_out = dict(zip(FAMILIES, scores - scores.max(), strict=True))
        return Choice(self._latest[scores.argmax()], True, held_out)


def deal(experiments: int, rng: np.random.Generator) -> Index:
    """The fold of each experiment."""
    return rng.permutation(experiments) % FOLDS


def fit_control_rate(conversions: Array, visitors: Array) -> Beta:
    """The Beta behind the controls' rates, by their Beta-Binomial likelihood.

    A penalty on its weight in visitors keeps a few alike controls from pinning the rate.
    """

    def objective(point: Array) -> Array:
        alpha, beta = np.exp(point + newton.stencil(2)).T
        each = special.betaln(
            alpha + conversions[:, None], beta + (visitors - conversions)[:, None]
        )
        fit = (each - special.betaln(alpha, beta)).sum(axis=0)
        penalised: Array = fit - 1.5 * np.log(alpha + beta)
        return penalised

    def move(point: Array, step: Array) -> Array:
        return np.clip(point + step, math.log(0.5), math.log(1e8))

    rate = np.mean((conversions + 0.5) / (visitors + 1))
    start = np.log(np.array([rate, 1 - rate]) / min(rate, 1 - rate))
    shapes = np.exp(newton.maximise(objective, move, start, 2, 1e-3))
    return Beta(*(shapes * min(1.0, _SUREST_SHAPE / shapes.min())).round(3))
