import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bettest as bt
from bettest.decision.archives import FIGURES

COLUMNS = ["control_conversions", "control_visitors", "treatment_conversions", "treatment_visitors"]
AWKWARD = [
    (200, 10_000, 350, 10_000),
    (0, 100, 0, 100),
    (0, 50, 5, 50),
    (5, 50, 0, 50),
    (98, 100, 100, 100),
    (1, 1, 0, 1),
    (100, 1000, 100, 1000),
    (100, 1000, 1000, 9000),
    (10**9, 10**10, 10**9 + 10**5, 10**10),
    (1000, 50_000, 1200, 50_000),
]
PRIORS = [
    None,
    bt.FlatPrior(),
    bt.IndependentPrior(bt.Beta(15, 600)),
    bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1)),
    bt.CorrelatedPrior(lift=bt.StudentT(1.2, 0, 0.001)),
]


def wide(rows):
    return pd.DataFrame(rows, columns=COLUMNS)


def assert_same(row, result):
    whole = result.to_dict()
    arm = whole["arms"][1]
    width = arm["lift_upper"] - arm["lift_lower"]
    for name in FIGURES:
        allowed = 1e-6 if name == "prob_beats_control" else 1e-5 * width
        assert row[name] == pytest.approx(np.inf if arm[name] is None else arm[name], abs=allowed)
    assert row["verdict"] == whole["verdict"]
    assert row["findings"] == ", ".join(finding["code"] for finding in whole["findings"])


def assert_matches_analyze(rows, **arguments):
    table = bt.analyze_many(wide(rows), **arguments)
    for (x0, n0, x1, n1), row in zip(rows, table.to_dict("records"), strict=True):
        assert_same(row, bt.analyze({"control": (x0, n0), "treatment": (x1, n1)}, **arguments))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "arguments", [{}, {"rule": "loss:0.001", "lower_is_better": True, "split": "10/90"}]
)
def test_awkward_rows_match_analyze(prior, arguments):
    assert_matches_analyze(AWKWARD, prior=prior, **arguments)


arms = st.integers(1, 10**7).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@settings(max_examples=20)
@given(st.lists(st.tuples(arms, arms), min_size=1, max_size=5), st.sampled_from(PRIORS))
def test_any_rows_match_analyze(pairs, prior):
    assert_matches_analyze([(*a, *b) for a, b in pairs], prior=prior, split="any")


def test_lift_estimates_match_analyze_and_need_a_lift_prior():
    frame = pd.DataFrame({"lift": [0.04], "standard_error": [0.015]})
    assert_same(bt.analyze_many(frame).iloc[0], bt.analyze(bt.LiftEstimate(0.04, 0.015)))
    with pytest.raises(bt.BettestError, match="needs a prior on the lift"):
        bt.analyze_many(frame, "flat")


def test_bad_rows_keep_their_place_and_get_a_reason():
    good = AWKWARD[0]
    rows = [good, (20, 10, 1, 10), (None, 10, 1, 10), (-1, 10, 1, 10), (0, 0, 0, 0), good] * 400
    table = bt.analyze_many(wide(rows))
    bad = np.array([row != good for row in rows])
    assert (table["problem"].notna() == bad).all()
    assert table.loc[bad, [*FIGURES, "verdict"]].isna().all(axis=None)
    assert table.loc[~bad, "lift_mean"].to_numpy() == pytest.approx(table["lift_mean"][0])
    assert "more conversions" in table["problem"][1]
    assert bt.analyze_many(wide(rows[1:3]))["problem"].notna().all()


def test_a_row_that_the_prior_cannot_answer_stops_no_other():
    prior = bt.CorrelatedPrior(bt.Beta(0.001, 0.001))
    table = bt.analyze_many(wide([AWKWARD[0], AWKWARD[1], AWKWARD[6]]), prior)
    assert table["problem"].notna().tolist() == [False, True, False]
    assert table["verdict"][0] == "ship"


def test_a_faulty_rule_is_not_blamed_on_the_rows():
    with pytest.raises(bt.BettestError, match="True or False"):
        bt.analyze_many(wide(AWKWARD), rule=lambda gain: gain.mean())


def test_the_users_index_and_columns_are_kept():
    frame = wide(AWKWARD[:3]).assign(id=["058875", "=1+1", "x"], verdict="mine", verdict_input=1)
    frame.index = pd.Index([9, 4, 4], name="ticket")
    before = frame.copy()
    table = bt.analyze_many(frame)
    pd.testing.assert_frame_equal(frame, before)
    kept = table.iloc[:, : frame.shape[1]].set_axis(frame.columns, axis=1)
    pd.testing.assert_frame_equal(kept, frame)
    assert table["verdict_input_input"].tolist() == ["mine"] * 3
    assert table["verdict"].tolist() == ["ship", "undecided", "undecided"]


@pytest.mark.parametrize(
    ("convert", "column"),
    [
        (pl.from_arrow, lambda table: table["lift_mean"].to_list()),
        (lambda t: pl.from_arrow(t).lazy(), lambda table: table.collect()["lift_mean"].to_list()),
        (lambda t: t, lambda table: table["lift_mean"].to_pylist()),
        (duckdb.from_arrow, lambda table: [x for (x,) in table.select("lift_mean").fetchall()]),
    ],
)
def test_the_same_kind_of_table_comes_back(convert, column):
    frame = wide([AWKWARD[0], (20, 10, 1, 10)])
    source = convert(pa.Table.from_pandas(frame))
    table = bt.analyze_many(source)
    assert type(table) is type(source)
    assert column(table) == [pytest.approx(bt.analyze_many(frame)["lift_mean"][0]), None]


def test_a_long_file_gives_each_treatment_against_its_control(tmp_path):
    path = tmp_path / "archive.csv"
    path.write_text(
        "test,variant,visitors,conversions\n007,b,1000,130\n007,control,1000,100\n"
        "007,c,1000,90\n008,control,50,3\n"
    )
    table = bt.analyze_many(path, by="test")
    assert table["test"].tolist() == ["007", "007", "008"]
    jointly = bt.analyze({"control": (100, 1000), "b": (130, 1000), "c": (90, 1000)})
    assert_same(table.iloc[0], jointly)
    assert table["lift_mean"][1] == pytest.approx(jointly.lifts["c"].mean())
    assert "only one" in table["problem"][2]


def test_a_duckdb_result_is_on_the_callers_connection():
    connection = duckdb.connect()
    archive = connection.sql("SELECT * FROM (VALUES (0.1, 0.01)) AS t(lift, standard_error)")
    bt.analyze_many(archive).create("decided")
    assert connection.sql("SELECT verdict FROM decided").fetchall() == [("ship",)]
