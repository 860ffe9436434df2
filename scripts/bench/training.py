"""`train` and censored `evaluate` as whole processes, beside scripts that do the same."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from medpredict.bundled.simulate import simulate_csv
from medpredict.model.store import load
from scripts.bench.commands import PEERS, require_same_auc
from scripts.bench.measure import LOAD_CORE, WORK_CORE, Result, command, in_turn, require
from scripts.launch import MEDPREDICT


def train(folder: Path) -> Iterator[Result]:
    data, task, out = folder / "rows.csv", folder / "rows.toml", folder / "trained"
    peer_out = folder / "peer.auc"
    os.sched_setaffinity(0, {WORK_CORE, LOAD_CORE})
    for size, kind in ((1000, "splines"), (100_000, "splines"), (5000, "forest")):
        data.write_bytes(simulate_csv(size, seed=1))
        labels = "--label-column=outcome", "--positive-label=diabetes"
        answers = "--features=all", "--group-column=", "--gaps=neutral"
        draft = command(MEDPREDICT, "task", "--data", data, *labels, *answers)
        task.write_bytes(draft())
        if kind == "forest":
            name, which, title = "diabetes", "diabetes", "a forest"
        else:
            name, which, title = "rows", f"--task={task}", "the default model"
        ours = command(MEDPREDICT, "train", which, "--data", data, "--out", out, "--force")
        peer = command(sys.executable, PEERS / "sklearn_train.py", kind, data, peer_out)
        a, b = in_turn(ours, peer, rounds=1)
        figures = load(name, out).card["performance"]["figures"]
        auc, peer_auc = figures["auc"]["value"] or 0, float(peer_out.read_text())
        require(abs(auc - peer_auc) < 0.02, "the two models' AUC")
        work = f"`train`, {title}, {size:,} rows, both cores"
        yield Result(work, "s", a, f"scikit-learn, {kind}", b)
    os.sched_setaffinity(0, {WORK_CORE})


def censored(folder: Path) -> Iterator[Result]:
    data, rng = folder / "followed.csv", np.random.default_rng(0)
    for size in (1000, 100_000):
        risk = rng.beta(2, 5, size).round(6)
        event_time = rng.exponential(-5 / np.log1p(-risk))  # so that the risk is that in 5 years
        censoring_time = rng.uniform(0, 11, size)
        years = np.minimum(event_time, censoring_time).round(3)
        outcome = (event_time < censoring_time).astype(int)
        pd.DataFrame({"risk": risk, "years": years, "outcome": outcome}).to_csv(data, index=False)
        options = "--risk-column=risk", "--time-column=years", "--horizon=5", "--json"
        ours = command(MEDPREDICT, "evaluate", data, *options)
        peer = command(sys.executable, PEERS / "survival_report.py", data)
        require_same_auc(ours(), peer(), tolerance=0.002)
        a, b = in_turn(ours, peer, rounds=1)
        work = f"`evaluate` with censoring, {size:,} rows"
        yield Result(work, "s", a, "scikit-survival + dcurves", b)
