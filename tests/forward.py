"""The model simulated with NumPy and SciPy alone, as an independent check."""

import numpy as np
from scipy import special, stats

import bettest as bt


def scipy_lift(lift):
    if isinstance(lift, bt.Normal):
        return stats.norm(lift.mu, lift.sigma)
    return stats.t(lift.nu, lift.mu, lift.sigma)


def true_rates(prior, size, rng, arms=2):
    """Rates (arms, size) from the prior. Impossible lifts are drawn again, which truncates them."""
    rates = rng.beta(prior.control_rate.alpha, prior.control_rate.beta, (arms, size))
    if not isinstance(prior, bt.CorrelatedPrior):
        return rates
    control, lift = rates[0], prior.lift
    if arms == 2:
        again = np.ones(size, dtype=bool)
        while again.any():
            lifts = scipy_lift(lift).rvs(again.sum(), random_state=rng)
            rates[1, again] = control[again] * (1 + lifts)
            again = (rates[1] <= 0) | (rates[1] >= 1)
        return rates
    sd = control * shared_scales(lift, size, rng)
    centre = _normal_rates(control * (1 + lift.mu), sd, rng)
    return np.array([control, *(_normal_rates(centre, sd, rng) for _ in range(arms - 1))])


def shared_scales(lift, size, rng):
    """The sd of each of the two halves of a lift: the shared one, and the treatment's own."""
    s = 1.0 if isinstance(lift, bt.Normal) else np.sqrt(lift.nu / rng.chisquare(lift.nu, size))
    return lift.sigma * s / np.sqrt(2)


def _normal_rates(mean, sd, rng):
    shares = rng.uniform(special.ndtr(-mean / sd), special.ndtr((1 - mean) / sd))
    return (mean + sd * special.ndtri(shares)).clip(0, 1)


def weighted_posterior(prior, arms, size=1_000_000):
    """Rates from the prior, and their importance weights given the arms' counts."""
    rates = true_rates(prior, size, np.random.default_rng(0), len(arms))
    logs = sum(stats.binom.logpmf(*arm, rate) for arm, rate in zip(arms, rates, strict=True))
    weights = np.exp(logs - logs.max())
    return rates, weights / weights.sum()


def assert_mean(expected, values, weights, accuracy=1e-9):
    """Within four standard errors of the weighted mean, and the accuracy of what is expected."""
    mean = weights @ values
    assert abs(expected - mean) <= 4 * np.sqrt(weights**2 @ (values - mean) ** 2) + accuracy
