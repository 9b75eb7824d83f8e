"""Real reports, opened in Chromium."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import bettest as bt
from bettest.values import words

EXAMPLES = Path(__file__).parents[2] / "examples"
FOURTEEN = " ".join(f"variant_{arm}={120 + 7 * arm % 40}/6000" for arm in range(14))
CHECKOUT = "orders.csv --assignments assignments.csv"
COMMANDS = {
    "win": "analyze checkout.csv --per-day 5000",
    "course": "analyze daily.csv",
    "withheld": "analyze 20000000/1000000000 35000000/1100000000",
    "no conversions": "analyze 0/1000 0/1000",
    "many arms": f"analyze {FOURTEEN}",
    "names": f"analyze <script>=5+-20/9000 对照=6+-20/9000 {'W' * 90}=4+-20/9000 --lower-is-better",
    "scorecard": f"analyze {CHECKOUT} --protocol checkout.toml",
    "segments": f"analyze {CHECKOUT} --metric spent --segment platform",
    "check": "check flat --visitors 20000",
    "plan": "plan --baseline 2.4% --per-day 5000",
    "learn": "learn archive.csv --by experiment",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_report_opens_cleanly(browser, cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(EXAMPLES)
    path = tmp_path / "report.html"
    found = cli(*COMMANDS[name].split(), "--report", path, "--json").json
    for width in (1280, 375, 320):
        page, requests, errors = browser.new_page(viewport={"width": width, "height": 740}), [], []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.on("console", lambda message, seen=errors: seen.append(message.text))
        page.on("pageerror", lambda error, seen=errors: seen.append(error))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert errors == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        images = page.evaluate("[...document.images].map(i => [i.alt, i.naturalWidth])")
        assert images
        assert all(len(alt) > 10 and drawn > 0 for alt, drawn in images)
        if "verdict" in found and "arms" in found:
            assert_figures_match(page, found)
        page.close()


def assert_figures_match(page, found):
    (arm,) = (arm for arm in found["arms"] if arm["name"] == found["candidate"])
    facts = page.locator("dl").first
    box = facts.bounding_box()
    assert box["y"] + box["height"] < 740
    lift, chance, loss, *_ = facts.locator("dd").all_inner_texts()
    figure = r"([<>]?)([-+]?[\d,]+\.?(\d*))%"
    mean, _, lower, upper = re.findall(figure, lift)
    shown = [mean, lower, upper, *re.findall(figure, chance), *re.findall(figure, loss)]
    keys = ["lift_mean", "lift_lower", "lift_upper", "prob_beats_control", "expected_loss"]
    for (bound, number, decimals), key in zip(shown, keys, strict=True):
        gap = 100 * arm[key] - float(number.replace(",", ""))
        assert {"<": gap < 0, ">": gap > 0, "": abs(gap) <= 0.5 * 10 ** -len(decimals)}[bound], key


@pytest.mark.slow
def test_an_overview_of_a_hundred_tests_puts_first_what_needs_a_person(browser, tmp_path):
    odd = ["<img src=x onerror=alert(1)>", "a#b?c%20 &d", "对照" + "W" * 90]
    for name in [*odd, *(f"test-{number:02}" for number in range(94))]:
        (tmp_path / f"{name}.toml").write_text('"<script>" = 1')
    broken, live = bt.overview(tmp_path), bt.overview(EXAMPLES / "live")
    result = replace(live, experiments=live.experiments[1:] + broken.experiments)
    bt.write_report(result, path := tmp_path / "all #1.html")
    for width in (1280, 390, 320):
        page, requests = browser.new_page(viewport={"width": width, "height": 740}), []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    names = page.locator("article a").all_inner_texts()
    assert (len(names), names[:2], names[-1]) == (100, ["upsell", "one-page"], "new-search")
    assert page.locator("img, script").count() == 0
    lift = words.lift(live["one-page"]["purchases"].lift.mean())
    assert lift in page.locator("article").nth(1).locator(".lift").first.inner_text()
    for name in ["upsell", *odd]:
        page.get_by_role("link", name=name, exact=True).click()
        assert name in page.title()
        page.get_by_role("link", name="All tests").click()
    page.emulate_media(media="print")
    assert (
        page.evaluate("getComputedStyle(document.querySelector('article')).breakInside") == "avoid"
    )
