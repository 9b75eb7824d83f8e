import pytest

import bettest as bt


def test_elicit_saves_its_prior_and_shows_the_bet_test(cli, tmp_path):
    path = tmp_path / "prior.toml"
    arguments = "elicit", "--control-rate", "1%", "0.04", "--lift", "-10%", "10%"
    assert "passes the Bet Test" in cli(*arguments, "--output", path).text
    expected = bt.elicit(control_rate=(0.01, 0.04), lift=(-0.1, 0.1))
    assert bt.load_prior(path) == expected
    assert cli(*arguments, "--json").json.items() >= expected.to_dict().items()
    assert cli("check", path, "--json").json == bt.check(expected).to_dict()


def test_check_takes_a_belief_a_baseline_and_a_size(cli):
    options = "--within 5% --within-mass 80% --baseline 90% --visitors 2000 --json"
    expected = bt.check(belief=bt.Belief(0.05, 0.8), baseline=0.9, visitors=2000)
    assert cli("check", *options.split()).json == expected.to_dict()


def test_several_priors_share_a_table(cli):
    assert cli("check", "flat", "default").text.startswith("1 of 2 priors passes")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("elicit --lift -0.05 5", "did you mean 5%?"),
        ("elicit --control-rate 4% 1%", "wrong order"),
        ("elicit --control-rate 1% 140%", "0% and 100%"),
        ("elicit --lift -1% 1% --output a.svg --plot a.svg", "both called"),
        ("check --baseline 0", "between 0 and 1"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, arguments, message):
    assert message in cli(*arguments.split()).error


def test_the_optimist_fails_unless_they_say_that_they_are_sure(cli, tmp_path):
    path = tmp_path / "prior.toml"
    arguments = "elicit", "--control-rate", "2%", "4%", "--lift", "2%", "10%", "--output", path
    told = cli(*arguments).text
    assert "fails the Bet Test" in told
    assert "--sure-of-sign" in told
    assert "passes the Bet Test" in cli(*arguments, "--sure-of-sign", "99%").text
    assert cli("check", path, "--json").json["faults"] == ["too sure of the sign"]
    assert cli("check", path, "--sure-of-sign", "100%", "--json").json["passed"]
    assert "above 50%" in cli("check", path, "--sure-of-sign", "40%").error
