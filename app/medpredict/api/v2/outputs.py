"""Predictions as an inference response."""

from typing import Any, NotRequired

import numpy as np
import orjson
from starlette.responses import Response
from typing_extensions import TypedDict

from medpredict.api.http.responses import BigResponse, json_reply
from medpredict.api.http.traffic import TrafficLimiter
from medpredict.api.v2.tensors import InferenceRequest
from medpredict.model.results import Predictions

# The datatype and the width of each output.
OUTPUTS = {"predict": ("BYTES", 1), "predict_proba": ("FP64", 2)}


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
