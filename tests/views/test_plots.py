import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import bettest as bt
from bettest.plots import style

ARTICLE = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
DATA = {"control": (200, 10_000), "treatment": (350, 10_000)}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def line(ax, label):
    (found,) = (drawn for drawn in ax.lines if drawn.get_label().startswith(label))
    return np.array(found.get_data())


@pytest.mark.parametrize("plot", ["lift", "rates", "joint", "shares"])
@pytest.mark.parametrize("prior", [bt.FlatPrior(), ARTICLE])
def test_a_plot_draws_on_the_axes_given_with_a_percent_axis(plot, prior):
    figure, ax = pyplot.subplots()
    assert getattr(bt.plots, plot)(bt.check(prior), ax=ax) is ax
    figure.canvas.draw()
    assert all(label.get_text().endswith("%") for label in ax.get_xticklabels())


def test_curves_are_the_exact_figures():
    check, result = bt.check(ARTICLE), bt.analyze(DATA, ARTICLE)
    sizes, shares = line(bt.plots.shares(check), "prior")
    assert shares == pytest.approx(check.share(sizes))
    ax = bt.plots.lift(result)
    x, height = line(ax, "posterior")
    assert height == pytest.approx(result.lift.pdf(x) / result.lift.pdf(x).max())
    assert line(ax, "observed")[0] == pytest.approx([0.75, 0.75])


def test_a_narrow_posterior_and_a_long_tail_both_fill_the_view():
    narrow = bt.analyze({0: (5_000_000, 10**8), 1: (7_000_000, 10**8)})
    assert np.ptp(bt.plots.lift(narrow).get_xlim()) < 4 * np.ptp(narrow.lift.interval())
    assert bt.plots.lift(bt.check("flat")).get_xlim()[1] < 10


def test_names_are_not_formulas():
    names = ["control", "$5 off $20", r"_$\oops$"]
    ax = bt.plots.rates(bt.analyze(dict.fromkeys(names, (20, 100))))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == names


def test_the_model_graph_shows_every_variable():
    model = bt.pymc_model(ARTICLE, DATA)
    shown = {text.get_text().split("\n")[0] for text in bt.plots.model_graph(model).texts}
    assert shown - {""} == set(model.named_vars)


def test_global_settings_are_left_alone():
    script = (
        "import matplotlib as mpl; mpl.use('Agg'); before = dict(mpl.rcParams);"
        "import bettest as bt;"
        "bt.plots.lift(bt.check(bt.elicit(lift=(-0.1, 0.1)))); assert dict(mpl.rcParams) == before"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_commands_save_their_figures(cli, tmp_path, suffix, start):
    path = tmp_path / f"figure.{suffix}"
    assert cli("elicit", "--control-rate", "1%", "4%", "--plot", path).code == 0
    assert path.read_bytes().startswith(start)


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"Checkout page redesign with the {word} button, variant v2" for word in "abcde"]
    ax = bt.plots.arms(bt.analyze(dict.fromkeys(["control", *names], (20, 100))))
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 5


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("Checkout page redesign with a sticky button, variant {}", ["2", "3", "12"]),
        ("exp_2026_q1_checkout_redesign_sticky_button_v{}", ["2", "3"]),
        ("NewCheckoutFlowWithStickyButtonAndCoupon{}", ["Red", "Blue"]),
        ("checkoutredesignwithstickybuttonandcoupon{}", ["2", "3"]),
        ("{} of the checkout page with a sticky button", ["Version A", "Version B"]),
        ("Checkout page with a {} button and a new footer", ["big red", "big blue", "small red"]),
        ("结账页面重新设计带有固定按钮和优惠券的实验版本{}", ["甲", "乙"]),
    ],
)
@pytest.mark.parametrize("most", [20, 32])
def test_a_long_name_keeps_what_sets_it_apart_and_some_more(template, parts, most):
    labels = list(style.distinct(map(template.format, parts), most).values())
    for part, label in zip(parts, labels, strict=True):
        assert part in label
        assert len(part) + 4 <= len(label) <= most


def test_a_ratio_is_not_labelled_as_a_mean_for_a_visitor():
    table = Path(__file__).parents[2] / "examples" / "users.csv"
    data = bt.read_experiment(table, metric=bt.Metric("revenue", per="converted"))
    ax = bt.plots.rates(bt.analyze(data))
    assert ax.get_xlabel() == "revenue per converted"
