"""The Open Inference Protocol (V2) under `/v2`, with its extension for binary tensors.

An inference request's tensors are decoded into a matrix of rows, and the predictions for those are
encoded as tensors again.
"""

import difflib
import io
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
import orjson
from fastapi import Request, Response
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from typing_extensions import TypedDict

from medpredict import __version__
from medpredict.api.body import Body
from medpredict.api.middleware import context_of
from medpredict.api.openapi import Json, describe_post, json_content, shared_content
from medpredict.api.parsing import Probability, parse_json, problems_of
from medpredict.api.recording import AddAnswers
from medpredict.api.responses import BigResponse, json_reply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.status import NOT_READY
from medpredict.api.traffic import Checkpoint, TrafficLimiter
from medpredict.errors import InputError, LimitError, quoted
from medpredict.ml.arrays import Floats, floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions, RowError
from medpredict.monitoring.audit import Patient
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.frames import as_decimals, read_column
from medpredict.task.names import normalise_name

# The datatype and the width of each output.
_OUTPUTS = {"predict": ("BYTES", 1), "predict_proba": ("FP64", 2)}

_LONGEST_AUDITED_ID = 256  # The audit log repeats the request's id for each row.
# Keys that clients commonly add. They skip the slow search for a misspelt threshold.
_HARMLESS_KEYS = frozenset({"model_name", "content_type", "binary_data", "headers"})

Size = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Datatype = Literal[
    "FP64", "FP32", "FP16", "INT64", "INT32", "INT16", "INT8", "UINT64", "UINT32", "UINT16",
    "UINT8", "BYTES", "BOOL",
]  # fmt: skip
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_NUMBERS = TypeAdapter(Annotated[list[_Number | None], Field(fail_fast=True)])


# The protocol's messages. OpenAPI publishes their names and docstrings.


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


class _RequestPart(BaseModel):
    """The protocol lets clients add keys, but a misplaced threshold would change the labels."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_stray_threshold(cls, given: Any) -> Any:
        if isinstance(given, dict):
            unknown_keys = given.keys() - cls.__pydantic_fields__.keys() - _HARMLESS_KEYS
            # Fuzzy matching is slow, so only the start of a few keys is compared.
            for key in islice(unknown_keys, 50):
                name = normalise_name(key[:40])
                if "threshold" in name or difflib.get_close_matches(name, ["threshold"], 1, 0.75):
                    raise ValueError(
                        f'{quoted(key)} is not read here. Send "parameters": {{"threshold": ...}} '
                        "at the top of the request"
                    )
        return given


class InputParameters(_RequestPart):
    binary_data_size: Size | None = None


class InferenceInput(_RequestPart):
    name: str
    shape: Annotated[list[Size], Field(fail_fast=True, min_length=1, max_length=2)]
    datatype: Datatype
    parameters: InputParameters | None = None
    data: InstanceOf[list[Any]] | None = Field(
        default=None, description="Flat or by row; null if not measured"
    )


class OutputParameters(_RequestPart):
    binary_data: StrictBool | None = None


class RequestedOutput(_RequestPart):
    name: Literal["predict", "predict_proba"]
    parameters: OutputParameters | None = None


class RequestParameters(_RequestPart):
    threshold: Annotated[Probability, Field(strict=True)] | None = None
    binary_data_output: StrictBool | None = None


class InferenceRequest(_RequestPart):
    """One [N, d] tensor, or one tensor a feature, by name, shaped [N] or [N, 1]."""

    id: str | None = None
    parameters: RequestParameters | None = None
    inputs: Annotated[list[InferenceInput], Field(fail_fast=True, min_length=1, max_length=1000)]
    outputs: Annotated[list[RequestedOutput], Field(fail_fast=True)] | None = None

    @property
    def threshold(self) -> float | None:
        return self.parameters.threshold if self.parameters else None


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


# The routes.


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
        "GET", "/v2/health/ready", ready, "Server readiness", refusals=NOT_READY, needs_key=False
    )


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    endpoints, base = _InferenceEndpoints(state, predictor), f"/v2/models/{predictor.name}"
    version = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}

    def describe_inference(parameters: list[Json]) -> Json:
        request = json_content(InferenceRequest, {"Two rows": _example_request(predictor)})
        reply = {**shared_content(InferenceResponse), "application/octet-stream": {}}
        return describe_post(request, reply) | {"parameters": parameters}

    for path in (base, f"{base}/versions/{{version}}"):
        parameters = [] if path == base else [version | {"example": predictor.version}]
        # `describe` is a function that gives the route's additions to the OpenAPI document.
        options: Json = {"describe": partial(dict, parameters=parameters)}
        routes.add("GET", path, endpoints.metadata, "Model metadata", **options)
        options["refusals"] = NOT_READY
        routes.add(
            "GET", f"{path}/ready", endpoints.ready, "Model readiness", needs_key=False, **options
        )
        describe = partial(describe_inference, parameters)
        routes.add("POST", f"{path}/infer", endpoints.infer, "Inference", describe)


class _InferenceEndpoints:
    def __init__(self, state: AppState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor

    async def metadata(self, request: Request) -> ModelMetadata:
        inputs = [
            _tensor(each.name, _datatype(each), [-1]) for each in self._predictor.task.features
        ]
        outputs = [_tensor(name, kind, [-1, width]) for name, (kind, width) in _OUTPUTS.items()]
        return {
            "name": self._predictor.name,
            "versions": [self._predictor.version],
            "platform": "medpredict_numpy",
            "inputs": inputs,
            "outputs": outputs,
        }

    async def ready(self, request: Request) -> ModelReadiness:
        await self._state.check_ready()
        return {"name": self._predictor.name, "ready": True}

    async def infer(self, request: Request) -> Response:
        if request.scope["query_string"]:
            raise InputError("This route takes no query string: a threshold goes in parameters.")
        state, predictor = self._state, self._predictor
        body = Body(request, state.settings.max_batch_bytes, state.traffic)
        if not body.is_light(predictor.task):  # It would hold up the event loop.
            job = partial(self._answer_in_queue, request)
            return await state.recorder.run(request, predictor, body, state.batch_queue, job)

        inference, X = self._read(request, await body.read())
        predictions, first = await self._predict_on_loop(request, inference, X)
        reply = _encode_response(
            inference, predictions, state.traffic, slice(first, first + len(X))
        )
        patients = _audited_patients(inference, len(X), first)
        await state.recorder.answered(request, predictions, len(X), patients)
        return reply

    def _answer_in_queue(
        self, request: Request, content: bytes, _: Checkpoint, add: AddAnswers
    ) -> Response:
        inference, X = self._read(request, content)
        predictions = self._predict(inference, X)
        add(predictions, _audited_patients(inference, len(X)))
        return _encode_response(inference, predictions, self._state.traffic)

    def _read(self, request: Request, content: bytes) -> tuple[InferenceRequest, Floats]:
        state, task = self._state, self._predictor.task
        json_length = context_of(request.scope).headers.get(b"inference-header-content-length")
        max_rows = state.settings.batch_rows_for(len(task.names))
        inference, X = _decode_request(task, content, json_length, max_rows)
        if state.recorder.audit and len(inference.id or "") > _LONGEST_AUDITED_ID:
            raise LimitError(f"The id can have at most {_LONGEST_AUDITED_ID} characters.")
        # Note the id for the audit log, in case the rows are then refused.
        state.recorder.concerns(request, self._predictor, [{"id": inference.id}])
        return inference, X

    async def _predict_on_loop(
        self, request: Request, inference: InferenceRequest, X: Floats
    ) -> tuple[Predictions, int]:
        """The predictions, and the index of this request's first row in them.

        A single row is batched with those of other requests, so that index may not be 0.
        """
        state, predictor = self._state, self._predictor
        if len(X) == 1:
            with suppress(InputError):  # `_predict` then refuses the row, in this protocol's words.
                row, threshold = X[0].tolist(), inference.threshold
                is_alone = context_of(request.scope).is_alone
                return await state.batcher.predict(predictor, row, False, threshold, is_alone)
        predictions = self._predict(inference, X)
        state.metrics.count_predictions(predictor, predictions)
        return predictions, 0

    def _predict(self, inference: InferenceRequest, X: Floats) -> Predictions:
        try:
            return self._predictor.predict_matrix(X, threshold=inference.threshold)
        except RowError as error:
            self._state.metrics.count_refused(self._predictor.name, error.counts)
            raise


def _datatype(feature: Feature) -> str:
    return "BYTES" if feature.levels else "FP64"


def _tensor(name: str, datatype: str, shape: list[int], **rest: Any) -> Any:
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


def _example_request(predictor: Predictor) -> dict[str, Any]:
    task = predictor.task
    rows = [list(patient.values()) for patient in predictor.examples.values()]
    if not task.has_categories:
        return {"inputs": [_tensor("rows", "FP64", [len(rows), len(task.names)], data=rows)]}
    columns = zip(task.features, *rows, strict=True)
    inputs = [_tensor(f.name, _datatype(f), [len(rows)], data=data) for f, *data in columns]
    return {"inputs": inputs}


def _audited_patients(inference: InferenceRequest, rows: int, first: int = 0) -> Iterator[Patient]:
    """Each row's index in the predictions, and the fields that identify it in the audit log.

    The id belongs to the request, so it identifies a patient only if there is one row.
    """
    shared = {"id_is_shared": True} if rows > 1 and inference.id else {}
    for row in range(rows):
        yield first + row, {"id": inference.id, **shared, "row": row}


# From a request's tensors to rows.


def _decode_request(
    task: Task, body: bytes, json_length: bytes | None, max_rows: int
) -> tuple[InferenceRequest, Floats]:
    """`json_length` is the header Inference-Header-Content-Length, if there is one."""
    split = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 20 and int(json_length) <= len(body)):
            raise InputError("Inference-Header-Content-Length must be a length within the body.")
        split = int(json_length)
    most_values = max_rows * (len(task.names) + 1)
    content = parse_json(body[:split], most_values, _count_keys, has_long_arrays=True)
    try:
        request = InferenceRequest.model_validate(content)
    except ValidationError as error:
        raise InputError(problems_of(error, ())) from None

    binary = io.BytesIO(body[split:])
    tensors = [_read_tensor(each, binary, max_rows) for each in request.inputs]
    if binary.read(1):
        raise InputError("The body has more binary bytes than its inputs declare.")
    return request, _as_rows(task, request.inputs, tensors)


def _count_keys(value: Any) -> int:
    """The number of keys outside the tensors' data. `parse_json` uses it to detect a repeat."""
    if type(value) is dict:
        return len(value) + sum(_count_keys(part) for key, part in value.items() if key != "data")
    return sum(map(_count_keys, value)) if type(value) is list else 0


def _read_tensor(tensor: InferenceInput, binary: io.BytesIO, max_rows: int) -> np.ndarray:
    """The declared shape is only compared with the data. No memory is allocated from it."""
    name, count = quoted(tensor.name), math.prod(tensor.shape)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if not count:
        raise InputError(f"The input {name} is empty: send at least one row.")
    if size is None:
        values = _json_values(tensor, count)
    else:
        data = binary.read(size)
        values = _binary_values(data, tensor.datatype, count)
        if tensor.data is not None or len(data) != size or len(values) != count:
            raise InputError(f"The binary data of {name} does not match its shape and datatype.")
    if tensor.shape[0] > max_rows:
        raise LimitError(f"For this model, a request can have at most {max_rows:,} rows. Split it.")
    if values.dtype == np.float16:  # 34.2 is stored as 34.1875, and prints as 34.2 again
        distinct, places = np.unique(values, return_inverse=True)
        values = distinct.astype(str).astype(float)[places]
    return values.reshape(tensor.shape)


def _binary_values(data: bytes, datatype: Datatype, count: int) -> np.ndarray:
    """The values, or an empty array if the bytes are not a whole number of them."""
    if datatype != "BYTES":
        dtype = np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")
        if len(data) % dtype.itemsize:
            return np.array([])
        with np.errstate(invalid="ignore"):  # adding 0 makes a signalling NaN an ordinary one
            return np.asarray(np.frombuffer(data, dtype) + dtype.type(0))
    words: list[str | None] = []  # each follows its length, in 4 bytes
    end = 0
    while end < len(data) and len(words) < count:
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        words.append(data[start:end].decode(errors="replace") or None)
    return np.array(words if end == len(data) else [], object)


def _json_values(tensor: InferenceInput, count: int) -> np.ndarray:
    name, data = quoted(tensor.name), tensor.data or []
    if data and type(data[0]) is list and len(tensor.shape) == 2:
        if any(type(row) is not list or len(row) != tensor.shape[1] for row in data):
            raise InputError(f"Each row of {name} must be an array of {tensor.shape[1]} values.")
        data = list(chain.from_iterable(data))
    if len(data) != count:
        raise InputError(f"The input {name} has {len(data)} values, and its shape needs {count}.")
    if tensor.datatype == "BYTES":
        if set(map(type, data)) - {str, NoneType}:
            raise InputError(f"The input {name} is BYTES, so each value must be a string or null.")
        return np.array([word or None for word in data], object)
    if tensor.datatype == "BOOL":
        if set(map(type, data)) - {bool, NoneType}:
            raise InputError(
                f"The input {name} is BOOL, so each value must be true, false or null."
            )
        return np.array(data, object)
    try:
        values = _as_numbers(data)
    except ValidationError as error:
        at = error.errors()[0]["loc"][0]
        message = f"Value {at} of {name} must be a finite number, or null if not measured."
        raise InputError(message) from None
    if tensor.datatype not in ("FP32", "FP16"):
        return values
    # A client may write 34.2 as 34.20000076293945. As float32, it is later rounded back to 34.2.
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32 if tensor.datatype == "FP32" else np.float16)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def _as_numbers(data: list[Any]) -> Floats:
    """The values as floats, with NaN for null. Anything but a finite number or null is refused.

    `struct` is the fast path. It also accepts booleans, so the type of each 0 and 1 is checked.
    """
    with suppress(struct.error, OverflowError):
        values = np.frombuffer(struct.Struct(f"{len(data)}d").pack(*data))
        zeros_and_ones = np.flatnonzero((values == 0) | (values == 1)).tolist()
        has_boolean = any(type(data[at]) is bool for at in zeros_and_ones)
        if np.isfinite(values).all() and not has_boolean:
            return values
    return floats(_NUMBERS.validate_python(data))


def _as_rows(task: Task, inputs: list[InferenceInput], tensors: list[np.ndarray]) -> Floats:
    """The matrix [N, d], from one tensor of that shape or from a tensor for each feature."""
    d = len(task.names)
    if len(inputs) == 1 and task.name_table.find(inputs[0].name) is None:
        if inputs[0].shape[1:] != [d]:
            columns = ", ".join(task.names)
            raise InputError(f"One input must be shaped [N, {d}], with columns {columns}.")
        # Integers and floats need no reading by feature, unless some stand for categories.
        if tensors[0].dtype.kind in "iuf" and not task.has_categories:
            return as_decimals(tensors[0])
        return np.column_stack(list(map(read_column, task.features, tensors[0].T)))

    matches, problems = task.name_table.match_keys([tensor.name for tensor in inputs])
    if problems:
        raise InputError(problems)
    rows = len(tensors[0])
    if any(tensor.shape not in ((rows,), (rows, 1)) for tensor in tensors):
        raise InputError("Named inputs must all be shaped [N] or [N, 1], with the same N.")
    X = np.full((rows, d), np.nan)
    for match, tensor in zip(matches.values(), tensors, strict=True):
        feature = task.features[match.feature]
        X[:, match.feature] = read_column(feature, tensor.ravel(), match.factor)
    return X


# From predictions to a response's tensors.


def _encode_response(
    request: InferenceRequest,
    predictions: Predictions,
    traffic: TrafficLimiter,
    rows: slice = slice(None),
) -> Response:
    """The reply for these rows of the predictions."""
    outputs, binary_parts = [], []
    for name, is_binary in _requested_outputs(request).items():
        datatype, width = _OUTPUTS[name]
        values = _output_values(name, predictions, rows)
        output = _tensor(name, datatype, [len(values) // width, width])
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
        "parameters": _response_parameters(predictions, rows),
        "outputs": outputs,
    }
    json = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    if not binary_parts:
        return json_reply(json, traffic)
    headers = {"Inference-Header-Content-Length": str(len(json))}
    content = b"".join([json, *binary_parts])
    return BigResponse(content, traffic, "application/octet-stream", headers)


def _requested_outputs(request: InferenceRequest) -> dict[str, bool]:
    """The outputs to give, and whether each is to be binary."""
    default = bool(request.parameters and request.parameters.binary_data_output)
    wanted: dict[str, bool] = {}
    for output in request.outputs or ():
        own = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = default if own is None else own
    return wanted or dict.fromkeys(_OUTPUTS, default)


def _output_values(name: str, predictions: Predictions, rows: slice) -> Any:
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


def _response_parameters(predictions: Predictions, rows: slice) -> dict[str, str | float]:
    # `flags` has a column for each feature, set if it is missing, and then one for each warning.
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
