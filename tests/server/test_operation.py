"""Starting, reloading, watching and stopping real server processes."""

import http.client
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from medpredict.model.store import load
from medpredict.settings import Settings
from scripts.launch import free_port, launch, medpredict
from scripts.soak import soak
from tests.helpers import HEADER, LINE, PATIENT, ROOT, eventually, metric, run

ONE = "/predict/diabetes"


def version(server):
    """On a new connection, so that any worker may answer."""
    return server.client.post(ONE, json=PATIENT, headers={"Connection": "close"}).json()[
        "model_version"
    ]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("damage", ["truncated", "foreign"])
def test_a_bad_folder_stops_the_start_with_one_line(model_dir, damage, count):
    path = model_dir / "diabetes.joblib"
    content = {
        "truncated": path.read_bytes()[:999],
        "foreign": (model_dir / "breast-cancer.joblib").read_bytes(),
    }
    path.write_bytes(content[damage])
    result = run("serve", "--model-dir", model_dir, "--workers", count, "--port", 0)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert str(path) in line


@pytest.mark.parametrize(
    ("name", "value"),
    [("API_KEYS", ""), ("API_KEYS", " , "), ("HOST", ""), ("WORKERS", "0"), ("APIKEYS", "k")],
)
def test_a_bad_setting_stops_the_start(name, value):
    result = run("serve", "--port", 0, env={f"MEDPREDICT_{name}": value})
    assert result.returncode == 2
    assert f"MEDPREDICT_{name}" in result.stderr


def test_the_variables_that_kubernetes_adds_are_not_taken_for_misspelt_settings():
    with medpredict(service_host="10.0.0.1", service_port=80, port_80_tcp_port=80) as server:
        assert server.client.get("/ready").is_success


def test_plain_uvicorn_serves_and_refuses_a_bad_folder(tmp_path):
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--http", "h11", "--port"]
    with launch([*command, "{port}"], cwd=ROOT) as server:
        offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
        assert server.client.post(ONE, json=PATIENT, headers=offer).is_success
        server.client.get("/health?glucose=987654")
        assert "987654" not in server.log
    env = {"MEDPREDICT_MODEL_DIR": str(tmp_path)}
    failed = subprocess.run(
        [*command, str(free_port())], env=env, cwd=ROOT, capture_output=True, timeout=60
    )
    assert failed.returncode
    assert b"Cannot load" in failed.stderr


@pytest.mark.parametrize("how", ["rename", "copy", "symlink"])
def test_a_replaced_file_goes_into_service(model_dir, other_model, tmp_path, how):
    newer = shutil.copytree(other_model.parent, tmp_path / "newer")
    (link := tmp_path / "current").symlink_to(model_dir)
    with medpredict(model_dir=link) as server:
        old, new = version(server), load(other_model).version
        if how == "rename":
            (newer / "diabetes.joblib").replace(model_dir / "diabetes.joblib")
        elif how == "copy":
            shutil.copy(other_model, model_dir)
        else:
            (tmp_path / "next").symlink_to(newer)
            (tmp_path / "next").replace(link)
        eventually(lambda: metric(server.client, "model_info", version=new) == 1, seconds=3)
        assert version(server) == new != old
        assert metric(server.client, "model_info", version=old) == 0


def test_a_bad_file_leaves_the_old_model_serving(model_dir, other_model):
    with medpredict(model_dir=model_dir) as server:
        old = version(server)
        (model_dir / "diabetes.joblib").write_bytes(other_model.read_bytes()[:5000])
        eventually(lambda: metric(server.client, "reload_failures_total", model="diabetes"))
        assert version(server) == old
        assert '"event": "reload failed"' in server.log
        shutil.copy(other_model, model_dir)
        eventually(lambda: version(server) != old)


def test_under_swaps_each_answer_is_right_for_the_version_that_it_names():
    outcome = soak(seconds=6, swaps=6, connections=4)
    assert outcome.wrong == outcome.failed == 0
    assert len(outcome.versions) > 1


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


def test_metrics_count_what_happened_and_unknown_urls_add_no_series():
    tenth = int(load("diabetes").predict(PATIENT).probability[0] * 10)
    band = f"0.{tenth}-0.{tenth + 1}"
    with medpredict() as server:
        for changes in ({}, {"age": 100}, {"glucose": 7}):
            server.client.post(ONE, json=PATIENT | changes)
        assert metric(server.client, "requests_total", route=ONE, status="200") == 2
        assert metric(server.client, "request_duration_seconds_count", route=ONE, status="422") == 1
        assert metric(server.client, "predictions_total", label="diabetes") == 2
        assert metric(server.client, "probabilities_total", band=band) >= 1
        assert metric(server.client, "missing_values_total", feature="insulin") == 2
        assert (
            metric(server.client, "warnings_total", feature="age", code="outside_training_range")
            == 1
        )
        assert metric(server.client, "refused_values_total", feature="glucose") == 1

        server.client.get("/unknown")
        before = len(server.client.get("/metrics").text.splitlines())
        for n in range(500):
            server.client.get(f"/unknown-{n}")
            server.client.post(f"/v2/models/m{n}/infer")
        assert len(server.client.get("/metrics").text.splitlines()) == before


def test_logs_are_json_lines_without_patient_values():
    marker = "123.456789"
    with medpredict(access_log=True) as server:
        good, bad = (PATIENT | {name: float(marker)} for name in ("glucose", "bmi"))
        bodies = (
            json.dumps(good),
            json.dumps(bad),
            f"{{{marker}",
            f"{HEADER}\n{LINE.replace('155', marker)}",
        )
        multipart = {"Content-Type": "multipart/form-data; boundary=x"}
        for path in (
            ONE,
            f"{ONE}/batch",
            f"{ONE}/file",
            f"{ONE}?x={marker}",
            f"/{marker}",
            "/v2/models/diabetes/infer",
        ):
            for body in bodies:
                server.client.post(path, content=body)
                server.client.post(path, content=body, headers=multipart)
        server.client.get("/health", headers={"X-Request-ID": "trace-1"})
        eventually(lambda: "trace-1" in server.log)
        first, *_, last = map(json.loads, server.log.splitlines())
        assert marker not in server.log
    assert (first["address"], set(first["versions"])) == (server.url, {"breast-cancer", "diabetes"})
    assert (last["route"], last["status"], last["request_id"]) == ("/health", 200, "trace-1")


@pytest.mark.parametrize("path", ["/health", "/unknown", ONE])
def test_every_reply_has_a_request_id(client, path):
    def id_for(given):
        return client.post(path, json=PATIENT, headers={"X-Request-ID": given}).headers[
            "X-Request-ID"
        ]

    assert id_for("abc-123") == "abc-123"
    assert len({id_for("<b>"), id_for("<b>"), id_for("x" * 200), "<b>", "x" * 200}) == 5


@pytest.mark.parametrize("setting", ["api_keys", "api_key"])
def test_api_keys(setting):
    with medpredict(**{setting: "first, second"}) as server:
        client = server.client
        document = client.get("/openapi.json").json()
        for path, operations in document["paths"].items():
            [(method, operation)] = operations.items()
            needs_key = not path.endswith(("/health", "/ready", "/live"))
            assert (
                (client.request(method, path).status_code == 401)
                == needs_key
                == ("security" in operation)
            )
        assert all(client.get(path).is_success for path in ("/", "/docs", "/static/page.js"))
        for header, value, status in [
            ("Authorization", "Bearer first", 200),
            ("X-API-Key", "second", 200),
            ("Authorization", "Basic first", 401),
            ("X-API-Key", "firs", 401),
            ("X-API-Key", "", 401),
            ("X-API-Key", b"\xff", 401),
        ]:
            assert client.post(ONE, json=PATIENT, headers={header: value}).status_code == status
        assert "second" not in server.log
