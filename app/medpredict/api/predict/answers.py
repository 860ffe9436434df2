"""Predictions as JSON, and the types by which OpenAPI describes them."""

from typing import IO, Annotated, Any, Literal, NotRequired

import orjson
from pydantic import Field, with_config
from typing_extensions import TypedDict

from medpredict.api.predict.instances import ParsedBatch
from medpredict.api.predict.patient_types import Id, type_prefix
from medpredict.ml.arrays import blocks
from medpredict.model.results import Predictions
from medpredict.task.definition import Task
from medpredict.task.warnings import InputWarning

_VALUES_AT_ONCE = 10_000
# A single reply starts with these keys, in this order.
_FIRST_KEYS = dict.fromkeys(("model", "model_version", "prediction", "probability"))


@with_config(title="Explanation")
class ExplanationJson(TypedDict):
    """`base` plus the contributions equals the output, in `unit`."""

    unit: Literal["log_odds", "probability"]
    base: float
    contributions: dict[str, float]
    note: NotRequired[str]


class Failure(TypedDict):
    """An instance that was refused, with `?partial=true`."""

    id: NotRequired[str | int]
    error: str


_HEADING: dict[str, Any] = {
    "model": str,
    "model_version": Annotated[str, Field(description="A hash of all that the answer depends on")],
    "probability_of": str,
    "threshold": Annotated[
        float, Field(description="The least probability that predicts the disease")
    ],
}


def reply_type(
    task: Task, name: str, *, heading: bool = True, answer: bool = False, **keys: Any
) -> Any:
    """A TypedDict with the keys of the `heading` and of one `answer` if asked, and then `keys`."""
    answer_keys: dict[str, Any] = {
        "id": NotRequired[str | int],
        "prediction": Literal[task.labels],
        "probability": Annotated[float, Field(ge=0, le=1, description="Always of the disease")],
        "missing": Annotated[list[str], Field(description="The features that were not measured")],
        "warnings": list[InputWarning],
        "explanation": NotRequired[ExplanationJson],
    }
    all_keys = (_HEADING if heading else {}) | (answer_keys if answer else {}) | keys
    return TypedDict(type_prefix(task) + name, all_keys)  # type: ignore[operator]


def heading(predictions: Predictions) -> dict[str, Any]:
    return {
        "model": predictions.task.name,
        "model_version": predictions.model_version,
        "probability_of": predictions.task.labels[1],
        "threshold": predictions.threshold,
    }


def encode_single(predictions: Predictions, index: int, id: Id) -> bytes:
    reply = {**_FIRST_KEYS, **heading(predictions), **predictions.records[index]}
    return orjson.dumps(reply if id is None else {"id": as_sent(id), **reply})


def reply_opening(predictions: Predictions) -> bytes:
    """The JSON of a reply for many patients, up to its first answer."""
    return orjson.dumps(heading(predictions)).removesuffix(b"}") + b',"predictions":['


def write_batch(out: IO[bytes], predictions: Predictions, batch: ParsedBatch) -> None:
    """Write the reply in pieces, because each value can add a warning of some 200 bytes."""
    answers = predictions.records.copy()
    for index, problems in sorted(batch.failures.items()):
        answers.insert(index, {"error": " ".join(problem.msg for problem in problems)})
    for index, id in enumerate(batch.ids):
        if id is not None:
            answers[index] = {"id": as_sent(id), **answers[index]}
    out.write(reply_opening(predictions))
    for part in blocks(len(answers), _VALUES_AT_ONCE // len(predictions.task.names)):
        if part.start:
            out.write(b",")
        out.write(orjson.dumps(answers[part])[1:-1])  # without its brackets
    out.write(b"]}")


def as_sent(id: Id) -> object:
    """orjson refuses an integer of over 64 bits, so an integer id is passed to it as raw JSON."""
    return orjson.Fragment(str(id)) if type(id) is int else id
