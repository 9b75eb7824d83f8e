"""The Bet Test of a PyMC model, from its prior draws."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bettest.decision.bets import Belief, slack
from bettest.inference.draws import Draws
from bettest.inference.variables import NamedDraws, Names
from bettest.tasks.check.predictive import predict
from bettest.tasks.check.result import PriorCheck
from bettest.values.errors import BettestError, RandomSeed, seeded, whole
from bettest.values.frozen import FrozenMapping

if TYPE_CHECKING:
    from bettest.inference.prior_draws import ModelPrior


def fixed_seed(random_seed: RandomSeed) -> int:
    """One number that gives the same draws however often it is used."""
    return int(seeded(random_seed).integers(2**63))


def sample_model(
    model: object, names: Names, draws: int | None, seed: int
) -> tuple["ModelPrior", NamedDraws]:
    """The prior of a model's lift, and `draws` from it."""
    from bettest.inference.prior_draws import ModelPrior
    from bettest.inference.stack import pm

    if not isinstance(model, pm.Model):
        raise BettestError(
            f"This takes a pm.Model, and got {type(model).__module__}.{type(model).__name__}. Of "
            "a Bambi model, call build() and give its backend.model."
        )
    prior = ModelPrior(model, names, seed)
    count = prior.default_draws if draws is None else whole(draws, "draws", 10, 10**7)
    return prior, prior.sample(count)


def check_model(
    prior: "ModelPrior", sampled: NamedDraws, belief: Belief, visitors: int | None, seed: int
) -> PriorCheck:
    """Check each of the model's lifts, and answer for the one that fits the belief worst."""
    checks = {
        label: replace(check_draws(sampled, place, belief, visitors, seed), drivers=drivers)
        for place, (label, drivers) in enumerate(
            zip(sampled.labels, prior.drivers(sampled), strict=True)
        )
    }
    if len(checks) == 1:
        return checks[sampled.labels[0]]
    checks = {label: replace(one, coordinate=label) for label, one in checks.items()}
    worst = min(checks.values(), key=lambda one: min(slack(one.lift, belief).values()))
    return replace(worst, coordinates=FrozenMapping(checks))


def check_draws(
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
        expected = predict(np.array([arm.values for arm in arms]), visitors, seeded(seed))
    metric = "conversion" if sampled.kind == "conversions" else "the metric"
    lift = Draws(sampled.lifts[place])
    return PriorCheck(None, belief, None, lift, expected, arms, metric=metric, kind=sampled.kind)
