"""The Open Inference Protocol (KServe V2) over REST."""

from typing import Any

from fastapi import Request
from typing_extensions import TypedDict

from app import __version__
from app.api.codecs import tensors
from app.api.errors import HttpError
from app.api.exchange import Exchange
from app.api.gateway import Gateway
from app.api.runtime import Runtime
from app.artifact import Artifact
from app.errors import InputError
from app.ml.arrays import Floats
from app.service import RowError
from app.tasks import TASKS
from app.tasks.task import Task

_TAGS: list[Any] = ["v2"]


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(TypedDict):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReadiness(TypedDict):
    name: str
    ready: bool


def add_routes(app: Gateway, runtime: Runtime) -> None:
    for task in TASKS.values():
        routes = _ModelRoutes(task, runtime)
        for base in (f"/v2/models/{task.name}", f"/v2/models/{task.name}/versions/{{version}}"):
            app.add_direct(f"{base}/infer", routes.infer, summary="Inference", tags=_TAGS)
            app.get(base, summary="Model metadata", tags=_TAGS)(routes.metadata)
            app.get(f"{base}/ready", summary="Model readiness", tags=_TAGS)(routes.ready)

    @app.get("/v2", summary="Server metadata", tags=_TAGS)
    async def server() -> ServerMetadata:
        return {"name": "medpredict", "version": __version__, "extensions": ["binary_tensor_data"]}

    # The protocol's text and KServe's client disagree on which key readiness has: give both.
    @app.get("/v2/health/live", summary="Server liveness", tags=_TAGS)
    @app.get("/v2/health/ready", summary="Server readiness", tags=_TAGS)
    async def server_health() -> dict[str, bool]:
        return {"live": True, "ready": True}


class _ModelRoutes:
    def __init__(self, task: Task, runtime: Runtime) -> None:
        self._task, self._runtime = task, runtime

    async def metadata(self, request: Request) -> ModelMetadata:
        return {
            "name": self._task.name,
            "versions": [self._model(request.path_params).version],
            "platform": "medpredict_numpy",
            "inputs": [
                {"name": name, "datatype": "FP64", "shape": [-1]} for name in self._task.names
            ],
            "outputs": [
                {"name": "predict", "datatype": "BYTES", "shape": [-1, 1]},
                {"name": "predict_proba", "datatype": "FP64", "shape": [-1, 2]},
            ],
        }

    async def ready(self, request: Request) -> ModelReadiness:
        return {"name": self._model(request.path_params).task.name, "ready": True}

    async def infer(self, exchange: Exchange) -> None:
        runtime, settings = self._runtime, self._runtime.settings
        model = self._model(exchange.scope.get("path_params", {}))
        encoding = exchange.headers.get(b"content-encoding", b"").lower()
        json_length = exchange.headers.get(b"inference-header-content-length")
        if exchange.scope["query_string"]:
            raise InputError("This route takes no query string: a threshold goes in parameters.")

        def decode(body: bytes) -> tuple[tensors.InferenceRequest, Floats]:
            body = tensors.inflate(body, encoding, settings.max_batch_bytes)
            return tensors.decode(self._task, body, json_length, settings.max_batch_rows)

        def answer(request: tensors.InferenceRequest, X: Floats) -> bytes:
            return tensors.encode(request, runtime.score(model, X, request.options))

        try:
            if encoding or not exchange.is_small(settings.max_batch_bytes):
                await runtime.answer_big(exchange, lambda body: answer(*decode(body)))
                return
            request, X = decode(await exchange.body(settings.max_batch_bytes))
            if len(X) > 1:
                await exchange.reply(answer(request, X))
            else:
                scores = await runtime.together.score(model, X[0].tolist(), request.options)
                await exchange.reply(tensors.encode(request, scores))
        except RowError as error:
            numbered = (p._replace(msg=f"Row {p.loc[0]}: {p.msg}") for p in error.problems)
            raise InputError(numbered) from None

    def _model(self, path_params: dict[str, str]) -> Artifact:
        model = self._runtime.registry.current[self._task.name]
        if path_params.get("version", model.version) != model.version:
            raise HttpError(
                404,
                "not_found",
                "That version is not in service: the model's metadata names the one that is.",
            )
        return model
