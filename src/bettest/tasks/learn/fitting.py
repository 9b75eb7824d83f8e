"""The lift prior that makes an archive likeliest, its family, and how well it is known."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import numpy as np
from scipy import special

from bettest.evidence.moments import sum_by
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.tasks.learn.history import History
from bettest.tasks.learn.model import (
    CENTRE,
    DEFAULT_TAILS,
    LOWEST,
    SCALE,
    TAILS,
    Model,
    parameters,
    starting_point,
)
from bettest.values.distribution import Array, Index, Mask
from bettest.values.families import Beta, FamilyName, LiftFamily, StudentT
from bettest.values.progress import track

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
