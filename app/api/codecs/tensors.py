"""Requests and replies of the Open Inference Protocol, with its binary tensor extension."""

import io
import math
import zlib
from collections import defaultdict
from itertools import chain
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field, InstanceOf, StrictInt, TypeAdapter, ValidationError

from app.api.codecs.parsing import Number, Threshold, parse_json, refusal
from app.api.exchange import too_long
from app.errors import InputError, LimitError, quoted
from app.ml.arrays import Floats
from app.service import Options, Scores
from app.tasks.remarks import Caution, Remarks
from app.tasks.task import Task

Size = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Datatype = Literal[
    "FP64", "FP32", "INT64", "INT32", "INT16", "INT8", "UINT64", "UINT32", "UINT16", "UINT8"
]

_NUMBERS = TypeAdapter(Annotated[list[Number | None], Field(fail_fast=True)])


class InputParameters(BaseModel):
    binary_data_size: Size | None = None


class Input(BaseModel):
    name: str
    shape: Annotated[list[Size], Field(fail_fast=True, min_length=1, max_length=2)]
    datatype: Datatype
    parameters: InputParameters | None = None
    data: InstanceOf[list[Any]] | None = Field(
        default=None, description="Flat or by row; null if not measured"
    )


class RequestedOutput(BaseModel):
    name: Literal["predict", "predict_proba"]


class RequestParameters(BaseModel):
    threshold: Annotated[Threshold, Field(strict=True)] | None = None


class InferenceRequest(BaseModel):
    """One [N, d] tensor, or one tensor a feature, by name, shaped [N] or [N, 1]."""

    id: str | None = None
    parameters: RequestParameters | None = None
    inputs: Annotated[list[Input], Field(fail_fast=True, min_length=1, max_length=100)]
    outputs: Annotated[list[RequestedOutput], Field(fail_fast=True)] | None = None

    @property
    def options(self) -> Options:
        return Options(self.parameters.threshold if self.parameters else None)


def inflate(body: bytes, encoding: bytes, limit: int) -> bytes:
    if encoding in (b"", b"identity"):
        return body
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # reads both gzip's and zlib's header
    try:
        body = inflater.decompress(body, limit + 1)
    except zlib.error:
        raise InputError(
            "The body is not in gzip or deflate, the encodings that are read."
        ) from None
    if len(body) > limit:
        raise too_long(limit)
    if not inflater.eof or inflater.unused_data:
        raise InputError("The compressed body is cut short, or has bytes after its end.")
    return body


def decode(
    task: Task, body: bytes, json_length: bytes | None, max_rows: int
) -> tuple[InferenceRequest, Floats]:
    """`json_length` is the header Inference-Header-Content-Length, if there is one."""
    split = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 20 and int(json_length) <= len(body)):
            raise InputError("Inference-Header-Content-Length must be a length within the body.")
        split = int(json_length)
    try:
        request = InferenceRequest.model_validate(
            parse_json(body[:split], max_rows * (len(task.names) + 1))
        )
    except ValidationError as error:
        raise refusal(error, ()) from None

    binary = io.BytesIO(body[split:])
    tensors = [_values(tensor, binary, len(body) - split) for tensor in request.inputs]
    if binary.read(1):
        raise InputError("The body has more binary bytes than its inputs declare.")
    X = _arrange(task, request.inputs, tensors)
    if len(X) > max_rows:
        raise LimitError(f"A request can have at most {max_rows:,} rows. Split it.")
    return request, X


def _values(tensor: Input, binary: io.BytesIO, binary_length: int) -> Floats:
    """The shape is only ever compared with what arrived: nothing is allocated from it."""
    name, count = quoted(tensor.name), math.prod(tensor.shape)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if not count:
        raise InputError(f"The input {name} is empty: send at least one row.")
    if size is None:
        values = _from_json(tensor, count)
    else:
        dtype = np.dtype(tensor.datatype.lower().replace("fp", "float")).newbyteorder("<")
        if (
            tensor.data is not None
            or size != count * dtype.itemsize
            or size > binary_length - binary.tell()
        ):
            raise InputError(f"The binary data of {name} does not match its shape and datatype.")
        with np.errstate(invalid="ignore"):  # a signalling NaN is a NaN like any other
            values = np.frombuffer(binary.read(size), dtype).astype(np.float64) + 0.0
    return (_as_typed(values) if tensor.datatype == "FP32" else values).reshape(tensor.shape)


def _from_json(tensor: Input, count: int) -> Floats:
    name, data = quoted(tensor.name), tensor.data or []
    if data and type(data[0]) is list and len(tensor.shape) == 2:
        if any(type(row) is not list or len(row) != tensor.shape[1] for row in data):
            raise InputError(f"Each row of {name} must be an array of {tensor.shape[1]} values.")
        data = list(chain.from_iterable(data))
    if len(data) != count:
        raise InputError(f"The input {name} has {len(data)} values, and its shape needs {count}.")
    try:
        return np.fromiter(_NUMBERS.validate_python(data), np.float64, count)
    except ValidationError as error:
        at = error.errors()[0]["loc"][0]
        raise InputError(
            f"Value {at} of {name} must be a finite number, or null if not measured."
        ) from None


def _as_typed(values: Floats) -> Floats:
    """34.2 in FP32 is 34.20000076. Restore the decimal, so that every route gives one answer."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(6 - np.floor(np.log10(np.abs(values))), 0, 22)
        decimal = np.round(values * scale) / scale
        return np.where(decimal.astype(np.float32) == values, decimal, values)


def _arrange(task: Task, inputs: list[Input], tensors: list[Floats]) -> Floats:
    d = len(task.names)
    if len(inputs) == 1 and task.spellings.find(inputs[0].name) is None:
        if inputs[0].shape[1:] != [d]:
            raise InputError(
                f"One input must be shaped [N, {d}], with columns {', '.join(task.names)}."
            )
        return tensors[0]
    places = task.spellings.locate([tensor.name for tensor in inputs], noun="input")
    rows = len(tensors[0])
    if any(tensor.shape not in ((rows,), (rows, 1)) for tensor in tensors):
        raise InputError("Named inputs must all be shaped [N] or [N, 1], with the same N.")
    return np.column_stack([tensors[place] for place in places])


def encode(request: InferenceRequest, scores: Scores) -> bytes:
    p, n = scores.probability, len(scores.probability)
    outputs: dict[str, dict[str, Any]] = {
        "predict": {"datatype": "BYTES", "shape": [n, 1], "data": scores.labels},
        "predict_proba": {
            "datatype": "FP64",
            "shape": [n, 2],
            "data": np.array([1 - p, p]).ravel("F"),
        },
    }
    wanted = dict.fromkeys(output.name for output in request.outputs or ()) or outputs

    rows_with: dict[Remarks, list[int]] = defaultdict(list)
    for row, remarks in enumerate(scores.remarks):
        rows_with[remarks].append(row)
    missing: dict[str, list[int]] = defaultdict(list)
    warned: dict[Caution, list[int]] = defaultdict(list)
    for remarks, rows in rows_with.items():
        for feature in remarks.missing:
            missing[feature] += rows
        for warning in remarks.warnings:
            warned[warning] += rows
    for rows in chain(missing.values(), warned.values()):
        rows.sort()
    warnings = [{**vars(warning), "rows": rows} for warning, rows in warned.items()]

    reply = {
        "model_name": scores.task.name,
        "model_version": scores.version,
        "id": request.id or "",
        # The protocol allows only scalars here, so the last two are JSON in a string.
        "parameters": {
            "probability_of": scores.task.labels[1],
            "threshold": scores.threshold,
            "missing": orjson.dumps(missing).decode(),
            "warnings": orjson.dumps(warnings).decode(),
        },
        "outputs": [{"name": name, **outputs[name]} for name in wanted],
    }
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
