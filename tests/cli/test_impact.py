from pathlib import Path

import bettest as bt

QUARTER = Path(__file__).parents[2] / "examples/quarter.csv"


def test_json_is_to_dict(cli):
    run = cli("impact", QUARTER, "--by", "experiment", "--shipped", "shipped", "--json")
    assert run.json == bt.total_impact(QUARTER, shipped="shipped", by="experiment").to_dict()
    assert run.json["shipped"] == 10


def test_the_report_has_the_chart_and_money(cli, tmp_path):
    report = tmp_path / "impact.html"
    run = cli("impact", QUARTER, "--by", "experiment", "--value", "12,000,000", "--report", report)
    assert "on a value of 12M" in run.text
    assert "of 40 tests that the verdicts ship" in run.text
    assert report.read_text(encoding="utf-8").count("data:image/svg") == 1


def test_an_archive_shows_its_winner_first_and_its_report_shows_every_row(cli, tmp_path):
    path, report = tmp_path / "archive.csv", tmp_path / "archive.html"
    rows = [
        f"test-{test},{arm},10000,{700 if (test, arm) == (39, 'new') else 500}"
        for test in range(40)
        for arm in ("control", "new")
    ]
    path.write_text("\n".join(["experiment,variant,visitors,conversions", *rows]))
    text = cli("analyze", path, "--by", "experiment", "--report", report).text
    assert text.index("test-39") < text.index("test-0")
    assert "test-30" not in text
    assert "15 more rows" in text
    page = report.read_text(encoding="utf-8")
    assert all(f"test-{test} " in page for test in range(40))
