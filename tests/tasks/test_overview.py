"""Every experiment of a folder, against each scorecard alone."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bettest as bt
from bettest.readers import together
from bettest.tasks.scoring import Request

LIVE = Path(__file__).parents[2] / "examples" / "live"
# By experiment, the conversions and visitors of each arm.
TOTALS = {
    "wins": {"control": (1000, 10_000), "new": (1300, 10_000)},
    "loses": {"control": (1000, 10_000), "new": (700, 10_000)},
    "flat": {"control": (1000, 10_000), "new": (1010, 10_000)},
    "lopsided": {"control": (1000, 10_000), "new": (1500, 12_000)},
    "three": {"control": (1000, 10_000), "a": (1250, 10_000), "b": (1400, 10_000)},
}


def assert_alike(first, second):
    """Sums in another order may differ in their last digits, and notes in what they count."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        keys = first.keys() - {"notes"}
        first, second = [first[key] for key in keys], [second[key] for key in keys]
    if isinstance(first, list):
        for pair in zip(first, second, strict=True):
            assert_alike(*pair)
    else:
        assert first == (pytest.approx(second, rel=1e-6) if isinstance(first, float) else second)


@pytest.fixture
def folder(tmp_path):
    """Protocols on one table of totals."""
    rows = [(test, arm, *x) for test, arms in TOTALS.items() for arm, x in arms.items()]
    totals = pd.DataFrame(rows, columns=["experiment", "variant", "conversions", "visitors"])
    totals.to_csv(tmp_path / "totals.csv", index=False)
    (tmp_path / "common.toml").write_text('[tables]\ntotals = "totals.csv"\n')
    for name in TOTALS:
        (tmp_path / f"{name}.toml").write_text(f'extends = "common.toml"\nexperiment = "{name}"\n')
    return tmp_path


def test_one_query_gives_the_figures_of_each_scorecard_alone(monkeypatch):
    queries, run = [], together.run_query
    monkeypatch.setattr(together, "run_query", lambda one: queries.append(one) or run(one))
    monkeypatch.setattr("bettest.readers.users.run_query", lambda _: pytest.fail("read alone"))
    found = bt.overview(LIVE).to_dict()["experiments"]
    monkeypatch.undo()
    assert len(queries) == 1
    assert [(x["name"], x["action"], x["day"], x["error"]) for x in found] == [
        ("free-shipping", None, 21, None),
        ("new-search", None, 4, None),
        ("one-page", "ship", 21, None),
        ("upsell", "breach", 21, None),
    ]
    for test in found[:2]:
        alone = bt.scorecard(None, LIVE / f"{test['name']}.toml").to_dict()
        assert_alike({key: test[key] for key in alone}, alone)
        assert "unknown_units" not in [one["code"] for one in test["findings"]]


def test_tests_with_few_metrics_in_common_share_several_queries(tmp_path, monkeypatch):
    names = [f"over-{least}" for least in range(4)]
    for least, name in enumerate(names):
        metric = f'[[metric]]\ncolumn = "user_id>{100 * least}"\nwindow = "7d"\n'
        (tmp_path / f"{name}.toml").write_text(f'experiment = "upsell"\n{metric}')
    tables = {"log": LIVE / "events.parquet", "assignments": LIVE / "exposures.parquet"}
    whole = bt.overview(tmp_path, tables).to_dict()
    queries, run = [], together.run_query
    monkeypatch.setattr(together, "run_query", lambda one: queries.append(one) or run(one))
    monkeypatch.setattr(together, "_MOST_SPARE", 1)
    assert_alike(bt.overview(tmp_path, tables).to_dict(), whole)
    assert [len(one.measures) for one in queries] == [2, 2]
    assert not any(test["error"] for test in whole["experiments"])


@pytest.mark.slow
def test_protocols_may_differ_in_metrics_segments_filters_and_tables(tmp_path):
    shutil.copytree(LIVE, tmp_path, dirs_exist_ok=True)
    users = pd.read_parquet(LIVE / "exposures.parquet").assign(odd=lambda x: x["user_id"] % 2)
    events = pd.read_parquet(LIVE / "events.parquet")
    own = {
        "by-parity": 'segments = "odd"',
        "odd-users": 'where = "odd=1"',
        "other-control": 'control = "new"',
        "more-metrics": '[[metric]]\ncolumn = "row"\nwindow = "3d"\nrole = "watch"',
        "triggered": 'trigger = "event=ticket"',
        "no-such-column": '[[metric]]\ncolumn = "nope"',
    }
    for name, text in own.items():
        (tmp_path / f"{name}.toml").write_text((LIVE / "one-page.toml").read_text() + text)
    options = {"assignments": users, "as_of": "2026-03-20"}
    for test in bt.overview(tmp_path, events, **options).experiments:
        path = tmp_path / f"{test.name}.toml"
        if test.name == "no-such-column":
            with pytest.raises(bt.BettestError) as raised:
                bt.scorecard(events, path, **options)
            assert test.error == str(raised.value)
        else:
            assert_alike(test.scorecard.to_dict(), bt.scorecard(events, path, **options).to_dict())


def test_a_broken_protocol_stops_no_other(folder):
    broken = {
        "syntax": ("= =", "not TOML"),
        "typo": ('extends = "common.toml"\nexperimnt = "wins"', "Did you mean 'experiment'"),
        "no-rows": ('extends = "common.toml"\nexperiment = "gone"', "gone"),
        "no-name": ('extends = "common.toml"', "no key experiment"),
        "no-table": ('metric = "converted"', "There are no data"),
        "egg": ('extends = "hen.toml"', "cycle"),
        "hen": ('extends = "egg.toml"', "cycle"),
    }
    for name, (text, _) in broken.items():
        (folder / f"{name}.toml").write_text(text)
    bt.DEFAULT_PRIOR.save(folder / "prior.toml")
    (folder / "again.toml").write_text('extends = "wins.toml"\nrule = "mean"')
    result = bt.overview(folder)
    found = {test["name"]: test for test in result.to_dict()["experiments"]}
    assert list(found) == sorted([*TOTALS, *broken, "again"])
    for name, (_, message) in broken.items():
        assert message in found[name]["error"]
        assert (found[name].keys(), found[name]["verdict"]) == (found["wins"].keys(), None)
    actions = [found[name]["action"] for name in TOTALS]
    assert actions == ["ship", "stop", None, "withheld", "ship"]
    assert "common.toml and prior.toml" in result.notes[0]
    with pytest.raises(bt.BettestError, match="cycle"):
        result["egg"]


def test_nor_does_a_fault_of_ours(folder, monkeypatch):
    judge = Request.judge
    fails = lambda self, data: 1 / 0 if len(data[0]) > 2 else judge(self, data)  # noqa: E731
    monkeypatch.setattr(Request, "judge", fails)
    errors = {test.name: test.error for test in bt.overview(folder).experiments if test.error}
    assert list(errors) == ["three"]
    assert "ZeroDivisionError" in errors["three"]


def test_what_is_no_folder_of_protocols_is_refused(tmp_path):
    with pytest.raises(bt.BettestError, match="holds no protocols"):
        bt.overview(tmp_path)
    with pytest.raises(bt.BettestError, match="Not a directory"):
        bt.overview(LIVE / "upsell.toml")
    with pytest.raises(bt.BettestError, match="Did you mean 'as_of'"):
        bt.overview(LIVE, asof="2026-03-12")


@pytest.mark.slow
def test_the_exit_code_serves_a_scheduler(cli, folder):
    assert cli("overview", folder, "--fail-on", "breach", "--fail-on", "drop").code == 0
    assert cli("overview", folder, "--fail-on", "withheld").code == 3
    assert "is an input" in cli("overview", folder, "--output", folder / "totals.csv").error
    (folder / "bad.toml").write_text("=")
    run = cli("overview", folder, "--fail-on", "ship", "--json")
    assert (run.code, run.err) == (2, "bettest: error: 1 protocol broke: bad.\n")
    assert len(run._replace(code=0).json["experiments"]) == 6


def test_a_breach_by_an_arm_that_is_not_the_candidate_needs_a_person(cli, tmp_path):
    crashes = {"control": 200, "a": 200, "b": 400}
    rows = [f"{arm},10000,1000,{count}" for arm, count in crashes.items()]
    (tmp_path / "t.csv").write_text("\n".join(["variant,visitors,converted,crashed", *rows]))
    guardrail = '{column = "crashed", role = "guardrail", lower_is_better = true}'
    (tmp_path / "t.toml").write_text(f'metric = ["converted", {guardrail}]')
    run = cli("overview", tmp_path, tmp_path / "t.csv", "--fail-on", "breach")
    assert run.code == 3
    assert '"b" breaches the guardrail on crashed' in run._replace(code=0).text


def test_the_archive_has_each_sound_comparison_and_what_shipped(cli, folder):
    path = folder / "archive.csv"
    assert cli("overview", folder, "--output", path).code == 0
    rows = pd.read_csv(path).set_index(["experiment", "variant"])
    assert [name for name, _ in rows.index] == ["flat", "loses", "three", "three", "wins"]
    assert list(rows.index[rows["shipped"]]) == [("three", "b"), ("wins", "new")]
    error = 1.3 * np.sqrt(0.9 / 1000 + 0.87 / 1300)
    assert rows.loc[("wins", "new"), ["lift", "standard_error"]].tolist() == pytest.approx(
        [0.3, error]
    )
    assert cli("learn", path, "--json").json["comparisons"] == 5
    assert cli("impact", path, "--json").json["observed_total"] == pytest.approx(1.3 * 1.4 - 1)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_impact_goes_by_the_scorecards_and_not_the_goal_alone(cli, tmp_path, suffix):
    """This arm wins its goal, and breaches a guardrail."""
    shutil.copytree(LIVE, tmp_path, dirs_exist_ok=True)
    shared = (LIVE / "common.toml").read_text().replace("lower_is_better = true\nmargin = 0.25", "")
    text = 'experiment = "one-page"\n' + shared + '[[metric]]\nname = "x"\nrole = "guardrail"\n'
    (tmp_path / "harms.toml").write_text(
        text + 'column = "event=purchase"\nwindow = "7d"\nlower_is_better = true\n'
    )
    path = tmp_path / f"archive.{suffix}"
    assert cli("overview", tmp_path, "--output", path).code == 0
    names = [
        [test["name"].split(" /")[0] for test in found["tests"]]
        for found in (
            cli("impact", path, "--json").json,
            cli("impact", path, "--json", "--rule", "interval:0.95").json,
        )
    ]
    assert names == [["one-page"], ["harms", "one-page"]]


@pytest.mark.slow
def test_where_lower_is_better_a_fall_is_the_gain(folder):
    with (folder / "loses.toml").open("a") as file:
        file.write("lower_is_better = true\n")
    archive = bt.overview(folder).to_archive()
    mixed = bt.total_impact(archive)
    assert mixed.observed_total == pytest.approx(1.3 * 1.3 * 1.4 - 1)
    alone = bt.total_impact(archive, where="lower_is_better=true")
    assert (alone.observed_total, alone.lower_is_better) == (pytest.approx(-0.3), True)
    assert alone.prob_gain > 0.99


@pytest.mark.slow
def test_the_archive_teaches_the_prior_that_the_counts_would(tmp_path):
    source = pd.read_csv(LIVE.parent / "archive.csv").query("experiment <= 'exp-060'")
    for name in source["experiment"].unique():
        (tmp_path / f"{name}.toml").write_text(f'experiment = "{name}"')
    ours = bt.learn_prior(bt.overview(tmp_path, source).to_archive(), family="normal").prior.lift
    theirs = bt.learn_prior(source, by="experiment", family="normal").prior.lift
    assert ours.sigma == pytest.approx(theirs.sigma, rel=0.1)
    assert ours.mu == pytest.approx(theirs.mu, abs=0.005)
