"""The audit log, in this process. Every patient differs, so no line can pass for another's."""

import asyncio
import fcntl
import hashlib
import json
import os
import resource
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import httpx
import pytest

from medpredict import MedpredictError, Settings, create_app, load
from scripts.launch import medpredict
from tests.helpers import (
    DIABETES,
    HEADER,
    LINE,
    PATIENT,
    as_csv,
    command,
    eventually,
    in_process,
    metric,
)

ONE, V2 = "/predict/diabetes", "/v2/models/diabetes/infer"
MODEL = load("diabetes")
PATIENTS = [PATIENT | {"glucose": 70 + 15 * n, "age": 25 + 4 * n} for n in range(8)]
ROWS = [list(patient.values()) for patient in PATIENTS]
HEADERS = {"X-API-Key": "two", "X-Request-ID": "r1"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.log"


@pytest.fixture
def audited(path):
    with in_process(audit_log=path, audit_inputs=True, api_keys="one,two") as client:
        client.headers = HEADERS
        yield client


def lines_of(path):
    """The lines, without their times."""
    lines = list(map(json.loads, path.read_text().splitlines()))
    for line in lines:
        del line["time"]
    return lines


def line_for(patient, threshold=MODEL.threshold, **identity):
    """The line that a patient should get, from a prediction for that patient alone."""
    alone = MODEL.predict(patient)
    [probability] = alone.probability
    return identity | {
        "request_id": "r1",
        "caller": hashlib.sha256(b"two").hexdigest()[:8],
        "model": "diabetes",
        "model_version": MODEL.version,
        "threshold": threshold,
        "prediction": "diabetes" if probability >= threshold else "no_diabetes",
        "probability": probability,
        "missing": [name for name, value in patient.items() if value is None],
        "warnings": [f"{each.code}:{each.feature}" for each in alone.warnings[0]],
        "inputs": patient,
    }


def refusal(status, *reasons, **more):
    caller = hashlib.sha256(b"two").hexdigest()[:8]
    origin = {"request_id": "r1", "caller": caller, "model": "diabetes"}
    return origin | {"status": status, "reasons": list(reasons)} | more


def bad_row(id, row):
    return refusal(422, "bad_row", model_version=MODEL.version, id=id, row=row)


def tensor(rows):
    data = [value for row in rows for value in row]
    return [{"name": "x", "shape": [len(rows), 8], "datatype": "FP64", "data": data}]


def post_together(client, route, bodies):
    """Send the requests in one turn of the event loop, so that they are predicted as one batch."""

    async def post_all():
        transport = httpx.ASGITransport(client.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://x") as caller:
            posts = (caller.post(route, json=body, headers=HEADERS) for body in bodies)
            return await asyncio.gather(*posts)

    return [reply.json() for reply in client.portal.call(post_all)]


def test_the_patients_have_distinct_risks_and_both_predictions():
    lines = list(map(line_for, PATIENTS))
    assert len({line["probability"] for line in lines}) == len(PATIENTS)
    assert {line["prediction"] for line in lines} == set(DIABETES.labels)


def test_concurrent_single_predictions(audited, path):
    replies = post_together(audited, ONE, [each | {"id": n} for n, each in enumerate(PATIENTS)])
    lines = sorted(lines_of(path), key=itemgetter("id"))
    assert lines == [line_for(patient, id=n) for n, patient in enumerate(PATIENTS)]
    assert [line["probability"] for line in lines] == [each["probability"] for each in replies]


def test_concurrent_tensors_of_one_row(audited, path):
    bodies = [{"id": str(n), "inputs": tensor([row])} for n, row in enumerate(ROWS)]
    post_together(audited, V2, bodies)
    lines = sorted(lines_of(path), key=itemgetter("id"))
    assert lines == [line_for(patient, id=str(n), row=0) for n, patient in enumerate(PATIENTS)]


def test_a_tensor_of_many_rows(audited, path):
    audited.post(V2, json={"inputs": tensor(ROWS)})
    assert lines_of(path) == [line_for(each, id=None, row=n) for n, each in enumerate(PATIENTS)]


def test_a_batch_records_which_rows_were_answered(audited, path):
    batch = [[1], PATIENTS[7] | {"id": "a"}, [1], PATIENTS[0] | {"id": 10**30}, ROWS[4]]
    assert audited.post(f"{ONE}/batch", json=batch).status_code == 422
    audited.post(f"{ONE}/batch?partial=true&threshold=0.6", json=batch)
    assert lines_of(path) == [
        refusal(422, "wrong_shape", model_version=MODEL.version, id="a", row=1),
        refusal(422, "wrong_shape", model_version=MODEL.version, id=10**30, row=3),
        bad_row(None, 0),
        line_for(PATIENTS[7], 0.6, id="a", row=1),
        bad_row(None, 2),
        line_for(PATIENTS[0], 0.6, id=10**30, row=3),
        line_for(PATIENTS[4], 0.6, id=None, row=4),
    ]


def test_a_file_of_several_blocks_with_bad_rows(audited, path):
    rows = [[f"p{n}", *(ROWS[n % 8] if n % 7 else [-1] * 8)] for n in range(10_000)]
    audited.post(f"{ONE}/file", content=as_csv([["id", *DIABETES.names], *rows]))
    lines = list(map(line_for, PATIENTS))
    expected = [
        lines[n % 8] | {"id": f"p{n}", "row": n + 2} if n % 7 else bad_row(f"p{n}", n + 2)
        for n in range(10_000)
    ]
    for line, right in zip(lines_of(path), expected, strict=True):
        assert line == right


def test_a_line_has_the_time_in_utc_and_no_measurements_unless_asked(path):
    with in_process(audit_log=path) as client:
        client.post(ONE, json=PATIENT)
    line = json.loads(path.read_text())
    time = datetime.fromisoformat(line["time"])
    assert "inputs" not in line
    assert line["time"] == time.astimezone(UTC).isoformat(timespec="milliseconds")
    assert abs(datetime.now(UTC) - time) < timedelta(minutes=1)


def test_an_answer_waits_while_another_writer_holds_the_lock(audited, path):
    with ThreadPoolExecutor() as pool, path.open("ab") as other:
        fcntl.flock(other, fcntl.LOCK_SH)  # only an exclusive lock has to wait for a shared one
        reply = pool.submit(audited.post, ONE, json=PATIENT)
        assert not wait([reply], timeout=0.3).done
        assert lines_of(path) == []
    assert reply.result().is_success
    assert lines_of(path) == [line_for(PATIENT, id=None)]


@pytest.mark.parametrize("is_recreated", [False, True])
def test_it_follows_a_rotation_and_stays_private(audited, path, is_recreated):
    audited.post(ONE, json=PATIENTS[0])
    rotated = path.rename(path.with_suffix(".1"))
    if is_recreated:
        path.touch(0o644)
    audited.post(ONE, json=PATIENTS[1])
    for file, patient in zip((rotated, path), PATIENTS, strict=False):
        assert lines_of(file) == [line_for(patient, id=None)]
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_new_log_is_private_from_its_creation(path, monkeypatch):
    monkeypatch.delattr(os, "fchmod")  # another user could open the file before a later change
    create_app(Settings(audit_log=path))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_pipe_is_refused_at_the_start(path):
    os.mkfifo(path)
    with pytest.raises(MedpredictError, match="must be an ordinary file"):
        create_app(Settings(audit_log=path))


def test_a_refusal_says_whose_it_was_and_of_which_version(audited, path):
    bad, long_id = PATIENT | {"glucose": 9999}, 2**70 + 1
    audited.post(ONE, json=bad | {"id": "a"})
    audited.post(ONE, json=PATIENT | {"id": long_id, "age": "old"})
    audited.post(f"{ONE}/batch", json=[{"id": at, "age": "old"} for at in range(30)])
    audited.post(V2, json={"id": "v", "inputs": tensor([[-1] * 8])})
    lines = lines_of(path)
    assert [line["id"] for line in lines] == ["a", long_id, *range(30), "v"]
    assert {(line["status"], line["model_version"]) for line in lines[:-1]} == {
        (422, MODEL.version)
    }


@contextmanager
def files_limited_to(size):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.parametrize(
    ("route", "body"), [("batch", json.dumps(ROWS)), ("file", f"{LINE}\n" * 8)], ids=["json", "csv"]
)
def test_a_full_log_means_503_and_no_half_line(audited, path, caplog, route, body):
    audited.post(ONE, json=PATIENT)
    with files_limited_to(1000):
        reply = audited.post(f"{ONE}/{route}", content=body)
        logged = [record for record in caplog.records if record.name.startswith("medpredict")]
        assert readiness(audited) == {503}
    assert readiness(audited) == {200}
    [problem] = reply.json()["detail"]
    assert (reply.status_code, problem["type"]) == (503, "audit_failed")
    assert problem["msg"].startswith("The audit log cannot be written")
    assert lines_of(path) == [line_for(PATIENT, id=None), refusal(503, "audit_failed")]
    assert [(each.message, each.error) for each in logged] == [
        ("audit log failed", "File too large")
    ]


def readiness(client):
    routes = "/ready", "/v2/health/ready", "/v2/models/diabetes/ready"
    return {client.get(route).status_code for route in routes}


def test_a_locked_log_means_503_and_neither_freezes_nor_holds_the_worker(path):
    with medpredict(audit_log=path, audit_timeout=0.3) as server, path.open("ab") as other:
        client = server.client
        fcntl.flock(other, fcntl.LOCK_EX)
        refused = client.post(ONE, json=PATIENT | {"id": "lost"}, timeout=5)
        for reply in (refused, client.get("/ready")):
            [problem] = reply.json()["detail"]
            assert (reply.status_code, problem["type"]) == (503, "audit_failed")
            assert problem["msg"].startswith("The audit log cannot be written")
        assert "Locked or stalled" in server.log
        assert (readiness(client), client.get("/health").status_code) == ({503}, 200)
        fcntl.flock(other, fcntl.LOCK_UN)
        eventually(lambda: readiness(client) == {200})
        assert client.post(ONE, json=PATIENT | {"id": "sent"}).is_success
        fcntl.flock(other, fcntl.LOCK_EX)
        assert readiness(client) == {503}
        server.process.terminate()
        assert server.process.wait(5) == 0
    assert [line["id"] for line in lines_of(path)] == ["sent"]


def test_a_write_that_returns_after_the_503_is_taken_back(path, monkeypatch):
    write, disk = os.write, threading.Event()

    def stalling(descriptor, text):
        if b'"lost"' in bytes(text):
            disk.wait(5)
        return write(descriptor, text)

    monkeypatch.setattr(os, "write", stalling)
    with in_process(audit_log=path, audit_timeout=0.3) as client:
        assert client.post(ONE, json=PATIENT | {"id": "lost"}).status_code == 503
        disk.set()
        eventually(lambda: readiness(client) == {200})
    assert lines_of(path) == []


def test_a_caller_that_leaves_while_it_waits_gets_no_prediction_logged(path):
    with medpredict(audit_log=path, audit_timeout=10) as server:
        with path.open("ab") as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            with pytest.raises(httpx.ReadTimeout):
                server.client.post(ONE, json=PATIENT, timeout=0.2)
            time.sleep(0.5)
        eventually(path.read_text)
    assert [line.get("status") for line in lines_of(path)] == [499]


def test_a_long_reply_that_is_abandoned_is_followed_by_a_499(path):
    body = "\n".join([f"{HEADER},note", *[f"{LINE},{'x' * 30_000}"] * 1000])
    with (
        medpredict(audit_log=path) as server,
        server.client.stream("POST", f"{ONE}/file", content=body) as reply,
    ):
        reply.close()
        eventually(lambda: lines_of(path)[-1].get("status") == 499, seconds=5)


def test_a_line_reaches_the_disk_within_a_second(audited, path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    audited.post(ONE, json=PATIENT)
    eventually(lambda: synced == [path.stat().st_size], seconds=1)


def test_a_line_is_not_glued_to_a_torn_one(audited, path):
    for _ in range(2):
        with path.open("a") as other:
            other.write('{"torn')
        audited.post(ONE, json=PATIENT)
    lines = path.read_text().splitlines()
    assert lines[::2] == ['{"torn'] * 2
    assert [json.loads(line)["inputs"] for line in lines[1::2]] == [PATIENT] * 2


def test_a_line_has_the_warnings_and_the_missing_features(audited, path):
    audited.post(f"{ONE}/file", content=f"{HEADER}\n4,>330,76,32,,34.2,0.6,45")
    [line] = lines_of(path)
    assert line["missing"] == ["insulin"]
    assert {"at_limit:glucose", "diagnostic_glucose:glucose"} <= set(line["warnings"])
    assert metric(audited, "warnings_total", code="at_limit", feature="glucose") == 1


def test_a_refusal_leaves_a_line_without_values(audited, path):
    audited.post(ONE, json=PATIENT | {"glucose": 98765})
    audited.post(V2, json={"id": "x" * 257, "inputs": tensor(ROWS)})
    audited.post(ONE, json=PATIENT, headers={"X-API-Key": "wrong"})
    audited.post(f"{ONE}/what-if", json={})
    assert lines_of(path) == [
        refusal(422, "out_of_range"),
        refusal(413, "too_large"),
        refusal(401, "unauthorized", caller=None),
    ]


def test_a_file_that_is_refused_halfway_leaves_no_prediction_and_no_count(audited, path):
    body = "\n".join([HEADER, *[LINE] * 20_000, ",".join(reversed(DIABETES.names)), LINE])
    assert audited.post(f"{ONE}/file", content=body).status_code == 422
    assert lines_of(path) == [refusal(422, "invalid_input")]
    assert metric(audited, "predictions_total") == metric(audited, "drift_rows_total") == 0


def test_a_wholly_bad_file_is_counted_in_refused_values(audited):
    body = "\n".join([HEADER, *[LINE.replace("155", "9999")] * 3])
    assert audited.post(f"{ONE}/file", content=body).status_code == 422
    assert metric(audited, "refused_values_total", feature="glucose") == 3


def test_the_score_command_sends_ids_only_when_asked(path, tmp_path, capfd):
    rows = [["patient_id", *DIABETES.names], ["007", *ROWS[0]], ["b", *[-1] * 8], ["c", *ROWS[1]]]
    (data := tmp_path / "in.csv").write_text(as_csv(rows))
    with medpredict(audit_log=path, max_batch_rows=1) as server:
        score = "score", "diabetes", data, "--url", server.url
        assert command(capfd, *score) == command(capfd, *score, "--send-ids")
        data.write_text(f"{HEADER}\n{LINE}")
        assert "needs a column of ids" in command(capfd, *score, "--send-ids")[2]
    assert "need --url" in command(capfd, *score[:3], "--send-ids")[2]
    ids = [line["id"] for line in lines_of(path) if "probability" in line]
    assert ids == [None, None, "007", "c"]


def test_a_log_that_cannot_be_opened_stops_the_start(tmp_path):
    with pytest.raises(MedpredictError, match="Cannot write the audit log"):
        create_app(Settings(audit_log=tmp_path / "absent" / "audit.log"))


def test_the_audit_log_stays_whole_and_private_with_two_workers_and_a_rotation(tmp_path):
    path = tmp_path / "audit.log"
    with medpredict(workers=2, audit_log=path, access_log=True, api_keys="secret") as server:

        def ask(number):
            if number == 20:
                path.rename(tmp_path / "audit.log.1")
                path.touch(0o644)
            headers = {"Connection": "close", "X-API-Key": "secret"}
            server.client.post(
                f"{ONE}/batch", json=ROWS[:1] * 500, headers=headers
            ).raise_for_status()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(ask, range(40)))
        access = [line for line in map(json.loads, server.log.splitlines()) if line.get("rows")]
        assert "secret" not in server.log
    files = list(tmp_path.iterdir())
    assert sum(len(lines_of(file)) for file in files) == 20_000
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    last = lines_of(path)[-1]
    assert access[0]["rows"] == 500
    assert (access[0]["version"], access[0]["caller"]) == (last["model_version"], last["caller"])
