"""The pydantic types of a model's requests, which validate each body and which OpenAPI publishes.

They check shape and type. They publish the ranges and levels too, but `Task.faults` checks those.
"""

import math
import re
from functools import partial
from types import GenericAlias
from typing import Annotated, Any, NotRequired

from pydantic import Field, PlainValidator, StrictInt, StrictStr, WithJsonSchema, with_config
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

        self.in_order: Any = GenericAlias(tuple, tuple(values.values()))
        self.patient = _object_type(f"{prefix}Patient", {**by_name, "id": _ID})
        array = _object_type(f"{prefix}Array", {"features": self.in_order, "id": _ID})
        self.single = self.patient | array
        instances = Annotated[list[self.single | self.in_order], Field(min_length=1)]  # type: ignore[name-defined]
        self.batch = _object_type(f"{prefix}Batch", {"instances": instances}) | instances


def type_prefix(task: Task) -> str:
    """What the names of a model's types start with, such as BreastCancer."""
    return re.sub(r"-(?=[A-Z])", "", task.name.title())


def _object_type(name: str, keys: dict[str, Any]) -> Any:
    return with_config(extra="forbid")(TypedDict(name, keys))  # type: ignore[operator]


def _key(feature: Feature, value: Any) -> Any:
    return NotRequired[Annotated[value, Field(default=None)]] if feature.optional else value


def _value(feature: Feature) -> Any:
    """The type of a feature's value. A category is read as the index of its level."""
    value: Any
    schemas: list[dict[str, Any]]
    if feature.levels:
        value = Annotated[float, PlainValidator(partial(_level_number, feature))]
        schemas = [{"type": "string", "enum": list(feature.levels)}]
    else:
        value = Annotated[float, Field(strict=True, allow_inf_nan=False)]
        schemas = [{"type": "number", "minimum": feature.low, "maximum": feature.high}]
        if feature.whole:
            schemas[0]["multipleOf"] = 1
    about = f"{feature.meaning or feature.label}: {feature.accepted}."
    if feature.optional:
        value = value | None
        blanks = " or ".join(["null", *(f"{code:g}" for code in feature.blanks)])
        about += f" Send {blanks} if it was not measured."
        schemas += [{"type": "number", "minimum": x, "maximum": x} for x in feature.blanks]
        schemas.append({"type": "null"})
    schema = {"anyOf": schemas} if feature.optional else schemas[0]
    return Annotated[value, WithJsonSchema(schema | {"title": feature.label, "description": about})]


def _level_number(feature: Feature, value: Any) -> float:
    return math.nan if value is None else feature.level_number(value)
