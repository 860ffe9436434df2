"""The work over HTTP that has no peer: explanations, refusals, auditing and uploads."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openpyxl
import orjson

from medpredict.bundled.simulate import simulate_csv
from scripts.bench.measure import LOAD_CORE, Load, Result, in_turn, require, under_load
from scripts.bench.workloads import as_csv, patient_records, rows
from scripts.launch import Server, launch, medpredict
from scripts.tasks import TASKS


def rates(folder: Path) -> Iterator[Result]:
    patients = patient_records("diabetes", 2000)
    plain_app = "uvicorn", "--factory", "medpredict:create_app", "--port={port}", "--no-access-log"
    with (
        medpredict() as server,
        medpredict(audit_log=folder / "audit.jsonl") as audited,
        launch([sys.executable, "-m", *plain_app]) as plain,
    ):

        def load(ending: str = "", on: Server = server, **changes: float) -> Load:
            bodies = (orjson.dumps(patient | changes) for patient in patients)
            return Load.of(on, f"/predict/diabetes{ending}", bodies, folder)

        loads = {
            "One explained prediction": load("?explain=true"),
            "One prediction with two warnings": load(glucose=250),
            "One refused request": load(glucose=7.2)._replace(refused=True),
            "One patient's what-if curves": load("/what-if"),
            "One prediction, with the audit log": load(on=audited),
            "One prediction, from `create_app` under plain uvicorn": load(on=plain),
        }
        usual, *others = under_load([load(), *loads.values()])
        for work, other in zip(loads, others, strict=True):
            yield Result(work, "/s", other.rate, "Our plain prediction", usual.rate)


def uploads(folder: Path) -> Iterator[Result]:
    big = as_csv("diabetes", 250_000)
    files = {
        "CSV upload, diabetes, 100 rows": ("diabetes/file", as_csv("diabetes", 100)),
        "CSV upload, diabetes, 250,000 rows": ("diabetes/file", big),
        "CSV upload, breast-cancer, 100,000 rows": (
            "breast-cancer/file",
            as_csv("breast-cancer", 100_000),
        ),
        "CSV upload, diabetes, 10,000 rows explained": (
            "diabetes/file?explain=true",
            as_csv("diabetes", 10_000),
        ),
        "Workbook upload, diabetes, 100 rows": ("diabetes/file", _workbook(100)),
        "Workbook upload, diabetes, 100,000 rows": ("diabetes/file", _workbook(100_000)),
    }
    with medpredict() as server:
        for work, (path, body) in files.items():
            [seconds] = in_turn(partial(_upload, server, path, body), rounds=3)
            yield Result(work, "s", seconds)
        for size in (1000, 100_000):
            evaluate = partial(_post, server, "/evaluate/diabetes", simulate_csv(size, seed=1))
            [seconds] = in_turn(evaluate, rounds=3)
            yield Result(f"`POST /evaluate`, {size:,} rows", "s", seconds)
        yield _binary_inference(server)
        yield _latency_beside_uploads(server, big, folder)


def _binary_inference(server: Server) -> Result:
    X = rows("breast-cancer", 1000)[0]
    tensor = {"name": "rows", "shape": X.shape, "datatype": "FP64"}
    head = orjson.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": X.nbytes}}]})
    body, headers = head + X.tobytes(), {"Inference-Header-Content-Length": str(len(head))}

    def infer() -> None:
        path = "/v2/models/breast-cancer/infer"
        server.client.post(path, content=body, headers=headers).raise_for_status()

    [seconds] = in_turn(infer)
    return Result("V2 inference, breast-cancer, 1,000 rows in binary", "s", seconds)


def _latency_beside_uploads(server: Server, file: bytes, folder: Path) -> Result:
    bodies = map(orjson.dumps, patient_records("diabetes", 2000))
    done = threading.Event()

    def keep_uploading() -> None:
        os.sched_setaffinity(0, {LOAD_CORE})
        while not done.is_set():
            _upload(server, "diabetes/file", file)

    uploader = threading.Thread(target=keep_uploading)
    uploader.start()
    try:
        [rate] = under_load([Load.of(server, "/predict/diabetes", bodies, folder)])
    finally:
        done.set()
        uploader.join()
    return Result("99th percentile of one prediction while big files are scored", "s", rate.p99)


def _post(server: Server, path: str, body: bytes) -> None:
    server.client.post(path, content=body).raise_for_status()


def _upload(server: Server, path: str, body: bytes) -> None:
    reply = server.client.post(f"/predict/{path}", content=body)
    require(reply.headers.get("X-Rows-Failed") == "0", f"the reply from {path}")


def _workbook(count: int) -> bytes:
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    sheet.append(TASKS["diabetes"].names)
    for patient in patient_records("diabetes", count):
        sheet.append(list(patient.values()))
    book.save(file)
    return file.getvalue()
