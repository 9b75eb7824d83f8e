import shutil
from pathlib import Path

import pytest

import bettest as bt

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def archive(tmp_path):
    return Path(shutil.copy(EXAMPLES / "archive.csv", tmp_path))


def test_from_file_to_prior_to_analysis(cli, archive, tmp_path):
    path = tmp_path / "prior.toml"
    run = cli("learn", archive, "--by", "experiment", "--output", path)
    assert run.text.startswith("Going by 200 experiments, half of true lifts")
    assert "Even odds that the lift" in run.text
    used = cli("analyze", "200/10000", "230/10000", "--prior", path, "--json").json["prior"]
    assert used == bt.learn_prior(archive).prior.to_dict()


def test_json_is_to_dict(cli, archive):
    run = cli("learn", archive, "--family", "normal", "--mu", "0", "--control-rate", "--json")
    assert run.json == bt.learn_prior(archive, family="normal", mu=0, control_rate=True).to_dict()


def test_backtest_with_its_report(cli, tmp_path):
    archive = EXAMPLES / "quarter.csv"
    report, path = tmp_path / "report.html", tmp_path / "prior.toml"
    run = cli("learn", archive, "--backtest", "--report", report, "--output", path)
    assert run.text.startswith("On held-out experiments, the learnt prior has")
    assert report.read_text(encoding="utf-8").count("data:image/svg") == 4
    assert bt.load_prior(path) == bt.learn_prior(archive).prior


def test_columns_of_lifts_can_be_named(cli, tmp_path):
    path = tmp_path / "lifts.csv"
    path.write_text("effect,noise\n2.5%,1%\n-1%,2%\n6%,1%\n")
    run = cli("learn", path, "--lift", "effect", "--standard-error", "noise", "--json")
    assert run.json["findings"][0]["code"] == "few_experiments"


def test_refusals(cli, archive):
    before = archive.read_bytes()
    assert "is an input" in cli("learn", archive, "--output", archive).error
    assert "is an input" in cli("learn", archive.parent / "*.csv", "--output", archive).error
    assert archive.read_bytes() == before
    assert "add --backtest" in cli("learn", archive, "--rule", "mean").error
