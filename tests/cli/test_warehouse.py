"""Tables through BETTEST_CONNECTION, whose URL must not get out."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import duckdb
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bettest as bt
from bettest.cli import warehouse

LIVE = Path(__file__).parents[2] / "examples" / "live"
SECRET = "hunter2"
pytest.importorskip("ibis")


@pytest.fixture
def folder(tmp_path):
    """Two protocols that name tables."""
    (live := tmp_path / "live").mkdir()
    (live / "common.toml").write_text((LIVE / "common.toml").read_text().replace(".parquet", ""))
    for name in "upsell.toml", "one-page.toml":
        shutil.copy(LIVE / name, live)
    return live


@pytest.fixture
def database(tmp_path, monkeypatch):
    path = tmp_path / f"{SECRET}.duckdb"
    with duckdb.connect(path) as connection:
        for name in "events", "exposures":
            connection.sql(f"CREATE TABLE {name} AS FROM '{LIVE / name}.parquet'")
    monkeypatch.setenv("BETTEST_CONNECTION", f"duckdb://{path}")
    return path


def lifts(cards):
    return [line["arms"][1]["lift_mean"] for card in cards for line in card["metrics"]]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_tables_give_what_their_files_do(cli, folder, database, monkeypatch, engine):
    if engine == "sqlite":
        monkeypatch.setenv("BETTEST_CONNECTION", f"sqlite://{database}3")
        with closing(sqlite3.connect(f"{database}3")) as connection:
            for name in "events", "exposures":
                pd.read_parquet(LIVE / f"{name}.parquet").to_sql(name, connection, index=False)
    of_files = bt.overview(LIVE).to_dict()["experiments"][2:]
    run = cli("overview", folder, "--json", "--report", folder / "index.html")
    assert lifts(run.json["experiments"]) == pytest.approx(lifts(of_files))
    pages = [page.read_text("utf-8") for page in folder.rglob("*.html")]
    assert len(pages) == 3
    assert not any(SECRET in text for text in [run.out, *pages])
    alone = cli("analyze", "--protocol", folder / "upsell.toml", "--json").json
    assert lifts([alone]) == pytest.approx(lifts(of_files[1:]))


@pytest.mark.slow
def test_typed_names_are_tables_and_paths_stay_files(cli, database):
    typed = cli("overview", LIVE, "main.events", "--assignments", "exposures", "--json").json
    files = cli("overview", LIVE, "--json").json
    assert [x["verdict"] for x in typed["experiments"]] == [
        x["verdict"] for x in files["experiments"]
    ]
    past = ["--past", "events", "--assignments", "exposures", "--where", "experiment=upsell"]
    plan = cli("plan", "--protocol", LIVE / "upsell.toml", *past, "--days", 28, "--json").json
    assert plan["scorecard"]["metrics"][0]["baseline"] == pytest.approx(0.23, abs=0.02)


@pytest.mark.parametrize(
    "url",
    ["duckdb://{}/hunter2/x.db", "sqlite://{}/hunter2", "{}/hunter2.x", "nosuch://me:hunter2@{}"],
)
def test_a_failure_to_connect_shows_no_secret(cli, folder, monkeypatch, url):
    monkeypatch.setenv("BETTEST_CONNECTION", url.format(folder))
    run = cli("overview", folder, "--json", "--report", folder / "index.html")
    pages = [page.read_text("utf-8") for page in folder.rglob("*.html")]
    alone = cli("analyze", "--protocol", folder / "upsell.toml").error
    assert run.code == 2
    for text in run.out, alone, *pages:
        assert "Cannot connect through BETTEST_CONNECTION" in text
        assert SECRET not in text


def test_nor_does_an_engine_or_a_crash_that_quotes_the_url(cli, folder, database, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError(f"lost duckdb://{database}")

    monkeypatch.setattr("bettest.readers.sources.schema_of", fail)
    run = cli("overview", folder, "--json")
    assert "lost ***" in run.out
    assert "lost ***" in cli("analyze", "--protocol", folder / "upsell.toml").error
    monkeypatch.setattr("bettest.tasks.overview.protocols_in", fail)
    assert cli("overview", folder).code.endswith("RuntimeError: lost ***\n")


@given(st.text("xyzXYZ:/@#?%+&=' é", max_size=12))
def test_a_password_is_hidden_however_it_is_written(middle):
    password = f"xx{middle}zz"
    for written in password, quote(password, safe=""):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BETTEST_CONNECTION", url := f"nosuch://me:{written}@host/db")
            for shown in url, written, password:
                assert warehouse.without_secrets(f"bad '{shown}'.") == "bad '***'."
