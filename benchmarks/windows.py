"""Three windowed metrics over a million users and four million events, against one DuckDB query."""

import tempfile
from pathlib import Path

import duckdb
from timing import compare

import bettest as bt

_USERS = """
SELECT range AS user_id, ['control', 'new'][1 + (hash(range) % 2)::INTEGER] AS variant,
    TIMESTAMP '2026-03-02' + to_seconds((hash(range, 1) % (28 * 86400))::BIGINT) AS assigned_at
FROM range({users})
"""
_EVENTS = """
SELECT user_id, assigned_at + to_seconds((hash(range, 2) % (16 * 86400))::BIGINT) AS timestamp,
    CASE hash(range, 3) % 20 WHEN 0 THEN 'purchase' WHEN 1 THEN 'cart' ELSE 'open' END AS event,
    (event = 'purchase')::INTEGER * (hash(range, 4) % 20000) / 100 AS revenue,
    exp(4 + (hash(range, 6) % 100000 + hash(user_id, 6) % 100000) / 1e5) AS latency
FROM range({events}) JOIN '{users}' ON user_id = hash(range, 5) % {count}
WHERE timestamp < '2026-03-30' ORDER BY timestamp
"""
# It takes every window as closed, and checks nothing.
BY_HAND = """
SELECT variant, day, count(*), sum(bought), sum(revenue), sum(revenue * revenue), sum(retained)
FROM (
    SELECT users.user_id, variant, assigned_at::DATE AS day,
        coalesce(max((event = 'purchase')::INTEGER), 0) AS bought,
        coalesce(sum(revenue), 0) AS revenue,
        coalesce(max((event = 'open' AND timestamp >= assigned_at + INTERVAL 7 DAY
            AND timestamp < assigned_at + INTERVAL 8 DAY)::INTEGER), 0) AS retained
    FROM '{users}' AS users LEFT JOIN '{events}' AS events ON events.user_id = users.user_id
        AND timestamp >= assigned_at AND timestamp < assigned_at + INTERVAL 14 DAY
    GROUP BY ALL
)
GROUP BY ALL
"""
METRICS = [
    bt.Metric("event=purchase", window="14d"),
    bt.Metric("revenue", window="14d"),
    bt.Metric("event=open", window="7d..8d"),
]


def write_tables(folder, count):
    """About four events a user."""
    users, events = (Path(folder) / f"{name}.parquet" for name in ("users", "events"))
    duckdb.sql(_USERS.format(users=count)).write_parquet(str(users))
    query = _EVENTS.format(users=users, count=count, events=int(5.6 * count))
    duckdb.sql(query).write_parquet(str(events))
    return users, events


def run():
    duckdb.sql("SET enable_progress_bar = false")
    with tempfile.TemporaryDirectory() as folder:
        users, events = write_tables(folder, 1_000_000)
        compare(
            "three windowed metrics, a million users",
            lambda: bt.scorecard(events, METRICS, assignments=users).verdict,
            lambda: duckdb.sql(BY_HAND.format(users=users, events=events)).fetchall(),
            "one DuckDB query",
            target=0.5,
            rounds=4,
        )
