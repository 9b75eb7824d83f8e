"""How fast bettest reads large tables, against bare DuckDB queries, pandas and tea-tasting.

Each job runs in a process of its own, so that its peak memory is its own. Its time leaves out
the imports and the making of the data, and is the best of a few runs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import peers

_HARNESS = """
import json, resource, sys, time
path = sys.argv[1]
{setup}
times = []
for _ in range({runs}):
    wall, cpu = time.perf_counter(), time.process_time()
    {job}
    times.append((time.perf_counter() - wall, time.process_time() - cpu))
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
print(json.dumps([*map(min, zip(*times)), peak]))
"""
_ARM = "CASE WHEN hash({user}) % 2 = 0 THEN 'control' ELSE 'treatment' END AS variant"
_OUTCOMES = """
    (hash(range, 1) % 100 < 4)::INTEGER AS converted,
    converted * (hash(range, 2) % 20000) / 100 AS revenue
"""
_DATE = "DATE '2024-03-04' + (hash(range, 3) % 21)::INTEGER AS date"
_TIME = "TIMESTAMP '2024-03-04' + to_seconds((hash(range, 4) % ({days} * 86400))::BIGINT)"
_ARCHIVE = """
SELECT 'exp-' || range // 2 AS experiment, ['control', 'treatment'][range % 2 + 1] AS variant,
    10000 + hash(range) % 500 AS visitors, 300 + hash(range, 1) % 100 AS conversions
FROM range({rows})
"""
_BY_ID = """
SELECT variant, count(*), sum(x), sum(x * x)
FROM (SELECT any_value(variant) AS variant, sum(revenue) AS x FROM '{path}' GROUP BY user_id)
GROUP BY variant
"""
_JOINED = """
SELECT variant, count(*), sum(x), sum(x * x)
FROM (
    SELECT users.user_id, variant, coalesce(sum(revenue), 0) AS x
    FROM '{path}.users.parquet' AS users
    LEFT JOIN '{path}' AS events ON events.user_id = users.user_id AND timestamp >= assigned_at
    GROUP BY ALL
)
GROUP BY variant
"""
_DUCKDB = "import duckdb; duckdb.sql(\"SET enable_progress_bar = false; SET memory_limit = '{}'\")"
_USERS_IN_MEMORY = """
import numpy as np, {library}
random = np.random.default_rng(0)
sessions = 1 + random.poisson(1, {users})
orders = random.binomial(sessions, 0.25)
revenue = orders * random.lognormal(2, 0.5, {users})
arm = random.integers(0, 2, {users})
frame = {library}.DataFrame(dict(
    variant={variant}, sessions=sessions,
    orders=orders, converted=orders.clip(0, 1), revenue=revenue,
    before=revenue / 2 + random.gamma(2, 2, {users}), {ids}
))
"""
_OUR_METRICS = """
from bettest import Metric, scorecard
metrics = [
    Metric("converted"), Metric("sessions"), Metric("orders", per="sessions"),
    Metric("revenue", per="orders"), Metric("revenue", covariates=["before"]),
]
"""
_THEIR_METRICS = """
sys.path.append({folder!r})
import tea_tasting as tt
experiment = tt.Experiment(
    a=tt.Mean("converted"), b=tt.Mean("sessions"), c=tt.RatioOfMeans("orders", "sessions"),
    d=tt.RatioOfMeans("revenue", "orders"), e=tt.Mean("revenue", "before"),
)
"""


class Job(NamedTuple):
    """Code to time, after code that sets it up. Both may use `path`."""

    setup: str
    code: str


def _measure(job: Job, path: Path | str, runs: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak megabytes."""
    script = _HARNESS.format(setup=job.setup, job=job.code, runs=runs)
    done = subprocess.run([sys.executable, "-c", script, path], check=True, stdout=subprocess.PIPE)
    seconds, cpu, megabytes = json.loads(done.stdout.splitlines()[-1])
    return seconds, cpu, megabytes


def _write(query: str, path: Path) -> Path:
    # In a process of its own too, since a child's peak memory starts from its parent's.
    script = "import duckdb, sys; duckdb.sql('SET enable_progress_bar = false; ' + sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, f"COPY ({query}) TO '{path}'"], check=True)
    return path


def _compare(
    label: str, ours: Job, peer: str, theirs: Job, path: Path | str, runs: int = 2
) -> None:
    seconds, cpu, memory = _measure(ours, path, runs)
    their_seconds, their_cpu, their_memory = _measure(theirs, path, runs)
    print(
        f"{label}: {seconds:.2f} s and {memory:.0f} MB; {peer} {their_seconds:.2f} s and "
        f"{their_memory:.0f} MB; {seconds / their_seconds:.2f} times its time, "
        f"{cpu / their_cpu:.2f} times its CPU time",
        flush=True,
    )


def _read(options: str = "") -> Job:
    return Job(
        "import bettest",
        f"bettest.read_experiment(path, metric='revenue', aggregate='sum', {options})",
    )


def _query(text: str, memory: str = "8GB") -> Job:
    return Job(_DUCKDB.format(memory), f"duckdb.sql({text!r}.format(path=path)).fetchall()")


def scorecard(users: int = 5_000_000) -> None:
    """Five metrics, two of them ratios and one with a covariate, from a frame in memory."""
    named = "np.array(['control', 'treatment'])[arm]"
    for library, kind, variant, ids in (
        ("pandas", "with ids", "arm", "user=np.arange(len(arm))"),
        ("polars", "with ids", "arm", "user=np.arange(len(arm))"),
        ("polars", "no ids", "arm", ""),
        ("polars", "no ids, named arms", named, ""),
    ):
        data = _USERS_IN_MEMORY.format(library=library, users=users, variant=variant, ids=ids)
        ours = Job(data + _OUR_METRICS, "scorecard(frame, metrics).to_dict()")
        setup = data + _THEIR_METRICS.format(folder=str(peers.FOLDER))
        theirs = Job(setup, "experiment.analyze(frame)")
        label = f"5 metrics, {users:,} users in {library}, {kind}"
        _compare(label, ours, "tea-tasting", theirs, "", 7)


def events(folder: Path, rows: int = 100_000_000) -> None:
    """Events joined to a tenth as many users, without those from before the assignment."""
    users, path = rows // 10, folder / "events.parquet"
    times = f"{_TIME.format(days=7)} AS assigned_at"
    query = f"SELECT range AS user_id, {_ARM.format(user='range')}, {times} FROM range({users})"
    _write(query, folder / "events.parquet.users.parquet")
    user, times = f"(hash(range) % {users})::BIGINT", f"{_TIME.format(days=21)} AS timestamp"
    _write(f"SELECT {user} AS user_id, {times}, {_OUTCOMES} FROM range({rows})", path)
    ours = _read("assignments=path + '.users.parquet', window='open'")
    label = f"Parquet, {rows:,} events of {users:,} users"
    _compare(label, ours, "DuckDB", _query(_JOINED, "2GB"), path, 1)
    tables = "duckdb.read_parquet(path), assignments=duckdb.read_parquet(path + '.users.parquet')"
    limited = Job(
        f"import bettest; {_DUCKDB.format('2GB')}",
        f"bettest.read_experiment({tables}, metric='revenue', window='open')",
    )
    _compare("  the same in DuckDB under 2 GB", limited, "DuckDB", _query(_JOINED, "2GB"), path, 1)


def with_ids(folder: Path, rows: int = 10_000_000) -> None:
    """Tables with a column of ids, against a bare group-by of the id."""
    for suffix, user, kind in (
        ("parquet", "range", "a row a user"),
        ("parquet", f"(hash(range, 5) % {rows // 5})::BIGINT", "5 rows a user"),
        ("csv", "md5(range::TEXT)", "text ids"),
    ):
        columns = f"{user} AS user_id, {_ARM.format(user=user)}, {_OUTCOMES}, {_DATE}"
        path = _write(f"SELECT {columns} FROM range({rows})", folder / f"users.{suffix}")
        _compare(f"{suffix}, {rows:,} dated rows, {kind}", _read(), "DuckDB", _query(_BY_ID), path)


def without_ids(folder: Path, parquet_rows: int = 100_000_000, csv_rows: int = 10_000_000) -> None:
    """A row a user and no ids, against a group-by of the variant."""
    query = f"SELECT {_ARM.format(user='range')}, {_OUTCOMES} FROM range({{}})"
    path = _write(query.format(parquet_rows), folder / "rows.parquet")
    bare = _query(
        "SELECT variant, count(*), avg(revenue), stddev(revenue) FROM '{path}' GROUP BY 1"
    )
    _compare(f"Parquet, {parquet_rows:,} rows, no ids", _read(), "DuckDB", bare, path)
    path = _write(query.format(csv_rows), folder / "rows.csv")
    code = "pandas.read_csv(path).groupby('variant').revenue.agg(['count', 'mean', 'std'])"
    _compare(f"CSV, {csv_rows:,} rows, no ids", _read(), "pandas", Job("import pandas", code), path)


def archive(folder: Path, experiments: int = 1_000_000) -> None:
    """A long table of totals."""
    path = _write(_ARCHIVE.format(rows=2 * experiments), folder / "archive.csv")
    job = Job("from bettest.readers.archive import read_archive", "read_archive(path)")
    seconds, _, memory = _measure(job, path, 2)
    print(f"CSV archive, {experiments:,} experiments: {seconds:.2f} s and {memory:.0f} MB")


def run(scale: float = 0.1) -> None:
    """Run them all, with the files at a share `scale` of their full size."""
    large, usual = round(100_000_000 * scale), round(10_000_000 * scale)
    scorecard()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events(folder, large)
        with_ids(folder, usual)
        without_ids(folder, large, usual)
        archive(folder, usual // 10)
