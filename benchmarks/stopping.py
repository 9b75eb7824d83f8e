"""The stopping policy against its own promises, Chick and Frazier's boundary, and other designs."""

import sys
from bisect import bisect_left
from functools import cache
from pathlib import Path

import numpy as np
from scipy import optimize, special

import bettest as bt
from bettest.lookahead.looks import Corridor, ScoreScale, ScoreWalk, Truths

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from policies import chick_frazier_boundary, follow_thresholds, true_lifts

SETTING = {"baseline": 0.024, "per_day": 5000}
SIMULATED_TESTS = {28: 200_000, 84: 60_000}  # by the length of the fixed test
ALPHA = 0.05  # two-sided, as the default rule's interval is


def promises():
    print("Following the thresholds on Binomial data, with the exact posterior")
    for days, tests in SIMULATED_TESTS.items():
        plan = bt.plan(**SETTING, days=days, sequential=True)
        found, rng = plan.sequential, np.random.default_rng(days)
        gains, shipped, ran = follow_thresholds(found.policy, true_lifts(found.policy, tests), rng)
        harm = (shipped & (gains < 0)).mean()
        print(
            f"  {days} days fixed, {tests:,} tests: {ran.mean():.2f} days (promised "
            f"{found.expected_days:.2f}), {days / ran.mean():.2f} times sooner; impact "
            f"{(gains * shipped).mean():.3%} (fixed {plan.expected_impact:.3%}); harm {harm:.3%} "
            f"± {(harm / tests) ** 0.5:.3%} (fixed {plan.harm_probability:.3%})"
        )


def continuous_limit():
    print("b(s) at s = 1, 3 and 10, where Chick and Frazier have 0.233, 1.35 and 5.13")
    for density in (30, 100, 300):
        found = chick_frazier_boundary(density)
        print(f"  {density} looks by s = 1:", ", ".join(f"{value:.3f}" for value in found))


def figures(setting, days, corridor):
    """Expected days, impact, harm and the A/A rate of any corridor of z scores."""
    scale = ScoreScale(setting.design, setting.criterion)
    walk = ScoreWalk(scale, days * setting.per_day, Corridor(*np.clip(corridor, -9, 9)))
    truths = Truths.of([walk.true_lifts(setting.truth), (np.zeros(1), np.ones(1))], 1)
    found, null = walk.endings(corridor, walk.masses(truths))
    harm = found.harm_probability
    return found.mean_length(days), found.expected_impact, harm, null.ship_probability


def always_valid(setting, length, tuned_for):
    """The mixture sequential probability ratio test, looked at daily, and given up at `length`."""
    days = np.arange(7.0, length + 1)
    gained = days / tuned_for
    bound = np.sqrt((1 + 1 / gained) * (np.log1p(gained) - 2 * np.log(ALPHA)))
    return days, Corridor(np.r_[-bound[:-1], bound[-1]], bound)


@cache
def final_bound(setting, length):
    """Of weekly O'Brien-Fleming bounds, which keep their error rate if futility is ignored."""
    days = weekly_looks(length)

    def excess_error(final):
        never = np.r_[np.full(len(days) - 1, -9.0), final]
        return (
            figures(setting, days, Corridor(never, final * (length / days) ** 0.5))[3] - ALPHA / 2
        )

    return optimize.brentq(excess_error, 1.9, 2.4, xtol=1e-3)


def weekly_looks(length):
    return np.r_[np.arange(7.0, length, 7), length]


def group_sequential(setting, length, futility):
    """Weekly O'Brien-Fleming bounds, and a futility bound as a function of the share of data."""
    days, final = weekly_looks(length), final_bound(setting, length)
    share = days / length
    return days, Corridor(futility(share, final), final / share**0.5)


def low_conditional_power(least):
    """Stop when the present trend has less than this chance to end in a win."""
    return lambda share, final: share**0.5 * (final + special.ndtri(least) * (1 - share) ** 0.5)


def power_family(power, shape):
    """Stop on ruling out the effect with this power. Shape 0 is O'Brien-Fleming, 0.5 Pocock."""
    margin = special.ndtri(power)
    return lambda share, final: (final + margin) * share**0.5 - margin * share ** (shape - 0.5)


FUTILITY_BOUNDS = [
    *map(low_conditional_power, (0.05, 0.1, 0.2, 0.4)),
    *(power_family(power, shape) for power in (0.8, 0.9) for shape in (0, 0.25, 0.5)),
]


def shortest(setting, make, option, impact, lengths):
    """The figures of the shortest design that has this impact, and its length: one row or none."""

    def at(length):
        return figures(setting, *make(setting, length, option))

    place = bisect_left(lengths, impact, key=lambda length: at(length)[1])
    return [(*at(length), length) for length in lengths[place : place + 1]]


def other_designs():
    print("Designs with the same impact: days on average, at most, impact, harm, A/A ships")
    for days in SIMULATED_TESTS:
        daily, weekly = (
            bt.plan(**SETTING, days=days, sequential=True, look_every=every) for every in (1, 7)
        )
        impact, setting = daily.expected_impact, daily.setting
        (null,) = bt.power(**SETTING, days=days, lift=0).curve
        rows = {"fixed": (days, impact, daily.harm_probability, null.ship_probability, days)}
        for name, found in (("policy", daily.sequential), ("policy, weekly", weekly.sequential)):
            rows[name] = (
                found.expected_days,
                found.expected_impact,
                found.harm_probability,
                found.null_ship_probability,
                found.max_days,
            )
        lengths = range(8, 3 * days)
        sequences, groups = (
            [row for option in options for row in shortest(setting, make, option, impact, lengths)]
            for make, options in (
                (always_valid, (1, 2, 5, 12, 30)),
                (group_sequential, FUTILITY_BOUNDS),
            )
        )
        as_safe = [row for row in groups if row[2] <= daily.harm_probability]
        rows["always valid"] = min(sequences)
        rows["group sequential"] = min(groups)
        rows["the same, no more harm"] = min(as_safe, default=None)
        for name, row in rows.items():
            if row is None:
                print(f"  {name:<24}none of those tried")
                continue
            mean, gain, harm, null, most, *_ = row
            print(f"  {name:<24}{mean:6.1f}{most:5}{gain:9.3%}{harm:9.3%}{null:7.1%}")


def run():
    other_designs()
    continuous_limit()
    promises()


if __name__ == "__main__":
    run()
