"""The protocol's endpoints.

Predictions as an inference response.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NotRequired

import numpy as np
import orjson
from fastapi import Request, Response
from typing_extensions import TypedDict

from medpredict import __version__
from medpredict.api.body import Body, is_light
from medpredict.api.middleware import context_of
from medpredict.api.openapi import Json, describe_post, json_content, shared_content
from medpredict.api.recording import AddAnswers
from medpredict.api.responses import BigResponse, HttpError, json_reply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.status import NOT_READY
from medpredict.api.tensors import InferenceRequest, decode
from medpredict.api.traffic import Checkpoint, TrafficLimiter
from medpredict.errors import InputError, LimitError
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions, RowError
from medpredict.monitoring.audit import Patient
from medpredict.task.feature import Feature

_LONGEST_AUDITED_ID = 256  # The line of each row repeats it.

# The datatype and the width of each output.
OUTPUTS = {"predict": ("BYTES", 1), "predict_proba": ("FP64", 2)}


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


def add_service_routes(routes: RouterBuilder, state: AppState) -> None:
    async def server() -> ServerMetadata:
        return {"name": "medpredict", "version": __version__, "extensions": ["binary_tensor_data"]}

    async def health() -> dict[str, bool]:
        # The protocol's text and KServe's client disagree on which key readiness has: give both.
        return {"live": True, "ready": True}

    async def ready() -> dict[str, bool]:
        await state.check_ready()
        return await health()

    routes.add("GET", "/v2", server, "Server metadata")
    routes.add("GET", "/v2/health/live", health, "Server liveness", needs_key=False)
    routes.add(
        "GET", "/v2/health/ready", ready, "Server readiness", dict, NOT_READY, needs_key=False
    )


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    endpoints, base = _InferenceEndpoints(state, predictor), f"/v2/models/{predictor.name}"
    version = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}

    def describe_inference(parameters: list[Json]) -> Json:
        request = json_content(InferenceRequest, {"Two rows": _example(predictor)})
        reply = {**shared_content(InferenceResponse), "application/octet-stream": {}}
        return describe_post(request, reply) | {"parameters": parameters}

    for path in (base, f"{base}/versions/{{version}}"):
        parameters = [] if path == base else [version | {"example": predictor.version}]
        refusals = {} if path == base else {404: "That version is not in service"}
        options: Json = {"refusals": refusals, "describe": partial(dict, parameters=parameters)}
        routes.add("GET", path, endpoints.metadata, "Model metadata", **options)
        options["refusals"] = refusals | NOT_READY
        routes.add(
            "GET", f"{path}/ready", endpoints.ready, "Model readiness", needs_key=False, **options
        )
        describe = partial(describe_inference, parameters)
        routes.add("POST", f"{path}/infer", endpoints.infer, "Inference", describe, refusals)


def _datatype(feature: Feature) -> str:
    return "BYTES" if feature.levels else "FP64"


def _example(predictor: Predictor) -> dict[str, Any]:
    task, patients = predictor.task, list(predictor.examples.values())
    if not task.has_categories:
        rows = [[patient[name] for name in task.names] for patient in patients]
        shape = [len(rows), len(task.names)]
        return {"inputs": [{"name": "rows", "shape": shape, "datatype": "FP64", "data": rows}]}
    inputs = []
    for feature in task.features:
        data = [patient[feature.name] for patient in patients]
        tensor = {"name": feature.name, "shape": [len(data)], "datatype": _datatype(feature)}
        inputs.append({**tensor, "data": data})
    return {"inputs": inputs}


def _patients(inference: InferenceRequest, rows: int) -> Iterator[Patient]:
    """The id is the request's, so among several rows it is no patient's."""
    shared = {"id_is_shared": True} if rows > 1 and inference.id else {}
    return ((row, {"id": inference.id, **shared, "row": row}) for row in range(rows))


class _InferenceEndpoints:
    def __init__(self, state: AppState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor

    async def metadata(self, request: Request) -> ModelMetadata:
        self._check_version(request)
        features = self._predictor.task.features
        return {
            "name": self._predictor.name,
            "versions": [self._predictor.version],
            "platform": "medpredict_numpy",
            "inputs": [{"name": f.name, "datatype": _datatype(f), "shape": [-1]} for f in features],
            "outputs": [
                {"name": name, "datatype": datatype, "shape": [-1, width]}
                for name, (datatype, width) in OUTPUTS.items()
            ],
        }

    async def ready(self, request: Request) -> ModelReadiness:
        self._check_version(request)
        await self._state.check_ready()
        return {"name": self._predictor.name, "ready": True}

    async def infer(self, request: Request) -> Response:
        self._check_version(request)
        if request.scope["query_string"]:
            raise InputError("This route takes no query string: a threshold goes in parameters.")
        state, predictor = self._state, self._predictor
        json_length = context_of(request.scope).headers.get(b"inference-header-content-length")

        def read(content: bytes) -> tuple[InferenceRequest, Floats]:
            max_rows = state.settings.batch_rows_for(len(predictor.task.names))
            inference, X = decode(predictor.task, content, json_length, max_rows)
            if state.recorder.audit and len(inference.id or "") > _LONGEST_AUDITED_ID:
                raise LimitError(f"The id can have at most {_LONGEST_AUDITED_ID} characters.")
            return inference, X

        def answer_in_queue(content: bytes, _: Checkpoint, add: AddAnswers) -> Response:
            inference, X = read(content)
            predictions = self._predict(inference, X)
            add(predictions, _patients(inference, len(X)))
            return encode(inference, predictions, state.traffic)

        body = Body(request, state.settings.max_batch_bytes, state.traffic)
        if not is_light(request, body, predictor.task):
            queue = state.batch_queue
            return await state.recorder.run(request, predictor, body, queue, answer_in_queue)
        inference, X = read(await body.read())
        if len(X) == 1:
            with suppress(InputError):  # `_predict` then refuses the row, in this protocol's words
                row, threshold = X[0].tolist(), inference.threshold
                predictions, index = await state.batcher.predict(predictor, row, False, threshold)
                reply = encode(inference, predictions, state.traffic, slice(index, index + 1))
                patient = index, {"id": inference.id, "row": 0}
                await state.recorder.answered(request, predictions, 1, [patient])
                return reply
        predictions = self._predict(inference, X)
        reply = encode(inference, predictions, state.traffic)
        state.metrics.count_predictions(predictor, predictions)
        await state.recorder.answered(request, predictions, len(X), _patients(inference, len(X)))
        return reply

    def _predict(self, inference: InferenceRequest, X: Floats) -> Predictions:
        try:
            return self._predictor.predict_matrix(X, False, inference.threshold)
        except RowError as error:
            self._state.metrics.count_refused(self._predictor.name, error.counts)
            raise

    def _check_version(self, request: Request) -> None:
        if request.path_params.get("version") not in (None, self._predictor.version):
            message = "That version is not in service: the model's metadata names the one that is."
            raise HttpError(404, "not_found", message)


class InferenceOutput(TypedDict):
    name: str
    datatype: str
    shape: list[int]
    data: NotRequired[list[str | float]]
    parameters: NotRequired[dict[str, int]]


class InferenceResponse(TypedDict):
    model_name: str
    model_version: str
    id: str
    parameters: dict[str, str | float]
    outputs: list[InferenceOutput]


def encode(
    request: InferenceRequest,
    predictions: Predictions,
    traffic: TrafficLimiter,
    rows: slice = slice(None),
) -> Response:
    """The reply for these rows of the predictions."""
    outputs, binary_parts = [], []
    for name, is_binary in _wanted(request).items():
        datatype, width = OUTPUTS[name]
        values = _values(name, predictions, rows)
        shape = [len(values) // width, width]
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if is_binary:
            binary_parts.append(_as_binary(values))
            output["parameters"] = {"binary_data_size": len(binary_parts[-1])}
        else:
            output["data"] = values
        outputs.append(output)

    reply = {
        "model_name": predictions.task.name,
        "model_version": predictions.model_version,
        "id": request.id or "",
        "parameters": _parameters(predictions, rows),
        "outputs": outputs,
    }
    json = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    if not binary_parts:
        return json_reply(json, traffic)
    headers = {"Inference-Header-Content-Length": str(len(json))}
    content = b"".join([json, *binary_parts])
    return BigResponse(content, traffic, "application/octet-stream", headers)


def _wanted(request: InferenceRequest) -> dict[str, bool]:
    """The outputs to give, and whether each is to be binary."""
    default = bool(request.parameters and request.parameters.binary_data_output)
    wanted: dict[str, bool] = {}
    for output in request.outputs or ():
        own = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = default if own is None else own
    return wanted or dict.fromkeys(OUTPUTS, default)


def _values(name: str, predictions: Predictions, rows: slice) -> Any:
    if name == "predict":
        labels = predictions.task.labels
        return [labels[positive] for positive in predictions.positive[rows].tolist()]
    probability = predictions.probability[rows]
    return np.array([1 - probability, probability]).ravel("F")  # both classes of each row in turn


def _as_binary(values: Any) -> bytes:
    if isinstance(values, np.ndarray):
        return values.astype("<f8").tobytes()
    words = {word: len(word.encode()).to_bytes(4, "little") + word.encode() for word in set(values)}
    return b"".join([words[word] for word in values])


def _parameters(predictions: Predictions, rows: slice) -> dict[str, str | float]:
    names, flags = predictions.task.names, predictions.flags[rows]
    missing, warnings = {}, []
    for column in np.logical_or.reduce(flags, axis=0).nonzero()[0].tolist():
        flagged = flags[:, column].nonzero()[0].tolist()
        if column < len(names):
            missing[names[column]] = flagged
        else:
            warning = predictions.flagger.warnings[column - len(names)]
            warnings.append({**vars(warning), "rows": flagged})
    # The protocol allows only scalars here, so the last two are JSON in a string.
    return {
        "probability_of": predictions.task.labels[1],
        "threshold": predictions.threshold,
        "missing": orjson.dumps(missing).decode(),
        "warnings": orjson.dumps(warnings).decode(),
    }
