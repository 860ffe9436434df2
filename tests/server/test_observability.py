"""Metrics, logs and request ids."""

import json

import pytest

from medpredict.model.store import load
from scripts.launch import medpredict
from tests.helpers import HEADER, LINE, PATIENT, eventually, metric

ONE = "/predict/diabetes"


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
