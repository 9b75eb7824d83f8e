"""Numbers, labels and dates as people write them."""

import datetime

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bettest import BettestError, read_experiment
from bettest.readers.archive import read_archive

MARKS = [("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")]


def read(write, texts, whole=False, separator=",", **options):
    """The cells as the reader takes them, among the counts or the means of a wide table."""
    figures = {"n_c": 10**10, "n_t": 10**10, "mean_c": 5, "mean_t": 5, "sd_c": 1, "sd_t": 1}
    column = "n_t" if whole else "mean_t"
    frame = pd.DataFrame({**figures, column: texts}, range(len(texts)))
    path = write(frame.to_csv(index=False, sep=separator))
    return read_archive(path, **options).table[column].to_list()


def spell(text, thousands, point):
    return text.translate({ord(","): thousands, ord("."): point})


QUICK = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@QUICK
@given(st.lists(st.integers(0, 10**10), min_size=1), st.sampled_from(MARKS))
def test_counts_are_read_in_any_style(write, counts, marks):
    assert read(write, [spell(f"{n:,}", *marks) for n in counts], whole=True) == counts


@QUICK
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from(MARKS))
def test_amounts_are_read_in_any_style(write, cents, marks):
    texts = [spell(f"{n / 100:,.2f}", *marks) for n in cents]
    assert read(write, texts) == [n / 100 for n in cents]


@QUICK
@given(st.lists(st.text("0123456789.,e-+% $", max_size=7), min_size=1))
def test_no_cell_is_lost_in_silence(write, texts):
    found = read(write, texts, decimal=",")
    for cell, text in zip(found, texts, strict=True):
        assert cell is not None or text.strip() in ("", "-")


@pytest.mark.parametrize(
    ("texts", "options", "numbers"),
    [
        (["$1,200.50", "$0", "−3"], {}, [1200.5, 0, -3]),
        (["4,5 %", "1e-2"], {}, [0.045, 0.01]),
        (["1.234", "2.5"], {}, [1.234, 2.5]),
        (["1.234", "2.345"], {}, [1.234, 2.345]),
        (["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (["10000.000", "200.000"], {"whole": True}, [10000, 200]),
        (["10,000", "1,00,000"], {"whole": True}, [10000, 100000]),
        (["TRUE", " no", "n/a", None], {}, [1, 0, None, None]),
    ],
)
def test_typed_numbers(write, texts, options, numbers):
    assert read(write, texts, **options) == numbers


@pytest.mark.parametrize(
    ("texts", "separator"), [(["10,000", "0"], ","), (["10.000"], ","), (["1.234"], ";")]
)
def test_an_amount_with_two_readings_is_refused(write, texts, separator):
    with pytest.raises(BettestError, match=f"'{texts[0]}' in .* --decimal"):
        read(write, texts, separator=separator)


def test_two_currencies_are_not_added():
    frame = pd.DataFrame({"arm": [*"aabb"] * 3, "revenue": ["$5", "€5", "$6", "0"] * 3})
    with pytest.raises(BettestError, match="'€5' in the column 'revenue' is not a number"):
        read_experiment(frame)


def test_labels_merge_under_their_commonest_spelling():
    arms = ["a ", "A", "New  page", "A", "new\xa0page", "new page", "NA", None]
    found = read_experiment(pd.DataFrame({"arm": arms, "paid": [0, 1] * 4}))
    assert dict(found) == {"A": (2, 3), "new page": (1, 3)}


@pytest.mark.parametrize(
    "text",
    [
        *["2024-01-31", "2024/1/31", "20240131", "31.01.2024", "1/31/24", "31 Jan 2024"],
        *["January 31, 2024", "31-Jan-24", "45322", "1706745000", "1706745000000"],
        *["2024-01-31T23:50:00-05:00", "2024-01-31 23:50:00 UTC", "1/31/2024 12:05 AM"],
    ],
)
def test_dates_as_people_write_them(text):
    frame = pd.DataFrame({"arm": [*"aabb"] * 2, "paid": [0, 1] * 4, "date": text})
    assert [day for day, _ in read_experiment(frame).history] == [datetime.date(2024, 1, 31)]


@pytest.mark.parametrize("late", ["2024-03-02T10:00:00+01:00", "soon", "2024-02-31 10:00:00"])
def test_a_time_far_down_that_is_unlike_the_others_is_refused(late):
    times = [*["2024-03-01 10:00:00"] * 2999, late]
    with pytest.raises(BettestError, match="is not a date like the others"):
        read_experiment(
            pd.DataFrame({"arm": [*"aabb"] * 750, "paid": [0, 1] * 1500, "date": times})
        )


def test_a_date_far_down_settles_the_order_of_day_and_month():
    dates = [*["03/04/2024"] * 2999, "03/13/2024"]
    found = read_experiment(
        pd.DataFrame({"arm": [*"aabb"] * 750, "paid": [0, 1] * 1500, "date": dates})
    )
    assert ([day.day for day, _ in found.history], found.findings) == ([4, 13], ())
