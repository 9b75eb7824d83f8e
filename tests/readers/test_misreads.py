"""Tables that look like one thing and are another, beside the ordinary ones that they resemble."""

import datetime

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bettest import BettestError, read_experiment
from bettest.readers.archive import read_archive

HEAD = "arm,visitors,conversions\n"
CLEAN = HEAD + "A,900,30\nB,800,41\n"
TOTALS = {"A": (30, 900), "B": (41, 800)}
WIDE = "control_conversions,control_visitors,treatment_conversions,treatment_visitors"
USERS = pd.DataFrame(
    {
        "arm": ["A"] * 900 + ["B"] * 800,
        "converted": [1] * 30 + [0] * 870 + [1] * 41 + [0] * 759,
        "country": ["de", "fr", "us", "us"] * 425,
        "date": pd.date_range("2024-09-06", periods=1700, freq="3min"),
    }
)


def daily(visitors, conversions, dates=None, names="date,arm,visitors,conversions"):
    dates = dates or [f"2024-05-{day + 10}" for day in range(len(visitors))]
    rows = zip(dates, visitors, conversions, strict=True)
    return "\n".join([names, *(f"{day},{arm},{n},{k}" for day, n, k in rows for arm in "AB")])


def codes(experiment):
    return [finding.code for finding in experiment.findings]


READ = {
    "bracketed total": CLEAN + "Total (all),1700,71",
    "total of distinct users": CLEAN + "Total,1650,70",
    "average": CLEAN + "Average,850,36",
    "footer": CLEAN + "\nExported on 2024-05-01",
    "row count": CLEAN + "(2 rows)",
    "analytics total": "# Report\n\n" + HEAD + ",1690,71,Grand total\nA,900,30\nB,800,41",
    "title with figures": "Report,2024\nFrom,2024-05-01,2024-05-14\n" + CLEAN,
    "pivot": CLEAN.replace(HEAD, "Row Labels,Sum of Visitors,Sum of Conversions\n"),
    "rate beside count": "arm,n,Conversions,Conversion %\nA,900,30,3.3\nB,800,41,5.1",
    "difference": CLEAN + "Difference,-100,11",
    "lift": CLEAN + "Lift,-11%,37%",
    "B less A": CLEAN + "B - A,100,11",
    "frequencies": "arm,converted,Freq\nA,FALSE,870\nA,TRUE,30\nB,FALSE,759\nB,TRUE,41",
    "retention columns": "arm,n,clicks,d1_users,d7_users,d30_users\nA,900,30,3,2,1\nB,800,41,3,2,1",
    "lines in a note": 'arm,n,clicks,note\nA,900,30,"one,\ntwo\nthree\nfour"\nB,800,41,',
}


@pytest.mark.parametrize("kind", READ)
def test_what_has_one_reading_is_read(write, kind):
    experiment = read_experiment(write(READ[kind]))
    assert (dict(experiment), codes(experiment)) == (TOTALS, [])


REFUSED = {
    "two tables": (CLEAN + "\nMobile\narm,visitors,conversions,rate\nA,9,1,1\nB,9,2,1", "line 2"),
    "goals": ("arm,goal,n,clicks\nA,x,90,9\nA,y,80,2\nB,x,91,8\nB,y,70,3", "--where goal=x"),
    "goals by any name": (
        "arm,os,what,n,clicks\n"
        + "".join(f"{a},p,x,90,9\n{a},p,y,90,2\n{a},q,x,50,4\n{a},q,y,50,1\n" for a in "AB"),
        "--add-over os --add-over what",
    ),
    "overlapping segments": (
        "arm,who,n,clicks\n"
        + "".join(f"{a},new,60,2\n{a},All users,90,9\n{a},paying,70,8\n" for a in "AB"),
        "--where 'who!=All users'",
    ),
    "corrected": (daily([700, 1300, 1800, 1795], [20, 41, 60, 59]), "--cumulative"),
    "cohort": (daily([900] * 4, [10, 17, 21, 22]), "--cumulative"),
    "outcomes with no count": (
        "arm,converted,people\nA,0,870\nA,1,30\nB,0,759\nB,1,41",
        "one row for each 'arm' and 'converted'.*--visitors",
    ),
    "days as users": (
        daily([90, 80, 85], [400, 300, 350], names="date,arm,traffic,revenue"),
        "one row for each 'arm' and 'date'",
    ),
    "rate as count": ("arm,n,Conversion (%)\nA,900,4\nB,800,5", "holds the conversions"),
    "stray quote": (
        'id,arm,converted,q\n1,A,0,"tv\n2,B,1,x\n3,A,1,x\n4,B,0,27"\n5,B,1,x',
        "quotes in line 2",
    ),
    "second treatment": (
        f"{WIDE},treatment2_conversions,treatment2_visitors\n1,9,2,9,3,9",
        "'treatment2_visitors' are not",
    ),
    "B and C": ("Users B,Clicks B,Users C,Clicks C\n9,1,9,2", "'Users B', 'Users C' are not"),
    "A, B and C": ("n_a,clicks_a,n_b,clicks_b,n_c,clicks_c\n9,1,9,2,9,3", "its own rows"),
    "excess": (
        daily([900, 800, 850], [30, 950, 20], names="date,arm,new_users,conversions"),
        r"row 3 .* more conversions \(950\)",
    ),
    "unique or not": ("arm,n,Unique Clicks,Total Clicks\nA,9,1,2\nB,9,2,3", "could be the conv"),
    "thousands": ("id\tarm\trevenue\n1\tA\t250\n2\tB\t1.499\n3\tA\t80\n4\tB\t0", "--decimal"),
    "merged cells": ("day,arm,n,clicks\n1,A,9,1\n2,,9,1\n1,B,9,2\n2,,9,2", "'arm' is blank"),
    "transposed": (",Control,Treatment\nUsers,900,800\nOrders,30,41", "transpose"),
    "no header": ("A,900,30\nB,800,41", "names the columns"),
    "JSON": ('[{"arm": "A", "n": 9}]', "is JSON"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_has_two_readings_names_the_cause(write, kind):
    text, message = REFUSED[kind]
    with pytest.raises(BettestError, match=message):
        read_experiment(write(text))


def test_the_options_that_a_refusal_names_settle_it(write):
    def read(kind, **options):
        return read_experiment(write(REFUSED[kind][0]), **options)

    assert read("goals", where={"goal": "y"})["A"] == (2, 80)
    assert read("goals", add_over="goal")["A"] == (11, 170)
    assert len(read_archive(write(REFUSED["goals"][0]), by="goal")) == 2
    assert read("cohort", cumulative=True)["A"] == (22, 900)
    assert dict(read("outcomes with no count", visitors="people")) == TOTALS
    assert read("days as users", unit="")["A"] == (3, 350, 50)
    with pytest.raises(BettestError, match="holds percentages"):
        read("rate as count", conversions="Conversion (%)")


def test_counts_of_each_outcome_from_any_group_by():
    keys = ["arm", "converted"]
    users = USERS.assign(date=USERS.date.dt.date)
    for table in [
        users.groupby(keys).size().reset_index(),
        users.groupby(["country", *keys], as_index=False).size(),
        users.value_counts(["date", *keys]).sort_index().reset_index(),
        pl.from_pandas(users).group_by(keys).len(),
        duckdb.sql("SELECT arm, converted, count(*) FROM users GROUP BY ALL"),
        users.assign(size=3).drop(columns="date").assign(user_id=range(1700)),
    ]:
        for options in ({}, {"cumulative": False}):
            if options or "date" not in table.columns:
                assert dict(read_experiment(table, **options)) == TOTALS


def test_a_sum_under_any_label_is_no_arm(write):
    with pytest.raises(BettestError, match="'Yhteensä' are the sum of the other arms"):
        read_experiment(write(CLEAN + "Yhteensä,1700,71"))
    with pytest.raises(BettestError, match="named like a total"):
        read_experiment(write(CLEAN + "Total,910,35"))
    assert list(read_experiment(write(CLEAN + "C,1700,71"))) == ["A", "B", "C"]
    lines = [f"{test},{arm},900,30" for test in ("Overall", "x", "y") for arm in "AB"]
    assert len(read_archive(write("\n".join(["test,arm,n,clicks", *lines])))) == 3


def test_late_conversions_are_added_with_a_finding(write):
    experiment = read_experiment(
        write(daily([900, 800, 850, 0], [30, 25, 28, 4])), cumulative=False
    )
    assert (experiment["A"], codes(experiment)) == ((87, 2550), ["late_conversions"])


def test_dates_with_no_year_are_not_elapsed_days(write):
    names = "date,arm,cum_visitors,cum_conversions"
    text = daily([100, 200, 300], [5, 9, 16], ["30.04", "01.05", "02.05"], names)
    experiment = read_experiment(write(text))
    assert (experiment["A"], experiment.history) == ((16, 300), ())


@pytest.mark.parametrize(
    ("dates", "days", "findings"),
    [
        (["24-05-13", "24-05-14", "24-05-15"], [13, 14, 15], ["ambiguous_dates"]),
        (["13-05-24", "14-05-24", "15-05-24"], [13, 14, 15], []),
        (['"Mon, May 13, 2024"', "Tuesday 14 May 2024", "Wed 2024-05-15"], [13, 14, 15], []),
    ],
)
def test_odd_dates(write, dates, days, findings):
    experiment = read_experiment(
        write(daily([900, 800, 850], [30, 25, 28], dates)), cumulative=False
    )
    assert [day for day, _ in experiment.history] == [datetime.date(2024, 5, n) for n in days]
    assert (experiment["A"], codes(experiment)) == ((83, 2550), findings)


def test_a_wide_table_gives_a_row_out_for_each_row_in(write):
    named = read_archive(write(f"name,{WIDE}\nx,1,9,2,9\nnot run,,,,\n,,,,\n"))
    assert [bool(problem) for problem in named.problems] == [False, True]
    reruns = write(f"test,date,{WIDE}\nx,2023-01-01,1,9,2,9\nx,2024-01-01,2,8,1,10")
    with pytest.raises(BettestError, match="--daily"):
        read_archive(reruns)
    assert len(read_archive(reruns, by=["test", "date"])) == 2
    assert len(read_archive(reruns, by="test", cumulative=False)) == 1


def test_lifts_in_percent(write):
    for cells in ("0.9,0.6", "0.9%,0.6%"):
        archive = read_archive(write(f"Lift (%),SE (%)\n{cells}"))
        plain = read_archive(write("lift,se\n0.009,0.006"))
        np.testing.assert_allclose(archive.archive.arms.total, plain.archive.arms.total)
    for text in ("Lift (%),SE\n0.9,0.6", "Lift (%),SE (%)\n0.009,0.006"):
        with pytest.raises(BettestError, match="are in percent"):
            read_archive(write(text))


def test_the_control_of_a_wide_table_is_named_by_its_letter(write):
    path = write("Users A,Clicks A,Users B,Clicks B\n900,30,800,41")
    assert list(read_experiment(path, control="A").items()) == list(TOTALS.items())
    assert list(read_experiment(path, control="b").items()) == list(TOTALS.items())[::-1]
    assert read_archive(path, control="B").archive.arms.count.tolist() == [800, 900]


@pytest.mark.parametrize("control", [None, "0.0", 0])
def test_numbered_arms_may_be_floats(write, control):
    path = write(HEAD + "1.0,800,41\n0.0,900,30")
    assert list(read_experiment(path, control=control)) == ["0", "1"]


def test_a_hidden_sheet_is_not_a_second_table(tmp_path):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("lookup")
    hidden.sheet_state = "hidden"
    for line in CLEAN.splitlines():
        book.active.append(line.split(","))
        hidden.append([1, 2])
    book.save(tmp_path / "book.xlsx")
    assert dict(read_experiment(tmp_path / "book.xlsx")) == TOTALS


def test_days_where_the_clocks_skip_midnight():
    local = USERS.date.dt.tz_localize("UTC").dt.tz_convert("America/Santiago")
    for convert in (pd.DataFrame, pl.from_pandas):
        history = read_experiment(convert(USERS.assign(date=local))).history
        assert [day for day, _ in history] == sorted(set(local.dt.date))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, duckdb.from_df])
def test_where_takes_a_timestamp(convert, zone):
    days = pd.to_datetime(["2024-05-01", "2024-05-02"] * 850).tz_localize(zone)
    for value in (days[0], str(days[0]), *["2024-05-01"] * (zone is None)):
        experiment = read_experiment(convert(USERS.assign(date=days)), where={"date": value})
        assert experiment["A"] == (15, 450)


def test_a_time_of_day_stops_nothing():
    frame = pl.from_pandas(USERS)
    for times in (pl.col("date").dt.time(), pl.col("date") - pl.col("date").min()):
        assert dict(read_experiment(frame.select("arm", "converted", time=times))) == TOTALS


def test_a_type_that_the_engine_cannot_convert_gets_a_message():
    frame = pl.from_pandas(USERS).with_columns(pl.col("converted").cast(pl.Int128))
    with pytest.raises(BettestError, match="Int128: give text or numbers"):
        read_experiment(frame)


def test_subtotals_are_left_out_of_labels_that_are_added(write):
    lines = ["A,x,500,20", "A,y,400,10", "A Total,,900,30", "B,x,500,21", "B,y,300,20"]
    text = "\n".join(["arm,os,n,clicks", *lines, "B Total,,800,41", "Grand Total,,1700,71"])
    assert dict(read_experiment(write(text), add_over="os")) == TOTALS


@pytest.mark.parametrize(
    ("names", "control"),
    [
        (["Test Banner", "Control Banner"], "Control Banner"),
        (["Red banner", "banner_control"], "banner_control"),
        (["Sidebar", "Control Panel"], None),
        (["Test", "No control"], None),
    ],
)
def test_a_control_may_have_more_to_its_name(write, names, control):
    path = write(HEAD + "".join(f"{name},900,30\n" for name in names))
    if control is None:
        with pytest.raises(BettestError, match="--control"):
            read_experiment(path)
    else:
        assert read_experiment(path).names[0] == control
