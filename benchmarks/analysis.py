"""The speed targets of analysis, as ratios to the peers."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from timing import process, report, seconds

import bettest as bt

PRIORS = {"Normal(0, 0.1)": peers.NORMAL, "default": bt.DEFAULT_PRIOR}
BETTEST = str(Path(sys.executable).with_name("bettest"))
COLUMNS = ["control_conversions", "control_visitors", "treatment_conversions", "treatment_visitors"]


def experiments(count, visitors=(3, 6), seed=0):
    """Sizes and rates (1% to 30%) even on a log scale, with lifts of about 5%."""
    rng = np.random.default_rng(seed)
    sizes = np.round(10 ** rng.uniform(*visitors, count)).astype(int)
    rates = 10 ** rng.uniform(-2, -0.5, count)
    control, treatment = rng.binomial(sizes, [rates, rates * rng.normal(1, 0.05, count)])
    return pd.DataFrame(dict(zip(COLUMNS, (control, sizes, treatment, sizes), strict=True)))


def analysis(prior, control, treatment):
    result = bt.analyze({"control": control, "treatment": treatment}, prior, split="any")
    return result.prob_beats_control, result.lift.interval(), result.expected_loss


def against_gbstats():
    rows = [(row[:2], row[2:]) for row in experiments(200).values.tolist()]
    frames = {
        "1,000 to 1,000,000": experiments(100_000),
        "100 to 10,000": experiments(100_000, (2, 4)),
    }

    def theirs():
        for row in rows:
            peers.gbstats(*row)

    for (name, prior), target, batch_target in zip(PRIORS.items(), (2, 1), (50, 20), strict=True):

        def ours(prior=prior):
            for control, treatment in rows:
                result = bt.analyze({"control": control, "treatment": treatment}, prior)
                _ = result.prob_beats_control, result.lift.interval(), result.expected_loss

        def in_full(prior=prior):
            for control, treatment in rows:
                bt.analyze({"control": control, "treatment": treatment}, prior).to_dict()

        figures, everything, loop = np.array(seconds(ours, in_full, theirs)) / len(rows)
        report(f"One analysis, {name}", figures, loop, "for gbstats", target)
        report(
            "  with the verdict, findings and all else, as a dict", everything, loop, "for gbstats"
        )
        for sizes, frame in frames.items():
            batch, loop = seconds(lambda f=frame, p=prior: bt.analyze_many(f, p), theirs, rounds=3)
            work = f"Each of 100,000, {name}, {sizes} an arm"
            report(work, batch / len(frame), loop / len(rows), "for gbstats", batch_target)

    command = process(BETTEST, "analyze", "200/10000", "350/10000")
    importing = process(sys.executable, "-c", "import gbstats.bayesian.tests")
    report("The whole command", *seconds(command, importing), "to import gbstats", 2)


def against_pymc():
    import pymc as pm

    arms = (200, 10_000), (230, 10_000)
    (ours,) = seconds(lambda: bt.analyze(dict(enumerate(arms)), peers.NORMAL).to_dict())
    report("One analysis, as a dict", ours, peers.nuts_seconds(), "for NUTS", 1000)

    many = tuple((int(x), 5000) for x in np.random.default_rng(0).binomial(5000, 0.03, 14))
    (ours,) = seconds(lambda: bt.analyze(dict(enumerate(many))).to_dict())
    report("14 arms", ours, peers.nuts_seconds(bt.DEFAULT_PRIOR, many), "for NUTS", 100)

    most = dict(
        enumerate((int(x), 5000) for x in np.random.default_rng(0).binomial(5000, 0.03, 64))
    )
    (ours,) = seconds(lambda: bt.analyze(most).to_dict())
    report("64 arms", ours, peers.nuts_seconds(bt.DEFAULT_PRIOR, many), "for NUTS on 14")

    model = bt.pymc_model(peers.NORMAL)
    times = seconds(
        lambda: bt.check(peers.NORMAL).share(np.linspace(0, 1, 101)),
        lambda: pm.sample_prior_predictive(draws=1000, model=model),
    )
    report("A share curve of 101 thresholds", *times, "for 1,000 prior draws", 1)

    script = "import bettest as bt, pymc as pm; "
    script += f"pm.sample(chains=4, model=bt.pymc_model(None, {dict(enumerate(arms))}))"
    with tempfile.TemporaryDirectory() as folder:
        options = "--per-day", "2000", "--report", f"{folder}/report.html"
        command = process(BETTEST, "analyze", "200/10000", "230/10000", *options)
        times = seconds(command, process(sys.executable, "-c", script), rounds=2)
    report("The whole command with a report", *times, "for a PyMC script", 1)


def run():
    against_gbstats()
    against_pymc()
