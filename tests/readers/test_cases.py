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
    if not case.keys() & {"totals", "lift", "verdict"} or (run.code and case.get("may_refuse")):
        assert case["names"] in run.error
        if "then" not in case:
            return
        run = cli("analyze", *case["args"], *shlex.split(case["then"]), "--json")
    found = run.json
    assert found["verdict"] in case.get("verdict", [found["verdict"]])
    arms = found["metrics"][0]["arms"] if "metrics" in found else found["arms"]
    assert arms[-1]["name"] == case.get("name", arms[-1]["name"])
    if "lift" in case:
        assert arms[-1]["observed_lift"] == pytest.approx(case["lift"], abs=0.002)
    if "totals" in case:
        for arm, (conversions, visitors) in zip(arms, case["totals"], strict=True):
            assert arm["visitors"] == visitors
            assert conversions in (None, arm.get("conversions"))
