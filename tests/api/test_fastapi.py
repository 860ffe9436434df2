"""The app behaves as FastAPI's docs say, and `medpredict serve` gives the same replies."""

import gc
import gzip
import json
import shutil
import signal
import sys

import pytest
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.testclient import TestClient
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import set_tracer_provider

from medpredict import Settings, create_app, load
from medpredict.logs import Formatter
from medpredict.model.predictor import Predictor
from scripts.launch import medpredict
from tests.helpers import HEADER, LINE, PATIENT, ROW, eventually, in_process

ONE = "/predict/diabetes"
TENSOR = {"inputs": [{"name": "x", "shape": [1, 8], "datatype": "FP64", "data": ROW}]}
GOOD = {
    ONE: json.dumps(PATIENT),
    f"{ONE}/batch": json.dumps({"instances": [ROW] * 1000}),
    f"{ONE}/file": f"{HEADER}\n{LINE}",
    "/v2/models/diabetes/infer": json.dumps(TENSOR),
    f"/v2/models/diabetes/versions/{load('diabetes').version}/infer": json.dumps(TENSOR),
}


def replies(app, prefix="", **options):
    client = TestClient(app)
    return [client.post(prefix + path, content=body, **options) for path, body in GOOD.items()]


def test_a_middleware_can_deny_every_request():
    app = create_app()

    @app.middleware("http")
    async def deny(request, call_next):
        return Response(status_code=403)

    assert {reply.status_code for reply in replies(app)} == {403}


def test_other_middleware_sees_every_prediction():
    app = create_app()
    app.add_middleware(CORSMiddleware, allow_origins=["https://a.example"])

    @app.middleware("http")
    async def pass_through(request, call_next):
        return await call_next(request)

    changed = replies(app, headers={"Origin": "https://a.example"})
    assert [reply.content for reply in changed] == [r.content for r in replies(create_app())]
    assert all(r.is_success and "Access-Control-Allow-Origin" in r.headers for r in changed)


def test_opentelemetry_gets_a_span_for_each_prediction():
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    set_tracer_provider(provider)
    replies(create_app())
    provider.shutdown()
    names = {span.name for span in spans.get_finished_spans()}
    assert {f"POST {path}" for path in list(GOOD)[:4]} <= names


def test_an_included_router_answers_refuses_and_obeys_both_sides_guards():
    async def guard(request: Request):
        await request.body()  # as a check of a signature would
        if "X-Ward" not in request.headers:
            raise HTTPException(403)

    host = FastAPI()
    ours = create_app(Settings(api_keys="secret"))
    host.include_router(ours.router, prefix="/risk", dependencies=[Depends(guard)])
    both = {"X-Ward": "3", "X-API-Key": "secret"}
    for headers, status in (({"X-API-Key": "secret"}, 403), ({"X-Ward": "3"}, 401)):
        assert {r.status_code for r in replies(host, "/risk", headers=headers)} == {status}
    included = replies(host, "/risk", headers=both)
    assert [r.content for r in included] == [r.content for r in replies(create_app())]

    client = TestClient(host, headers=both)
    problems = client.post(f"/risk{ONE}", json={"age": 4}).json()["detail"]
    assert problems[-1]["loc"] == ["body", "age"]
    assert list(client.post("/risk/v2/models/diabetes/infer", json={}).json()) == ["error"]
    body = client.get("/openapi.json").json()["paths"][f"/risk{ONE}"]["post"]["requestBody"]
    assert "glucose" in body["content"]["application/json"]["schema"]["anyOf"][0]["properties"]


@pytest.mark.parametrize("how", ["mount", "include"])
def test_it_reloads_inside_another_app(model_dir, other_model, how):
    host, ours = FastAPI(), create_app(Settings(model_dir=model_dir))
    if how == "mount":
        host.mount("/risk", ours)
    else:
        host.include_router(ours.router, prefix="/risk")
    with TestClient(host) as client:

        def version():
            return client.post(f"/risk{ONE}", json=PATIENT).json()["model_version"]

        assert version() == load("diabetes").version
        shutil.copy(other_model, model_dir)
        eventually(lambda: version() == load(other_model).version)
        assert client.get("/risk/static/page.js").is_success


def test_creating_and_running_the_app_leaves_the_process_alone():
    def process():
        return signal.getsignal(signal.SIGHUP), sys.getswitchinterval(), gc.get_freeze_count()

    before = process()
    with in_process() as client:
        client.post(ONE, json=PATIENT).raise_for_status()
        assert process()[:2] == before[:2]
        assert process()[2] <= before[2]


def test_a_fault_is_a_json_500_whose_log_line_holds_no_text(client, monkeypatch, caplog):
    def fail(self, X, *_):
        raise RuntimeError(f"bad value {X[0, 5]}")

    monkeypatch.setattr(Predictor, "predict_matrix", fail)
    reply = client.post(ONE, json=PATIENT | {"bmi": 34.5678})
    assert (reply.status_code, reply.json()["detail"][0]["type"]) == (500, "internal_error")
    [line] = [Formatter().format(r) for r in caplog.records if r.name.startswith("medpredict")]
    assert json.loads(line)["exception"] == "RuntimeError"
    assert reply.headers["X-Request-ID"] in line
    assert "34.5678" not in line + reply.text


def test_the_shortcut_and_the_plain_app_give_the_same_replies():
    key = {"X-API-Key": "secret", "X-Request-ID": "same"}
    bodies = [*GOOD.values(), "", "{", json.dumps(PATIENT | {"age": "x"}), "x" * 70_000]
    requests = [{"content": body, "headers": key} for body in bodies]
    for body in GOOD.values():
        requests += [
            {"content": body, "headers": {"X-Request-ID": "same"}},
            {"content": body, "headers": key, "params": {"explain": True, "threshold": 0.9}},
            {"content": body, "headers": key, "params": {"typo": 1}},
            {"content": body, "headers": key | {"Content-Encoding": "br"}},
            {
                "content": gzip.compress(body.encode()),
                "headers": key | {"Content-Encoding": "gzip"},
            },
        ]
    statuses = set()
    with medpredict(api_keys="secret") as server, in_process(api_keys="secret") as plain:
        for path in [*GOOD, "/predict/heart", "/health"]:
            for request in requests:
                a, b = server.client.post(path, **request), plain.post(path, **request)
                del a.headers["Date"]
                assert (a.status_code, a.headers) == (b.status_code, b.headers)
                assert a.content == b.content
                statuses.add(a.status_code)
    assert statuses == {200, 400, 401, 404, 405, 413, 415, 422}
