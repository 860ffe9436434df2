"""Predictions as JSON, and the types by which OpenAPI describes them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NotRequired

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from medpredict.api.predict.instances import Batch
from medpredict.api.predict.patient_types import Id, type_prefix
from medpredict.ml.arrays import blocks
from medpredict.model.results import Predictions
from medpredict.task.definition import Task
from medpredict.task.warnings import InputWarning

_ANSWERS_AT_ONCE = 250
_FIRST_KEYS = dict.fromkeys(("model", "model_version", "prediction", "probability"))


class Explanation(TypedDict):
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
    "threshold": Annotated[float, Field(description="The disease is predicted from here on")],
}


def reply_type(
    task: Task, name: str, *, heading: bool = True, answer: bool = False, **keys: Any
) -> Any:
    """A type with these keys, after those of the `heading` and those of one patient's answer."""
    own: dict[str, Any] = {
        "id": NotRequired[str | int],
        "prediction": Literal[task.labels],
        "probability": Annotated[float, Field(ge=0, le=1, description="Always of the disease")],
        "missing": Annotated[list[str], Field(description="The features that were not measured")],
        "warnings": list[InputWarning],
        "explanation": NotRequired[Explanation],
    }
    all_keys = (_HEADING if heading else {}) | (own if answer else {}) | keys
    return TypedDict(type_prefix(task) + name, all_keys)  # type: ignore[operator]


def heading(predictions: Predictions) -> dict[str, Any]:
    return {
        "model": predictions.task.name,
        "model_version": predictions.model_version,
        "probability_of": predictions.task.labels[1],
        "threshold": predictions.threshold,
    }


def encode_single(predictions: Predictions, place: int, id: Id) -> bytes:
    reply = _FIRST_KEYS | heading(predictions) | predictions.records[place]
    return orjson.dumps(reply if id is None else _with_id(id, reply))


def encode_batch(predictions: Predictions, batch: Batch) -> Iterator[bytes]:
    """In pieces, because rows that are explained and full of warnings can come to 70 MB."""
    answers = predictions.records
    if batch.failures:
        scored = iter(answers)
        errors = {at: " ".join(p.msg for p in problems) for at, problems in batch.failures.items()}
        answers = [
            {"error": errors[at]} if at in errors else next(scored) for at in range(len(batch.ids))
        ]
    if batch.ids.count(None) < len(batch.ids):
        pairs = zip(batch.ids, answers, strict=True)
        answers = [answer if id is None else _with_id(id, answer) for id, answer in pairs]
    yield orjson.dumps(heading(predictions))[:-1] + b',"predictions":['
    for part in blocks(len(answers), _ANSWERS_AT_ONCE):
        yield b"," * (part.start > 0) + orjson.dumps(answers[part])[1:-1]
    yield b"]}"


def _with_id(id: str | int, answer: dict[str, Any]) -> dict[str, Any]:
    return {"id": as_sent(id), **answer}


def as_sent(id: Id) -> object:
    """As a fragment of text, an integer of any size goes back as it came."""
    return orjson.Fragment(str(id)) if type(id) is int else id
