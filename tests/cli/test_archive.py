import csv
import json

import pandas as pd
import pytest

import bettest as bt
from bettest.cli import output
from bettest.tasks.analyze.many import analyze_batch

IDS = ["058875", "=1+1", "-2+3", "@cmd", "-12"]


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / "archive.csv"
    lines = ["id,control_conversions,control_visitors,treatment_conversions,treatment_visitors,=x"]
    counts = ["200,10000,350,10000", "20,10,1,10", "0,50,5,50", "9,90,9,900", "99,900,60,900"]
    lines += [f"{name},{row}," for name, row in zip(IDS, counts, strict=True)]
    path.write_text("\n".join(lines))
    return path


def test_the_summary_leads_with_the_verdicts_and_names_bad_rows(cli, archive):
    text = cli("analyze", archive, "--by", "id").text
    assert text.startswith("5 comparisons: 1 to ship, 2 undecided, 1 withheld, 1 not analyzed.")
    assert "=1+1: The arm 'control' has more conversions" in text
    assert "sample_ratio_mismatch" in text


def test_json_is_strict_and_is_to_dict(cli, archive):
    found = cli("analyze", archive, "--by", "id", "--prior", "flat", "--json").json
    assert (
        found
        == analyze_batch(
            archive, "flat", by="id", rule=None, split=None, lower_is_better=False
        ).to_dict()
    )
    assert [row["id"] for row in found["rows"]] == IDS
    assert found["rows"][2]["lift_mean"] is None  # infinite


def test_every_format_holds_the_same_figures(cli, archive, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_CHUNK", 2)
    expected = bt.analyze_many(archive, by="id")["lift_mean"].tolist()
    readers = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "json": lambda path: pd.DataFrame(json.loads(path.read_text())),
    }
    for suffix, read in readers.items():
        path = tmp_path / f"table.{suffix}"
        assert cli("analyze", archive, "--by", "id", "--output", path).err == f"Wrote {path}\n"
        assert read(path)["lift_mean"].tolist() == pytest.approx(expected, nan_ok=True)
    assert pd.read_parquet(tmp_path / "table.parquet")["id"].tolist() == IDS


def test_formulas_stay_text_in_csv(cli, archive, tmp_path):
    cli("analyze", archive, "--by", "id", "--output", tmp_path / "table.csv")
    header, *rows = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert [row[0] for row in rows] == ["058875", "'=1+1", "'-2+3", "'@cmd", "-12"]
    assert "'=x" in header


def test_a_failed_write_leaves_the_old_table(cli, archive, tmp_path, monkeypatch):
    def full(table, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pyarrow.csv.write_csv", full)
    path = tmp_path / "table.csv"
    path.write_text("old")
    assert "No space" in cli("analyze", archive, "--output", path).error
    assert path.read_text() == "old"


def test_refusals(cli, archive, tmp_path):
    assert "is an input" in cli("analyze", archive, "--output", archive).error
    assert ".parquet" in cli("analyze", archive, "--output", tmp_path / "table.xlsx").error
    assert "no plot" in cli("analyze", archive, "--by", "id", "--plot", tmp_path / "x.png").error
