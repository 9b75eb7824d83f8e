"""An ordinary table gets at most one question, and the first option that it suggests settles it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from bettest.cli import main

rng = np.random.default_rng(0)
SIZE = 1200
JOINED = pd.Timestamp("2026-03-02") + pd.to_timedelta(rng.integers(0, 21 * 1440, SIZE), "min")
ASSIGNED = pd.DataFrame(
    {"user_id": range(SIZE), "variant": ["control", "new"] * (SIZE // 2), "assigned_at": JOINED}
)
USERS = ASSIGNED.assign(converted=rng.binomial(1, 0.3, SIZE), platform=rng.choice([*"xy"], SIZE))
BUYERS = USERS[USERS.converted > 0]
SOON = BUYERS[["user_id"]].assign(timestamp=BUYERS.assigned_at + pd.Timedelta(hours=1))
ORDERS = SOON.assign(revenue=rng.lognormal(3, 0.5, len(SOON)).round(2))


def totals(*labels):
    users = USERS.assign(date=JOINED.date).groupby([*labels, "variant"]).converted
    return users.agg(users="size", conversions="sum")


ORDINARY = {
    "--daily": (totals("date").reset_index(), None),
    "--cumulative": (totals("date").groupby("variant").cumsum().reset_index(), None),
    "--add-over": (totals("platform").reset_index(), None),
    "--control": (USERS.replace({"control": "blue", "new": "green"}), None),
    "--blank-as-zero": (ASSIGNED.merge(ORDERS[["user_id", "revenue"]], how="left"), None),
    "--aggregate": (pd.concat([ASSIGNED] * 2).assign(revenue=rng.poisson(2, 2 * SIZE)), None),
    "--window": (ORDERS.assign(timestamp=SOON.timestamp + pd.Timedelta(days=2)), ASSIGNED),
    "--time-zone": (ORDERS, ASSIGNED.assign(assigned_at=JOINED.tz_localize("UTC"))),
    "--metric row": (SOON, ASSIGNED),
    "--metric event=": (SOON.assign(event=rng.choice(["view", "pay"], len(SOON))), ASSIGNED),
    "--where experiment=": (ORDERS, pd.concat([ASSIGNED.assign(experiment=x) for x in "pq"])),
}


@pytest.mark.parametrize("answer", ORDINARY)
def test_the_first_suggestion_settles_the_question(answer, tmp_path, capsys):
    command = ["analyze"]
    for flags, table in zip([[], ["--assignments"]], ORDINARY[answer], strict=True):
        if table is not None:
            table.to_csv(path := tmp_path / f"{len(flags)}.csv", index=False)
            command += [*flags, str(path)]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    question = " ".join(capsys.readouterr().err.split())
    suggested = re.search(r"--[a-z-]+( [\w=]+)?", question)[0]
    assert suggested.startswith(answer)
    main([*command, *shlex.split(suggested)])
    assert "Posterior lift" in capsys.readouterr().out
