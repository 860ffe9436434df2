"""Work that would take minutes is limited, can be stopped, and holds up no small request."""

import asyncio
import http.client
import json
import shutil
import time
from contextlib import ExitStack, closing

import pytest

from medpredict import save
from medpredict.api.traffic import WorkQueue
from medpredict.model.store import BUNDLED_MODELS
from scripts.formats import FORMATS
from scripts.launch import medpredict
from scripts.tasks import heavy_equation
from tests.helpers import DIABETES, LINE, ROW, eventually, metric

NAMES, ONES = [f"x{n}" for n in range(500)], [1] * 500
PATIENT = json.dumps({"features": ONES})
TENSOR = {"name": "rows", "shape": [2000, 500], "datatype": "FP64", "data": ONES * 2000}
SLOW = {
    "/predict/heavy/batch?explain=true": json.dumps([ONES] * 2000),
    "/predict/heavy/file?explain=true": FORMATS["csv"](NAMES, [ONES] * 2000),
}
QUEUED = SLOW | {
    "/predict/heavy/what-if": PATIENT,
    "/predict/heavy?explain=true": PATIENT,
    "/v2/models/heavy/infer": json.dumps({"inputs": [TENSOR]}),
    "/evaluate/heavy": FORMATS["csv"]([*NAMES, "label"], [[*ONES, "well"], [*ONES, "ill"]] * 99),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = shutil.copytree(BUNDLED_MODELS, tmp_path_factory.mktemp("slow") / "models")
    save(heavy_equation(), folder / "heavy.joblib")
    return folder


def is_idle(server):
    process = server.family[0]
    before = process.cpu_times().user
    time.sleep(0.5)
    return process.cpu_times().user < before + 0.03


def keep_busy(server, requests):
    """Send the requests, and wait until they are being worked on. Their callers leave on exit."""
    process, callers = server.family[0], ExitStack()
    before = process.cpu_times().user
    for path, body in requests:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        callers.enter_context(closing(connection)).request("POST", path, body)
    eventually(lambda: process.cpu_times().user > before + 1)
    return callers


def test_each_kind_of_work_is_refused_at_the_time_limit(models):
    with medpredict(model_dir=models, work_timeout=0.005) as server:
        for path, body in QUEUED.items():
            reply = server.client.post(path, content=body, timeout=20)
            assert reply.status_code == 413, path
            assert "limit of 0.005 seconds" in reply.text
        assert metric(server.client, "predictions_total") == 0


@pytest.mark.parametrize(
    "requests",
    [list(SLOW.items()), [("/predict/heavy/what-if", PATIENT)] * 60],
    ids=["rows", "one"],
)
def test_work_stops_when_its_caller_leaves(models, requests):
    with medpredict(model_dir=models, queue_timeout=60) as server:
        keep_busy(server, requests).close()
        eventually(lambda: is_idle(server), 10)


def test_slow_work_does_not_outlast_the_shutdown_timeout(models):
    with (
        medpredict(model_dir=models, shutdown_timeout=1) as server,
        keep_busy(server, SLOW.items()),
    ):
        server.process.terminate()
        assert server.process.wait(15) == 0


def test_small_requests_pass_slow_ones_that_fill_the_queues(models):
    small = [
        ("/predict/diabetes/file", LINE),
        ("/predict/diabetes/file", FORMATS["xlsx"](DIABETES.names, [ROW])),
        ("/predict/diabetes/batch", json.dumps([ROW] * 1000)),
        ("/predict/diabetes/what-if", json.dumps({"features": ROW})),
    ]
    with medpredict(model_dir=models, max_big_requests=1) as server:
        server.client.post(small[1][0], content=small[1][1])  # this imports the reader
        with keep_busy(server, SLOW.items()):
            for path, body in small:
                # On a starved machine, even a small request can overrun its trial.
                replies = (server.client.post(path, content=body) for _ in range(3))
                assert any(reply.is_success for reply in replies), path


def test_a_request_that_outgrows_its_trial_is_answered_and_audited_once(models, tmp_path):
    rows, log = 3000, tmp_path / "audit.log"
    long_lines = FORMATS["csv.gz"]([*DIABETES.names, "note"], [[*ROW, "x" * 4000]] * rows)
    with (
        medpredict(model_dir=models, work_timeout=4, audit_log=log) as server,
        keep_busy(server, SLOW.items()),
    ):
        reply = server.client.post("/predict/diabetes/file", content=long_lines, timeout=30)
        assert reply.headers["X-Rows-Scored"] == str(rows)
        assert metric(server.client, "predictions_total") == rows
        assert log.read_text().count('"model":"diabetes"') == rows


def test_a_request_that_arrives_between_two_jobs_gets_a_trial():
    queue = WorkQueue(slots=4, timeout=5, work_timeout=60)

    async def big_then_small():
        await queue.run(lambda _: None, "/", 1 << 30)
        return await queue.run(lambda checkpoint: checkpoint.is_trial, "/", 0)

    async def beside_another():
        return await asyncio.gather(big_then_small(), queue.run(lambda _: None, "/", 1 << 30))

    assert asyncio.run(beside_another()) == [True, None]
