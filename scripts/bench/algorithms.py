"""Scoring, explaining and fitting, in process."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import shap

from medpredict.model.store import load
from medpredict.stats.figures import auc
from medpredict.stats.sample import Sample
from scripts.bench.measure import Result, in_turn, mean_difference, require
from scripts.bench.peers.onnx_service import OnnxModel
from scripts.bench.workloads import bundled, peer_forest, peer_logistic, peer_model, rows
from scripts.tasks import TASKS, fit


def scoring(folder: Path) -> Iterator[Result]:
    ours, peer = load("diabetes").estimator, OnnxModel(folder / "diabetes" / "model.onnx")
    for size in (1000, 100_000):
        X, _ = rows("diabetes", size)
        error = mean_difference(ours.predict(X), peer.predict(X))
        require(error < 0.05, "the forests' agreement")
        a, b = in_turn(partial(ours.predict, X), partial(peer.predict, X.astype(np.float32)))
        yield Result(f"Forest scoring, {size:,} rows", "s", a, "ONNX Runtime", b)


def explanations(_: Path) -> Iterator[Result]:
    ours, peer = load("diabetes").estimator, shap.TreeExplainer(peer_model("diabetes"))
    X = rows("diabetes", 1000)[0]
    base, values = ours.explain(X)
    require(np.allclose(base + values.sum(axis=1), ours.predict(X)), "the sum of our explanations")

    def time(parts: list[Any]) -> list[float]:
        mine, theirs = cycle(parts), cycle(parts)
        return in_turn(
            lambda: ours.explain(next(mine)),
            lambda: peer.shap_values(next(theirs), check_additivity=False),
        )

    for label, parts in (("1 row", np.split(X, len(X))), ("1,000 rows", [X])):
        a, b = time(parts)
        yield Result(f"Forest explanations, {label}", "s", a, "shap", b)


def forest_fit(_: Path) -> Iterator[Result]:
    held_X, held_y = rows("diabetes", 5000, seed=2)
    for size in (768, 7680, 76_800):
        X, y = rows("diabetes", size)
        ours = partial(fit, TASKS["diabetes"], X, y)
        peer = partial(peer_forest(size).fit, X, y)
        scores = ours().predict(held_X), peer().predict_proba(held_X)[:, 1]
        aucs = [auc(Sample.of(p, held_y)).value for p in scores]
        require(np.ptp(aucs) < 0.005, "the forests' AUC")
        a, b = in_turn(ours, peer, rounds=3)
        yield Result(f"Forest fit, {size:,} rows", "s", a, "scikit-learn", b)


def logistic_fit(_: Path) -> Iterator[Result]:
    """The whole recipe on both sides. scikit-learn stops at its default, looser, tolerance."""
    wdbc = bundled("breast-cancer")
    for X, y in ((wdbc.X, wdbc.y), rows("breast-cancer", 100_000)):
        ours = partial(fit, TASKS["breast-cancer"], X, y)
        solvers = "lbfgs", "liblinear", "newton-cg", "newton-cholesky"
        peers = {solver: peer_logistic(X, solver) for solver in solvers}
        a, *times = in_turn(ours, *(partial(peer.fit, X, y) for peer in peers.values()))
        b, solver = min(zip(times, peers, strict=True))
        theirs = peers[solver].predict_proba(X)[:, 1]
        error = mean_difference(ours().predict(X), theirs)
        require(error < 0.01, "the logistic fits' agreement")  # liblinear penalises the intercept
        yield Result(f"Logistic fit, {len(y):,} rows", "s", a, f"scikit-learn, {solver}", b)
