"""The audit log, in this process. Every patient differs, so no line can pass for another's."""

import asyncio
import fcntl
import hashlib
import json
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import httpx
import pytest

from medpredict import MedpredictError, Settings, create_app, load
from tests.helpers import DIABETES, LINE, PATIENT, as_csv, in_process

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
    [probability] = MODEL.predict(patient).probability
    return identity | {
        "request_id": "r1",
        "caller": hashlib.sha256(b"two").hexdigest()[:8],
        "model": "diabetes",
        "model_version": MODEL.version,
        "threshold": threshold,
        "prediction": "diabetes" if probability >= threshold else "no_diabetes",
        "probability": probability,
        "inputs": patient,
    }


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


def test_a_batch_records_only_the_rows_that_are_answered(audited, path):
    batch = [[1], PATIENTS[7] | {"id": "a"}, [1], PATIENTS[0] | {"id": 10**30}, ROWS[4]]
    assert audited.post(f"{ONE}/batch", json=batch).status_code == 422
    audited.post(f"{ONE}/batch?partial=true&threshold=0.6", json=batch)
    assert lines_of(path) == [
        line_for(PATIENTS[7], 0.6, id="a", row=1),
        line_for(PATIENTS[0], 0.6, id=10**30, row=3),
        line_for(PATIENTS[4], 0.6, id=None, row=4),
    ]


def test_a_file_of_several_blocks_with_bad_rows(audited, path):
    rows = [[f"p{n}", *(ROWS[n % 8] if n % 7 else [-1] * 8)] for n in range(10_000)]
    audited.post(f"{ONE}/file", content=as_csv([["id", *DIABETES.names], *rows]))
    lines = list(map(line_for, PATIENTS))
    expected = [lines[n % 8] | {"id": f"p{n}", "row": n + 2} for n in range(10_000) if n % 7]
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


def test_a_pipe_gets_the_lines_and_keeps_its_permissions(path):
    os.mkfifo(path)
    path.chmod(0o640)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with in_process(audit_log=path) as client:
            client.post(ONE, json=PATIENT | {"id": "a"})
        assert json.loads(reader.read())["id"] == "a"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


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
    [problem] = reply.json()["detail"]
    assert (reply.status_code, problem["type"]) == (503, "audit_failed")
    assert problem["msg"].startswith("The audit log cannot be written")
    assert lines_of(path) == [line_for(PATIENT, id=None)]
    [logged] = [record for record in caplog.records if record.name.startswith("medpredict")]
    assert (logged.message, logged.error) == ("audit log failed", "File too large")


def test_a_log_that_cannot_be_opened_stops_the_start(tmp_path):
    with pytest.raises(MedpredictError, match="Cannot write the audit log"):
        create_app(Settings(audit_log=tmp_path / "absent" / "audit.log"))
