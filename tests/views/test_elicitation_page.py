"""The elicitation page, used in Chromium as its reader would use it."""

import json
import re

import pytest

import bettest as bt


def answers_in(path):
    return json.loads(re.search("const answers = (.*);", path.read_text(encoding="utf-8"))[1])


@pytest.mark.parametrize("width", [1280, 320])
def test_the_downloaded_prior_gives_the_bets_that_were_shown(browser, cli, tmp_path, width):
    path, learnt = tmp_path / "elicit.html", tmp_path / "<img src=x>.toml"
    bt.CorrelatedPrior(lift=bt.StudentT(2, 0, 0.01)).save(learnt)
    assert cli("elicit", "--page", path, "--control-rate", "1%", "4%", "--prior", learnt).code == 0
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 740}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(path.as_uri())
    assert learnt.name in page.locator("#other h2").inner_text()
    assert page.locator("#other li").all_inner_texts() == [
        bet.statement for bet in bt.check(learnt).bets
    ]

    seen = []
    for size, centre in (("ArrowLeft", "ArrowRight"), ("End", "ArrowLeft"), ("Home", "End")):
        page.get_by_label("Size of lifts").focus()
        for key in (size, "Tab", centre, "Tab"):
            page.keyboard.press(key)
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        download.value.save_as(saved := tmp_path / download.value.suggested_filename)
        printed, bets = cli("check", saved).text, page.locator("#bets li").all_inner_texts()
        assert len(bets) == 5
        assert all(bet in printed for bet in bets)
        assert page.locator("#verdict").inner_text().lower() in printed.lower()
        centre_shown = float(page.locator("#centre-shown").inner_text().strip("%")) / 100
        assert bt.load_prior(saved).lift.mu == pytest.approx(centre_shown)
        seen.append(
            (bt.check(saved).bet_test.faults, page.locator("#curve").get_attribute("points"))
        )
    faults, curves = zip(*seen, strict=True)
    assert faults == ((), ("too wide",), ("too wide", "too sure of the sign"))
    assert len(set(curves)) == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []
    page.close()


@pytest.mark.slow
@pytest.mark.study
def test_run_times_are_those_of_a_plan(tmp_path):
    bt.write_elicitation_page(tmp_path / "page.html", baseline=0.024, per_day=5000)
    for answer in answers_in(tmp_path / "page.html")[::7]:
        (tmp_path / "prior.toml").write_text(answer["file"])
        weeks = bt.plan(tmp_path / "prior.toml", baseline=0.024, per_day=5000).weeks
        expected = "over a year" if weeks is None or weeks > 52 else f"{weeks} week"
        assert answer["time"].removesuffix("s") == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--page page.pdf", "end in .html"),
        ("--page page.html --per-day 5000", "add --baseline"),
        ("--page page.html --baseline 2%", "add --per-day"),
        ("--page page.html --output prior.toml", "drop one"),
        ("--page page.html --prior absent.toml", "Cannot read"),
        ("--lift -5% 5% --per-day 5000", "is for the page"),
    ],
)
def test_bad_options_write_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in cli("elicit", *arguments.split()).error
    assert not list(tmp_path.iterdir())
