"""Rebuild every picture here: `python figures/build.py`. It needs the dev extra and Chromium."""

import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import bettest as bt

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def priors():
    rate = bt.Beta(15, 600)
    comparison = bt.compare_priors(
        {
            "flat": bt.FlatPrior(),
            "independent": bt.IndependentPrior(rate),
            "correlated": bt.CorrelatedPrior(rate, bt.Normal(0, 0.1)),
        }
    )
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    bt.plots.lift(comparison, ax=left)
    bt.plots.shares(comparison, ax=right)
    figure.savefig(HERE / "priors.png", dpi=110)


def bet_test():
    elicited = bt.elicit(control_rate=(0.01, 0.04), lift=(-0.1, 0.1))
    comparison = bt.compare_priors(
        {"a Beta on each rate": EXAMPLES / "two_betas.toml", "a prior on the lift": elicited}
    )
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    bt.plots.lift(comparison, ax=left)
    bt.plots.shares(comparison, ax=right)
    figure.savefig(HERE / "bet_test.png", dpi=110)


def report():
    result = bt.scorecard(
        EXAMPLES / "orders.csv",
        EXAMPLES / "checkout.toml",
        bt.elicit(control_rate=(0.07, 0.14), lift=(-0.1, 0.1)),
        assignments=EXAMPLES / "assignments.csv",
        as_of="2026-03-14",
    )
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder) / "report.html"
        bt.write_report(result, path)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 840, "height": 760}, device_scale_factor=1.5)
        page.goto(path.as_uri())
        page.screenshot(path=HERE / "report.png")


if __name__ == "__main__":
    priors()
    bet_test()
    report()
