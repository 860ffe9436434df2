"""The bodies of the prediction routes, as OpenAPI shows them."""

from types import GenericAlias
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from app.tasks.feature import Feature
from app.tasks.remarks import Caution
from app.tasks.task import Task


class Explanation(TypedDict):
    """`base` plus the contributions equals the output, in `unit`."""

    unit: Literal["log_odds", "probability"]
    base: float
    contributions: dict[str, float]


class Answer(TypedDict):
    prediction: str
    probability: Annotated[float, Field(ge=0, le=1, description="Always that of the disease")]
    missing: Annotated[list[str], Field(description="The features that were not measured")]
    warnings: list[Caution]
    explanation: NotRequired[Explanation]


class Heading(TypedDict):
    model: str
    model_version: Annotated[str, Field(description="A hash of what was fitted")]
    probability_of: str
    threshold: Annotated[float, Field(description="The disease is predicted from here on")]


class Prediction(Heading, Answer):
    pass


class BatchAnswer(Answer):
    id: NotRequired[str | int]


class BatchPrediction(Heading):
    predictions: list[BatchAnswer]


class RowAnswer(BatchAnswer):
    row: Annotated[int, Field(description="As a spreadsheet numbers it, counting the header")]


class FailedRow(TypedDict):
    row: int
    error: str


class FilePrediction(Heading):
    predictions: list[RowAnswer | FailedRow]


class ErrorDetail(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class Error(TypedDict):
    detail: list[ErrorDetail]


class InferenceOutput(TypedDict):
    name: str
    datatype: str
    shape: list[int]
    data: list[str | float]


class InferenceResponse(TypedDict):
    model_name: str
    model_version: str
    id: str
    parameters: dict[str, str | float]
    outputs: list[InferenceOutput]


class InferenceError(TypedDict):
    error: str


def request_models(task: Task) -> tuple[Any, type[BaseModel]]:
    """The types of a single request and of a batch."""
    closed, prefix = ConfigDict(extra="forbid"), task.title.title().replace(" ", "")
    by_name: dict[str, Any] = {feature.name: _value(feature) for feature in task.features}
    in_order: Any = GenericAlias(tuple, tuple(by_name.values()))

    named = create_model(f"{prefix}Patient", __config__=closed, **by_name)
    listed = create_model(f"{prefix}Array", __config__=closed, features=in_order)
    with_id = create_model(f"{prefix}Instance", __base__=named, id=(str | int | None, None))
    instances: Any = Annotated[list[with_id | in_order], Field(min_length=1)]
    return named | listed, create_model(f"{prefix}Batch", __config__=closed, instances=instances)


def _value(feature: Feature) -> Any:
    number: Any = Annotated[int if feature.whole else float, Field(ge=feature.low, le=feature.high)]
    about = f"{feature.meaning}: {feature.accepted}."
    if feature.optional:
        number = number | Literal[0] | None if feature.zero_is_missing else number | None
        about += f" Send null{' or 0' if feature.zero_is_missing else ''} if it was not measured."
    return Annotated[number, Field(title=feature.title, description=about)]
