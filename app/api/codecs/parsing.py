"""Strict JSON and query strings."""

import codecs
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import jiter
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.errors import InputError, LimitError, Location, Problem, quoted
from app.service import Options

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Threshold = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

Q = TypeVar("Q", bound="Query")

_ALWAYS_AFFORDABLE = 200_000  # values
_DEFAULTS = Options()


class Query(BaseModel):
    """A misspelt parameter is refused: ignoring it would change the answer in silence."""

    model_config = ConfigDict(extra="forbid")

    threshold: Threshold | None = Field(
        default=None,
        description="Predict the disease from this probability on (default: the model's own).",
    )
    explain: bool = Field(default=False, description="Add each feature's contribution.")

    @property
    def options(self) -> Options:
        return Options(self.threshold, self.explain)


class FileQuery(Query):
    sheet: str | None = Field(
        default=None, description="The sheet to read, if several of a workbook's hold data."
    )


def parse_options(query_string: bytes) -> Options:
    return parse_query(query_string, Query).options if query_string else _DEFAULTS


def parse_query(query_string: bytes, model: type[Q]) -> Q:
    pairs = parse_qsl(query_string.decode("latin-1"), keep_blank_values=True)
    if len(given := dict(pairs)) < len(pairs):
        raise InputError([Problem(("query",), "A parameter is given twice.", "duplicate_key")])
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise refusal(error, ("query",), f" Known: {', '.join(model.model_fields)}.") from None


def parse_json(body: bytes, most_values: int = 0) -> Any:
    """Parse a body, unless it has far more values than a valid one: each costs about 70 bytes."""
    if len(body) > _ALWAYS_AFFORDABLE and most_values:
        text = np.frombuffer(body, np.uint8)
        marks = sum(np.count_nonzero(text == mark) for mark in b",[{")
        if marks > 2 * most_values + _ALWAYS_AFFORDABLE:
            raise LimitError("The body holds more values than the limit on rows allows. Split it.")
    try:
        return jiter.from_json(
            body.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        reason = str(error)[:100] if body.strip() else "it is empty"
        raise InputError(
            f"The body is not valid JSON in UTF-8: {reason}.", "json_invalid"
        ) from None


def refusal(error: ValidationError, within: Location, if_unknown: str = "") -> InputError:
    """pydantic's complaints, without the input that it would quote."""

    def problem(loc: Location, message: str, type: str) -> Problem:
        loc = tuple(part[:40] if isinstance(part, str) else part for part in loc)
        name = ".".join(map(str, loc)) or "The body"
        if type == "extra_forbidden":
            return Problem(within + loc, f"{quoted(name)} is unknown.{if_unknown}", type)
        return Problem(within + loc, f"{name}: {message}.", type)

    details = error.errors(include_url=False, include_context=False, include_input=False)
    return InputError(problem(d["loc"], d["msg"], d["type"]) for d in details)
