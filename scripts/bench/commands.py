"""Whole processes: scoring and validating a file, starting up, and the installed size."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from medpredict.bundled.simulate import simulate_csv
from medpredict.model.store import load
from scripts.bench.measure import ROUNDS, Result, command, in_turn, mean_difference, require
from scripts.bench.workloads import ROOT, as_csv, peer_model, rows
from scripts.launch import MEDPREDICT, Server, launch, medpredict
from scripts.tasks import TASKS, example

PEERS = Path(__file__).with_name("peers")


def score(folder: Path) -> Iterator[Result]:
    for name, size, kind, peer_name, script, model in (
        ("diabetes", 100, "CSV", "pandas + scikit-learn", "pandas_score.py", "model.joblib"),
        ("diabetes", 1_000_000, "CSV", "Polars + ONNX Runtime", "polars_score.py", "model.onnx"),
        ("breast-cancer", 300_000, "CSV", "Polars + NumPy", "polars_score.py", "weights.npy"),
        ("breast-cancer", 300_000, "Parquet", "Polars + NumPy", "polars_score.py", "weights.npy"),
    ):
        source, out, peer_out = (
            folder / f"{each}.{kind.lower()}" for each in ("in", "out", "peer")
        )
        source.write_bytes(as_csv(name, size))
        read: Any = partial(pd.read_csv, low_memory=False) if kind == "CSV" else pd.read_parquet
        if kind == "Parquet":
            pd.read_csv(source).to_parquet(source)
        ours = command(MEDPREDICT, "score", name, source, "-o", out)
        peer = command(sys.executable, PEERS / script, folder / name / model, source, peer_out)
        a, b = in_turn(ours, peer, rounds=3)
        X = rows(name, size)[0]
        mine, theirs = (read(file)["probability"] for file in (out, peer_out))
        require(np.allclose(mine, load(name).probability(X)), "our scored file")
        expected = peer_model(name).predict_proba(X)[:, 1]
        require(mean_difference(theirs, expected) < 1e-4, "the peer's scored file")
        yield Result(f"`score`, {name}, {size:,} rows of {kind}", "s", a, peer_name, b)


def evaluate(folder: Path) -> Iterator[Result]:
    source, out = folder / "in.csv", folder / "report.html"
    model = folder / "diabetes" / "model.joblib"
    for size in (1000, 100_000):
        source.write_bytes(simulate_csv(size, seed=1))
        ours = command(MEDPREDICT, "evaluate", "diabetes", source, "--report", out, "--json")
        peer = command(sys.executable, PEERS / "validation_report.py", model, source, out)
        require_same_auc(ours(), peer(), tolerance=0.02)
        a, b = in_turn(ours, peer, rounds=3)
        peer_name = "pandas + statsmodels + dcurves"
        yield Result(f"`evaluate --report`, {size:,} rows", "s", a, peer_name, b)


def require_same_auc(our_json: bytes, their_auc: bytes, tolerance: float) -> None:
    auc = json.loads(our_json)["figures"]["auc"]
    difference = auc["value"] - float(their_auc)
    require(abs(difference) < tolerance, "the two reports' AUC")


def start(folder: Path) -> Iterator[Result]:
    body = {"instances": [example(TASKS["diabetes"], "Lower risk")]}

    def first_answer(starting: AbstractContextManager[Server], path: str) -> tuple[float, float]:
        with starting as server:
            require(server.client.post(path, json=body).json()["predictions"], "the first answer")
            return perf_counter() - server.started, server.megabytes()

    kserve = [
        ROOT / ".venv-kserve/bin/python",
        PEERS / "kserve_service.py",
        "--http_port={port}",
        "--enable_grpc=false",
    ]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(first_answer(medpredict(), "/predict/diabetes/batch"))
        peer = launch(kserve, {"PEER_MODELS": folder}, ready="/")
        theirs.append(first_answer(peer, "/v1/models/diabetes:predict"))
    seconds, memory = np.median(ours, axis=0)
    peer_seconds, peer_memory = np.median(theirs, axis=0)
    yield Result("Start to first prediction", "s", seconds, "KServe", peer_seconds)
    yield Result("Memory after load", "MB", memory, "KServe", peer_memory)


def size(folder: Path) -> Iterator[Result]:
    def installed(target: Path, *packages: object) -> float:
        options = "--no-compile", "--target", target
        install = command(sys.executable, "-m", "pip", "install", *options, *packages)
        install()
        return sum(file.stat().st_size for file in target.rglob("*") if file.is_file()) / 1e6

    ours = installed(folder / "ours", ROOT, "-r", ROOT / "requirements" / "runtime.txt")
    peer = installed(folder / "theirs", "litserve", "scikit-learn")
    yield Result("Installed size", "MB", ours, "LitServe + scikit-learn", peer)
