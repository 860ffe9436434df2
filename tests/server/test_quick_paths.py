"""The fast paths give the same answers and refusals as the general ones."""

import asyncio
import json
import socket

import httpx
import pytest
from fastapi import Depends, HTTPException
from fastapi.testclient import TestClient

import medpredict
from medpredict.api.batcher import MicroBatcher
from medpredict.server.shortcut import Shortcut
from tests.helpers import PATIENT, ROW

ONE, BATCH = "/predict/diabetes", "/predict/diabetes/batch"
TEXT = json.dumps(PATIENT)


@pytest.mark.parametrize(
    ("instance", "cause"),
    [
        (TEXT[:-1] + ', "age": 46}', "duplicate key"),
        (TEXT[:-1] + ', "id": {"a": 1, "a": 2}}', "duplicate key"),
        (TEXT[:-1] + ', "id": "12:30", "age": 46}', "duplicate key"),
        (TEXT[:-1] + ', "weight": 70}', "weight"),
        (TEXT[:-1] + ', "id": 1, "weight": 70}', "weight"),
        (TEXT[:-1] + ', "id": 1.5}', "id must be"),
        (json.dumps(PATIENT | {"pregnancies": True}), "not true or false"),
        (json.dumps(PATIENT | {"age": "45"}), "without quotes"),
        (json.dumps(PATIENT | {"bmi": float("nan")}), "NaN"),
    ],
)
@pytest.mark.parametrize("wrapper", ["[%s]", '{"instances": [%s]}'])
def test_one_bad_instance_among_whole_objects_is_refused(client, wrapper, instance, cause):
    reply = client.post(BATCH, content=wrapper % f"{TEXT}, {instance}, {TEXT}")
    assert reply.status_code == 422
    assert cause in reply.text


def test_a_repeated_wrapper_is_refused(client):
    reply = client.post(BATCH, content=f'{{"instances": [], "instances": [{TEXT}]}}')
    assert "duplicate key" in reply.text


def test_whole_objects_in_any_order_get_the_answers_of_arrays(client):
    backwards = dict(reversed(PATIENT.items()))
    ids = ["12:30", 10**30]
    objects = [{"id": ids[0], **PATIENT}, {**backwards, "id": ids[1]}, PATIENT]
    arrays = [*({"id": id, "features": ROW} for id in ids), ROW]
    assert client.post(BATCH, json=objects).json() == client.post(BATCH, json=arrays).json()


def score_together(rows, breaks_at_age=None):
    """Each row's probability or error, and the sizes of the batches that reached the model."""
    model, sizes = medpredict.load("diabetes"), []

    def predict(predictor, X, explain, threshold):
        sizes.append(len(X))
        if breaks_at_age in X[:, -1].tolist():
            raise RuntimeError
        return predictor.predict_matrix(X, explain, threshold)

    async def ask(batcher, row):
        predictions, index = await batcher.predict(model, row, False, None)
        return predictions.probability[index]

    async def calls():
        batcher = MicroBatcher(predict)
        return await asyncio.gather(*(ask(batcher, row) for row in rows), return_exceptions=True)

    return asyncio.run(asyncio.wait_for(calls(), 5)), sizes


def test_refused_rows_leave_the_others_in_one_batch():
    rows = [[*ROW[:-1], age] for age in (4, 30, 500, 40, 50)]
    results, sizes = score_together(rows)
    assert sizes == [5, 3]  # The first try is refused before anything is scored.
    assert all("age must be" in str(results[at]) for at in (0, 2))
    expected = medpredict.load("diabetes").predict([rows[at] for at in (1, 3, 4)]).probability
    assert [results[at] for at in (1, 3, 4)] == expected.tolist()


@pytest.mark.parametrize(("turns", "sizes"), [(0, [2, 2]), (1, [2, 2]), (3, [1, 1])])
def test_a_row_waits_for_the_next_turn_of_the_loop_and_no_longer(turns, sizes):
    model = medpredict.load("diabetes")
    batcher = MicroBatcher(medpredict.Predictor.predict_matrix)

    async def calls():
        first = batcher.predict(model, ROW, False, None)
        for _ in range(turns):
            await asyncio.sleep(0)
        second = batcher.predict(model, ROW, False, None)
        return [len(predictions) for predictions, _ in await asyncio.gather(first, second)]

    assert asyncio.run(calls()) == sizes


def test_a_row_that_breaks_the_model_fails_alone():
    results, _ = score_together([[*ROW[:-1], age] for age in (30, 40, 50)], breaks_at_age=40)
    assert [isinstance(result, RuntimeError) for result in results] == [False, True, False]


@pytest.mark.parametrize("keys", [None, "secret"])
def test_the_shortcut_leaves_a_route_with_another_dependency_to_fastapi(keys):
    def deny():
        raise HTTPException(403)

    app = medpredict.create_app(medpredict.Settings(api_keys=keys))
    client = TestClient(Shortcut(app), headers={"X-API-Key": "secret"})
    assert client.post(ONE, json=PATIENT).status_code == 200
    app.router.dependencies.append(Depends(deny))
    for rebuild in app.state.medpredict.on_reload:
        rebuild()
    assert client.post(ONE, json=PATIENT).status_code == 403


def test_explanations_that_share_a_batch_are_each_callers_own(server):
    patients = [PATIENT | {"age": age} for age in range(21, 81)]

    async def calls():
        async with httpx.AsyncClient(base_url=server.url) as client:
            for _ in range(5):
                await client.post(f"{ONE}?explain=true", json=PATIENT)
            return await asyncio.gather(
                *(client.post(f"{ONE}?explain=true", json=patient) for patient in patients)
            )

    expected = medpredict.load("diabetes").predict(patients, explain=True).records
    for reply, record in zip(asyncio.run(calls()), expected, strict=True):
        contributions = reply.json()["explanation"]["contributions"]
        assert contributions == pytest.approx(record["explanation"]["contributions"], abs=1e-12)


@pytest.mark.parametrize("header", ["", "Expect: 100-continue\r\n"])
def test_a_request_that_arrives_whole_gets_a_whole_reply(server, header):
    head = f"POST {ONE} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{header}"
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as peer:
        peer.sendall(f"{head}Content-Length: {len(TEXT)}\r\n\r\n{TEXT}".encode())
        reply = peer.makefile("rb").read()
    assert reply.count(b"HTTP/1.1 200") == 1
    assert (
        json.loads(reply.rpartition(b"\r\n\r\n")[2]) == server.client.post(ONE, json=PATIENT).json()
    )


def test_a_reply_that_is_written_in_pieces_is_whole_and_in_order(client):
    instances = [PATIENT | {"id": at, "age": 21 + at % 60} for at in range(501)]
    answers = client.post(BATCH, json=instances).json()["predictions"]
    expected = medpredict.load("diabetes").predict(instances).probability.tolist()
    assert [(each["id"], each["probability"]) for each in answers] == list(enumerate(expected))
