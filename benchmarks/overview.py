"""Thirty experiments of 100,000 users over four million events, against one DuckDB query."""

import tempfile
from pathlib import Path

import duckdb
import windows
from timing import duration, report, seconds

import bettest as bt

EXPERIMENTS, USERS = 30, 1_000_000
# Each experiment has a tenth of the users.
_EXPOSURES = """
SELECT 'exp-' || tests.range AS experiment, user_id, assigned_at,
    ['control', 'new'][1 + (hash(user_id, tests.range) % 2)::INTEGER] AS variant
FROM '{users}', range({count}) AS tests WHERE hash(user_id, tests.range, 7) % 10 = 0
ORDER BY experiment
"""


def write_protocols(folder):
    metrics = (
        f'[[metric]]\ncolumn = "{one.column}"\nwindow = "{one.window}"\n' for one in windows.METRICS
    )
    (folder / "common.toml").write_text("\n".join(metrics))
    for number in range(EXPERIMENTS):
        text = f'extends = "common.toml"\nexperiment = "exp-{number}"\n'
        (folder / f"exp-{number}.toml").write_text(text)


def run():
    duckdb.sql("SET enable_progress_bar = false")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        users, events = windows.write_tables(folder, USERS)
        exposures = folder / "exposures.parquet"
        duckdb.sql(_EXPOSURES.format(users=users, count=EXPERIMENTS)).write_parquet(str(exposures))
        write_protocols(folder)
        compare(folder, exposures, events)


def compare(folder, exposures, events):
    by_hand = windows._BY_HAND.replace("variant", "experiment, variant")

    def overview():
        return bt.overview(folder, events, assignments=exposures)

    ours, theirs = seconds(
        overview,
        lambda: duckdb.sql(by_hand.format(users=exposures, events=events)).fetchall(),
        rounds=3,
    )
    report(f"an overview of {EXPERIMENTS} experiments", ours, theirs, "one DuckDB query", 0.5)
    result = overview()
    (loop,) = seconds(
        lambda: [
            bt.scorecard(events, folder / f"{name}.toml", assignments=exposures).verdict
            for name in result
        ],
        rounds=1,
    )
    report("the same", ours, loop, "a loop of scorecards")
    (pages,) = seconds(lambda: bt.write_report(result, folder / "index.html"), rounds=1)
    print(f"their pages: {duration(pages / EXPERIMENTS)} each (target 1 s)")
