"""Imported models: a user's ONNX file, and the Framingham equation."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

import medpredict
from medpredict.model.predictor import Predictor
from scripts import launch
from scripts.bench.measure import Load, Result, require, under_load
from scripts.bench.serving import ONNX, peer_service
from scripts.bench.workloads import ROOT, complete_rows, patient_records, peer_model, rows
from scripts.tasks import TASKS


def single(folder: Path) -> Iterator[Result]:
    cvd, patients = framingham(2000)
    cases = [("The Framingham equation", cvd, patients, "FastAPI, with it written by hand")]
    for name in TASKS:
        model = onnx_model(folder, name)
        cases.append((f"A user's ONNX file, {name}", model, patient_records(name, 2000), ONNX))
    models = folder / "imported"
    models.mkdir(exist_ok=True)
    for _, model, _, _ in cases:
        medpredict.save(model, models / f"{model.name}.joblib")

    with launch.medpredict(model_dir=models) as ours, peer_service(folder) as peer:
        for work, model, patients, peer_name in cases:
            path = f"/predict/{model.name}"
            mine, theirs = (_risks(server, path, patients[:200]) for server in (ours, peer))
            require(np.allclose(mine, theirs, atol=1e-6), f"the two answers at {path}")
            bodies = list(map(orjson.dumps, patients))
            a, b = under_load([Load.of(server, path, bodies, folder) for server in (ours, peer)])
            yield Result.of_rates(f"{work}, 16 connections", a, peer_name, b)


def _risks(server: launch.Server, path: str, patients: list[Any]) -> list[float]:
    return [server.client.post(path, json=patient).json()["probability"] for patient in patients]


def framingham(count: int) -> tuple[Predictor, list[Any]]:
    """The equation, and patients from all over its ranges."""
    cvd = medpredict.build(ROOT / "docs/examples/framingham.toml")
    low, high = cvd.task.ranges.T
    X = np.random.default_rng(0).uniform(low, high, (count, len(low))).round()
    return cvd, list(map(cvd.task.decode, X))


def onnx_model(folder: Path, name: str) -> Predictor:
    """A model that is built from the same file that the peer serves."""
    task, X = TASKS[name], rows(name, 100)[0]
    complete = complete_rows(X)[0]
    is_optional = [feature.optional for feature in task.features]
    sparse = np.where(is_optional, np.nan, complete)

    examples, expected_risks = {}, {}
    for title, row in ("Complete", complete), ("Sparse", sparse):
        values = task.decode(row)
        examples[title] = {key: value for key, value in values.items() if value is not None}
        risk = peer_model(name).predict_proba([row])[0, 1]
        expected_risks[title] = f"{risk:.3f}"
    imported = replace(
        task,
        features=tuple(replace(f, direction=None, diagnostic_from=None) for f in task.features),
        one_is_disease=True,
        threshold=0.5,
        onnx=str(folder / name / "model.onnx"),
        examples=examples,
        expected_risks=expected_risks,
    )
    return medpredict.build(imported)
