"""`train` and censored `evaluate` as whole processes, beside scripts that do the same."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from medpredict.bundled.simulate import simulate_csv
from medpredict.model.store import load
from scripts.bench.commands import PEERS
from scripts.bench.measure import LOAD_CORE, WORK_CORE, Result, command, in_turn, require
from scripts.launch import MEDPREDICT


def train(folder: Path) -> Iterator[Result]:
    data, task, out = folder / "rows.csv", folder / "rows.toml", folder / "trained"
    os.sched_setaffinity(0, {WORK_CORE, LOAD_CORE})
    for size, kind in ((1000, "splines"), (100_000, "splines"), (5000, "forest")):
        data.write_bytes(simulate_csv(size, seed=1))
        labels = "--label-column=outcome", "--positive-label=diabetes"
        answers = "--features=all", "--group-column=", "--gaps=neutral"
        draft = command(MEDPREDICT, "task", "--data", data, *labels, *answers)
        task.write_bytes(draft())
        name, which = ("diabetes", ["diabetes"]) if kind == "forest" else ("rows", ["--task", task])
        ours = command(MEDPREDICT, "train", *which, "--data", data, "--out", out, "--force")
        peer = command(sys.executable, PEERS / "sklearn_train.py", kind, data, folder / "peer.auc")
        a, b = in_turn(ours, peer, rounds=1)
        auc = load(name, out).card["performance"]["figures"]["auc"]["value"] or 0
        require(abs(auc - float((folder / "peer.auc").read_text())) < 0.02, "the two models' AUC")
        model = "a forest" if kind == "forest" else "the default model"
        yield Result(
            f"`train`, {model}, {size:,} rows, both cores", "s", a, f"scikit-learn, {kind}", b
        )
    os.sched_setaffinity(0, {WORK_CORE})


def censored(folder: Path) -> Iterator[Result]:
    data, rng = folder / "followed.csv", np.random.default_rng(0)
    for size in (1000, 100_000):
        risk = rng.beta(2, 5, size).round(6)
        event, leaves = rng.exponential(-5 / np.log1p(-risk)), rng.uniform(0, 11, size)
        years, outcome = np.minimum(event, leaves).round(3), (event < leaves) * 1
        pd.DataFrame({"risk": risk, "years": years, "outcome": outcome}).to_csv(data, index=False)
        options = "--risk-column=risk", "--time-column=years", "--horizon=5", "--json"
        ours = command(MEDPREDICT, "evaluate", data, *options)
        peer = command(sys.executable, PEERS / "survival_report.py", data)
        auc = json.loads(ours())["figures"]["auc"]["value"]
        require(abs(auc - float(peer())) < 0.002, "the two AUCs")
        a, b = in_turn(ours, peer, rounds=1)
        yield Result(
            f"`evaluate` with censoring, {size:,} rows", "s", a, "scikit-survival + dcurves", b
        )
