import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from bettest import BettestError, read_experiment
from bettest.readers.files import connect

CLEAN = "variant,visitors,conversions\ncontrol,50000,2000\nvariée,50120,2185\n"
TOTALS = {"control": (2000, 50000), "variée": (2185, 50120)}
USERS = "id,variant,converted\n" + "".join(
    f"{n},{'ab'[n % 2]},{n % 5 // 4}\n" for n in range(40000)
)


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("totals.csv", data)
    return buffer.getvalue()


SAVED = {
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "cp1252"]},
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in [";", "\t", "|", ", "]},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", ",\n", "\n\n"]},
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Checkout test, by variant\nExported;2024\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN + ",,\n   \n",
    "total": CLEAN + "Total,100120,4185\n",
    "all": CLEAN + "All,100120,4185\n",
    "unlabelled total": CLEAN + ",100120,4185\n",
    "header": CLEAN.replace("variant,visitors,conversions", " Test Group ,Total Users,CLICKS"),
    "quotes": CLEAN.replace("50000", '"50,000"').replace("control", '" control"'),
    "thousands points": CLEAN.replace("50000,2000", "50.000,2.000"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(write, way):
    assert dict(read_experiment(write(SAVED[way]))) == TOTALS


@pytest.mark.parametrize("label", ["对照", "Мезу", "naïve 👩‍🔧", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_rewritten_file_keeps_its_labels(write, label, encoding):
    path = write(("Title\n" + CLEAN.replace("variée", label)).encode(encoding))
    assert list(read_experiment(path)) == ["control", label]


@pytest.mark.parametrize("tail", [b"9,b,1\r\n", b"  \n9,B ,yes", b"\xe9,b,1\n"])
def test_an_irregular_line_far_down_is_read(write, tail):
    experiment = read_experiment(write(USERS.encode() + tail))
    assert dict(experiment) == {"a": (4000, 20000), "b": (4001, 20001)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("variant,visitors,conversions\n", "no rows of data"),
        (CLEAN.replace("50120", "50,120"), "Line 3 of .* has 4 fields"),
        (USERS + "1,a,1,0\n", "Line 40002 of .* has 4 fields"),
        (CLEAN.replace("control", '"control'), "Check the quotes"),
        (gzip.compress(USERS.encode())[:-5000], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "Cannot read"),
        (b"\xd0\xcf\x11\xe0 and no more", "not Parquet, a workbook or text"),
        (bytes(range(256)) * 9 + b"\x81", "save it as UTF-8"),
    ],
    ids=range(10),
)
def test_a_damaged_file_gets_a_message(write, content, message):
    with pytest.raises(BettestError, match=message):
        read_experiment(write(content))


def test_several_files_are_joined_by_column_name(write, tmp_path):
    first = write("variant,visitors,conversions\ncontrol,50000,2000\n", "1.csv")
    second = write("Conversions;Variant;Visitors\n2185;variée;50120\n", "2.csv")
    for source in (tmp_path / "*.csv", [first, str(second), tmp_path / "?.csv"]):
        experiment = read_experiment(source)
        assert (dict(experiment), experiment.files) == (TOTALS, (first, second))
    with pytest.raises(BettestError, match=r"3\.csv has the columns 'variant', 'users'"):
        read_experiment([first, write("variant,users\nb,1\n", "3.csv")])


def test_a_name_with_glob_characters_is_that_file_alone(write):
    write("not,this\n1,2\n", "it's 1/a.csv")
    assert dict(read_experiment(write(CLEAN, "it's [1]/?.csv"))) == TOTALS


def test_a_folder_of_parquet_files_may_be_partitioned(tmp_path):
    pd.read_csv(io.StringIO(USERS)).to_parquet(tmp_path, partition_cols=["variant"])
    assert dict(read_experiment(tmp_path)) == {"a": (4000, 20000), "b": (4000, 20000)}


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    experiment = read_experiment("-")
    assert (dict(experiment), experiment.files) == (TOTALS, ())


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for title, mean in [("one", 1.5), ("two", 1.25)]:
        sheet = book.create_sheet(title)
        for row in [
            ["A title"],
            [],
            ["arm", "n", "mean", "sd"],
            [0, 900, mean, 2.125],
            [1, 9, 1, 2],
        ]:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(BettestError, match=r"--sheet .* 'one', 'two'"):
        read_experiment(path)
    assert read_experiment(path, sheet="two")["0"] == (900, 1.25, 2.125)


@pytest.mark.parametrize(
    ("source", "message"),
    [("file:///data.csv", "is a URL"), ("nothing-*.csv", "There is no file"), ([], "is empty")],
)
def test_a_source_that_is_no_local_file_is_refused(source, message):
    with pytest.raises(BettestError, match=message):
        read_experiment(source)


def test_duckdb_loads_no_extension():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    with connect() as connection:
        assert connection.sql(query).fetchall() == [("false",), ("false",)]


def test_a_plain_csv_needs_no_pandas(write):
    script = "import sys, bettest; bettest.read_experiment(sys.argv[1:]); print(*sys.modules)"
    for content in (CLEAN, USERS):
        output = subprocess.check_output([sys.executable, "-c", script, write(content)], text=True)
        assert "duckdb" in output.split()
        assert "pandas" not in output.split()
