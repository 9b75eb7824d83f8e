from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bettest as bt

HEAD = 'format = 1\nkind = "protocol"\nvariant = "group"\ncontrol = "old"\n'
METRICS = """
[[metric]]
column = "ordered"

[[metric]]
name = "complaints"
column = "complained"
role = "guardrail"
lower_is_better = true
margin = "25%"
"""


def table(ordered, complained=(500, 500), users=10_000):
    def flags(counts):
        return np.concatenate([np.arange(users) < count for count in counts])

    columns = {"user_id": np.arange(2 * users), "group": np.repeat(["old", "new"], users)}
    return pd.DataFrame(columns | {"ordered": flags(ordered), "complained": flags(complained)})


@pytest.fixture
def protocol(tmp_path):
    def write(text):
        (path := tmp_path / "checkout.toml").write_text(text)
        return path

    return write


def test_a_protocol_is_the_same_as_its_objects(protocol):
    data = table((1000, 1200))
    complaints = bt.Metric(
        "complained", name="complaints", role="guardrail", lower_is_better=True, margin=0.25
    )
    expected = bt.scorecard(data, ["ordered", complaints], variant="group", control="old")
    assert expected.verdict == "ship"
    assert bt.scorecard(data, protocol(HEAD + METRICS)).to_dict() == expected.to_dict()


def test_a_prior_is_a_table_or_a_path_beside_the_protocol(protocol, tmp_path):
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.02))
    prior.save(tmp_path / "prior.toml")
    inline = (
        'prior = {kind = "correlated", control_rate = {family = "beta", alpha = 1, beta = 1}, '
        'lift = {family = "normal", mu = 0, sigma = 0.02}}\n'
    )
    for line in ('prior = "prior.toml"\n', inline):
        assert (
            bt.scorecard(table((1, 1)), protocol(HEAD + line + METRICS))["ordered"].prior == prior
        )


def test_the_direction_at_the_top_is_that_of_the_goals_alone(protocol):
    metrics = METRICS.replace("lower_is_better = true", "")
    card = bt.scorecard(table((1, 1)), protocol(HEAD + "lower_is_better = true\n" + metrics))
    assert (card["ordered"].lower_is_better, card["complaints"].lower_is_better) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "contrl = 1\n" + METRICS, "Unknown key 'contrl'.*Did you mean 'control'"),
        (HEAD + METRICS + "margn = 0.1", "'margn'.*Did you mean 'margin'"),
        (HEAD + METRICS.replace("guardrail", "gaurdrail"), "Did you mean 'guardrail'"),
        (HEAD + '[[metric]]\nname = "x"', "needs the key 'column'"),
        (HEAD + '[[metric]]\ncolumn = "ordered"\nmargin = 0.1\nrole = "watch"', "takes no margin"),
        (HEAD + METRICS.replace('"25%"', "5"), r"did you mean 0.05 \(5%\)"),
        (HEAD + METRICS.replace('"25%"', "1"), r"did you mean 0.01 \(1%\)"),
        (HEAD.replace("1", "2"), "its format is 2"),
        (bt.DEFAULT_PRIOR.to_toml(), "Is it a prior file"),
        ("[[metric]", "not TOML"),
    ],
)
def test_a_faulty_protocol_is_refused_with_its_cause(protocol, text, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.scorecard(table((1, 1)), protocol(text))


def test_an_option_may_add_to_a_protocol_but_not_contradict_it(protocol):
    path = protocol(HEAD + 'rule = "prob:0.9"\nwhere = "user_id>=10"\n' + METRICS)
    card = bt.scorecard(table((1, 1)), path, rule="prob:90%", where="user_id<19990")
    assert [arm["visitors"] for arm in card["ordered"].arms] == [9990, 9990]
    with pytest.raises(bt.BettestError, match="The protocol sets rule"):
        bt.scorecard(table((1, 1)), path, rule="mean")


def test_a_report_never_overwrites_its_protocol(protocol):
    path = protocol(HEAD + METRICS)
    with pytest.raises(bt.BettestError, match="is an input"):
        bt.write_report(bt.scorecard(table((1, 1)), path), path)


@pytest.fixture
def planned(protocol, cli):
    path = protocol(HEAD + METRICS)
    traffic = ["--baseline", "10%", "--per-day", 2000, "--days", 28]
    assert cli("plan", *traffic, "--sequential", "--output", path).code == 0
    return path


@pytest.mark.parametrize(
    ("ordered", "complained", "users", "verdict"),
    [
        ((1000, 1300), (500, 500), 10_000, "ship"),
        ((1000, 1300), (20, 20), 10_000, "continue"),
        ((1000, 1060), (500, 500), 10_000, "continue"),
        ((1000, 950), (500, 500), 10_000, "keep_control"),
        ((200, 300), (500, 500), 2000, "continue"),
        ((200, 200), (100, 300), 2000, "keep_control"),
    ],
    ids=["win", "guardrail open", "in corridor", "futile", "too early", "breached early"],
)
def test_a_stopping_policy_and_the_guardrails_decide_together(
    planned, ordered, complained, users, verdict
):
    card = bt.scorecard(table(ordered, complained, users), planned)
    assert (card.verdict, card.followed) == (verdict, "ordered")
    assert verdict.partition("_")[0] in repr(card).partition(":")[0].lower()


def test_a_policy_is_not_followed_under_another_prior(planned):
    planned.write_text(planned.read_text().replace('"ordered"', '"ordered"\nprior = "flat"', 1))
    with pytest.raises(bt.BettestError, match="was planned with prior"):
        bt.scorecard(table((1, 1)), planned)


def test_a_stored_protocol_of_format_1_opens_whole():
    card = bt.scorecard(table((1000, 1300)), Path(__file__).with_name("protocol_format_1.toml"))
    assert (card.verdict, len(card.sequential.policy.looks)) == ("ship", 4)
    assert [(line.role, line.margin) for line in card.metrics] == [
        ("goal", None),
        ("guardrail", 0.25),
    ]


def test_a_protocol_names_its_tables_and_each_metric_its_rows(tmp_path, cli):
    (tmp_path / "users.csv").write_text(
        "user_id,variant\n" + "".join(f"{n},{'AB'[n % 2]}\n" for n in range(400))
    )
    rows = "".join(f"{n},{kind},{n % 7}\n" for n in range(300) for kind in ("purchase", "cart"))
    (tmp_path / "log.csv").write_text("user_id,event,value\n" + rows)
    (tmp_path / "help.csv").write_text(
        "user_id,value\n" + "".join(f"{n % 90},1\n" for n in range(200))
    )
    (protocol := tmp_path / "test.toml").write_text(
        """
        [tables]
        assignments = "users.csv"
        log = "log.csv"
        tickets = "help.csv"

        [[metric]]
        column = "value"
        where = "event=purchase"
        aggregate = "sum"

        [[metric]]
        name = "tickets"
        column = "value"
        table = "tickets"
        aggregate = "count"
        role = "guardrail"
        """
    )
    revenue, tickets = cli("analyze", "--protocol", protocol, "--json").json["metrics"]
    assert revenue["arms"][0]["mean"] == pytest.approx(sum(n % 7 for n in range(0, 300, 2)) / 200)
    assert tickets["arms"][0]["mean"] == pytest.approx(0.5)
    with pytest.raises(bt.BettestError, match="give them by name"):
        bt.scorecard(tmp_path / "log.csv", protocol)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is nothing"),
        ('format = 1\nkind = "protocol"', "there is nothing"),
        ("encoding = 1", "--encoding"),
        ("unit = [1]", "must be text"),
        ('assignments = "a\\u0000"', "NUL"),
        ('prior = "\\u0000"', "NUL"),
        ("[tables]\nlog = 3", "takes a path"),
        ("per_day = " + "9" * 5000, "not TOML"),
        ("per_day = " + "9" * 400, "too large"),
        ("where = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_malformed_protocol_gets_a_message(tmp_path, cli, text, message):
    (protocol := tmp_path / "test.toml").write_text(text)
    assert message in cli("analyze", "examples/checkout.csv", "--protocol", protocol).error
