"""The hierarchical model of an archive: true lifts from one Normal or Student-t, plus noise.

A `point` holds its parameters as (mu, log sigma, log(nu - 1)). With nu above 1 there is a mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bettest.evidence.archive import Kind
from bettest.evidence.pairs import Pairs
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.tasks.learn.split_half import lift_of_score, score_of_data
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError
from bettest.values.families import FamilyName, LiftFamily, Normal, StudentT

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
