"""The same rows give the same totals through every engine and format."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bettest import BettestError, read_experiment
from bettest.readers.archive import read_archive

ODD = ['the "arm".x', "^re[v].*$", "it's `ok`", "*"]
ARMS = ["control", "o'b [*]"]


def make_users(size=600):
    random = np.random.default_rng(1)

    def holed(values):
        return [None if random.random() < 0.05 else value for value in values.tolist()]

    start = datetime.datetime(2024, 1, 30)
    converted = holed(random.random(size) < 0.3)
    return pa.table(
        {
            "user_id": np.arange(size) % (size - 10),
            "site": random.choice(["007", "7"], size),
            "variant": holed(random.choice(ARMS, size)),
            "timestamp": [start + datetime.timedelta(d) for d in random.uniform(0, 4, size)],
            "flag": converted,
            "number": [None if flag is None else int(flag) for flag in converted],
            "word": [None if flag is None else "Yes" if flag else "no" for flag in converted],
            "revenue": [np.nan, *holed(random.lognormal(3, 1, size - 1))],
        }
    )


USERS = make_users()


def expected(metric, frame):
    groups = frame.astype({metric: float}).groupby("variant")[metric]
    figures = ["count", "mean", "std"] if metric == "revenue" else ["sum", "count"]
    return groups.agg(figures).loc[ARMS].to_numpy(float)


def test_every_engine_gives_the_same_totals(engine):
    source, frame = engine(USERS), USERS.to_pandas()
    for metric in ["flag", "number", "word", "revenue"]:
        same = "number" if metric == "word" else metric
        experiment = read_experiment(source, metric=metric)
        assert list(experiment) == ARMS
        np.testing.assert_allclose(list(experiment.values()), expected(same, frame), rtol=1e-12)
        findings = dict(experiment.findings)
        assert list(findings) == ["missing_variants", "missing_outcomes"]
        missing = (frame[same].isna() & frame.variant.notna()).sum()
        assert f"Left out {missing} of {frame.variant.count()} rows" in findings["missing_outcomes"]
        assert len(experiment.history) == 4
        day, arms = experiment.history[1]
        assert day == datetime.date(2024, 1, 31)
        early = expected(same, frame[frame.timestamp < "2024-02-01"])
        np.testing.assert_allclose(list(arms.values()), early, rtol=1e-12)


def test_every_engine_filters_counts_units_and_reads_archives(engine):
    source, frame = engine(USERS), USERS.to_pandas()
    chosen = expected("flag", frame[frame.site == "007"])
    experiment = read_experiment(source, metric="flag", where={"site": "007"})
    assert np.array_equal(list(experiment.values()), chosen)
    archive = read_archive(source, metric="flag", by="site")
    assert archive.table["site"].to_list() == ["007", "7"]
    assert [figures[0] for figures in archive.pairs] == chosen.ravel().tolist()

    findings = dict(read_experiment(source, metric="flag", unit="user_id").findings)
    users = frame.groupby("user_id").variant
    assert f": {(users.count() > 1).sum()}." in findings["repeated_units"]
    assert f": {(users.nunique() > 1).sum()}." in findings["units_in_two_arms"]


def test_integers_that_start_as_flags_may_go_on_as_counts(engine):
    counts = np.array([0, 0, 1, 1] * 501 + [-1, 100], dtype="int8")
    table = pa.table({"user_id": range(2006), "x": counts, "arm": ["a", "b"] * 1003})
    expected = [(1003, part.mean(), part.std(ddof=1)) for part in (counts[::2], counts[1::2])]
    np.testing.assert_allclose(list(read_experiment(engine(table)).values()), expected)


def test_odd_column_names_stay_text(engine):
    columns = [["a", "b", "b"], [100, 90, 5], ["x", "x", "y"], [10, 12, 1]]
    source = engine(pa.table(dict(zip(ODD, columns, strict=True))))
    names = {"variant": ODD[0], "visitors": ODD[1], "conversions": ODD[3]}
    experiment = read_experiment(source, where={ODD[2]: "x"}, **names)
    assert dict(experiment) == {"a": (10, 100), "b": (12, 90)}


def test_a_constant_arm_has_no_variance():
    frame = pd.DataFrame({"arm": ["a", "b"] * 3000, "revenue": [0, 9.99, 20, 9.99] * 1500})
    with pytest.raises(BettestError, match="'b' has no variance"):
        read_experiment(frame)


def test_a_grouped_pandas_frame_has_its_variant_in_the_index():
    totals = USERS.to_pandas().groupby("variant").revenue.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(read_experiment(totals).values()), totals.to_numpy())


def test_a_pandas_column_may_change_type_far_down():
    frame = pd.DataFrame({"arm": ["a", "b"] * 200, "converted": ["no"] * 398 + [1, True]})
    assert dict(read_experiment(frame)) == {"a": (1, 200), "b": (1, 200)}


@pytest.mark.parametrize("source", [None, 3, {"a": (1, 2)}, [(1, 2)], pd.Series([1])])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(BettestError, match="give a path"):
        read_experiment(source)


def test_a_nested_column_is_refused():
    with pytest.raises(BettestError, match="'converted' is of the type List"):
        read_experiment(pl.DataFrame({"arm": ["a", "b"], "converted": [[1], [0]]}))


def test_a_filter_that_leaves_nothing_lists_the_values():
    with pytest.raises(BettestError, match=r"No row has '07' .* one of '007', '7'"):
        read_experiment(USERS, metric="flag", where={"site": "07"})
