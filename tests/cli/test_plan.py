import pytest

import bettest as bt

PRIOR = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))


@pytest.fixture
def prior_file(tmp_path):
    PRIOR.save(tmp_path / "prior.toml")
    return tmp_path / "prior.toml"


def test_json_is_the_python_result(cli, prior_file):
    run = cli("plan", "--prior", prior_file, "--baseline", "2.4%", "--visitors", "2e4", "--json")
    assert run.json == bt.plan(PRIOR, baseline=0.024, visitors=20_000).to_dict()
    run = cli("power", "--prior", prior_file, "--visitors", 9000, "--lift", "-5%", "--json")
    assert run.json == bt.power(PRIOR, visitors=9000, lift=-0.05).to_dict()


def test_traffic_alone_prints_weeks(cli, prior_file):
    text = cli("plan", "--prior", prior_file, "--baseline", "2.4%", "--per-day", 5000).text
    weeks = bt.plan(PRIOR, baseline=0.024, per_day=5000).weeks
    assert text.startswith(f"Run for {weeks} weeks")
    assert "Weeks Visitors Impact Of ceiling Ships Ships harm Winners shipped" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("plan --visitors 9000 --visitors 1e5 --split 90:10", "and one of 100,000 visitors"),
        ("plan --visitors 9000 --cross-check --draws 500", "simulate, delta method"),
        ("plan --visitors 9000 --analysis-prior flat", "What the analysis prior changes"),
        ("plan --visitors 9000 --share 50% --method normal", "Needed for 50%"),
        ("plan --population 1e6 --value 3 --method normal", "over the population, at 3"),
        ("plan --days 14 --per-day 2000", "Boldest rule, mean"),
        ("plan --days 28 --per-day 2000 --sequential --look-every 7", "Look weekly from day 7"),
        ("plan --days 28 --per-day 2000 --sequential --value 9 --day-cost 50", "at 50 a day"),
        ("plan --days 7 --per-day 9000 --arms 3 --variance-reduction 40%", "21,000 an arm"),
        ("power --visitors 9e4 --arms 3 --lift 5%", "one of 3 identical arms"),
        ("power --days 5 --per-day 900 --daily-looks --lower-is-better", "takes A/A wins from"),
    ],
)
def test_what_it_says(cli, arguments, words):
    assert words in cli(*arguments.split(), "--baseline", "10%").text


@pytest.mark.parametrize(
    ("arguments", "charts"),
    [
        ("plan --population 1e5 --visitors 5000 --analysis-method normal --draws 200", 4),
        ("plan --per-day 9000 --method normal", 2),
        ("plan --per-day 900 --days 14 --sequential", 2),
        ("power --visitors 5000", 1),
        ("power --visitors 5000 --visitors 50000", 1),
    ],
)
def test_reports_hold_the_charts(cli, tmp_path, prior_file, arguments, charts):
    run = cli(*arguments.split(), "--prior", prior_file, "--report", tmp_path / "plan.html")
    assert run.code == 0
    assert (tmp_path / "plan.html").read_text(encoding="utf-8").count("<img") == charts


def test_a_report_never_overwrites_a_prior(cli, prior_file):
    arguments = ["--baseline", "2%", "--visitors", 100, "--analysis-prior", prior_file]
    assert "prior.toml" in cli("plan", *arguments, "--report", prior_file).error
    assert bt.load_prior(prior_file) == PRIOR


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--baseline 2% --per-day 0", "above zero, not 0"),
        ("--baseline 2% --per-day -100", "not -100"),
        ("--baseline 2% --share 120%", "between 0 and 1 (0% and 100%)"),
        ("--baseline 2% --share -1%", "between 0 and 1 (0% and 100%)"),
        ("--baseline 0%", "The baseline must lie between"),
        ("--baseline 100%", "The baseline must lie between"),
        ("--baseline 2.4", "did you mean 2.4%?"),
        ("--baseline 2% --visitors 10k", "write it like 10000"),
        ("--per-day 100", "--baseline"),
    ],
)
def test_bad_input(cli, arguments, message):
    assert message in cli("plan", *arguments.split()).error


def test_the_chance_of_harm_reads_as_in_the_table_of_choices(cli):
    lines = cli("plan", "--baseline", "10%", "--days", "28", "--per-day", "1200").out.splitlines()
    fact, row = (
        next(line.split()[-1] for line in lines if line.startswith(start))
        for start in ("Chance to ship harm", "Fixed test")
    )
    assert fact == row
