from pathlib import Path

import click
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bettest import BettestError, LiftEstimate, Measurements, read_experiment
from bettest.cli.reading import with_columns
from bettest.evidence.experiment import as_data, pairs_of
from bettest.evidence.pairs import CountPairs
from bettest.readers.archive import read_archive

EXAMPLE = Path(__file__).parents[2] / "examples" / "archive.csv"
FIGURES = st.sampled_from([np.nan, np.inf, -1, 0, 1, 2, 2.5, 50, 1000, 1000, 1e11])
FORMS = {
    CountPairs._fields: lambda row: {"control": row[:2], "treatment": row[2:]},
    ("n_c", "mean_c", "sd_c", "n_t", "mean_t", "sd_t"): lambda row: {
        "control": Measurements(*row[:3]),
        "treatment": Measurements(*row[3:]),
    },
    ("lift", "standard_error"): lambda row: LiftEstimate(*row),
}


@pytest.mark.parametrize("columns", FORMS)
@given(rows=st.lists(st.tuples(*[FIGURES] * 6), max_size=30))
def test_a_row_is_bad_just_when_one_experiment_would_be(columns, rows):
    rows = [row[: len(columns)] for row in [*rows, (20, 50, 2, 50, 50, 2)]]
    archive = read_archive(pd.DataFrame(rows, columns=columns))
    for row, problem, *figures in zip(rows, archive.problems, *archive.pairs, strict=True):
        try:
            (expected,) = pairs_of(as_data(FORMS[columns](row)))
        except BettestError:
            assert problem and np.isnan(figures).all()
        else:
            assert problem is None
            assert figures == pytest.approx(expected)


def test_each_comparison_is_that_of_its_experiment():
    archive = read_archive(EXAMPLE)
    assert archive.experiment.max() == 199
    assert archive.problems == [None] * (len(pd.read_csv(EXAMPLE)) - 200)
    names = archive.table["experiment"].to_list()
    for name in sorted(set(names), key=names.count)[-2:]:
        rows = archive.experiment == archive.experiment[names.index(name)]
        expected = pairs_of(read_experiment(EXAMPLE, where={"experiment": name}))
        np.testing.assert_array_equal(np.transpose(archive.pairs)[rows], expected)
    again = read_archive(archive.table.to_native())
    np.testing.assert_array_equal(again.pairs, archive.pairs)


def test_a_bad_experiment_neither_stops_the_others_nor_vanishes(write):
    lines = ["007,B,100,12", "alone,a,9,1", "007,A,100,10", "007,C,100,101", "7,control,9,x"]
    lines += ["7,a,9,1", "lost,x,9,1", "lost,y,9,1", ",a,9,1", "twice,a,9,1", "twice,a,10,2"]
    lines += ["twice,b,9,1", "007,,9,1"]
    archive = read_archive(write("\n".join(["experiment,arm,n,clicks", *lines])))
    assert archive.table.row(0) == ("007", "A", "B", 10, 100, 12, 100)
    reasons = ["only one", "more conversions", "'x' in the column", "the control", "the control"]
    reasons += ["'experiment' is blank", "appears again", "'arm' is blank"]
    assert archive.problems[0] is None
    for reason, problem in zip(reasons, archive.problems[1:], strict=True):
        assert reason in problem
    assert np.isnan(archive.pairs).all(axis=0).tolist() == [False] + [True] * 8
    assert archive.experiment.tolist() == [0, 1, 0, 2, 3, 3, 4, 5, 0]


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
    assert archive.visitors is None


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
    archive = read_archive(frame, by=by, where={"metric_id": 1})
    expected = daily.groupby(keys).sum().xs(1, level="metric_id")
    np.testing.assert_array_equal(np.transpose(archive.pairs), expected)
    np.testing.assert_array_equal(archive.table.to_native()[expected.columns], expected)
    assert archive.experiment.tolist() == [0, 0, 1, 1]
    assert ("cumulative" in " ".join(archive.notes)) == cumulative
    with pytest.raises(BettestError, match="'metric_id' holds several values"):
        read_archive(frame, by=by)


def test_experiments_may_each_have_their_own_name_and_metric(write):
    lines = ["1,x,p,a,9,1", "1,x,p,b,9,2", "2,y,q,a,9,3", "2,y,q,b,9,4"]
    path = write("\n".join(["test_id,test_name,metric,arm,n,clicks", *lines]))
    assert read_archive(path, by="test_id").pairs.treatment_conversions.tolist() == [2, 4]
    with pytest.raises(BettestError, match="Did you mean 'variant'"):
        read_archive(path, varient="arm")


def test_the_command_gets_only_the_options_that_were_given():
    seen = []

    @click.command()
    @with_columns
    def command(columns):
        seen.append(columns)

    for words in ["", "--daily --by x --where id=058875 --where q=a=b --control 0"]:
        command.main(words.split(), standalone_mode=False)
    where = {"id": "058875", "q": "a=b"}
    assert seen == [{}, {"cumulative": False, "by": ("x",), "where": where, "control": "0"}]
    with pytest.raises(BettestError, match="COLUMN=VALUE"):
        command.main(["--where", "id"], standalone_mode=False)


def test_each_experiment_has_its_control_found_among_its_own_arms(write):
    tests = [["B", "A"], ["A", "control"], ["A", "holdout"], ["x", "y (Control)"]]
    lines = [f"{test},{arm},9,1" for test, names in enumerate(tests) for arm in names]
    archive = read_archive(write("\n".join(["test,arm,n,clicks", *lines])))
    assert archive.table["control"].to_list() == ["A", "control", None, None, "y (Control)"]
