import base64
import html
import re
import shlex
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib.style
import pytest

import bettest as bt
from bettest.views import report, terminal
from bettest.views.document import Document, Table

AWKWARD = ["control", "<script>alert(1)</script>", "$5 off $20", "[bold]", "对照", "-x=1"]
RESULT = bt.analyze({"control": (200, 10_000), "treatment": (260, 10_000)})


def report_of(result, tmp_path):
    bt.write_report(result, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_report_is_small_repeatable_and_in_order(tmp_path):
    text = report_of(RESULT, tmp_path)
    assert len(text.encode()) < 1_000_000
    assert text == report_of(RESULT, tmp_path)
    assert re.findall("<h2>(.*)</h2>", text) == [
        "What the data say",
        "The Bet Test",
        "Does the prior matter?",
        "Cross-check",
        "How it was analyzed",
    ]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_everywhere(tmp_path):
    result = bt.analyze(dict.fromkeys(AWKWARD, (20, 100)))
    for markup in (report_of(result, tmp_path), result._repr_html_()):
        assert "<script" not in markup
        assert all(name in html.unescape(markup) for name in AWKWARD)
    assert all(name in repr(result) for name in AWKWARD[2:])
    assert "\x1b" not in repr(bt.analyze({"a": (1, 9), "\x1b[2Jb": (2, 9)}))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (dict.fromkeys(AWKWARD, (20, 100)), {"rule": "loss:0.002", "split": "any"}),
        ({"x": bt.Measurements(90, 5.25, 3), "y": bt.Measurements(30, 4, 2)}, {"split": (3, 1)}),
        (bt.LiftEstimate(-0.031, 0.012), {"lower_is_better": True, "method": "normal"}),
        ({"b": (2, 50), "c": (7, 50)}, {"prior": bt.IndependentPrior(bt.Beta(1.5, 20))}),
    ],
)
def test_the_command_in_the_report_reproduces_it(cli, tmp_path, monkeypatch, data, options):
    monkeypatch.chdir(tmp_path)
    result = bt.analyze(data, **options)
    blocks = re.findall("<pre>(.*?)</pre>", report_of(result, tmp_path), re.DOTALL)
    command, *prior = map(html.unescape, blocks)
    (tmp_path / "prior.toml").write_text("".join(prior))
    assert cli("analyze", "--json", *shlex.split(command)[2:]).json == result.to_dict()


def test_a_failed_write_leaves_the_earlier_report(tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    monkeypatch.setattr(report, "whole_page", lambda *_, **__: "half written \ud800")
    with pytest.raises(UnicodeEncodeError):
        bt.write_report(RESULT, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        (path.name, "earlier")
    ]


def test_an_output_never_overwrites_an_input(cli, tmp_path):
    data, prior, link = tmp_path / "data.csv", tmp_path / "prior.toml", tmp_path / "link.html"
    data.write_text("variant,visitors,conversions\ncontrol,100,10\nnew,100,12\n")
    bt.FlatPrior().save(prior)
    link.symlink_to(data)
    before = data.read_text(), prior.read_text()
    for target in (data, prior, link):
        assert "is an input" in cli("analyze", data, "--prior", prior, "--report", target).error
    assert "is an input" in cli("check", prior, "--report", prior).error
    with pytest.raises(bt.BettestError, match="is an input"):
        bt.write_report(bt.analyze(bt.read_experiment(data)), data)
    assert (data.read_text(), prior.read_text()) == before


@pytest.mark.filterwarnings("error")
def test_reports_in_threads_leave_global_settings_alone(tmp_path, monkeypatch):
    result = bt.analyze({"control": (200, 10_000), "对照 B": (260, 10_000)})
    paths = [tmp_path / f"{number}.html" for number in range(3)]
    bt.write_report(result, paths[0])  # imports may add filters of their own
    settings, filters = matplotlib.rcParams.copy(), list(warnings.filters)
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(matplotlib.RcParams, "__setitem__", pytest.fail)
        list(pool.map(lambda path: bt.write_report(result, path), paths[1:]))
    assert (matplotlib.rcParams.copy(), warnings.filters) == (settings, filters)
    (html,) = {path.read_text(encoding="utf-8") for path in paths}
    charts = [base64.b64decode(chart).decode() for chart in re.findall('base64,(.*?)"', html)]
    assert any(re.search("<text [^>]*>[^<]*对照 B", chart) for chart in charts)


def test_a_report_is_the_same_under_any_matplotlib_style(tmp_path):
    result = bt.analyze({"control": (200, 10_000), "a": (260, 10_000), "b": (230, 10_000)})
    plain = report_of(result, tmp_path)
    own = {"font.size": 40, "font.weight": "light", "text.usetex": True, "axes.xmargin": 0.3}
    own |= {"svg.fonttype": "none", "savefig.bbox": "tight"}
    with matplotlib.style.context(["seaborn-v0_8", "seaborn-v0_8-poster", "dark_background", own]):
        assert report_of(result, tmp_path) == plain


def test_only_the_report_shows_every_row_of_a_long_table():
    table = Table(["name"], [[f"row {number}"] for number in range(5)], terminal_rows=2)
    document = Document("Title", "Headline", [table])
    for short in (terminal.render(document), report.fragment(document)):
        assert "row 1" in short
        assert "row 2" not in short
        assert "And 3 more rows" in short
    assert "row 4" in report.whole_page(document, None)
