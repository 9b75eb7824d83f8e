"""What every subcommand shares: repeated options, typed numbers, streams and exit codes."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import bettest as bt
from bettest.cli import analyze, commands
from bettest.values.options import AnalysisOptions, options_of

ARMS = ["200/10000", "350/10000"]
HUGE = ["1e999", "9" * 400]


def every_option():
    context = click.Context(commands)
    for name in commands.list_commands(context):
        for parameter in commands.get_command(context, name).params:
            if isinstance(parameter, click.Option):
                yield name, parameter


def test_an_option_that_takes_one_value_is_refused_when_given_twice(cli):
    for name, option in every_option():
        if not option.multiple:
            given = [option.opts[0], *["1"] * option.nargs * (not option.is_flag)]
            assert option.opts[-1] in cli(name, *given, *given).error


def test_opposite_flags_are_refused(cli):
    error = cli("analyze", "examples/daily.csv", "--daily", "--cumulative").error
    assert "only one of --cumulative and --daily" in error


@pytest.mark.parametrize("huge", HUGE, ids=["exponent", "digits"])
def test_a_huge_number_is_refused(cli, huge):
    for arms in ([f"{huge}/10", "1/10"], [f"1/{huge}", "1/10"], [f"1+-{huge}/10", "1+-1/10"]):
        assert "too large" in cli("analyze", *arms).error
    assert "too large" in cli("analyze", *ARMS, "--per-day", huge).error
    assert "too large" in cli("analyze", *ARMS, "--rope", f"{huge}%").error


@pytest.mark.parametrize("names", [("", ""), ("control=", "new=")])
def test_typed_means_may_be_negative(cli, names):
    result = cli("analyze", f"{names[0]}-10+-5/10000", f"{names[1]}-9+-5/10000", "--json").json
    assert result["arms"][1]["observed_lift"] == pytest.approx(0.1)


@pytest.mark.parametrize("leave", [sys.exit, lambda code: click.get_current_context().exit(code)])
def test_a_subcommand_sets_the_exit_code(cli, monkeypatch, leave):
    monkeypatch.setattr(analyze.analyze, "callback", lambda **_: leave(1))
    assert cli("analyze", *ARMS).code == 1


def run(*arguments, **streams):
    command = [sys.executable, "-m", "bettest", *arguments]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **streams)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    return done.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_gets_a_message():
    with Path("/dev/full").open("w") as full:
        assert "No space left" in run("analyze", *ARMS, stdout=full)


def test_a_closed_pipe_gets_a_message():
    reading, writing = os.pipe()
    os.close(reading)
    assert "standard output" in run("analyze", *ARMS, stdout=writing)
    os.close(writing)


def test_closed_standard_streams_get_a_message(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "Standard input is closed" in cli("analyze", "-").error
    monkeypatch.setattr(sys, "stdout", None)
    assert "standard output is closed" in cli("analyze", *ARMS).error


def test_the_declared_options_of_an_analysis_are_the_keywords_of_analyze():
    assert set(options_of(AnalysisOptions)) <= set(inspect.signature(bt.analyze).parameters)


@pytest.mark.parametrize("command", ["analyze", "learn", "impact"])
def test_an_aggregate_for_a_column_that_is_no_metric_is_refused(cli, command):
    error = cli(command, "examples/users.csv", "--aggregate", "revenue=sum").error
    assert "--aggregate 'revenue'" in error
