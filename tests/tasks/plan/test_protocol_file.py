import tomllib

import pytest

import bettest as bt
from bettest.values.policy import StoppingPolicy
from bettest.values.protocol import load_protocol

PLAN = ["plan", "--baseline", "10%", "--per-day", "1000", "--days", "14", "--sequential"]
WIDE = bt.CorrelatedPrior(lift=bt.Normal(0, 0.1))
WRITTEN = """\
# The checkout test.
format = 1
kind = "protocol"
control = "old"  # as logged
rule = "prob:0.9"
prior = "wide.toml"
split = {new = 1, old = 3}

[[metric]]
column = "churned"
lower_is_better = true

# Agreed with support.
[[metric]]
column = "tickets"
role = "watch"
"""
TWO_GOALS = '[[metric]]\ncolumn = "bought"\n\n[[metric]]\ncolumn = "left"\nlower_is_better = true\n'


@pytest.fixture
def file(tmp_path):
    WIDE.save(tmp_path / "wide.toml")
    return tmp_path / "test.toml"


@pytest.fixture(scope="module")
def plan():
    return bt.plan(WIDE, baseline=0.1, per_day=1000, days=14, split="3/1", sequential=True)


def test_a_new_protocol_holds_the_policy_and_its_assumptions(plan, file):
    plan.save(file)
    protocol = load_protocol(file)
    assert protocol.policy == plan.sequential.policy
    assert (protocol.prior, protocol.rule, protocol.split) == (WIDE, "interval:0.95", [0.75, 0.25])
    first = file.read_text()
    plan.save(file)
    assert file.read_text() == first


def test_a_protocol_gives_its_settings_and_keeps_every_line(cli, file):
    file.write_text(WRITTEN)
    cli(*PLAN, "--look-every", 7, "--output", file)
    file.write_text(
        file.read_text() + '\n# Added later.\n[[metric]]\ncolumn = "x"\nrole = "watch"\n'
    )
    found = cli(*PLAN, "--output", file, "--json").json
    policy = load_protocol(file).policy
    assert (policy.prior, str(policy.rule), policy.split) == (WIDE, "prob:0.9", (0.75, 0.25))
    assert (policy.goal, policy.lower_is_better) == ("churned", True)
    assert [look._asdict() for look in policy.looks] == found["sequential"]["looks"]
    assert {*WRITTEN.splitlines(), "# Added later."} <= set(file.read_text().splitlines())
    assert [metric.label for metric in load_protocol(file).metrics] == ["churned", "tickets", "x"]


def test_windows_line_ends_stay_as_they_are(plan, file):
    file.write_bytes(b'kind = "protocol"\r\ncontrol = "old"\r\n')
    plan.save(file)
    assert file.read_bytes().count(b"\n") == file.read_bytes().count(b"\r\n") > 20


def test_a_policy_is_for_one_goal_and_leaves_the_others_as_they_were(cli, file):
    file.write_text(TWO_GOALS)
    assert "--goal" in cli(*PLAN, "--output", file).error
    assert cli(*PLAN, "--output", file, "--goal", "left").code == 0
    protocol = load_protocol(file)
    assert (protocol.policy.goal, protocol.policy.lower_is_better) == ("left", True)
    assert [metric.lower_is_better for metric in protocol.metrics] == [False, True]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (WRITTEN, ["--rule", "mean"], "has rule = prob:0.9"),
        (WRITTEN, ["--prior", "default"], "has prior ="),
        (WRITTEN, ["--split", "50/50"], "has split ="),
        (WRITTEN.replace("true", "false"), ["--lower-is-better"], "has lower_is_better = False"),
        (WRITTEN, ["--goal", "tickets"], "choose from churned"),
        (WIDE.to_toml(), [], "not overwritten"),
        ('[project]\nname = "shop"\n', [], "not a protocol"),
        ("variant,converted\na,1\n", [], "not overwritten"),
    ],
)
def test_a_file_that_disagrees_is_left_alone(cli, file, text, arguments, message):
    file.write_text(text)
    assert message in cli(*PLAN, *arguments, "--output", file).error
    assert file.read_text() == text


def test_only_a_policy_with_a_written_rule_is_saved(cli, file):
    assert "--sequential" in cli(*PLAN[:-1], "--output", file).error
    arguments = {"baseline": 0.1, "per_day": 1000, "days": 14, "method": "exact"}
    with pytest.raises(bt.BettestError, match="is a function"):
        bt.plan(**arguments, rule=lambda gain: gain.mean() > 0.01, sequential=True).save(file)
    assert not file.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("per_day", "perday", "Did you mean 'per_day'"),
        ("baseline = 0.1", "baseline = 10", "between 0 and 1"),
        ("baseline = 0.1", "mean = 3", "a mean and an sd"),
        ("{day = 8,", "{day = 6,", "must rise"),
        ("{day = 8, visitors = 8000,", "{day = 8,", "needs the key 'visitors'"),
        (
            "{day = 28, visitors = 28000, ship_above = 0.9",
            "{day = 28, visitors = 28000, ship_above = 0.99",
            "never end",
        ),
    ],
)
def test_an_edited_policy_is_checked(plan, file, old, new, message):
    plan.save(file)
    table = tomllib.loads(file.read_text().replace(old, new))["sequential"]
    with pytest.raises(bt.BettestError, match=message):
        StoppingPolicy.from_dict(table)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("per_day", 1e300, "visitors a day must lie between"),
        ("per_day", "many", "must be a number"),
        ("baseline", 1e-300, "baseline must lie between"),
        ("variance_reduction", 1 - 1e-15, "variance reduction must lie between"),
        ("prior", {"kind": "correlated", "lift": 3, "control_rate": []}, "must be"),
        ("looks", [{"day": 1, "visitors": 2}] * 1000, "1 to 730"),
        ("looks", [{"day": 1, "visitors": 2}, {"day": 2, "visitors": 10**12}], "typing error"),
    ],
)
def test_an_absurd_policy_is_refused(plan, key, value, message):
    with pytest.raises(bt.BettestError, match=message):
        StoppingPolicy.from_dict(plan.sequential.policy.to_dict() | {key: value})
