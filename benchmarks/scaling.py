"""Each feature at its usual size and ten times that: CPU time in Python and as a command."""

import itertools
import shutil
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import overview
import pandas as pd
import windows
from analysis import BETTEST, experiments
from timing import cpu, duration, process, seconds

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
    orders["ordered_at"] = assigned["assigned_at"].to_numpy()[buyers] + pd.Timedelta(hours=1)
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
    bt.plan(**policy, window="24h").save(protocol)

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


_PROTOCOL = """
[[metric]]
column = "event=purchase"
window = "14d"

[[metric]]
column = "revenue"
window = "14d"
role = "guardrail"
margin = 0.05

[[metric]]
column = "event=open"
window = "7d..8d"
role = "guardrail"
margin = 0.05
"""
_FUNNEL = """
window = "7d"
metric = [
    {column = "event=open"},
    {column = "event=cart", after = "event=open"},
    {column = "event=purchase", after = "event=cart"},
]
"""


def jobs_on_events(folder, scale):
    """The same for 100,000 users with four events each, times `scale`."""
    folder = Path(folder) / f"events-{scale}"
    (live := folder / "live").mkdir(parents=True)
    assigned, events = windows.write_tables(folder, 100_000 * scale)
    exposures = overview.write_experiments(live, assigned)
    (protocol := folder / "protocol.toml").write_text(_PROTOCOL)
    (funnel := folder / "funnel.toml").write_text(_FUNNEL)
    tables, report = f"{events} --assignments {assigned}", folder / "report.html"

    def analyze(metric, **options):
        data = bt.read_experiment(events, assignments=assigned, metric=metric, **options)
        return bt.analyze(data)

    def card(protocol):
        return bt.scorecard(events, protocol, assignments=assigned)

    bought = bt.Metric("event=purchase", window="14d")
    buying = f"analyze {tables} --metric event=purchase --window 14d"
    return {
        "a window": (lambda: analyze(bought).to_dict(), buying),
        "a window, as of an earlier day": (
            lambda: analyze(bought, as_of="2026-03-22").to_dict(),
            f"{buying} --as-of 2026-03-22",
        ),
        "a window and a trigger": (
            lambda: analyze(bought, trigger="event=open").to_dict(),
            f"{buying} --trigger event=open",
        ),
        "a window and a lookback": (
            lambda: analyze(bt.Metric("revenue", window="14d", lookback="28d")).to_dict(),
            f"analyze {tables} --metric revenue --window 14d --lookback 28d",
        ),
        "a funnel of 3 steps": (
            lambda: card(funnel).to_dict(),
            f"analyze {tables} --protocol {funnel}",
        ),
        "a quantile over rows": (
            lambda: analyze(bt.Metric("latency", per="row", quantile=0.95, window="7d")).to_dict(),
            f"analyze {tables} --metric latency --per row --quantile 95% --window 7d",
        ),
        "a quantile over users": (
            lambda: analyze(bt.Metric("revenue", quantile=0.95, window="7d")).to_dict(),
            f"analyze {tables} --metric revenue --quantile 95% --window 7d",
        ),
        "report of 3 windowed metrics": (
            lambda: bt.write_report(card(protocol), report),
            f"analyze {tables} --protocol {protocol} --report {report}",
        ),
        "plan of them from the past": (
            lambda: bt.plan(protocol=protocol, past=events, assignments=assigned).to_dict(),
            f"plan --protocol {protocol} --past {tables}",
        ),
        "sequential plan of them from the past": (
            lambda: bt.plan(
                protocol=protocol, past=events, assignments=assigned, days=28, sequential=True
            ).to_dict(),
            f"plan --protocol {protocol} --past {tables} --days 28 --sequential",
        ),
        "overview of 30 experiments": (
            lambda: bt.overview(live, events, assignments=exposures).to_dict(),
            f"overview {live} {events} --assignments {exposures}",
        ),
    }


def policies(_, scale):
    """The same for plans of 28 days, times `scale`, or of four arms, times it."""

    def job(**options):
        options = {"baseline": 0.1, "per_day": 2000, "days": 28} | options
        flags = (
            f"--{name.replace('_', '-')}" + f" {value}" * (value is not True)
            for name, value in options.items()
        )
        return lambda: bt.plan(**options).to_dict(), f"plan {' '.join(flags)}"

    longer = {"days": 28 * scale, "sequential": True}
    return {
        "plan, 4 arms": job(arms=4 * scale),
        "plan with a margin, 28 days": job(margin=0.03, days=28 * scale),
        "sequential plan, 4 arms": job(arms=4 * scale, sequential=True),
        "sequential plan of 4 arms, 28 days": job(arms=4, **longer),
        "sequential plan with a margin, 28 days": job(margin=0.03, **longer),
        "sequential plan with a window, 28 days": job(window="14d", **longer),
    }


def table(*kinds):
    duckdb.sql("SET enable_progress_bar = false")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for scale, kind in itertools.product((1, 10), kinds):
            for label, (call, command) in kind(folder, scale).items():
                # Only the first call of each kind has anything to import.
                works, rounds = (call, process(BETTEST, *command.split())), 2 if scale == 1 else 1
                found = seconds(*works, rounds=rounds, clock=cpu)
                times.setdefault(label, []).extend(found)
    print(f"{'':<48}{'Python':>10}{'10 times':>10}{'command':>10}{'10 times':>10}")
    for label, found in times.items():
        print(f"{label:<48}" + "".join(f"{duration(found[index]):>10}" for index in (0, 2, 1, 3)))


def run():
    table(jobs, policies, jobs_on_events)
