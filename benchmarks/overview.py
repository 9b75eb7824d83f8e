"""Thirty experiments of 100,000 users over four million events, against one DuckDB query."""

import tempfile
from pathlib import Path

import duckdb
import windows
from timing import compare, duration, report, seconds

import bettest as bt

EXPERIMENTS, USERS = 30, 1_000_000
# Each experiment has a tenth of the users.
_EXPOSURES = """
SELECT 'exp-' || tests.range AS experiment, user_id, assigned_at,
    ['control', 'new'][1 + (hash(user_id, tests.range) % 2)::INTEGER] AS variant
FROM '{users}', range({count}) AS tests WHERE hash(user_id, tests.range, 7) % 10 = 0
ORDER BY experiment
"""


def write_experiments(folder, users):
    """Their protocols, and the table of their assignments, whose path is given back."""
    metrics = (
        f'[[metric]]\ncolumn = "{one.column}"\nwindow = "{one.window}"\n' for one in windows.METRICS
    )
    (folder / "common.toml").write_text("\n".join(metrics))
    for number in range(EXPERIMENTS):
        text = f'extends = "common.toml"\nexperiment = "exp-{number}"\n'
        (folder / f"exp-{number}.toml").write_text(text)
    exposures = folder / "exposures.parquet"
    duckdb.sql(_EXPOSURES.format(users=users, count=EXPERIMENTS)).write_parquet(str(exposures))
    return exposures


def run():
    duckdb.sql("SET enable_progress_bar = false")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        users, events = windows.write_tables(folder, USERS)
        measure(folder, write_experiments(folder, users), events)


def measure(folder, exposures, events):
    by_hand = windows.BY_HAND.replace("variant", "experiment, variant")

    def overview():
        return bt.overview(folder, events, assignments=exposures)

    def loop():
        for name in result:
            _ = bt.scorecard(events, folder / f"{name}.toml", assignments=exposures).verdict

    compare(
        f"an overview of {EXPERIMENTS} experiments",
        overview,
        lambda: duckdb.sql(by_hand.format(users=exposures, events=events)).fetchall(),
        "one DuckDB query",
        target=0.5,
        rounds=3,
    )
    result = overview()
    report("the same", *seconds(overview, loop, rounds=1), "a loop of scorecards")
    (pages,) = seconds(lambda: bt.write_report(result, folder / "index.html"), rounds=1)
    print(f"their pages: {duration(pages / EXPERIMENTS)} each (target 1 s)")
