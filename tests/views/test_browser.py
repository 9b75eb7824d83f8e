"""Real reports, opened in Chromium."""

import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest

import bettest as bt
from bettest.values import words

EXAMPLES = Path(__file__).parents[2] / "examples"
FOURTEEN = " ".join(f"variant_{arm}={120 + 7 * arm % 40}/6000" for arm in range(14))
CHECKOUT = "orders.csv --assignments assignments.csv"
TRIAL = "trial_events.csv --assignments trial_users.csv --window 14d"
ENDINGS = " ".join(f"checkout_page_with_a_sticky_button_variant_{n}=2{n}0/9000" for n in (1, 2, 3))
COMMANDS = {
    "win": "analyze checkout.csv --per-day 5000",
    "course": "analyze daily.csv",
    "withheld": "analyze 20000000/1000000000 35000000/1100000000",
    "no conversions": "analyze 0/1000 0/1000",
    "many arms": f"analyze {FOURTEEN}",
    "names": f"analyze <script>=5+-20/9000 对照=6+-20/9000 {'W' * 90}=4+-20/9000 --lower-is-better",
    "large means": "analyze 1234567+-900000/9000 1254567+-900000/9000",
    "scorecard": f"analyze {CHECKOUT} --protocol checkout.toml",
    "segments": f"analyze {CHECKOUT} --metric spent --segment platform",
    "check": "check flat --visitors 20000",
    "plan": "plan --baseline 2.4% --per-day 5000",
    "learn": "learn archive.csv --by experiment",
    "window": f"analyze {TRIAL} --metric event=pay",
    "quantile": f"analyze {CHECKOUT} --metric spent --per row --quantile 90%",
    "policy": "plan --baseline 2.4% --per-day 50000 --days 7 --sequential",
    "endings": f"analyze control=200/9000 {ENDINGS}",
    "broken days": "analyze daily.csv --split 52/48",
}
# Each text of a chart, with its size and its box in pixels of the page.
CHART_TEXTS = """image => {
    const holder = document.body.appendChild(document.createElement("div"));
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), letter => letter.charCodeAt(0));
    holder.innerHTML = new TextDecoder().decode(bytes);
    const svg = holder.querySelector("svg"), scale = image.width / svg.viewBox.baseVal.width;
    svg.style = `width: ${image.width}px; height: ${image.height}px`;
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(text => {
        const box = text.getBoundingClientRect(), size = scale * parseFloat(text.style.fontSize);
        return {
            text: text.textContent, size, upright: Math.abs(text.getCTM().b) < 0.01,
            left: box.left - frame.left, right: box.right - frame.left,
            middle: (box.top + box.bottom) / 2 - frame.top,
        };
    });
    holder.remove();
    return {width: image.width, height: image.height, texts};
}"""


@pytest.mark.parametrize("name", COMMANDS)
def test_a_report_opens_cleanly(browser, cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(EXAMPLES)
    path = tmp_path / "report.html"
    found = cli(*COMMANDS[name].split(), "--report", path, "--json").json
    for width in (1280, 390, 320):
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
        if width == 390:
            assert_legible(page)
        if "verdict" in found and "arms" in found:
            assert_figures_match(page, found)
        page.close()


def assert_legible(page):
    """Every chart's text is large enough, whole and clear of the rest, and no heading is lost."""
    for image in page.locator("img").all():
        chart = image.evaluate(CHART_TEXTS)
        for text in chart["texts"]:
            assert text["size"] >= 11, text
            assert -1 < text["left"] <= text["right"] < chart["width"] + 1, text
            assert 0 < text["middle"] < chart["height"], text
            assert not re.fullmatch(r"…\w{0,2}", text["text"])
        for one, other in combinations([text for text in chart["texts"] if text["upright"]], 2):
            beside = one["right"] < other["left"] + 1 or other["right"] < one["left"] + 1
            assert beside or abs(one["middle"] - other["middle"]) > 0.85 * one["size"], (one, other)
    for table in page.locator("table").all():
        if not table.locator("thead").is_visible():
            heading = table.locator("thead th").first.text_content()
            shown = "cell => getComputedStyle(cell, '::before').content"
            assert heading in table.locator("tbody th").first.evaluate(shown)


def test_a_funnel_and_long_names_are_legible_on_a_phone(browser, tmp_path):
    events, users = EXAMPLES / "trial_events.csv", EXAMPLES / "trial_users.csv"
    long = "Users who went as far as the step called"
    steps = [
        bt.Metric("event=checkout", name=f"{long} checkout", role="guardrail", margin=0.05),
        bt.Metric("event=pay", after="event=checkout", name=f"{long} pay", lower_is_better=True),
    ]
    bt.write_report(
        bt.scorecard(events, steps, assignments=users, window="14d"), tmp_path / "a.html"
    )
    page = browser.new_page(viewport={"width": 390, "height": 740})
    page.goto((tmp_path / "a.html").as_uri())
    assert_legible(page)
    texts = [text["text"] for text in page.locator("img").first.evaluate(CHART_TEXTS)["texts"]]
    assert all(any(text.endswith(step) for text in texts) for step in ("checkout", "pay"))


def test_withheld_figures_are_marked_on_every_page(browser, tmp_path):
    (tmp_path / "live").mkdir()
    (tmp_path / "data.csv").write_text("arm,users,paid\ncontrol,50000,2000\nnew,47000,2185\n")
    (tmp_path / "live" / "test.toml").write_text(
        'format = 1\nkind = "protocol"\n[[metric]]\ncolumn = "paid"\n'
    )
    overview = bt.overview(tmp_path / "live", tmp_path / "data.csv")
    page = browser.new_page(viewport={"width": 390, "height": 740})
    for result, figures in (
        (overview, ".interval .lift"),
        (overview["test"], "dl >> nth=0 >> dd"),
        (overview["test"]["paid"], "dl >> nth=0 >> dd"),
    ):
        bt.write_report(result, tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        assert "First find out why" in page.inner_text("main")
        assert {"unsafe" in text for text in page.locator(figures).all_inner_texts()} == {True}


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
