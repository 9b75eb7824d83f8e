"""Protocols that share their keys, tables and metrics."""

from pathlib import Path

import pytest

import bettest as bt
from bettest.values.protocol import load_protocol

EXAMPLES = Path(__file__).parents[3] / "examples"
GOAL = '[[metric]]\ncolumn = "converted"\n'
GUARDRAIL = '[[metric]]\ncolumn = "revenue"\nrole = "guardrail"\n'


@pytest.fixture
def write(tmp_path):
    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return save


def test_it_gives_what_one_file_would(write):
    write("base.toml", f'rule = "mean"\nwhere = "date>=2024-03-05"\n{GOAL}')
    write("team/common.toml", 'extends = "../base.toml"\nprior = "flat"\n')
    # Counts add up to the same bits in any order, where amounts do not.
    counted = GUARDRAIL.replace("revenue", "revenue>50")
    own = f'rule = "prob:0.9"\nwhere = "date<2024-03-12"\n{counted}'
    parts = write("team/live/a.toml", f'extends = "../common.toml"\n{own}')
    whole = write(
        "whole.toml",
        'prior = "flat"\nrule = "prob:0.9"\nwhere = ["date>=2024-03-05", "date<2024-03-12"]\n'
        + GOAL
        + counted,
    )
    first, second = (bt.scorecard(EXAMPLES / "users.csv", path) for path in (parts, whole))
    assert first.to_dict() == second.to_dict()
    assert [path.name for path in first.inputs[:3]] == ["a.toml", "common.toml", "base.toml"]


def test_one_column_at_two_ages_is_two_metrics(write):
    write("common.toml", GOAL + 'window = "1d"')
    protocol = load_protocol(write("a.toml", f'extends = "common.toml"\n{GOAL}window = "7d"'))
    assert len({metric.label for metric in protocol.metrics}) == 2


def test_each_path_starts_from_the_file_that_holds_it(write, tmp_path):
    write("common.toml", 'prior = "p.toml"\nassignments = "old"\n[tables]\nlog = "log.csv"\n')
    text = 'extends = "../common.toml"\nassignments = ["a.csv", "b.csv"]\n'
    protocol = load_protocol(write("live/a.toml", text))
    assert protocol.prior.resolve() == tmp_path / "p.toml"
    assert {name: [x.resolve() for x in paths] for name, paths in protocol.tables.items()} == {
        "log": [tmp_path / "log.csv"],
        "assignments": [tmp_path / "live/a.csv", tmp_path / "live/b.csv"],
    }


@pytest.mark.parametrize(
    ("shared", "own", "message"),
    [
        (GOAL, 'extends = "a.toml"', "cycle: a.toml extends a.toml"),
        ('extends = "./a.toml"', 'extends = "b.toml"', "a.toml extends b.toml extends a.toml"),
        (GOAL, f'extends = "b.toml"\n{GOAL}', "'converted', one here and one in b.toml"),
        (GOAL, 'extends = "c.toml"', "Cannot read the protocol .*c.toml"),
        (GOAL, 'extends = ["b.toml"]', "the path of one protocol"),
        ("format = 2", 'extends = "b.toml"', "b.toml: its format is 2"),
    ],
)
def test_a_fault_is_named(write, shared, own, message):
    write("b.toml", shared)
    with pytest.raises(bt.BettestError, match=message):
        load_protocol(write("a.toml", own))


@pytest.mark.slow
def test_a_plan_is_written_into_the_protocol_and_not_the_shared_file(write, cli, tmp_path):
    shared = write("common.toml", GUARDRAIL + GOAL.replace("\n", "\nbaseline = 0.1\n", 1))
    before, own = shared.read_text(), write("live/a.toml", 'extends = "../common.toml"\n')
    plan = ["plan", "--per-day", 200, "--days", 28, "--sequential"]
    assert "State that there" in cli(*plan, "--margin", "5%", "--output", own).error
    assert cli(*plan, "--protocol", own, "--output", tmp_path / "copy.toml").code == 0
    assert cli(*plan, "--output", own).code == 0
    assert shared.read_text() == before
    for path in own, tmp_path / "copy.toml":
        card = bt.scorecard(EXAMPLES / "users.csv", path)
        assert (list(card), card.followed) == (["revenue", "converted"], "converted")


@pytest.mark.slow
def test_a_plan_adds_a_margin_to_the_protocols_own_metric(write, cli):
    write("common.toml", GUARDRAIL)
    own = write("a.toml", f'extends = "common.toml"\n{GOAL}')
    setting = ["--baseline", "10%", "--per-day", 2000, "--days", 28, "--margin", "5%"]
    assert cli("plan", *setting, "--sequential", "--output", own).code == 0
    assert [metric.margin for metric in load_protocol(own).metrics] == [None, 0.05]
