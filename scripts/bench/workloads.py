"""The rows to time on, and the peers' models, fitted to our data at our settings."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.ml.arrays import Floats, Ints
from scripts.tasks import TASKS

ROOT = Path(__file__).parents[2]


@cache
def bundled(name: str) -> Cohort:
    return read_cohort(TASKS[name], bundled_rows(name), training=True)


def rows(name: str, count: int, seed: int = 1) -> tuple[Floats, Ints]:
    """Rows that no model was fitted on: newly simulated, or WDBC's with 3% of noise."""
    if name == "diabetes":
        return simulate(count, seed)
    rng, cohort = np.random.default_rng(seed), bundled(name)
    picked = rng.integers(len(cohort.y), size=count)
    noisy = cohort.X[picked] * rng.normal(1, 0.03, (count, cohort.X.shape[1]))
    magnitudes = np.floor(np.log10(cohort.X.mean(axis=0)))
    decimals = 3 - magnitudes.astype(int)  # four digits, as in the source
    columns = list(map(np.round, noisy.T, decimals))
    return np.column_stack(columns), cohort.y[picked]


def complete_rows(X: Floats) -> Floats:
    has_missing = np.isnan(X).any(axis=1)
    return X[~has_missing]


def records(name: str, X: Floats) -> list[dict[str, float | None]]:
    """The rows as JSON objects, with null for a missing value."""
    cells = X.astype(object)
    cells[np.isnan(X)] = None
    return [dict(zip(TASKS[name].names, row, strict=True)) for row in cells]


def patient_records(name: str, count: int) -> list[dict[str, float | None]]:
    return records(name, rows(name, count)[0])


def as_csv(name: str, count: int) -> bytes:
    table = [TASKS[name].names, *rows(name, count)[0].tolist()]
    lines = [",".join(map(str, row)) for row in table]
    return "\n".join(lines).replace("nan,", ",").encode()


def peer_forest(count: int) -> Any:
    leaf = max(10, count // 100)
    return RandomForestClassifier(
        200, max_depth=10, max_features=4, min_samples_leaf=leaf, random_state=0
    )


def peer_logistic(X: Floats, solver: str = "lbfgs") -> Any:
    """Our whole recipe for breast cancer: logs, scaling and knots."""
    offset = 0.1 * X.mean(axis=0)
    logs = FunctionTransformer(lambda rows: np.log(np.asarray(rows) + offset))
    knots = FunctionTransformer(lambda Z: np.hstack([Z, 0.7 * np.maximum(Z, 0)]))
    return make_pipeline(logs, StandardScaler(), knots, LogisticRegression(solver=solver))


@cache
def peer_model(name: str) -> Any:
    cohort = bundled(name)
    if name == "diabetes":
        return peer_forest(len(cohort.y)).fit(cohort.X, cohort.y)
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(cohort.X, cohort.y)


def save_peer_models(folder: Path) -> None:
    for name in TASKS:
        model, sample = peer_model(name), bundled(name).X[:1].astype(np.float32)
        last = model[-1] if name == "breast-cancer" else model
        graph = to_onnx(model, sample, options={id(last): {"zipmap": False}})
        if name == "diabetes":
            _route_missing_values(graph, model)
        (folder / name).mkdir()
        if name == "breast-cancer":
            weights = last.coef_[0] / model[0].scale_
            intercept = last.intercept_ - weights @ model[0].mean_
            np.save(folder / name / "weights.npy", np.append(weights, intercept))
        (folder / name / "model.onnx").write_bytes(graph.SerializeToString())
        joblib.dump(model, folder / name / "model.joblib")
        settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
        (folder / name / "model-settings.json").write_text(json.dumps(settings))


def _route_missing_values(graph: Any, forest: Any) -> None:
    """skl2onnx sends them all one way. Copy in the side that each node has learnt."""
    given = {attribute.name: attribute.ints for attribute in graph.graph.node[0].attribute}
    sides = [tree.tree_.missing_go_to_left for tree in forest.estimators_]
    nodes = zip(given["nodes_treeids"], given["nodes_nodeids"], strict=True)
    given["nodes_missing_value_tracks_true"][:] = [int(sides[tree][node]) for tree, node in nodes]
