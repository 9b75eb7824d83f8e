import subprocess
import sys
from pathlib import Path

import pytest

import bettest as bt

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = {"control": (200, 10_000), "treatment": (350, 10_000)}


@pytest.mark.parametrize(
    "arms",
    [
        ("200/10000", "350/10000"),
        ("200/10,000", "350/10.000"),
        ("treatment=350/1e4", "control=200/10_000"),
    ],
)
def test_json_equals_to_dict(cli, arms):
    assert cli("analyze", *arms, "--json").json == bt.analyze(DATA).to_dict()


def test_options_reach_the_analysis(cli):
    options = "--prior flat --rule prob:0.9 --lower-is-better --split any --ci-kind hdi --rope 1%"
    expected = bt.analyze(
        DATA, "flat", rule="prob:0.9", lower_is_better=True, split="any", ci_kind="hdi", rope=0.01
    )
    found = cli("analyze", "200/10000", "350/10000", *options.split(), "--json").json
    assert found == expected.to_dict()


def test_an_infinite_mean_is_null(cli):
    arguments = "analyze", "0/50", "3/50", "--prior", "flat"
    assert cli(*arguments, "--json").json["arms"][1]["lift_mean"] is None
    assert "Posterior lift (median) +426" in cli(*arguments).text


def test_text_leads_with_the_verdict_and_names_prior_and_rule(cli):
    text = cli("analyze", "gate_30=8502/44700", "gate_40=8279/45489").text
    assert text.startswith('Keep the control, "gate_30"')
    assert "-4.0% (95% credible interval -6.5% to -1.4%)" in text
    assert "StudentT(3, 0, 0.05)" in text
    assert "interval:0.95" in text


def test_the_example_file_ships(cli):
    assert cli("analyze", EXAMPLES / "checkout.csv").text.startswith('Ship "treatment"')


def test_means_and_lift_estimates_can_be_typed(cli):
    arms = {"control": bt.Measurements(900, 5.2, 20), "treatment": bt.Measurements(950, 6, 21.5)}
    assert cli("analyze", "5.2+-20/900", "6+-21.5/950", "--json").json == bt.analyze(arms).to_dict()
    found = cli("analyze", "--lift", "-3%", "--standard-error", "0.01", "--json").json
    assert found == bt.analyze(bt.LiftEstimate(-0.03, 0.01)).to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-5/100 3/100", "at least 0, not -5"),
        ("2.5/100 3/100", "not 2.5"),
        ("nan/100 3/100", "not a number"),
        ("300/100 3/100", "more conversions"),
        ("0/0 0/0", "No arm has any visitors"),
        ("3/100", "only one"),
        ("3/100 4-100", "'4-100'"),
        ("a=3/100 a=4/100", "Two arms are called 'a'"),
        ("3/100 4/100 --control old", "No arm is called 'old'"),
        ("3/100 4/100 --split 1/2/3", "a weight for each"),
        ("3/100 4/100 --rule prob:95", "did you mean 95%"),
        ("3/100 4/100 --method nuts", "exact, normal, pymc"),
        ("3/100 4/100 --prior missing.toml", "missing.toml"),
        ("3/100 4/100 --per-day 0", "above zero"),
        ("3/100 4/100 --variant arm", "does not apply"),
        ("3/100 4/100 --jsno", "--json"),
        ("3/100 4/100 --plot figure.doc", ".png"),
        ("3/100 4/100 --report no/such/folder.html", "Cannot write"),
        ("3/100 4/100 --report report.pdf", ".html"),
        ("200/10k 230/10k", "as an arm"),
        ("3/100 4/100 --output table.csv", "many experiments"),
        ("--lift 3%", "together"),
        ("missing.csv", "missing.csv"),
        ("", "Give the arms"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, arguments, message):
    assert message in cli("analyze", *arguments.split()).error


def test_typed_counts_import_nothing_heavy():
    script = (
        "import sys; from bettest.cli import main; main(['analyze', '200/10000', '350/10000']);"
        "heavy = 'pymc arviz preliz matplotlib pandas duckdb narwhals scipy.stats'.split();"
        "sys.exit(' '.join(name for name in heavy if name in sys.modules) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
