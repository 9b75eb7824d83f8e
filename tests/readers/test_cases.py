"""Small invented tables that have been misread, each with its right answer."""

import json
import shlex
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "cases"
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case["args"]))
def test_the_answer_is_right_or_a_question(cli, monkeypatch, case):
    monkeypatch.chdir(FOLDER)
    run = cli("analyze", *case["args"], "--json")
    if not case.keys() & {"totals", "verdict"} or (run.code and case.get("may_refuse")):
        assert case.get("then", "").partition(" ")[0] in run.error
        if "then" not in case:
            return
        run = cli("analyze", *case["args"], *shlex.split(case["then"]), "--json")
    found = run.json
    assert found["verdict"] in case.get("verdict", [found["verdict"]])
    assert found["arms"][-1]["name"] == case.get("name", found["arms"][-1]["name"])
    if "totals" in case:
        totals = [[arm.get("conversions"), arm["visitors"]] for arm in found["arms"]]
        assert totals == case["totals"]
