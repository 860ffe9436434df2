"""The pydantic types of a model's requests. OpenAPI publishes them, and they validate each body."""

import re
from types import GenericAlias
from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    with_config,
)
from typing_extensions import TypedDict

from medpredict.task.definition import Task
from medpredict.task.feature import Feature

Id = StrictStr | StrictInt | None

_ID: Any = NotRequired[Annotated[Id, Field(default=None, description="It comes back as sent.")]]


class RequestTypes:
    def __init__(self, task: Task) -> None:
        prefix = type_prefix(task)
        values = {feature.name: _value(feature) for feature in task.features}
        by_name = {f.name: _key(f, values[f.name]) for f in task.features}

        in_order: Any = GenericAlias(tuple, tuple(values.values()))
        patient = _closed(f"{prefix}Patient", {**by_name, "id": _ID})
        array = _closed(f"{prefix}Array", {"features": in_order, "id": _ID})
        instances: Any = Annotated[list[patient | array | in_order], Field(min_length=1)]  # type: ignore[valid-type]
        batch = _closed(f"{prefix}Batch", {"instances": instances})

        # A body is validated by the member of these unions that has its shape.
        self.single: Any = patient | array
        self.batch: Any = batch | instances
        self.patient: Any = patient
        self.array: Any = array
        self.in_order: Any = in_order


def type_prefix(task: Task) -> str:
    """What the names of a model's types start with, such as BreastCancer."""
    return re.sub(r"-(?=[A-Z])", "", task.name.title())


def _closed(name: str, keys: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(TypedDict(name, keys))  # type: ignore[operator]


def _key(feature: Feature, value: Any) -> Any:
    return NotRequired[Annotated[value, Field(default=None)]] if feature.optional else value


def _value(feature: Feature) -> Any:
    value = _category(feature) if feature.levels else _number(feature)
    about = f"{feature.meaning or feature.label}: {feature.accepted}."
    if feature.optional:
        value = value | None
        about += f" Send null{' or 0' if feature.zero_is_missing else ''} if it was not measured."
    return Annotated[value, Field(title=feature.label, description=about)]


def _number(feature: Feature) -> Any:
    step = 1 if feature.whole else None
    bounds = Field(strict=True, ge=feature.low, le=feature.high, multiple_of=step)
    number: Any = Annotated[float, bounds]
    if feature.optional and feature.zero_is_missing:
        zero: Any = Annotated[float, Field(strict=True, ge=0, le=0)]
        return Annotated[number | zero, Field(union_mode="left_to_right")]
    return number


def _category(feature: Feature) -> Any:
    def as_written(value: Any) -> Any:
        number = feature.level_number(value)
        return feature.levels[int(number)] if number < len(feature.levels) else None

    level: Any = Literal.__getitem__(feature.levels)
    return Annotated[level, BeforeValidator(as_written), AfterValidator(feature.level_number)]
