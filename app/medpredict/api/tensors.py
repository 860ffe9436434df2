"""An inference request, and its tensors as a matrix of rows."""

import difflib
import io
import math
import struct
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, Any, Literal

import numpy as np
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

from medpredict.api.parsing import Probability, parse_tensors, problems_of
from medpredict.errors import InputError, LimitError, quoted
from medpredict.ml.arrays import Floats, floats
from medpredict.task.definition import Task
from medpredict.task.frames import as_decimals, read_column
from medpredict.task.names import normalise_name

Size = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Datatype = Literal[
    "FP64", "FP32", "INT64", "INT32", "INT16", "INT8", "UINT64", "UINT32", "UINT16", "UINT8",
    "BYTES", "BOOL",
]  # fmt: skip

_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_NUMBERS = TypeAdapter(Annotated[list[_Number | None], Field(fail_fast=True)])
_HARMLESS_KEYS = frozenset({"model_name", "content_type", "binary_data", "headers"})


class _RequestPart(BaseModel):
    """The protocol lets clients add keys, but a misplaced threshold would change the labels."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_stray_threshold(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in islice(given.keys() - cls.__pydantic_fields__.keys() - _HARMLESS_KEYS, 50):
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


def decode(
    task: Task, body: bytes, json_length: bytes | None, max_rows: int
) -> tuple[InferenceRequest, Floats]:
    """`json_length` is the header Inference-Header-Content-Length, if there is one."""
    split = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 20 and int(json_length) <= len(body)):
            raise InputError("Inference-Header-Content-Length must be a length within the body.")
        split = int(json_length)
    content = parse_tensors(body[:split], max_rows * (len(task.names) + 1))
    try:
        request = InferenceRequest.model_validate(content)
    except ValidationError as error:
        raise InputError(problems_of(error, ())) from None

    binary = io.BytesIO(body[split:])
    tensors = [_read_tensor(each, binary, max_rows) for each in request.inputs]
    if binary.read(1):
        raise InputError("The body has more binary bytes than its inputs declare.")
    return request, _arrange(task, request.inputs, tensors)


def _read_tensor(tensor: InferenceInput, binary: io.BytesIO, max_rows: int) -> np.ndarray:
    """The declared shape is only compared with the data. No memory is allocated from it."""
    name, count = quoted(tensor.name), math.prod(tensor.shape)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if not count:
        raise InputError(f"The input {name} is empty: send at least one row.")
    if size is None:
        values = _from_json(tensor, count)
    else:
        data = binary.read(size)
        values = _from_binary(data, tensor.datatype, count)
        if tensor.data is not None or len(data) != size or len(values) != count:
            raise InputError(f"The binary data of {name} does not match its shape and datatype.")
    if tensor.shape[0] > max_rows:
        raise LimitError(f"For this model, a request can have at most {max_rows:,} rows. Split it.")
    return values.reshape(tensor.shape)


def _from_binary(data: bytes, datatype: Datatype, count: int) -> np.ndarray:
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


def _from_json(tensor: InferenceInput, count: int) -> np.ndarray:
    name, data = quoted(tensor.name), tensor.data or []
    if data and type(data[0]) is list and len(tensor.shape) == 2:
        if any(type(row) is not list or len(row) != tensor.shape[1] for row in data):
            raise InputError(f"Each row of {name} must be an array of {tensor.shape[1]} values.")
        data = list(chain.from_iterable(data))
    if len(data) != count:
        raise InputError(f"The input {name} has {len(data)} values, and its shape needs {count}.")
    if tensor.datatype == "BYTES":
        if not all(word is None or type(word) is str for word in data):
            raise InputError(f"The input {name} is BYTES, so each value must be a string or null.")
        return np.array([word or None for word in data], object)
    if tensor.datatype == "BOOL":
        if not all(flag is None or type(flag) is bool for flag in data):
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
    if tensor.datatype != "FP32":
        return values
    # A client may write 34.2 as 34.20000076293945. As float32, it is later rounded back to 34.2.
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if np.array_equal(single, values, equal_nan=True) else values


def _as_numbers(data: list[Any]) -> Floats:
    """Packing refuses all but numbers and booleans, and a boolean can only become 0 or 1."""
    with suppress(struct.error, OverflowError):
        values = np.frombuffer(struct.Struct(f"{len(data)}d").pack(*data))
        doubtful = np.flatnonzero((values == 0) | (values == 1)).tolist()
        if np.isfinite(values).all() and not any(type(data[at]) is bool for at in doubtful):
            return values
    return floats(_NUMBERS.validate_python(data))


def _arrange(task: Task, inputs: list[InferenceInput], tensors: list[np.ndarray]) -> Floats:
    d = len(task.names)
    if len(inputs) == 1 and task.name_table.find(inputs[0].name) is None:
        if inputs[0].shape[1:] != [d]:
            columns = ", ".join(task.names)
            raise InputError(f"One input must be shaped [N, {d}], with columns {columns}.")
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
        X[:, match.feature] = read_column(
            task.features[match.feature], tensor.ravel(), match.factor
        )
    return X
