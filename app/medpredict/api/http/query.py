"""Query strings. An unknown or repeated parameter is refused, as it could change the answer.

FastAPI's own parsing would accept a repeated one, and would refuse a query before the body is read,
so that the reply could not list the problems of both.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, TypeVar, get_origin
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request

from medpredict.errors import InputError, Location, Problem, quoted

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

Q = TypeVar("Q", bound="Query")


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ThresholdQuery(Query):
    threshold: Probability | None = Field(
        default=None,
        description="Predict the disease from this probability on (default: the model's own).",
    )


class PredictQuery(ThresholdQuery):
    explain: bool = Field(default=False, description="Add each feature's contribution.")


class BatchQuery(PredictQuery):
    partial: bool = Field(
        default=False, description="Give a bad instance an `error`, and score the others."
    )


@lru_cache(maxsize=64)  # callers send the same few query strings again and again
def _parse(query_string: bytes, model: type[Query]) -> Any:
    given: dict[str, Any] = {}
    for name, value in parse_qsl(query_string.decode(errors="replace"), keep_blank_values=True):
        field = model.model_fields.get(name)
        if field and get_origin(field.annotation) is list:
            given.setdefault(name, []).append(value)
        elif name in given:
            raise InputError([Problem(("query",), "A parameter is given twice.", "duplicate_key")])
        else:
            given[name] = value
    try:
        return model.model_validate(given)
    except ValidationError as error:
        known = f" Known: {', '.join(model.model_fields) or 'none'}."
        raise InputError(problems_of(error, ("query",), known)) from None


def parse_query(request: Request, model: type[Q]) -> Q:
    query: Q = _parse(request.scope["query_string"], model)
    return query


def problems_of(
    error: ValidationError, within: Location, if_unknown: str = ""
) -> Iterator[Problem]:
    """pydantic's errors as problems, without the input values that it would quote."""
    for detail in error.errors(include_url=False, include_context=False, include_input=False):
        loc = tuple(part[:40] if isinstance(part, str) else part for part in detail["loc"])
        name = ".".join(map(str, loc)) or "The body"
        message = f"{name}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."
        if detail["type"] == "extra_forbidden":
            message = f"{quoted(name)} is unknown.{if_unknown}"
        yield Problem(within + loc, message, detail["type"])
