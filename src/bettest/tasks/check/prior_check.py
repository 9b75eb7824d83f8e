"""`check`: see what a prior or a model implies before any data."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack

from bettest.decision.bets import Belief, as_belief
from bettest.evidence.arms import MAX_VISITORS
from bettest.inference.variables import Names
from bettest.tasks.check.models import check_draws, check_model, fixed_seed, sample_model
from bettest.tasks.check.predictive import draw_rates, predict
from bettest.tasks.check.result import PriorCheck, exact_lift
from bettest.values.errors import BettestError, RandomSeed, fraction, one_of, seeded, whole
from bettest.values.priors import PriorLike, as_prior, prior_files

if TYPE_CHECKING:
    from pymc import Model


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

    if is_model(prior):
        seed = fixed_seed(random_seed)
        model, sampled = sample_model(prior, names, draws, seed)
        if method == "exact":
            raise BettestError("The exact method is for built-in priors: a model is sampled.")
        if baseline is not None:
            raise BettestError("A model takes no baseline: fix its control with pm.do instead.")
        return check_model(model, sampled, belief, visitors, seed)
    if given := [name for name, value in names.items() if value is not None]:
        raise BettestError(f"{given[0]}= is for a pm.Model, and this is a prior: leave it out.")

    chosen = as_prior(prior)
    if method == "pymc":
        from bettest.inference.models import pymc_model

        seed = fixed_seed(random_seed)
        _, sampled = sample_model(pymc_model(chosen, baseline=baseline), {}, draws, seed)
        found = check_draws(sampled, 0, belief, visitors, seed)
        return replace(found, prior=chosen, baseline=baseline, inputs=prior_files(prior))
    expected = None
    if visitors is not None:
        rng = seeded(random_seed)
        expected = predict(draw_rates(chosen, baseline, rng), visitors, rng)
    lift = exact_lift(chosen, baseline)
    return PriorCheck(chosen, belief, baseline, lift, expected, inputs=prior_files(prior))


def is_model(prior: object) -> bool:
    """Whether this is a model of PyMC's or Bambi's, without the seconds that importing takes."""
    return hasattr(prior, "free_RVs") or hasattr(prior, "backend")


def as_names(names: Names) -> Names:
    """Refuse a keyword that is not one of the names of a model's variables."""
    for keyword in names:
        one_of(keyword, "keyword", list(Names.__annotations__))
    return names
