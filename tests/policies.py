"""Following a stopping policy on simulated tests, with the exact posterior at every look."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import exact


class Followed(NamedTuple):
    gains: np.ndarray
    shipped: np.ndarray
    days: np.ndarray


def true_lifts(policy, tests):
    """Evenly spaced quantiles of the lift prior, which leave far less noise than draws."""
    lift = policy.prior.lift
    family = (
        stats.t(lift.nu, lift.mu, lift.sigma)
        if isinstance(lift, bt.StudentT)
        else stats.norm(lift.mu, lift.sigma)
    )
    low, high = family.cdf([-1, 1 / policy.baseline - 1]) if policy.sd is None else (0, 1)
    return family.ppf(low + (high - low) * (np.arange(tests) + 0.5) / tests)


def follow_thresholds(policy, lifts, rng):
    levels = policy.baseline + abs(policy.baseline) * np.array([0 * lifts, lifts])
    totals, seen = np.zeros(levels.shape), np.zeros((2, 1), dtype=int)
    shipped, days = np.zeros(len(lifts), dtype=bool), np.zeros(len(lifts))
    running = np.arange(len(lifts))
    for look in policy.looks:
        new = np.round(look.visitors * np.array(policy.split)[:, None]).astype(int) - seen
        seen += new
        sizes = seen + 0 * totals[:, running]
        if policy.sd is None:
            totals[:, running] += rng.binomial(new, levels[:, running])
            pairs = CountPairs(totals[0, running], sizes[0], totals[1, running], sizes[1])
        else:
            totals[:, running] += rng.normal(new * levels[:, running], policy.sd * new**0.5)
            means, variances = totals[:, running] / sizes, policy.sd**2 / sizes
            pairs = MeanPairs(means[0], variances[0], means[1], variances[1])
        posteriors = (exact.posterior(policy.prior, part).lift for part in exact.batches(pairs))
        chance = np.concatenate([lift.prob_above(0.0) for lift in posteriors])
        chance = 1 - chance if policy.lower_is_better else chance
        ships = chance > (2 if look.ship_above is None else look.ship_above)
        shipped[running[ships]], days[running] = True, look.day
        running = running[~ships & (chance >= (look.stop_below or 0))]
        if not len(running):
            break
    return Followed(-lifts if policy.lower_is_better else lifts, shipped, days)


def chick_frazier_boundary(density):
    """b(s) at s = 1, 3 and 10, from a plan whose (sigma / c)^(2/3) is `density` days.

    A day's data are one sample. With a cost c and an sd sigma a sample, and n samples counting the
    prior's worth, Chick and Frazier (Management Science, 2012) continue while
    |posterior mean| < c^(1/3) sigma^(2/3) b(s), where s = sigma^(2/3) / (c^(2/3) n).
    """
    sigma, prior_worth = 0.02, density / 30
    cost = sigma / density**1.5
    plan = bt.plan(
        bt.CorrelatedPrior(lift=bt.Normal(0, sigma / prior_worth**0.5)),
        mean=1,
        sd=1,
        per_day=4 / sigma**2,
        days=density,
        rule="mean",
        sequential=True,
        min_days=1,
        max_days=min(3 * density, 730),
        value=1,
        horizon=sigma**2 / 4,  # so that a gain of +100% is worth 1
        day_cost=cost,
    )
    days, _, ship_above, stop_below = np.array(plan.sequential.looks, dtype=float).T
    samples = days + prior_worth
    means = (stats.norm.ppf(ship_above) - stats.norm.ppf(stop_below)) / 2 * sigma / samples**0.5
    return np.interp(density / np.array([1, 3, 10]), samples, means) / (cost * sigma**2) ** (1 / 3)
