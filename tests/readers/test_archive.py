from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bettest import BettestError, LiftEstimate, Measurements, read_experiment
from bettest.evidence.experiment import as_data, pairs_of
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import CountPairs
from bettest.readers.archive import read_archive

EXAMPLE = Path(__file__).parents[2] / "examples" / "archive.csv"
FIGURES = st.sampled_from([np.nan, np.inf, -1, 0, 1, 2, 2.5, 50, 1000, 1000, 1e11])
FORMS = {
    CountPairs._fields: lambda row: {"control": counts(*row[:2]), "treatment": counts(*row[2:])},
    ("n_c", "mean_c", "sd_c", "n_t", "mean_t", "sd_t"): lambda row: {
        "control": Measurements(*row[:3]),
        "treatment": Measurements(*row[3:]),
    },
    ("lift", "standard_error"): lambda row: LiftEstimate(*row),
}


def counts(conversions, visitors):
    """In a table, a blank beside no visitors is zero."""
    return (0, 0) if visitors == 0 and np.isnan(conversions) else (conversions, visitors)


def pairs(table):
    """The figures of each row that has a comparison."""
    found = np.transpose(likelihood_of(table.archive).pairs)
    return found[table.comparison[table.comparison >= 0]]


@pytest.mark.parametrize("columns", FORMS)
@given(rows=st.lists(st.tuples(*[FIGURES] * 6), max_size=30))
@settings(max_examples=20)
def test_a_row_is_bad_just_when_one_experiment_would_be(columns, rows):
    rows = [row[: len(columns)] for row in [*rows, (20, 50, 2, 50, 50, 2)]]
    archive = read_archive(pd.DataFrame(rows, columns=columns))
    faults = likelihood_of(archive.archive).faults if len(archive.archive) else {}
    found = iter(pairs(archive))
    for row, problem, place in zip(rows, archive.problems, archive.comparison, strict=True):
        figures = None if problem else next(found)
        try:
            (expected,) = pairs_of(as_data(FORMS[columns](row)))
        except BettestError:
            # The likelihood refuses what is possible but says nothing, such as no variance.
            assert problem or place in faults
        else:
            assert problem is None
            assert figures == pytest.approx(expected)


def test_each_comparison_is_that_of_its_experiment():
    archive = read_archive(EXAMPLE)
    assert len(archive.archive) == 200
    assert archive.problems == [None] * (len(pd.read_csv(EXAMPLE)) - 200)
    names = archive.table["experiment"].to_list()
    for name in sorted(set(names), key=names.count)[-2:]:
        expected = pairs_of(read_experiment(EXAMPLE, where={"experiment": name}))
        np.testing.assert_array_equal(pairs(archive)[np.array(names) == name], expected)
    again = read_archive(archive.table.to_native())
    np.testing.assert_array_equal(pairs(again), pairs(archive))
    np.testing.assert_array_equal(again.archive.experiment, archive.archive.experiment)


def test_a_bad_experiment_neither_stops_the_others_nor_vanishes(write):
    lines = ["007,B,100,12", "alone,A,9,1", "007,A,100,10", "007,C,100,101", "7,control,9,x"]
    lines += ["7,A,9,1", "lost,x,9,1", "lost,y,9,1", ",A,9,1", "twice,A,9,1", "twice,A,10,2"]
    lines += ["twice,B,9,1", "007,,9,1"]
    archive = read_archive(write("\n".join(["experiment,arm,n,clicks", *lines])))
    assert archive.table.row(0) == ("007", "A", "B", 10, 100, 12, 100)
    reasons = ["only one", "more conversions", "'x' in the column", "the control", "the control"]
    reasons += ["'experiment' is blank", "appears again", "'arm' is blank"]
    assert archive.problems[0] is None
    for reason, problem in zip(reasons, archive.problems[1:], strict=True):
        assert reason in problem
    assert archive.comparison.tolist() == [0] + [-1] * 8
    assert archive.names == ["A", "B"]


def test_a_wide_frame_comes_back_untouched():
    frame = pd.DataFrame([[1, 9, 2, 9], [None] * 4], index=[7, 3], columns=CountPairs._fields)
    frame["notes"] = [{"any": "thing"}, None]
    assert read_archive(frame).table.to_native() is frame
    assert read_archive(frame, where={"control_visitors": 9}).table.to_native().index.tolist() == [
        7
    ]
    lazy = pl.from_pandas(frame.head(1)).lazy()
    assert read_archive(lazy).table.to_native().equals(lazy.collect())


def test_a_wide_file_keeps_its_ids_as_text_and_its_figures_as_numbers(write):
    archive = read_archive(write("id;lift;se\n058875;5%;0,02\n;;\n1e5;-1%;0,03\n"))
    assert archive.table.rows() == [("058875", 0.05, 0.02), ("1e5", -0.01, 0.03)]
    assert (archive.archive.kind, archive.keys) == ("estimate", ("id",))


@pytest.mark.parametrize("by", [None, "experiment_id", ["experiment_id", "variant_id"]])
@pytest.mark.parametrize("cumulative", [False, True])
def test_wide_days_reduce_to_a_row_a_comparison(by, cumulative):
    keys = ["experiment_id", "variant_id", "metric_id"]
    index = pd.MultiIndex.from_product(
        [["x", "y"], [1, 2], [1, 2], range(10)], names=[*keys, "day"]
    )
    counts = np.random.default_rng(0).poisson([40, 1000, 44, 1000], (len(index), 4))
    daily = pd.DataFrame(counts, index, CountPairs._fields)
    frame = (daily.groupby(keys).cumsum() if cumulative else daily).reset_index()
    archive = read_archive(frame, by=by, metric="1", cumulative=cumulative)
    expected = daily.groupby(keys).sum().xs(1, level="metric_id")
    np.testing.assert_array_equal(archive.archive.arms.count, expected.iloc[:, 1::2].stack())
    np.testing.assert_array_equal(archive.table.to_pandas()[expected.columns], expected)
    assert ("cumulative" in " ".join(archive.notes)) == cumulative
    with pytest.raises(BettestError, match="'metric_id' holds several values"):
        read_archive(frame, by=by)


def test_experiments_may_each_have_their_own_name_and_metric(write):
    lines = ["1,x,p,a,9,1", "1,x,p,b,9,2", "2,y,q,a,9,3", "2,y,q,b,9,4"]
    path = write("\n".join(["test_id,test_name,metric,arm,n,clicks", *lines]))
    assert read_archive(path, by="test_id").table["treatment_conversions"].to_list() == [2, 4]
    with pytest.raises(BettestError, match="Did you mean 'variant'"):
        read_archive(path, varient="arm")


def test_the_first_arm_is_the_control_if_the_user_says_so(write):
    path = write("test,arm,n,clicks\n1,red,9,1\n2,blue,9,2\n1,blue,9,3\n2,red,9,4")
    with pytest.raises(BettestError, match="--first-is-control"):
        read_archive(path)
    assert read_archive(path, first_is_control=True).names == ["red", "blue", "blue", "red"]


def test_a_carried_column_plays_no_part(write):
    path = write("test,arm,n,clicks,won\n1,a,9,1,\n1,b,9,3,yes\n2,a,9,2,no\n2,b,9,4,no")
    assert read_archive(path, carry="won").carried == [((), ("yes",)), (("no",), ("no",))]


def test_each_experiment_has_its_control_found_among_its_own_arms(write):
    tests = [["B", "A"], ["A", "control"], ["A", "holdout"], ["x", "y (Control)"]]
    lines = [f"{test},{arm},9,1" for test, names in enumerate(tests) for arm in names]
    archive = read_archive(write("\n".join(["test,arm,n,clicks", *lines])))
    assert archive.table["control"].to_list() == ["A", "control", None, None, "y (Control)"]
