"""Predictions over HTTP. Every body is first sent once, and its reply checked."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from medpredict.ml.arrays import Floats
from medpredict.model import promotion
from medpredict.model.store import BUNDLED_MODELS, load
from scripts.bench.measure import Load, Rate, Result, counted, mean_difference, require, under_load
from scripts.bench.workloads import ROOT, complete_rows, patient_records, peer_model, records, rows
from scripts.launch import Server, free_port, launch, medpredict
from scripts.tasks import TASKS

ONNX = "FastAPI + ONNX Runtime"


class Requests(NamedTuple):
    """The bodies that carry the rows `X` to a model's route."""

    model: str
    path: str
    X: Floats
    bodies: list[bytes]
    risks_in: Callable[[Any], list[float]]  # a reply

    def compare(self, ours: Server, peer: Server, folder: Path, connections: int) -> list[Rate]:
        """Check both servers' answers, and then measure their rates."""
        expected = load(self.model).probability(self.X)
        require(np.array_equal(self._risks(ours), expected), f"our answers at {self.path}")
        # Single precision moves a few rows across a split, so the peer is held to its mean error.
        expected = peer_model(self.model).predict_proba(self.X)[:, 1]
        error = mean_difference(self._risks(peer), expected)
        require(error < 1e-4, f"the peer's answers at {self.path}")
        loads = [
            Load.of(server, self.path, self.bodies, folder, connections) for server in (ours, peer)
        ]
        return under_load(loads)

    def _risks(self, server: Server) -> list[float]:
        risks, headers = [], {"Content-Type": "application/json"}
        for body in self.bodies:
            reply = server.client.post(self.path, content=body, headers=headers)
            risks += self.risks_in(reply.raise_for_status().json())
        return risks


def _single_risk(reply: Any) -> list[float]:
    return [reply["probability"]]


def batch_risks(reply: Any) -> list[float]:
    return [answer["probability"] for answer in reply["predictions"]]


def v2_risks(reply: Any) -> list[float]:
    """The output `predict_proba` has both classes of each row in turn."""
    both: list[float] = reply["outputs"][0]["data"]
    return both[1::2]


def single(folder: Path) -> Iterator[Result]:
    with medpredict() as ours, peer_service(folder) as peer:
        for name in TASKS:
            X, _ = rows(name, 2000)
            bodies = list(map(orjson.dumps, records(name, X)))
            requests = Requests(name, f"/predict/{name}", X, bodies, _single_risk)
            for connections in (16, 1):
                a, b = requests.compare(ours, peer, folder, connections)
                work = f"One prediction, {name}, {counted(connections, 'connection')}"
                yield Result.of_rates(work, a, ONNX, b)
                if connections > 1:
                    yield Result("… its 99th percentile", "s", a.p99, ONNX, b.p99)


def shadowed(folder: Path) -> Iterator[Result]:
    """The shadow is the live model with another threshold. The peer has no shadow."""
    models = shutil.copytree(BUNDLED_MODELS, folder / "shadowed")
    promotion.save_shadows([replace(load(name), threshold=0.5) for name in TASKS], models)
    with medpredict(model_dir=models) as ours, medpredict() as plain, peer_service(folder) as peer:
        for name in TASKS:
            bodies = list(map(orjson.dumps, patient_records(name, 2000)))
            loads = [
                Load.of(each, f"/predict/{name}", bodies, folder) for each in (ours, plain, peer)
            ]
            shadowed, alone, theirs = under_load(loads)
            report = ours.client.get(f"/models/{name}/shadow").json()
            require(report["rows"] and not report["skipped"], "that the shadow scored every row")
            work = f"One prediction with a shadow, {name}, 16 connections"
            yield Result.of_rates(work, shadowed, "medpredict with none", alone)
            yield Result.of_rates(work, shadowed, ONNX, theirs)


def batch(folder: Path) -> Iterator[Result]:
    with medpredict() as ours, peer_service(folder) as peer:
        for name in TASKS:
            for size in (1000, 10_000):
                X, _ = rows(name, 5 * size)
                bodies = [
                    orjson.dumps({"instances": records(name, part)}) for part in np.split(X, 5)
                ]
                requests = Requests(name, f"/predict/{name}/batch", X, bodies, batch_risks)
                a, b = requests.compare(ours, peer, folder, connections=2)
                yield Result.of_rates(f"JSON batch, {name}, {size:,} rows", a, ONNX, b)


def v2(folder: Path) -> Iterator[Result]:
    def request(X: Floats) -> bytes:
        tensor = {"name": "rows", "shape": X.shape, "datatype": "FP64", "data": X.ravel().tolist()}
        return orjson.dumps({"inputs": [tensor], "outputs": [{"name": "predict_proba"}]})

    with medpredict() as ours, _mlserver(folder) as peer:
        for name in TASKS:
            for size, count, connections in ((1, 200, 16), (1000, 5, 2)):
                X = rows(name, 3 * size * count)[0]
                X = complete_rows(X)[: size * count]  # JSON has no NaN to send to MLServer.
                bodies = list(map(request, np.split(X, count)))
                requests = Requests(name, f"/v2/models/{name}/infer", X, bodies, v2_risks)
                a, b = requests.compare(ours, peer, folder, connections)
                work = f"V2 inference, {name}, {counted(size, 'row')}"
                yield Result.of_rates(work, a, "MLServer", b)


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
