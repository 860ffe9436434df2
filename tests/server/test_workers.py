"""Workers, signals and shutdown."""

import http.client
import json
import shutil
import signal
import sys
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from medpredict.settings import Settings
from scripts.launch import launch, medpredict
from tests.helpers import PATIENT, eventually, metric

ONE = "/predict/diabetes"


def version(server):
    """On a new connection, so that any worker may answer."""
    return server.client.post(ONE, json=PATIENT, headers={"Connection": "close"}).json()[
        "model_version"
    ]


def test_workers_add_up_their_metrics_and_a_dead_one_is_replaced(tmp_path):
    command = [sys.executable, "-m", "medpredict", "serve", "--port", "{port}", "--workers", 2]
    with launch(command, {"TMPDIR": tmp_path}) as server:
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2)
        first, second = server.workers
        for resting in (first, second):  # so that each of them answers ten
            resting.suspend()
            for _ in range(10):
                with httpx.Client(base_url=server.url) as fresh:
                    fresh.post(ONE, json=PATIENT).raise_for_status()
            resting.resume()
        assert metric(server.client, "predictions_total") == 20
        server.client.get("/health", headers={"Connection": "close"})
        first.kill()
        eventually(
            lambda: (
                not first.is_running()
                and metric(server.client, "model_info", model="diabetes") == 2
            )
        )
        assert len(server.workers) == 2
        assert f'"worker": {first.pid}' in server.log
        assert metric(server.client, "predictions_total") == 20
    assert not list(tmp_path.iterdir())


def test_a_starved_worker_is_waited_for_and_replaced_at_once_if_it_dies():
    with medpredict(workers=2) as server:
        starved = server.workers[0]
        starved.suspend()
        try:
            time.sleep(6.5)  # uvicorn's own default would kill it after 5 seconds
            assert starved in server.workers
        finally:
            with suppress(psutil.NoSuchProcess):
                starved.kill()
        eventually(lambda: f'"worker": {starved.pid}' in server.log)


def test_neither_sighup_nor_trouble_with_the_metrics_folder_disturbs_the_workers(tmp_path):
    command = [sys.executable, "-m", "medpredict", "serve", "--port", "{port}", "--workers", 2]
    with launch(command, {"TMPDIR": tmp_path}) as server:
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2)
        before, [folder] = server.workers, tmp_path.iterdir()
        server.process.send_signal(signal.SIGHUP)

        def break_folder():  # with a file in its place, nothing can be written there
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.write_text("")
            return folder.is_file()

        eventually(break_folder)
        eventually(lambda: version(server) and "cannot share metrics" in server.log)
        assert server.client.get("/metrics").is_success
        folder.unlink()
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2)
        time.sleep(1)  # the supervisor looks at its signals twice a second
        assert server.workers == before


@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_finishes_requests_in_flight_and_gives_up_on_stalled_ones(count):
    body = json.dumps(PATIENT).encode()
    with medpredict(workers=count, shutdown_timeout=2) as server:
        slow, stalled = (
            http.client.HTTPConnection("127.0.0.1", server.port, timeout=20) for _ in "ab"
        )
        for connection in (slow, stalled):
            connection.request("POST", ONE, body[:9], {"Content-Length": str(len(body))})
        time.sleep(0.5)
        family = server.family
        server.process.terminate()
        time.sleep(1)
        slow.send(body[9:])
        assert (slow.getresponse().status, stalled.getresponse().status) == (200, 503)
        assert server.process.wait(10) == 0
        eventually(lambda: all(map(has_ended, family)))


def has_ended(process):
    try:
        return process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def test_workers_do_not_outlive_a_killed_supervisor(tmp_path):
    command = [sys.executable, "-m", "medpredict", "serve", "--port", "{port}", "--workers", 2]
    with launch(command, {"TMPDIR": tmp_path}) as server:
        family = server.family
        server.process.kill()
        eventually(lambda: all(map(has_ended, family)))


def test_sighup_and_an_idle_connection_disturb_nothing(server):
    idle = http.client.HTTPConnection("127.0.0.1", server.port)
    for pause in (6, 0):  # uvicorn's own default would close it after 5 seconds
        idle.request("GET", "/health")
        assert idle.getresponse().read()
        server.process.send_signal(signal.SIGHUP)
        time.sleep(pause)
    assert Settings().keep_alive >= 65
