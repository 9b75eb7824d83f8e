"""`check` and `compare_priors`: what priors or models imply before any data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision import bets
from bettest.decision.bets import Belief, Bet, BetTest, as_belief, slack
from bettest.decision.criterion import lift_before_data
from bettest.evidence.arms import MAX_VISITORS, Counts
from bettest.inference.draws import Draws
from bettest.inference.joint import Joint, Rates, lift_given
from bettest.models.variables import MetricKind, NamedDraws, Names
from bettest.tasks.result import Result
from bettest.values.distribution import Array, Distribution, Shifted
from bettest.values.errors import BettestError, RandomSeed, fraction, one_of, seeded, whole
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import CorrelatedPrior, Prior, PriorLike, as_prior, prior_files

if TYPE_CHECKING:
    from pymc import Model

    from bettest.models.prior_draws import Driver, ModelPrior

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # the sizes of lift in a check's table
_SIMULATED_TESTS = 200_000

Comparable: TypeAlias = "PriorLike | Model | PriorCheck"


class Predictive(NamedTuple):
    """Simulated tests. The observed lift is over those whose control has a conversion."""

    visitors: int
    control_conversions: Draws
    treatment_conversions: Draws
    observed_lift: Draws
    undefined_share: float


@dataclass(frozen=True, repr=False, eq=False)
class PriorCheck(Result):
    """What `check` returns: a prior as bets, and whether it passes the Bet Test.

    A model with a vector of lifts passes only if all of them do. The figures are then those of
    the lift that fits the belief worst, and `coordinates` has the check of each.

    Attributes:
        prior: The prior that was checked; `None` for your own model.
        belief: What it was held to.
        baseline: The control's rate, if it was taken as known.
        lift: The prior distribution of the lift.
        predictive: The data that a test would give, if its size was stated.
        drivers: A model's priors, in order of how much of the lift's spread each accounts for.
        coordinate: Which of a vector of lifts the figures are of.
        coordinates: The check of each lift of a vector, by its label.

    Examples:
        >>> import bettest as bt
        >>> result = bt.check(bt.IndependentPrior(bt.Beta(15, 600)))
        >>> result.passed, result.bets[0].statement
        (False, 'Even odds that the lift is beyond ±24%.')
    """

    topic = "check"

    prior: Prior | None
    belief: Belief
    baseline: float | None
    lift: Distribution
    predictive: Predictive | None = None
    sampled_arms: tuple[Draws, Draws] | None = None
    inputs: tuple[Path, ...] = field(default=())
    metric: str = "conversion"
    kind: MetricKind | None = "conversions"  # None where only a lift was named
    drivers: "tuple[Driver, ...]" = ()
    coordinate: str | None = None
    coordinates: Mapping[str, "PriorCheck"] = field(default_factory=FrozenMapping)

    @property
    def method(self) -> Literal["exact", "pymc"]:
        """Whether the figures are exact, or from prior draws of a PyMC model."""
        return "pymc" if isinstance(self.lift, Draws) else "exact"

    @cached_property
    def exact(self) -> "PriorCheck":
        """The same check by the exact method. For your own model there is none, so it is itself."""
        if self.prior is None or self.method == "exact":
            return self
        return replace(self, lift=_exact_lift(self.prior, self.baseline), sampled_arms=None)

    @cached_property
    def joint(self) -> Joint:
        """The exact joint distribution of the two rates."""
        if self.prior is None:
            raise BettestError("Your own model has no exact density: use the draws in `rates`.")
        return Joint(Rates(self.prior, [Counts(0, 0)] * 2))

    @cached_property
    def rates(self) -> Mapping[str, Distribution]:
        """The control's rate or mean and the treatment's; empty if only a lift is known."""
        arms: tuple[Distribution, ...]
        if self.sampled_arms is not None:
            arms = self.sampled_arms
        elif self.prior is None:
            arms = ()
        elif self.baseline is None:
            arms = self.joint.level(0), self.joint.level(1)
        else:
            arms = Draws([self.baseline]), Shifted(self.lift, self.baseline, self.baseline)
        return FrozenMapping(zip(("control", "treatment"), arms, strict=False))

    def share(self, thresholds: ArrayLike) -> Array:
        """The share of tests whose lift, up or down, is at least each threshold."""
        return bets.share_beyond(self.lift, thresholds)

    def share_error(self, thresholds: ArrayLike) -> Array:
        """The Monte Carlo standard error of `share`: zero for the exact method."""
        return self._error(self.share(thresholds))

    def _error(self, share: Array) -> Array:
        if not isinstance(self.lift, Draws):
            return np.zeros_like(share)
        # Shrunk towards a half, so that a share of none still has an error.
        count = len(self.lift.values)
        shrunk = (share * count + 1) / (count + 2)
        return np.sqrt(shrunk * (1 - shrunk) / count)

    @cached_property
    def bet_test(self) -> BetTest:
        """Whether the prior fits the belief, and why."""
        return bets.bet_test(self.lift, self.belief, self.prior)

    @property
    def passed(self) -> bool:
        """Whether the prior passes the Bet Test."""
        return self.bet_test.passed

    @property
    def close_call(self) -> bool:
        """Whether the Bet Test is within two Monte Carlo errors of going the other way."""
        spare = min(bets.slack(self.lift, self.belief).values())
        return bool(abs(spare) < 2 * self._error(np.array(self.belief.mass or 0.5)))

    @cached_property
    def bets(self) -> tuple[Bet, ...]:
        """What someone who holds the prior must be ready to bet on."""
        return bets.prior_bets(self.lift, self.metric)

    def overview(self) -> dict[str, Any]:
        """The few figures by which priors are compared."""
        return {
            "passed": self.passed,
            "share_within_belief": self.bet_test.probability,
            "typical_lift": bets.size_within(self.lift, 0.5),
            "share_beyond_10": self.share(0.1),
            "share_beyond_50": self.share(0.5),
        }

    def _rows(self) -> list[dict[str, Any]]:
        shares = zip(THRESHOLDS, self.share(THRESHOLDS), self.share_error(THRESHOLDS), strict=True)
        return [{"threshold": t, "share": share, "error": error} for t, share, error in shares]

    def _fields(self) -> dict[str, Any]:
        level = "mean" if self.kind == "continuous" else "rate"
        fields = {
            "prior": self.prior and self.prior.to_dict(),
            "method": self.method,
            "baseline": self.baseline,
            "belief": vars(self.belief),
            **self.bet_test._asdict(),
            "bets": [bet._asdict() for bet in self.bets],
            "lift": _summary(self.lift),
            **{f"{arm}_{level}": _summary(rate) for arm, rate in self.rates.items()},
            "shares": self._rows(),
        }
        if isinstance(self.lift, Draws):
            fields |= {"draws": len(self.lift.values), "close_call": self.close_call}
        if self.prior is None:
            fields["drivers"] = [driver._asdict() for driver in self.drivers]
            fields["coordinate"] = self.coordinate
        if self.coordinates:
            fields["coordinates"] = [one._fields() for one in self.coordinates.values()]
        if self.predictive is not None:
            fields["predictive"] = {
                name: _summary(value) if isinstance(value, Distribution) else value
                for name, value in self.predictive._asdict().items()
            }
        return fields


@dataclass(frozen=True, repr=False, eq=False)
class PriorComparison(Result):
    """What `compare_priors` returns: one table, and each prior's own check.

    Attributes:
        checks: Each prior's check, by its name.

    Examples:
        >>> import bettest as bt
        >>> bt.compare_priors(["flat", "default"]).checks["flat"].passed
        False
    """

    topic = "check"

    checks: Mapping[str, PriorCheck]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return tuple(path for one in self.checks.values() for path in one.inputs)

    def _rows(self) -> list[dict[str, Any]]:
        return [{"name": name, **one.overview()} for name, one in self.checks.items()]

    def _fields(self) -> dict[str, Any]:
        checks = zip(self._rows(), self.checks.values(), strict=True)
        return {"priors": [row | one.to_dict() for row, one in checks]}


def check(
    prior: "PriorLike | Model" = None,
    *,
    belief: Belief | None = None,
    baseline: float | None = None,
    visitors: int | None = None,
    method: Literal["exact", "pymc"] | None = None,
    draws: int | None = None,
    random_seed: RandomSeed = 0,
    **names: Unpack[Names],
) -> PriorCheck:
    """See what a prior or a PyMC model says about the lift, and put it to the Bet Test.

    Args:
        prior: A prior, a prior file or any `pm.Model`; the default prior if left out.
        belief: What you believe of true lifts. By default, that over half are within ±10%, and
            that neither a win nor a loss is over 80% sure.
        baseline: The control's rate, if it is known. It is not for a model.
        visitors: A test's size, both arms together, to also see the data that it would give.
        method: "exact", the default for a prior, or "pymc" for prior draws, as a model takes.
        draws: How many prior draws: 40,000, or fewer if the lift takes many numbers a draw.
        random_seed: Seeds the draws and the simulated tests.
        **names: Where a model keeps its lift: `control` and `treatment` for the two arms, or
            `lift`. Each is a variable's name, an entry such as `"p[B]"`, or a function of the
            draws. `kind="continuous"` says that the arms are means and not rates. The models of
            `pymc_model`, `revenue_model` and `segment_model` need no names.

    Returns:
        The bets, the share of tests beyond each size of lift, and whether the prior passed.

    Examples:
        >>> import bettest as bt
        >>> bt.check("flat").passed
        False
        >>> import pymc as pm
        >>> with pm.Model() as model:
        ...     intercept = pm.Normal("intercept", -3.7, 0.3)
        ...     effect = pm.Normal("effect", 0, 2.5)
        ...     p_old = pm.Deterministic("p_old", pm.math.invlogit(intercept))
        ...     p_new = pm.Deterministic("p_new", pm.math.invlogit(intercept + effect))
        >>> result = bt.check(model, control="p_old", treatment="p_new")
        >>> result.passed, result.drivers[0].variable
        (False, 'effect')
    """
    belief, names = as_belief(belief), as_names(names)
    baseline = None if baseline is None else fraction(baseline, "The baseline")
    if visitors is not None:
        visitors = whole(visitors, "The number of visitors", 2, 2 * MAX_VISITORS)
    if method is not None:
        one_of(method, "method", ("exact", "pymc"))

    if _is_model(prior):
        from bettest.models.prior_draws import ModelPrior

        if method == "exact":
            raise BettestError("The exact method is for built-in priors: a model is sampled.")
        if baseline is not None:
            raise BettestError("A model takes no baseline: fix its control with pm.do instead.")
        seed = fixed_seed(random_seed)
        return check_model(ModelPrior(prior, names, draws, seed), belief, visitors, seed)
    if given := [name for name, value in names.items() if value is not None]:
        raise BettestError(f"{given[0]}= is for a pm.Model, and this is a prior: leave it out.")

    chosen = as_prior(prior)
    if method == "pymc":
        from bettest.models.experiment import pymc_model
        from bettest.models.prior_draws import ModelPrior

        seed = fixed_seed(random_seed)
        sampled = ModelPrior(pymc_model(chosen, baseline=baseline), {}, draws, seed).sample()
        found = _check_draws(sampled, 0, belief, visitors, seed)
        return replace(found, prior=chosen, baseline=baseline, inputs=prior_files(prior))
    expected = None
    if visitors is not None:
        rng = seeded(random_seed)
        expected = _predict(_draw_rates(chosen, baseline, rng), visitors, rng)
    lift = _exact_lift(chosen, baseline)
    return PriorCheck(chosen, belief, baseline, lift, expected, inputs=prior_files(prior))


def compare_priors(
    priors: Mapping[str, Comparable] | Iterable[Comparable],
    *,
    belief: Belief | None = None,
    baseline: float | None = None,
    visitors: int | None = None,
    method: Literal["exact", "pymc"] | None = None,
    draws: int | None = None,
    random_seed: RandomSeed = 0,
    **names: Unpack[Names],
) -> PriorComparison:
    """Put several priors or models to the same Bet Test.

    Args:
        priors: Priors, prior files and PyMC models, by name or in a list. If models keep their
            lifts under different names, check each one first and give its result.
        belief: As in `check`. Left out, it is that of any result among `priors`.
        baseline: As in `check`.
        visitors: As in `check`.
        method: As in `check`.
        draws: As in `check`.
        random_seed: As in `check`.
        **names: As in `check`, for the models among `priors`.

    Returns:
        One table of them all, and each one's check.

    Examples:
        >>> import bettest as bt
        >>> table = bt.compare_priors({"flat": bt.FlatPrior(), "default": bt.DEFAULT_PRIOR})
        >>> table.to_frame()["passed"].tolist()
        [False, True]
    """
    if isinstance(priors, str) or not isinstance(priors, Iterable):
        raise BettestError(f"Give the priors to compare in a list or by name, not {priors!r}.")
    if not isinstance(priors, Mapping):
        priors = {_name(number, prior): prior for number, prior in enumerate(priors, 1)}
    if not priors:
        raise BettestError("There are no priors to compare: give at least one.")
    beliefs = [prior.belief for prior in priors.values() if isinstance(prior, PriorCheck)]
    shared = as_belief(belief or next(iter(beliefs), None))
    if any(other != shared for other in beliefs):
        raise BettestError("These were checked against different beliefs: give all the same one.")
    as_names(names)

    def checked(prior: Comparable) -> PriorCheck:
        if isinstance(prior, PriorCheck):
            return prior
        return check(
            prior,
            belief=shared,
            baseline=baseline,
            visitors=visitors,
            method=method,
            draws=draws,
            random_seed=random_seed,
            **(names if _is_model(prior) else Names()),
        )

    return PriorComparison(FrozenMapping((str(name), checked(one)) for name, one in priors.items()))


def _name(number: int, prior: Comparable) -> str:
    if isinstance(prior, str | PathLike):
        return str(prior)
    if isinstance(prior, PriorCheck):
        return f"{number}. {prior.prior or 'PyMC model'}"
    return f"{number}. {'PyMC model' if _is_model(prior) else as_prior(prior)}"


def _is_model(prior: object) -> bool:
    """Whether this is a model of PyMC's or Bambi's, without the seconds that importing takes."""
    return hasattr(prior, "free_RVs") or hasattr(prior, "backend")


def as_names(names: Names) -> Names:
    """Refuse a keyword that is not one of the names of a model's variables."""
    for keyword in names:
        one_of(keyword, "keyword", list(Names.__annotations__))
    return names


def _exact_lift(prior: Prior, baseline: float | None) -> Distribution:
    """The prior's lift between two conversion rates, of which the control's may be known."""
    return lift_before_data(prior, True) if baseline is None else lift_given(prior, baseline)


def _summary(distribution: Distribution) -> dict[str, float]:
    """The mean, the median and the equal-tailed 95% interval."""
    lower, median, upper = distribution.quantile([0.025, 0.5, 0.975])
    return {"mean": distribution.mean(), "median": median, "lower": lower, "upper": upper}


def fixed_seed(random_seed: RandomSeed) -> int:
    """One number that gives the same draws however often it is used."""
    return int(seeded(random_seed).integers(2**63))


def check_model(prior: "ModelPrior", belief: Belief, visitors: int | None, seed: int) -> PriorCheck:
    """Check each of the model's lifts, and answer for the one that fits the belief worst."""
    sampled = prior.sample()
    checks = {
        label: replace(_check_draws(sampled, place, belief, visitors, seed), drivers=drivers)
        for place, (label, drivers) in enumerate(
            zip(sampled.labels, prior.drivers(sampled), strict=True)
        )
    }
    if len(checks) == 1:
        return checks[sampled.labels[0]]
    checks = {label: replace(one, coordinate=label) for label, one in checks.items()}
    worst = min(checks.values(), key=lambda one: min(slack(one.lift, belief).values()))
    return replace(worst, coordinates=FrozenMapping(checks))


def _check_draws(
    sampled: NamedDraws, place: int, belief: Belief, visitors: int | None, seed: int
) -> PriorCheck:
    """The check of the lift at one place in the vector."""
    arms, expected = None, None
    if sampled.control is not None and sampled.treatment is not None:
        arms = Draws(sampled.control[place]), Draws(sampled.treatment[place])
    if visitors is not None:
        if arms is None or sampled.kind != "conversions":
            raise BettestError(
                "To simulate visitors, name two conversion rates as control= and treatment=."
            )
        expected = _predict(np.array([arm.values for arm in arms]), visitors, seeded(seed))
    metric = "conversion" if sampled.kind == "conversions" else "the metric"
    lift = Draws(sampled.lifts[place])
    return PriorCheck(None, belief, None, lift, expected, arms, metric=metric, kind=sampled.kind)


def _draw_rates(prior: Prior, baseline: float | None, rng: np.random.Generator) -> Array:
    """The true rates of both arms in many tests."""
    rate = prior.control_rate
    control, treatment = rng.beta(rate.alpha, rate.beta, (2, _SIMULATED_TESTS))
    control = np.maximum(control, 1e-300) if baseline is None else np.full_like(control, baseline)
    if isinstance(prior, CorrelatedPrior):
        lowest, highest = prior.lift.cdf(-1.0), prior.lift.cdf(1 / control - 1)
        lift = prior.lift.quantile(lowest + (highest - lowest) * rng.random(_SIMULATED_TESTS))
        # A prior that lies wholly above the ceiling piles up against it.
        treatment = np.where(highest > lowest, np.clip(control * (1 + lift), 0, 1), 1.0)
    return np.array([control, treatment])


def _predict(rates: Array, visitors: int, rng: np.random.Generator) -> Predictive:
    """Simulate a test of this size at each pair of true rates."""
    sizes = np.array([[visitors - visitors // 2], [visitors // 2]])
    conversions = rng.binomial(sizes, rates)
    defined = conversions[0] > 0
    if not defined.any():
        raise BettestError(
            f"With {visitors:,} visitors the prior expects no conversions in the control, so "
            "there is no observed lift. Give more visitors."
        )
    control, treatment = conversions[:, defined] / sizes
    return Predictive(
        visitors,
        Draws(conversions[0]),
        Draws(conversions[1]),
        Draws(treatment / control - 1),
        float(1 - defined.mean()),
    )
