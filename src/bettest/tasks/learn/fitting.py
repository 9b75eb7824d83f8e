"""The lift prior that makes an archive likeliest, its family, and how well it is known.

The hierarchical model of an archive: true lifts from one Normal or Student-t, plus noise.

A `point` holds its parameters as (mu, log sigma, log(nu - 1)). With nu above 1 there is a mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import NamedTuple, get_args

import numpy as np
from scipy import special

from bettest.evidence.archive import Kind
from bettest.evidence.moments import sum_by
from bettest.evidence.pairs import Pairs
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.tasks.learn.history import History, lift_of_score, score_of_data
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.priors import Beta, FamilyName, LiftFamily, Normal, StudentT
from bettest.values.progress import track

CENTRE, SCALE, TAILS = range(3)  # the places in a point
DEFAULT_TAILS = math.log(3 - 1)  # the default prior's
LOWEST = np.array([-0.99, math.log(1e-7), math.log(1e-3)])
HIGHEST = np.array([100.0, math.log(100.0), math.log(1e3)])

FARTHEST_CENTRE, _WIDEST_SCALE = 0.9, 5.0  # of any real programme's lifts

_SPACING = 1e-3  # of finite differences, in sigmas for the centre
_FLATTEST = 1e-3  # the least curvature, so that a flat direction has a finite variance
_MAX_STEPS = 100


class Derivatives(NamedTuple):
    """A function's value, gradient and Hessian by the free parameters, on the first axes."""

    value: Array
    gradient: Array
    hessian: Array

    @property
    def covariance(self) -> Array:
        """The inverse of the curvature of a log density, made positive where it is not."""
        curvatures, axes = np.linalg.eigh(self.hessian)
        inverse: Array = (axes / np.maximum(np.abs(curvatures), _FLATTEST)) @ axes.T
        return inverse


@dataclass(frozen=True, eq=False)
class Model:
    """A family of priors for an archive.

    Attributes:
        tables: The likelihood of each comparison.
        family: Of the true lifts.
        free: The places in a point that are fitted.
        log_hyperprior: The log density of points, or a penalty on them, from their three columns.
    """

    tables: LikelihoodTables
    family: FamilyName
    free: tuple[int, ...]
    log_hyperprior: Callable[[Array, Array, Array], Array]

    def lift(self, point: Array) -> LiftFamily:
        """The distribution of true lifts at a point."""
        mu, sigma, nu = parameters(point)
        return Normal(mu, sigma) if self.family == "normal" else StudentT(nu, mu, sigma)

    def log_evidence(self, point: Array) -> Array:
        """The log marginal likelihood of each comparison."""
        return self.tables.log_evidence([self.lift(point)])[:, 0]

    def moved(self, point: Array, step: Array) -> Array:
        """After a step in the free parameters, or after each of many. The centre's is in sigmas."""
        whole = np.zeros((*step.shape[:-1], len(point)))
        whole[..., self.free] = step
        whole[..., CENTRE] *= math.exp(point[SCALE])
        moved: Array = np.clip(point + whole, LOWEST, HIGHEST)
        return moved

    def derivatives(self, point: Array, weights: Array) -> tuple[Derivatives, Array]:
        """Of the log posterior with each comparison so weighted, and each one's own gradient."""
        size = len(self.free)
        points = self.moved(point, _stencil(size))
        evidence = self.tables.log_evidence([self.lift(each) for each in points])
        values = weights @ evidence + self.log_hyperprior(*points.T)
        rises = values[1:] - values[0]
        up, down, mixed = np.split(rises, [size, 2 * size])
        hessian = np.diag(up + down)
        for rise, (first, second) in zip(mixed, combinations(range(size), 2), strict=True):
            hessian[first, second] = hessian[second, first] = rise - up[first] - up[second]
        scores = evidence[:, 1 : size + 1] - evidence[:, size + 1 : 2 * size + 1]
        whole = Derivatives(values[0], (up - down) / (2 * _SPACING), hessian / _SPACING**2)
        return whole, scores / (2 * _SPACING)

    def mode(self, start: Array, weights: Array, tolerance: float = 1e-4) -> Array:
        """The point with the highest log posterior, to about `tolerance` standard errors."""
        from scipy import optimize

        @cache
        def negated(step: tuple[float, ...]) -> Derivatives:
            point = self.moved(start, np.array(step))
            value, gradient, hessian = self.derivatives(point, weights)[0]
            # The optimiser's centre moves in the start's sigmas, not in this point's.
            unit = np.where(np.equal(self.free, CENTRE), math.exp(start[SCALE] - point[SCALE]), 1)
            return Derivatives(-value, -gradient * unit, -hessian * np.outer(unit, unit))

        # A gradient of the root of the sample's size is about one standard error from the mode.
        gradient = tolerance * math.sqrt(weights.sum())
        found = optimize.minimize(
            lambda step: negated(tuple(step))[:2],
            np.zeros(len(self.free)),
            method="trust-exact",
            jac=True,
            hess=lambda step: negated(tuple(step)).hessian,
            options={"gtol": gradient, "max_trust_radius": 2.0, "maxiter": _MAX_STEPS},
        )
        return self.moved(start, found.x)


def parameters(point: Array) -> tuple[float, float, float]:
    """mu, sigma and nu."""
    return float(point[CENTRE]), math.exp(point[SCALE]), 1 + math.exp(point[TAILS])


def refuse_implausible(lift: LiftFamily, kind: Kind) -> None:
    """Huge lifts are nearly always a slip in the table, but for those of means near zero."""
    huge = abs(lift.mu) >= FARTHEST_CENTRE or lift.sigma > _WIDEST_SCALE
    if huge and kind != "continuous":
        raise BettestError(
            f"These lifts would centre on {words.lift(lift.mu)} with a scale of "
            f"{words.percent(lift.sigma)}, which makes no usable prior. Check the columns: a lift "
            "of 2.5% is written 0.025 or 2.5%, and controls need conversions. One extreme lift "
            "can also do this to a Normal: try the Student-t family."
        )


def starting_point(pairs: Pairs, mu: float | None = None) -> Array:
    """A point on the wide side, where every comparison pulls on the fit."""
    score, variance = score_of_data(pairs)
    lifts = lift_of_score(pairs, score)
    centre = np.median(lifts) if mu is None else mu
    scale = np.quantile(np.hypot(lifts - centre, np.sqrt(variance)), 0.9)
    return np.clip([centre, math.log(scale), DEFAULT_TAILS], LOWEST, HIGHEST)


@cache
def _stencil(size: int) -> Array:
    """The steps for finite differences: none, each parameter up, each down, and each pair up."""
    unit = np.eye(size)
    mixed = [unit[first] + unit[second] for first, second in combinations(range(size), 2)]
    return _SPACING * np.array([np.zeros(size), *unit, *-unit, *mixed])


FAMILIES: tuple[FamilyName, ...] = get_args(FamilyName)
FOLDS = 5
FEW_EXPERIMENTS = 20  # too few to choose a family, or to trust the centre
NARROW_SCALE = 0.01  # under this, thin tails would rule out an ordinary real effect
_THIN_TAILS = 5.0  # nu
_HALF_DEFAULT_SCALE = 0.025  # puts the peak of the penalty at the default prior's scale
_EVIDENCE_OF_SPREAD = 3.0  # in log likelihood, over every lift being the same
_FOLD_TOLERANCE = 0.03  # in standard errors, which leaves a held-out score all but unchanged
_WEIGHT_PENALTY = 1.5  # on log(alpha + beta), which alike controls would send to infinity
_SUREST_SHAPE = 400.0  # baselines drift, so none is known to better than 5% of itself


def _log_penalty(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    """A pull towards the default prior that is worth two or three experiments.

    It vanishes as sigma squared, so the estimate never reaches zero.
    """
    sigma = np.exp(log_sigma)
    scale = 2 * log_sigma - 3 * np.log1p(sigma / _HALF_DEFAULT_SCALE)
    pull: Array = scale - np.log1p((mu / sigma) ** 2) - (log_tails - DEFAULT_TAILS) ** 2 / 2
    return pull


@dataclass(frozen=True, eq=False)
class Fit:
    """A model at one point. Its methods take the experiments to use as a mask."""

    model: Model
    point: Array
    experiment: Index  # of each comparison

    @property
    def lift(self) -> LiftFamily:
        """The distribution of true lifts."""
        return self.model.lift(self.point)

    def refit(self, used: Mask, tolerance: float = 1e-4) -> "Fit":
        """The best point for these experiments, starting from this one."""
        weights = used[self.experiment].astype(float)
        return replace(self, point=self.model.mode(self.point, weights, tolerance))

    def with_default_tails(self) -> "Fit":
        """The same fit with nu fixed at the default prior's."""
        model = replace(self.model, free=tuple(each for each in self.model.free if each != TAILS))
        return replace(self, model=model, point=np.r_[self.point[:TAILS], DEFAULT_TAILS])

    def shows_spread(self, used: Mask) -> bool:
        """Whether the true lifts differ by more than sampling noise would explain."""
        no_spread = np.array([self.point[CENTRE], LOWEST[SCALE], DEFAULT_TAILS])
        all_the_same = replace(self.model, family="normal").log_evidence(no_spread)
        gain = self.model.log_evidence(self.point) - all_the_same
        return bool(gain[used[self.experiment]].sum() > _EVIDENCE_OF_SPREAD)

    def held_out_score(self, used: Mask, fold: Mask) -> float:
        """The log likelihood of a fold of experiments under the prior that the others give."""
        trained = self.refit(used & ~fold, _FOLD_TOLERANCE)
        return float(self.model.log_evidence(trained.point)[(used & fold)[self.experiment]].sum())

    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals of the free parameters, for a fit to every experiment.

        The variances are cluster-robust (sandwich) ones, since an experiment's arms share a
        control. Those run low for a few experiments, so none is below what the curvature gives.
        """
        derivatives, scores = self.model.derivatives(self.point, np.ones(len(self.experiment)))
        scores = sum_by(self.experiment, scores, self.experiment.max() + 1)
        influence = (scores - scores.mean(axis=0)) @ derivatives.covariance
        variance = np.maximum((influence**2).sum(axis=0), derivatives.covariance.diagonal())
        reach = special.ndtri(0.975) * np.sqrt(variance)
        lower, upper = (parameters(self.model.moved(self.point, step)) for step in (-reach, reach))
        return {("mu", "sigma", "nu")[at]: (lower[at], upper[at]) for at in self.model.free}


class Choice(NamedTuple):
    """The fit of the family that was chosen, and why."""

    fit: Fit
    shows_spread: bool
    held_out: dict[str, float]  # by family, less the best; empty if they were not compared


class Learner:
    """Fits one archive, or any part of it. Each fit starts from the one before."""

    def __init__(self, history: History, family: FamilyName | None, mu: float | None) -> None:
        tables, start = LikelihoodTables(history.pairs), starting_point(history.pairs, mu)
        free = (CENTRE, SCALE) if mu is None else (SCALE,)
        models = [
            Model(tables, name, free if name == "normal" else (*free, TAILS), _log_penalty)
            for name in (FAMILIES if family is None else [family])
        ]
        self._latest = [Fit(model, start, history.experiment) for model in models]

    def choose(self, used: Mask, rng: np.random.Generator, progressbar: bool = False) -> Choice:
        """Without evidence on the tails they stay heavy, so that later data can overrule them."""
        first = self._latest[0] = self._latest[0].refit(used)
        shows_spread, lift = first.shows_spread(used), first.lift
        # Tails seen among tiny lifts say nothing of real effects, which thin ones would rule out.
        narrow = lift.sigma < NARROW_SCALE
        if not shows_spread or (narrow and isinstance(lift, StudentT) and lift.nu > _THIN_TAILS):
            return Choice(first.with_default_tails().refit(used), shows_spread, {})
        if narrow or len(self._latest) == 1 or used.sum() < FEW_EXPERIMENTS:
            return Choice(first, True, {})
        self._latest[1] = self._latest[1].refit(used)
        folds = np.zeros(len(used), dtype=np.intp)
        folds[used] = random_folds(int(used.sum()), rng)
        scores = np.zeros(len(self._latest))
        for fold in track(range(FOLDS), "Choosing the family", progressbar):
            scores += [fit.held_out_score(used, folds == fold) for fit in self._latest]
        held_out = dict(zip(map(str, FAMILIES), (scores - scores.max()).tolist(), strict=True))
        return Choice(self._latest[scores.argmax()], True, held_out)


def random_folds(experiments: int, rng: np.random.Generator) -> Index:
    """The cross-validation fold of each experiment."""
    return rng.permutation(experiments) % FOLDS


def fit_control_rate(conversions: Array, visitors: Array) -> Beta:
    """The Beta behind the controls' rates, by their Beta-Binomial likelihood.

    A penalty on its weight in visitors keeps a few alike controls from pinning the rate.
    """
    from scipy import optimize

    def loss_and_gradient(log_shapes: Array) -> tuple[float, Array]:
        shapes = np.exp(log_shapes)
        after = shapes[:, None] + [conversions, visitors - conversions]
        fit = (special.betaln(*after) - special.betaln(*shapes)).sum()
        slope = (special.digamma(after) - special.digamma(after.sum(axis=0))).sum(axis=1)
        slope -= len(visitors) * (special.digamma(shapes) - special.digamma(shapes.sum()))
        loss = _WEIGHT_PENALTY * math.log(shapes.sum()) - fit
        return loss, shapes * (_WEIGHT_PENALTY / shapes.sum() - slope)

    rate = np.mean((conversions + 0.5) / (visitors + 1))
    start = np.log(np.array([rate, 1 - rate]) / min(rate, 1 - rate))
    bounds = [(math.log(0.5), math.log(1e8))] * 2
    shapes = np.exp(optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)
    return Beta(*(shapes * min(1.0, _SUREST_SHAPE / shapes.min())).round(3))
