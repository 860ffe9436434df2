"""What users also wait for, and no peer does."""

import io
import os
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openpyxl
import orjson

from medpredict.tasks.simulate import simulate_csv
from scripts.bench.measure import LOAD_CORE, Load, Result, command, in_turn, require, under_load
from scripts.bench.workloads import records, rows
from scripts.launch import MEDPREDICT, Server, medpredict
from scripts.tasks import TASKS


def over_http(folder: Path) -> Iterator[Result]:
    patients = records("diabetes", rows("diabetes", 2000)[0])
    with medpredict() as server:

        def load(query: str = "", **changes: float) -> Load:
            bodies = (orjson.dumps(patient | changes) for patient in patients)
            return Load.of(f"{server.url}/predict/diabetes{query}", bodies, folder)

        loads = {
            "One prediction with two warnings": load(glucose=250),
            "One refused request": load(glucose=7.2)._replace(refused=True),
            "One prediction, explained": load("?explain=true"),
        }
        for work, (rate, _) in zip(loads, under_load(list(loads.values())), strict=True):
            yield Result(work, "/s", rate)

        big = _csv("diabetes", 250_000)
        uploads = {
            "CSV upload, diabetes, 100 rows": ("diabetes/file", _csv("diabetes", 100)),
            "CSV upload, diabetes, 250,000 rows": ("diabetes/file", big),
            "CSV upload, breast-cancer, 100,000 rows": (
                "breast-cancer/file",
                _csv("breast-cancer", 100_000),
            ),
            "CSV upload, diabetes, 10,000 rows explained": (
                "diabetes/file?explain=true",
                _csv("diabetes", 10_000),
            ),
            "Workbook upload, diabetes, 100 rows": ("diabetes/file", _workbook(100)),
            "Workbook upload, diabetes, 100,000 rows": ("diabetes/file", _workbook(100_000)),
        }
        for work, (path, body) in uploads.items():
            yield Result(work, "s", in_turn(partial(_upload, server, path, body), rounds=3)[0])

        X = rows("breast-cancer", 1000)[0]
        tensor = {"name": "rows", "shape": X.shape, "datatype": "FP64"}
        head = orjson.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": X.nbytes}}]})
        infer = partial(
            server.client.post,
            "/v2/models/breast-cancer/infer",
            content=head + X.tobytes(),
            headers={"Inference-Header-Content-Length": str(len(head))},
        )
        [seconds] = in_turn(lambda: infer().raise_for_status())
        yield Result("V2 inference, breast-cancer, 1,000 rows in binary", "s", seconds)

        done = threading.Event()

        def keep_uploading() -> None:
            os.sched_setaffinity(0, {LOAD_CORE})
            while not done.is_set():
                _upload(server, "diabetes/file", big)

        uploader = threading.Thread(target=keep_uploading)
        uploader.start()
        try:
            [(_, p99)] = under_load([load()])
        finally:
            done.set()
            uploader.join()
        yield Result("99th percentile of one prediction while big files are scored", "s", p99)


def whole_commands(folder: Path) -> Iterator[Result]:
    data, models = folder / "cohort.csv", folder / "trained"
    data.write_bytes(simulate_csv(100_000, seed=1))
    commands = {
        "`medpredict --help`": ("--help",),
        "`medpredict train`, both bundled models": ("train", "--out", models),
        "`medpredict train`, diabetes, 100,000 rows": (
            "train",
            "diabetes",
            "--data",
            data,
            "--out",
            models,
        ),
        "`medpredict score` with that forest, 100,000 rows": (
            "score",
            "diabetes",
            data,
            "--model-dir",
            models,
        ),
        "`medpredict evaluate`, diabetes, 100,000 rows": ("evaluate", "diabetes", data),
    }
    for work, arguments in commands.items():
        yield Result(work, "s", in_turn(command(MEDPREDICT, *arguments), rounds=3)[0])


def _upload(server: Server, path: str, body: bytes) -> None:
    reply = server.client.post(f"/predict/{path}", content=body)
    require(reply.headers.get("X-Rows-Failed") == "0", f"the reply from {path}")


def _csv(name: str, count: int) -> bytes:
    lines = [TASKS[name].names, *rows(name, count)[0].tolist()]
    return "\n".join(",".join(map(str, line)) for line in lines).replace("nan,", ",").encode()


def _workbook(count: int) -> bytes:
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    sheet.append(TASKS["diabetes"].names)
    for patient in records("diabetes", rows("diabetes", count)[0]):
        sheet.append(list(patient.values()))
    book.save(file)
    return file.getvalue()
