"""Whole processes: scoring a file, starting up, and what it all weighs."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

from medpredict.tasks.simulate import simulate_csv
from scripts.bench.measure import ROUNDS, Result, command, in_turn, require
from scripts.bench.workloads import ROOT, our_model, rows
from scripts.launch import MEDPREDICT, Server, launch, medpredict
from scripts.tasks import TASKS, example

PEERS = Path(__file__).with_name("peers")


def score(folder: Path) -> Iterator[Result]:
    source, out, peer_out = folder / "in.csv", folder / "out.csv", folder / "peer.csv"
    model = folder / "diabetes" / "model.joblib"
    for size in (100, 1_000_000):
        source.write_bytes(simulate_csv(size, seed=1))
        ours = command(MEDPREDICT, "score", "diabetes", source, "-o", out)
        peer = command(sys.executable, PEERS / "pandas_score.py", model, source, peer_out)
        a, b = in_turn(ours, peer, rounds=3)
        expected = our_model("diabetes").predict(rows("diabetes", size)[0])
        require(np.allclose(pd.read_csv(out)["probability"], expected), "our scored file")
        require(len(pd.read_csv(peer_out)) == size, "the peer's scored file")
        yield Result(f"`medpredict score`, {size:,} rows", "s", a, "pandas + scikit-learn", b)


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
    runs = [
        first_answer(medpredict(), "/predict/diabetes/batch")
        + first_answer(
            launch(kserve, {"PEER_MODELS": folder}, ready="/"), "/v1/models/diabetes:predict"
        )
        for _ in range(ROUNDS)
    ]
    seconds, memory, peer_seconds, peer_memory = np.median(runs, axis=0)
    yield Result("Start to first prediction", "s", seconds, "KServe", peer_seconds)
    yield Result("Memory after load", "MB", memory, "KServe", peer_memory)


def size(folder: Path) -> Iterator[Result]:
    def installed(target: Path, *packages: object) -> float:
        command(
            sys.executable, "-m", "pip", "install", "--no-compile", "--target", target, *packages
        )()
        return sum(file.stat().st_size for file in target.rglob("*") if file.is_file()) / 1e6

    ours = installed(folder / "ours", ROOT, "-r", ROOT / "requirements" / "runtime.txt")
    peer = installed(folder / "theirs", "litserve", "scikit-learn")
    yield Result("Installed size", "MB", ours, "LitServe + scikit-learn", peer)
