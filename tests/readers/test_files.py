import bz2
import gzip
import io
import lzma
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bettest import BettestError, read_experiment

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
    "code fence": f"```csv\n{CLEAN}```\n",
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


@pytest.mark.parametrize("tail", [b"x,b,1\r\n", b"  \nx,B ,yes", b"\xe9,b,1\n"])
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
        ('arm,converted,"note\na,1,x\nb,0,27"\na,0,x\nb,1,x\n', "quotes in the header"),
        (gzip.compress(USERS.encode())[:-5000], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "Cannot read"),
        (b"\xd0\xcf\x11\xe0 and no more", "not Parquet, a workbook or text"),
        (bytes(range(256)) * 9 + b"\x81", "save it as UTF-8"),
    ],
    ids=range(11),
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
    with pytest.raises(
        BettestError, match="some of the tables lack: 'visitors', 'conversions', 'users'"
    ):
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
    with pytest.raises(BettestError, match=r"'one', 'two'.* --sheet"):
        read_experiment(path)
    assert read_experiment(path, sheet="two")["0"] == (900, 1.25, 2.125)
    with pytest.raises(BettestError, match=r"--encoding .* is for a text file"):
        read_experiment(path, sheet="two", encoding="shift_jis")


def test_a_sheet_of_what_is_no_workbook_is_refused(tmp_path):
    frame = pd.DataFrame({"arm": ["a", "b"], "visitors": [90, 90], "conversions": [9, 8]})
    frame.to_csv(path := tmp_path / "totals.csv", index=False)
    for source in frame, path:
        with pytest.raises(BettestError, match=r"--sheet .* of a workbook"):
            read_experiment(source, sheet="two")


@pytest.mark.parametrize(
    ("source", "message"),
    [("file:///data.csv", "is a URL"), ("nothing-*.csv", "There is no file"), ([], "is empty")],
)
def test_a_source_that_is_no_local_file_is_refused(source, message):
    with pytest.raises(BettestError, match=message):
        read_experiment(source)


@pytest.mark.slow
def test_a_file_is_read_in_a_notebook(write):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    code = f"import bettest; print(*bettest.read_experiment({str(write(CLEAN))!r}))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbclient.execute(notebook)
    assert [output.text for output in notebook.cells[0].outputs] == ["control variée\n"]


def test_an_encoding_can_be_named(write):
    text = CLEAN.replace("variée", "対照")
    for encoding in ("shift_jis", "utf-16-le"):
        assert list(read_experiment(write(text.encode(encoding)), encoding=encoding))[1] == "対照"
    with pytest.raises(BettestError, match="--encoding"):
        read_experiment(write(text.encode("utf-16-le")))
    for wrong in ("ascii", "no-such-encoding"):
        with pytest.raises(BettestError, match=f"as {wrong} .* --encoding"):
            read_experiment(write(text), encoding=wrong)


def test_windows_1252_is_named_in_the_notes(write):
    experiment = read_experiment(write(CLEAN.replace("variée", "€5 off").encode("cp1252")))
    assert list(experiment) == ["control", "€5 off"]
    assert any("Windows-1252" in note for note in experiment.notes)


def with_comments(comments):
    """USERS with a column of free text, which is `comments` by row and otherwise plain."""
    header, *rows = USERS.splitlines()
    lines = [f"{row},{comments.get(number, 'none')}" for number, row in enumerate(rows)]
    return "\n".join([f"{header},comment", *lines, ""])


@pytest.mark.parametrize("opens", [3, 39_000])
@pytest.mark.parametrize("swallowed", [1, 2, 500, None])
def test_a_stray_quote_anywhere_is_refused(write, opens, swallowed):
    comments = {opens: '"tv'} | ({opens + swallowed: '27"'} if swallowed else {})
    with pytest.raises(BettestError, match=f"quotes in line {opens + 2} "):
        read_experiment(write(with_comments(comments)))


def test_line_breaks_and_inch_marks_in_free_text_are_kept(write):
    comments = {5: '27" tv', 39_000: '"Sizes:\nS, M, L, XL\n""thanks"""', 39_001: '"a\nb,c,d,e"'}
    experiment = read_experiment(write(with_comments(comments)))
    assert dict(experiment) == {"a": (4000, 20000), "b": (4000, 20000)}


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
@pytest.mark.parametrize("lost", [1, 8, 2000])
def test_a_stream_that_is_cut_off_is_refused(write, codec, lost):
    buffer = pa.BufferOutputStream()
    with pa.CompressedOutputStream(buffer, codec) as stream:
        stream.write(USERS.encode())
    with pytest.raises(BettestError, match="Cannot read"):
        read_experiment(write(buffer.getvalue().to_pybytes()[:-lost]))


@pytest.mark.parametrize(
    "text",
    [
        "variant    visitors  conversions\ncontrol       50000         2000\nvariée   50120 2185\n",
        " variant | visitors | conversions\n---------+----------+------\n"
        " control |    50000 |  2000\n variée  |    50120 |  2185\n(2 rows)\n",
        "| variant | visitors | conversions |\n|:--|---:|---:|\n"
        "| control | 50000 | 2000 |\n| variée | 50120 | 2185 |\n",
    ],
    ids=["spaces", "psql", "markdown"],
)
def test_a_table_as_a_console_prints_it(write, text):
    assert dict(read_experiment(write(text))) == TOTALS


def test_aligned_columns_with_a_gap_are_refused(write):
    with pytest.raises(BettestError, match=r"Line 3 .* commas or tabs"):
        read_experiment(write("arm  visitors  conversions\nA         900   30\nB             41\n"))


def save_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_copies_in_scratch_folders_are_not_read(tmp_path):
    root = tmp_path / ".cache" / "_export"
    for folder in ("", "_temporary/0", ".ipynb_checkpoints"):
        save_parquet(root / folder / "0.parquet", arm=["a", "b"], users=[9, 8], conversions=[1, 2])
    for source in (root, root / "**" / "*.parquet"):
        assert read_experiment(source).files == (root / "0.parquet",)
    (root / "_delta_log").mkdir()
    with pytest.raises(BettestError, match="Delta Lake"):
        read_experiment(root)


def test_a_parent_folder_never_overwrites_a_column(tmp_path):
    path = tmp_path / "Arm=all" / "conversions=0" / "0.parquet"
    save_parquet(path, arm=["a", "b"], users=[9, 8], conversions=[1, 2])
    assert dict(read_experiment(path)) == {"a": (1, 9), "b": (2, 8)}


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#REF!"])
@pytest.mark.parametrize("column", [1, 2])
def test_an_error_cell_is_no_blank(tmp_path, error, column):
    book = openpyxl.Workbook()
    book.active.append(["user_id", "variant", "converted"])
    for number in range(20):
        book.active.append([number, "ab"[number % 2], number % 3 // 2])
    book.active.cell(7, column + 1).value = error
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(BettestError, match=error):
        read_experiment(path)


def test_rows_can_name_their_file_or_sheet(write, tmp_path):
    book = openpyxl.Workbook()
    for title in ("old", "it's new"):
        write("users,conversions\n9,1\n", f"{title}.csv")
        sheet = book.create_sheet(title)
        sheet.append(["users", "conversions"])
        sheet.append([9, 1])
    book.save(tmp_path / "book.xlsx")
    for origin, name in (("file", "*.csv"), ("sheet", "book.xlsx")):
        found = read_experiment(tmp_path / name, variant=origin)
        assert dict(found) == {"old": (1, 9), "it's new": (1, 9)}


def save_workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for title, columns in sheets.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=title, index=False)
    return path


def test_events_and_assignments_may_be_sheets_of_one_workbook(tmp_path):
    orders = {"user_id": [1, 1, 2], "revenue": [5, 6, 7]}
    users = {"user_id": [1, 2, 3, 4], "variant": [*"ABAB"]}
    book = save_workbook(tmp_path / "book.xlsx", users=users, orders=orders)
    for source, assignments, sheet in [
        (book, book, None),
        (book, book, "orders"),
        (f"{book}#orders", f"{book}#users", None),
        (pd.DataFrame(orders), book, "users"),
    ]:
        found = read_experiment(source, assignments=assignments, sheet=sheet)
        assert [arm.mean for arm in found.values()] == [5.5, 3.5]
    with pytest.raises(BettestError, match="--assignments"):
        read_experiment(book)


def test_sheets_may_differ_by_an_unused_column(tmp_path):
    old, new = {"converted": [0, 1, 0], "note": ["x", "y", "z"]}, {"converted": [1, 1, 0]}
    found = read_experiment(save_workbook(tmp_path / "b.xlsx", old=old, new=new), variant="sheet")
    assert dict(found) == {"old": (1, 3), "new": (2, 3)}
    assert any("lack: 'note'" in note for note in found.notes)
    book = save_workbook(tmp_path / "b.xlsx", old=old | {"user_id": [1, 1, 2]}, new=new)
    with pytest.raises(BettestError, match="lack 'user_id'"):
        read_experiment(book, variant="sheet")


@pytest.mark.parametrize("title", ["", "Checkout test by variant and date\n"])
def test_single_spaces_separate_columns(write, title):
    assert dict(read_experiment(write(title + CLEAN.replace(",", " ")))) == TOTALS
