"""Predictions over HTTP. Every body is first sent once, and its reply checked."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from medpredict.ml.arrays import Floats
from medpredict.model import promotion
from medpredict.model.store import BUNDLED_MODELS, load
from scripts.bench.measure import Load, Result, require, under_load
from scripts.bench.workloads import ROOT, peer_model, records, rows
from scripts.launch import Server, free_port, launch, medpredict
from scripts.tasks import TASKS

ONNX = "FastAPI + ONNX Runtime"


def single(folder: Path) -> Iterator[Result]:
    with medpredict() as ours, peer_service(folder) as peer:
        for name in TASKS:
            X, _ = rows(name, 2000)
            bodies = list(map(orjson.dumps, records(name, X)))
            for connections in (16, 1):
                loads = _checked(
                    ours,
                    peer,
                    name,
                    f"/predict/{name}",
                    X,
                    bodies,
                    lambda r: [r["probability"]],
                    folder,
                    connections,
                )
                a, b = under_load(loads)
                work = f"One prediction, {name}, {connections} connection{'s' * (connections > 1)}"
                yield Result.of_rates(work, a, ONNX, b)
                if connections > 1:
                    yield Result("… its 99th percentile", "s", a.p99, ONNX, b.p99)


def shadowed(folder: Path) -> Iterator[Result]:
    """The shadow is the live model with another threshold. The peer has no shadow."""
    models = shutil.copytree(BUNDLED_MODELS, folder / "shadowed")
    promotion.save_shadows([replace(load(name), threshold=0.5) for name in TASKS], models)
    with medpredict(model_dir=models) as ours, medpredict() as plain, peer_service(folder) as peer:
        for name in TASKS:
            bodies = list(map(orjson.dumps, records(name, rows(name, 2000)[0])))
            loads = [
                Load.of(each, f"/predict/{name}", bodies, folder) for each in (ours, plain, peer)
            ]
            shadowed, alone, theirs = under_load(loads)
            report = ours.client.get(f"/models/{name}/shadow").json()
            require(report["rows"] > 0 == report["skipped"], "that the shadow scored every row")
            work = f"One prediction with a shadow, {name}, 16 connections"
            yield Result.of_rates(work, shadowed, "medpredict with none", alone)
            yield Result.of_rates(work, shadowed, ONNX, theirs)


def batch(folder: Path) -> Iterator[Result]:
    def read(reply: Any) -> list[float]:
        return [answer["probability"] for answer in reply["predictions"]]

    with medpredict() as ours, peer_service(folder) as peer:
        for name in TASKS:
            for size in (1000, 10_000):
                X, _ = rows(name, 5 * size)
                bodies = [
                    orjson.dumps({"instances": records(name, part)}) for part in np.split(X, 5)
                ]
                loads = _checked(
                    ours, peer, name, f"/predict/{name}/batch", X, bodies, read, folder, 2
                )
                a, b = under_load(loads)
                yield Result.of_rates(f"JSON batch, {name}, {size:,} rows", a, ONNX, b)


def v2(folder: Path) -> Iterator[Result]:
    def request(X: Floats) -> bytes:
        tensor = {"name": "rows", "shape": X.shape, "datatype": "FP64", "data": X.ravel().tolist()}
        return orjson.dumps({"inputs": [tensor], "outputs": [{"name": "predict_proba"}]})

    with medpredict() as ours, _mlserver(folder) as peer:
        for name in TASKS:
            for size, count, connections in ((1, 200, 16), (1000, 5, 2)):
                X = rows(name, 3 * size * count)[0]
                X = X[~np.isnan(X).any(axis=1)][: size * count]  # JSON has no NaN for MLServer
                bodies = list(map(request, np.split(X, count)))
                loads = _checked(
                    ours,
                    peer,
                    name,
                    f"/v2/models/{name}/infer",
                    X,
                    bodies,
                    lambda r: r["outputs"][0]["data"][1::2],
                    folder,
                    connections,
                )
                a, b = under_load(loads)
                work = f"V2 inference, {name}, {size:,} row{'s' * (size > 1)}"
                yield Result.of_rates(work, a, "MLServer", b)


def _checked(
    ours: Server,
    peer: Server,
    name: str,
    path: str,
    X: Floats,
    bodies: list[bytes],
    read: Callable[[Any], list[float]],
    folder: Path,
    connections: int,
) -> list[Load]:
    def answers(server: Server) -> Floats:
        json = {"Content-Type": "application/json"}
        replies = (server.client.post(path, content=body, headers=json) for body in bodies)
        return np.concatenate([read(reply.raise_for_status().json()) for reply in replies])

    require(np.array_equal(answers(ours), load(name).probability(X)), f"our answers at {path}")
    # Single precision moves a few rows across a cut, so the peer is held to its mean error.
    error = np.abs(answers(peer) - peer_model(name).predict_proba(X)[:, 1]).mean()
    require(error < 1e-4, f"the peer's answers at {path}")
    return [Load.of(server, path, bodies, folder, connections) for server in (ours, peer)]


def peer_service(folder: Path) -> AbstractContextManager[Server]:
    app = "scripts.bench.peers.onnx_service:create_app"
    options = [
        "--factory",
        "--http=httptools",
        "--no-access-log",
        "--no-proxy-headers",
        "--no-server-header",
    ]
    command = [sys.executable, "-m", "uvicorn", app, "--port", "{port}", *options]
    return launch(command, {"PEER_MODELS": folder}, ready="/openapi.json")


def _mlserver(folder: Path) -> AbstractContextManager[Server]:
    """At its fastest on one core: no worker pool, and no log line for each request."""
    settings = {
        "host": "127.0.0.1",
        "http_port": "{port}",
        "grpc_port": free_port(),
        "metrics_port": free_port(),
        "parallel_workers": 0,
        "debug": False,
    }
    env = {f"MLSERVER_{name.upper()}": value for name, value in settings.items()}
    command = [ROOT / ".venv-mlserver/bin/mlserver", "start", folder]
    return launch(command, env, ready="/v2/models/diabetes/ready", cwd=folder)
