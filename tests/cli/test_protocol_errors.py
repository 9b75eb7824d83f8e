"""A protocol or a prior file that cannot be used gets one message, which names the cause."""

import pytest

import bettest as bt

USERS = "examples/users.csv"
GOAL = '\n[[metric]]\ncolumn = "converted"\n'
DEEP = "{" + "a." * 2000 + "a = 1}"
HUGE = "0x" + "f" * 5000

BAD_PROTOCOLS = {
    "empty": ("", "there is nothing"),
    "empty tables": ("metric = []\n[tables]", "there is nothing"),
    "encoding": ("encoding = 1" + GOAL, "encoding"),
    "NUL": ('encoding = "a\\u0000"' + GOAL, "encoding cannot hold a NUL"),
    "NUL in a path": ('tables.log = "a\\u0000"' + GOAL, "tables cannot hold a NUL"),
    "huge": (f"control = {HUGE}" + GOAL, "control is too large"),
    "deep keys": (f"rule = {DEEP}" + GOAL, "rule is nested too deeply"),
    "deep lists": ("rule = " + "[" * 3000 + "]" * 3000, "nested too deeply"),
    "split": ("split = {}" + GOAL, "split names no arms"),
    "rope": ("rope = [[1], 2]" + GOAL, "ROPE must be a number"),
    "percent": ('ci_prob = "high"' + GOAL, "For ci_prob, 'high' is not a number"),
    "switch": ('sensitivity = "no"' + GOAL, "sensitivity must be True or False"),
    "count": ('draws = "many"' + GOAL, "draws must be a number"),
    "seed": ("random_seed = -1" + GOAL, "random_seed must be a whole number"),
    "assignments": ("assignments = true" + GOAL, "assignments takes a path"),
    "tables": ("tables.log = 1" + GOAL, "takes a path or a list of paths"),
    "metric's where": (GOAL + "where = [1]", "where takes a condition"),
    "metric's aggregate": (GOAL + "aggregate = 1", "Unknown aggregate 1"),
    "metric's table": (GOAL + "table = []", "table must be a name"),
}


@pytest.mark.parametrize(("text", "cause"), BAD_PROTOCOLS.values(), ids=list(BAD_PROTOCOLS))
def test_a_bad_protocol_is_refused_by_the_command_and_in_python(cli, tmp_path, text, cause):
    path = tmp_path / "test.toml"
    path.write_text(text)
    assert cause in cli("analyze", USERS, "--protocol", path).error
    with pytest.raises(bt.BettestError, match=cause):
        bt.scorecard(USERS, path)


@pytest.mark.parametrize(("key", "flag"), [("where", "--where"), ("segments", "--segment")])
@pytest.mark.parametrize("value", ["true", "[[1]]"])
def test_a_bad_key_that_the_command_adds_to_is_refused(cli, tmp_path, key, flag, value):
    path = tmp_path / "test.toml"
    path.write_text(f"{key} = {value}{GOAL}")
    assert key in cli("analyze", USERS, "--protocol", path, flag, "revenue>0").error


@pytest.mark.parametrize(
    ("value", "cause"), [(HUGE, "too large"), (DEEP, "nested too deeply")], ids=["huge", "deep"]
)
def test_a_bad_prior_file_is_refused(cli, tmp_path, value, cause):
    path = tmp_path / "prior.toml"
    path.write_text(f"kind = {value}")
    assert cause in cli("check", path).error
