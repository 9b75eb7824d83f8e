"""Every other feature at its usual size and at ten times that, in Python and as a command."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from analysis import BETTEST, experiments
from timing import duration, process, seconds

import bettest as bt

EXAMPLES = Path(__file__).parents[1] / "examples"


def totals(arms=2, days=1, visitors=50_000):
    """A row for each arm and day, with traffic that rises and falls."""
    rng = np.random.default_rng(0)
    dates = pd.date_range("2025-01-01", periods=days).repeat(arms)
    sizes = np.repeat(rng.poisson(visitors / days, days), arms)
    columns = {"variant": [*range(arms)] * days, "visitors": sizes, "date": dates}
    return pd.DataFrame(columns | {"conversions": rng.binomial(sizes, 0.04)})


def users(rows):
    rng = np.random.default_rng(0)
    revenue = rng.lognormal(3, 1, rows).round(2) * (rng.random(rows) < 0.04)
    return pd.DataFrame({"variant": rng.integers(2, size=rows), "revenue": revenue})


def checkout(folder, scale):
    """The paths of 100,000 assigned users in 10 countries, times `scale`, and of their orders."""
    rng, count = np.random.default_rng(0), 100_000 * scale
    assigned = pd.DataFrame(
        {
            "user_id": np.arange(count),
            "assigned_at": pd.Timestamp("2026-03-02")
            + pd.to_timedelta(rng.integers(28, size=count), "D"),
            "variant": rng.integers(2, size=count),
            "country": rng.integers(10 * scale, size=count),
            "past_orders": rng.poisson(1, count),
        }
    )
    buyers = rng.choice(count, count // 7)
    spent, refunded = rng.lognormal(3, 0.5, len(buyers)).round(2), rng.integers(2, size=len(buyers))
    orders = pd.DataFrame({"user_id": buyers, "spent": spent, "refunded": refunded})
    paths = f"{folder}/orders-{scale}.csv", f"{folder}/assigned-{scale}.csv"
    for table, path in zip((orders, assigned), paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def jobs(folder, scale):
    """Each feature's label, its Python call and its command."""
    tables = {
        "arms": totals(arms=5 * scale),
        "days": totals(days=30 * scale),
        "users": users(10**6 * scale),
        "archive": experiments(500 * scale),
        "quarter": experiments(40 * scale).assign(shipped=lambda rows: rows.index % 4 == 0),
    }
    arms, days, people, archive, quarter = (f"{folder}/{name}-{scale}.csv" for name in tables)
    for table, path in zip(tables.values(), (arms, days, people, archive, quarter), strict=True):
        table.to_csv(path, index=False)
    size, traffic, report = 100_000 * scale, 5_000 * scale, Path(folder) / "report.html"
    two = {0: (size // 50, size // 2), 1: (size // 48, size // 2)}
    typed = " ".join(f"{x}/{n}" for x, n in two.values())

    orders, assigned = checkout(folder, scale)
    joined, page = f"analyze {orders} --assignments {assigned}", Path(folder) / "elicit.html"
    protocol = Path(shutil.copy(EXAMPLES / "checkout.toml", f"{folder}/protocol-{scale}.toml"))
    policy = {"baseline": 0.13, "per_day": 4000 * scale, "days": 28, "sequential": True}
    bt.plan(**policy).save(protocol)

    def analyze(path, **options):
        return bt.analyze(bt.read_experiment(path, **options))

    return {
        "elicit": (
            lambda: bt.elicit(control_rate=(0.01, 0.04), lift=(-0.1, 0.1)),
            "elicit --control-rate 1% 4% --lift -10% 10%",
        ),
        "elicitation page": (lambda: bt.write_elicitation_page(page), f"elicit --page {page}"),
        "check, 100,000 visitors": (
            lambda: bt.check(visitors=size).to_dict(),
            f"check --visitors {size}",
        ),
        "plan, 5,000 a day": (
            lambda: bt.plan(baseline=0.04, per_day=traffic),
            f"plan --baseline 4% --per-day {traffic}",
        ),
        "plan, population of a million": (
            lambda: bt.plan(baseline=0.04, population=10 * size),
            f"plan --baseline 4% --population {10 * size}",
        ),
        "sequential plan, 28 days": (
            lambda: bt.plan(baseline=0.04, per_day=5000, days=28 * scale, sequential=True),
            f"plan --baseline 4% --per-day 5000 --days {28 * scale} --sequential",
        ),
        "power, 3 arms": (
            lambda: bt.power(baseline=0.04, arms=3 * scale, visitors=size),
            f"power --baseline 4% --arms {3 * scale} --visitors {size}",
        ),
        "power, 14 daily looks": (
            lambda: bt.power(baseline=0.04, per_day=5000, days=14 * scale, daily_looks=True),
            f"power --baseline 4% --per-day 5000 --days {14 * scale} --daily-looks",
        ),
        "analyze, 5 arms": (lambda: analyze(arms).to_dict(), f"analyze {arms}"),
        "analyze, a million users": (lambda: analyze(people).to_dict(), f"analyze {people}"),
        "sensitivity and keep running, 100,000 visitors": (
            lambda: bt.analyze(two, sensitivity=True, per_day=traffic),
            f"analyze {typed} --sensitivity --per-day {traffic}",
        ),
        "scorecard under a policy, 100,000 users": (
            lambda: bt.scorecard(orders, protocol, assignments=assigned).to_dict(),
            f"{joined} --protocol {protocol}",
        ),
        "10 segments, 100,000 users": (
            lambda: analyze(
                orders, assignments=assigned, metric="spent", segments="country"
            ).to_dict(),
            f"{joined} --metric spent --segment country",
        ),
        "total impact, 40 experiments": (
            lambda: bt.total_impact(quarter, shipped="shipped"),
            f"impact {quarter} --shipped shipped",
        ),
        "report, 30 days": (
            lambda: bt.write_report(analyze(days, cumulative=False), report),
            f"analyze {days} --daily --report {report}",
        ),
        "report, 5 arms": (
            lambda: bt.write_report(analyze(arms), report),
            f"analyze {arms} --report {report}",
        ),
        "learn, 500 experiments": (lambda: bt.learn_prior(archive), f"learn {archive}"),
        "backtest, 500 experiments": (lambda: bt.backtest(archive), f"learn {archive} --backtest"),
    }


def run():
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for scale in (1, 10):
            for label, (call, command) in jobs(folder, scale).items():
                found = seconds(call, process(BETTEST, *command.split()), rounds=2)
                times.setdefault(label, []).extend(found)
    print(f"{'':<48}{'Python':>10}{'10 times':>10}{'command':>10}{'10 times':>10}")
    for label, found in times.items():
        print(f"{label:<48}" + "".join(f"{duration(found[index]):>10}" for index in (0, 2, 1, 3)))
