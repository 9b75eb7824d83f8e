"""The elicitation page, used in Chromium as its reader would use it."""

import json
import re

import pytest

import bettest as bt
from bettest.views.run_time import Traffic, run_time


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


@pytest.mark.parametrize("belief", [None, bt.Belief(within=0.05, mass=0.8)])
def test_following_the_advice_passes_from_anywhere(browser, tmp_path, belief):
    bt.write_elicitation_page(
        path := tmp_path / "page.html", control_rate=(0.01, 0.04), belief=belief
    )
    page = browser.new_page(viewport={"width": 390, "height": 740})
    page.goto(path.as_uri())
    stops, answers = page.evaluate("stops"), answers_in(path)
    for place, answer in enumerate(answers):
        if answer["passed"]:
            assert "download" in answer["step"]
            continue
        for way in answer["step"].removesuffix(".").split(", or "):
            at = dict(zip(stops, divmod(place, len(stops["size"]))[::-1], strict=True))
            for slider, side, stop in re.findall(r'"(\w+) of lifts" (\w+) to (\S+)', way):
                end = stops[slider.lower()].index(stop)
                assert (end > at[slider.lower()]) == (side == "right")
                at[slider.lower()] = end
            assert answers[at["centre"] * len(stops["size"]) + at["size"]]["passed"]

    def move_to(**chosen):
        for slider, stop in chosen.items():
            page.locator(f"#{slider}").fill(str(stops[slider].index(stop)))
        return page.inner_text("#result")

    far = move_to(centre="+10%", size="±0.5%")
    assert "Too far from zero" in far
    assert "Too wide" not in far
    assert "Too wide" in move_to(centre="0%", size="±100%")
    assert 'move "Centre of lifts" left' in move_to(centre="+3%", size="±3%")
    assert "fails on the direction" in page.inner_text("#key")
    page.close()


def test_a_long_test_is_offered_a_stopping_policy():
    prior, traffic = bt.CorrelatedPrior(lift=bt.StudentT(3, 0, 0.05)), Traffic(0.02, 1000)
    time, advice = run_time(prior, traffic, with_policy=True)
    (policy,) = (c for c in bt.plan(prior, **traffic._asdict()).choices if c.name == "sequential")
    assert time == "over a year"
    assert "more traffic" in advice
    weeks = int(re.search(r"about (\d+) weeks", advice)[1])
    assert weeks == pytest.approx(policy.days / 7, abs=1)


def test_a_week_that_barely_meets_the_share_is_left_to_the_plan():
    prior, traffic = bt.CorrelatedPrior(lift=bt.StudentT(3, 0, 0.101677)), Traffic(0.024, 5000)
    assert bt.plan(prior, **traffic._asdict(), days=21).share > 0.8
    assert (
        run_time(prior, traffic, False)[0] == f"{bt.plan(prior, **traffic._asdict()).weeks} weeks"
    )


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
