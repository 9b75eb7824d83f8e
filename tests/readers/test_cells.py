import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bettest import BettestError
from bettest.readers.cells import read_labels, read_numbers
from bettest.readers.dates import read_times

MARKS = [("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")]


def read(texts, whole=False, decimal=None, semicolons=False):
    return read_numbers({"x": pa.array(texts)}, whole, decimal, semicolons)["x"]


def spell(text, thousands, point):
    return text.translate({ord(","): thousands, ord("."): point})


@given(st.lists(st.integers(0, 10**10), min_size=1), st.sampled_from(MARKS))
def test_counts_are_read_in_any_style(counts, marks):
    assert read([spell(f"{n:,}", *marks) for n in counts], whole=True).numbers.tolist() == counts


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from(MARKS))
def test_amounts_are_read_in_any_style(cents, marks):
    texts = [spell(f"{n / 100:,.2f}", *marks) for n in cents]
    assert read(texts).numbers.tolist() == [n / 100 for n in cents]


@given(st.lists(st.text("0123456789.,e-+% $", max_size=7), min_size=1), st.booleans())
def test_no_cell_is_lost_in_silence(texts, whole):
    numbers, unreadable = read(texts, whole, decimal=",")
    for row in np.flatnonzero(np.isnan(numbers)):
        assert row in unreadable or texts[row].strip("$ ") in ("", "-")


@pytest.mark.parametrize(
    ("texts", "options", "numbers"),
    [
        (["$1,200.50", "$0", "−3"], {}, [1200.5, 0, -3]),
        (["4,5 %", "1e-2"], {}, [0.045, 0.01]),
        (["1.234", "2.5"], {}, [1.234, 2.5]),
        (["1.234", "2.345"], {}, [1.234, 2.345]),
        (["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (["10000.000", "200.000"], {"whole": True}, [10000, 200]),
        (["10.000", "1,00,000"], {"whole": True}, [10000, 100000]),
        (["TRUE", " no", "n/a", None], {}, [1, 0, np.nan, np.nan]),
    ],
)
def test_typed_numbers(texts, options, numbers):
    parsed = read(texts, **options)
    np.testing.assert_array_equal(parsed.numbers, numbers)
    assert not parsed.unreadable


@pytest.mark.parametrize(
    ("texts", "semicolons"), [(["10,000", "0"], False), (["10.000"], False), (["1.234"], True)]
)
def test_an_amount_with_two_readings_is_refused(texts, semicolons):
    with pytest.raises(BettestError, match=f"'{texts[0]}' in 'x' .* --decimal"):
        read(texts, semicolons=semicolons)


def test_two_currencies_are_not_added():
    assert list(read(["$5", "€5", "5"]).unreadable) == [0, 1]


def test_labels_merge_under_their_commonest_spelling():
    codes, names = read_labels(pa.array(["a ", "A", "New  page", "A", "new\xa0page", "NA", None]))
    assert (codes.tolist(), names) == ([0, 0, 1, 0, 1, 2, 2], ["A", "new page", ""])


@pytest.mark.parametrize(
    "text",
    [
        *["2024-01-31", "2024/1/31", "20240131", "31.01.2024", "1/31/24", "31 Jan 2024"],
        *["January 31, 2024", "31-Jan-24", "45322", "1706745000", "1706745000000"],
        *["2024-01-31T23:50:00-05:00", "2024-01-31 23:50:00 UTC", "1/31/2024 12:05 AM"],
    ],
)
def test_dates_as_people_write_them(text):
    times = read_times(pa.array([text]), "date", None)
    assert (np.datetime64(int(times.days[0]), "D"), times.dated, times.doubt) == (
        np.datetime64("2024-01-31"),
        True,
        None,
    )


def test_na_can_be_kept_as_a_label():
    column = pa.array(["EU", "NA", "", None, "n/a"])
    assert read_labels(column)[1] == ["EU", ""]
    assert read_labels(column, keep_na=True)[1] == ["EU", "NA", ""]
