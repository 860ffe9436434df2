"""Limits that count values, with as many features as a model can have."""

from pathlib import Path

import pytest

from medpredict import save
from scripts.launch import medpredict
from scripts.tasks import wide_model
from tests.helpers import HEADER, LINE, ROW, in_process, metric

BATCH, FILE = "/predict/wide/batch", "/predict/wide/file"


@pytest.fixture(scope="module")
def wide_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    save(wide_model(), folder / "wide.joblib")
    return folder


@pytest.fixture(scope="module")
def wide(wide_folder):
    with medpredict(model_dir=wide_folder) as server:
        yield server


def peak_megabytes(server):
    with Path(f"/proc/{server.process.pid}/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


@pytest.mark.parametrize("route", ["/evaluate/wide", FILE])
def test_a_short_file_of_many_values_is_refused_in_little_memory(wide_folder, route):
    with medpredict(model_dir=wide_folder) as server:  # An earlier request's peak would hide this.
        before = peak_megabytes(server)
        reply = server.client.post(route, content="marker_000,label\n" + "1,0\n2,1\n" * 125_000)
        growth = peak_megabytes(server) - before
    assert reply.status_code == 413
    assert "at most 16,000 rows" in reply.text
    assert growth < 200


def test_a_batch_and_a_tensor_are_limited_by_their_values(wide):
    def statuses(rows):
        tensor = {"name": "marker_000", "shape": [rows], "datatype": "FP64", "data": [1] * rows}
        bodies = {BATCH: [{"marker_000": 1}] * rows, "/v2/models/wide/infer": {"inputs": [tensor]}}
        return {wide.client.post(route, json=body).status_code for route, body in bodies.items()}

    assert (statuses(2000), statuses(2001)) == ({200}, {413})


def test_the_limit_on_a_files_values_is_exact():
    with in_process(max_file_values=8 * 5) as client:
        bodies = ("\n".join([HEADER, *[LINE] * rows]) for rows in (5, 6))
        replies = [client.post("/predict/diabetes/file", content=body) for body in bodies]
    assert [reply.status_code for reply in replies] == [200, 413]


def test_a_reply_over_the_limit_is_refused_and_not_counted():
    with in_process(max_reply_bytes=20_000) as client:
        batch = client.post("/predict/diabetes/batch", json=[ROW] * 1000)
        file = client.post("/predict/diabetes/file", content=f"{LINE}\n" * 1000)
        assert (batch.status_code, file.status_code) == (413, 413)
        assert "The reply would take over 20,000 bytes" in file.text
        assert metric(client, "predictions_total") == 0
