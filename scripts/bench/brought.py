"""Models that were brought: a user's ONNX file, and the Framingham equation."""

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
from scripts.bench.workloads import ROOT, peer_model, records, rows
from scripts.tasks import TASKS


def single(folder: Path) -> Iterator[Result]:
    cvd, patients = framingham(2000)
    cases: list[tuple[str, Predictor, list[Any], str]] = [
        ("The Framingham equation", cvd, patients, "FastAPI, with it written by hand"),
        *(
            (f"A user's ONNX file, {n}", onnx_model(folder, n), records(n, rows(n, 2000)[0]), ONNX)
            for n in TASKS
        ),
    ]
    (folder / "brought").mkdir(exist_ok=True)
    for _, model, _, _ in cases:
        medpredict.save(model, folder / "brought" / f"{model.name}.joblib")

    with launch.medpredict(model_dir=folder / "brought") as ours, peer_service(folder) as peer:
        for work, model, bodies, peer_name in cases:
            path = f"/predict/{model.name}"
            mine, theirs = (
                [server.client.post(path, json=body).json()["probability"] for body in bodies[:200]]
                for server in (ours, peer)
            )
            require(np.allclose(mine, theirs, atol=1e-6), f"the two answers at {path}")
            loads = [
                Load.of(each, path, map(orjson.dumps, bodies), folder) for each in (ours, peer)
            ]
            a, b = under_load(loads)
            yield Result.of_rates(f"{work}, 16 connections", a, peer_name, b)


def framingham(count: int) -> tuple[Predictor, list[Any]]:
    """The equation, and patients from all over its ranges."""
    cvd = medpredict.build(ROOT / "docs/examples/framingham.toml")
    low, high = cvd.task.ranges.T
    X = np.random.default_rng(0).uniform(low, high, (count, len(low))).round()
    return cvd, list(map(cvd.task.decode, X))


def onnx_model(folder: Path, name: str) -> Predictor:
    """The very file that the peer serves."""
    task, X = TASKS[name], rows(name, 100)[0]
    X = np.array([X[~np.isnan(X).any(axis=1)][0]] * 2)
    X[1, [feature.optional for feature in task.features]] = np.nan
    risks = peer_model(name).predict_proba(X)[:, 1]
    features = tuple(replace(f, direction=None, diagnostic_from=None) for f in task.features)
    examples = {
        f"{at}": {k: v for k, v in task.decode(row).items() if v is not None}
        for at, row in enumerate(X)
    }
    brought = replace(
        task,
        features=features,
        one_is_disease=True,
        threshold=0.5,
        onnx=str(folder / name / "model.onnx"),
        examples=examples,
        expected_risks={title: f"{risk:.3f}" for title, risk in zip(examples, risks, strict=True)},
    )
    return medpredict.build(brought)
