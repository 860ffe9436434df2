"""What a request says: its query string, and a body of strict JSON.

An unknown or repeated parameter is refused, as it could change the answer. FastAPI's own parsing
would accept a repeated one, and would refuse a query before the body is read, so that the reply
could not list the problems of both. When a body is not JSON, the refusal names what it is.
"""

import codecs
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeVar, get_origin
from urllib.parse import parse_qsl

import jiter
import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from starlette.requests import Request

from medpredict.errors import InputError, LimitError, Location, Problem, outer_name, quoted
from medpredict.options import Option, check_options, declared
from medpredict.task.columns import parse_choices

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

Q = TypeVar("Q", bound="Query")

_SCHEMA_KEYWORDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
}
_SHORT_BODY = 8000
_LONG_BODY = 800_000
_SPARE_VALUES = 200_000  # this many values take little memory, whatever the limit on rows is

# Common mistakes: a pattern for the start of the body, and the cause to report.
_MISTAKES = {
    rb"\s*$": "it is empty",
    rb"\xff\xfe|\xfe\xff|\0|.\0": "it is in UTF-16. Send it as UTF-8",
    rb"\x1f\x8b": "it is compressed. Send the header 'Content-Encoding: gzip' with it",
    rb"[\w.%+-]+=|--\S+\r\n": (
        "it is a form post. Send JSON: json= in Python's requests, encode = \"json\" in R's httr"
    ),
    rb"%7B|%5B": "it is URL-encoded, as a form post is. Send the JSON as it is",
    rb"[\s\[]*'?\{\s*'|'\{": "it has single quotes, where JSON needs double ones",
    rb"\s*\{[^\n]*\}\s*\n\s*\{": "it is JSON Lines. Send one array of the objects",
    rb"PK\x03\x04|[\w \".()/-]+[,;\t][^\n{]*\n": "it is a table, which the file route takes",
}


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class VersionQuery(Query):
    version: str | None = Field(
        default=None, description="The live version or the shadow's. Any other gets 404."
    )


class ThresholdQuery(VersionQuery):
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


def with_options(base: type[Q], declaration: type, without: Collection[str] = ()) -> type[Q]:
    """The query with a parameter for each declared option that it does not have yet."""
    parameters: dict[str, Any] = {}
    for name, option in declared(declaration, "http").items():
        if name not in (*base.model_fields, *without):
            parameters[outer_name(name)] = _parameter(option)
    return create_model(base.__name__, __base__=base, **parameters)


def _parameter(option: Option) -> tuple[Any, Any]:
    """pydantic only converts the text. The limits are for OpenAPI, and `check_options` checks."""
    kind: Any = str if option.type in (Any, Mapping) else option.type
    if option.repeats or option.type is Mapping:
        return list[kind], Field(default=[], description=f"{option.about} Repeat it for more.")
    limits = option.bounds.limits if option.bounds else {}
    schema: dict[str, Any] = {_SCHEMA_KEYWORDS[name]: limit for name, limit in limits.items()}
    if option.default is None:
        kind = Annotated[kind, Field(json_schema_extra=schema)] | None
    return kind, Field(default=option.default, description=option.about)


def options_in(query: Query, declaration: type) -> dict[str, Any]:
    """The options that a query gives, as Python's keywords. It refuses those that are not valid."""
    given = query.model_dump(exclude_unset=True)
    if "column" in given:
        given["columns"] = parse_choices(given.pop("column"))
    options = {name: value for name, value in given.items() if name in declared(declaration)}
    try:
        check_options(declaration, options)
    except InputError as error:
        raise InputError(map(_in_query, error.problems)) from None
    return options


def _in_query(problem: Problem) -> Problem:
    parameter = outer_name(str(problem.loc[0]))
    return problem._replace(loc=("query", parameter))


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
        loc = tuple(map(_cut_short, detail["loc"]))
        name = ".".join(map(str, loc)) or "The body"
        message = f"{name}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."
        if detail["type"] == "extra_forbidden":
            message = f"{quoted(name)} is unknown.{if_unknown}"
        yield Problem(within + loc, message, detail["type"])


def _cut_short(key: str | int) -> str | int:
    return key[:40] if isinstance(key, str) else key


def parse_json(
    body: bytes,
    most_values: int = 0,
    count_keys: Callable[[Any], int] = dict.__len__,
    has_long_arrays: bool = False,
) -> Any:
    """Refuse a repeated key, and a body with many more than `most_values` values.

    Checking each key doubles the time of parsing, so a body is first parsed without that check.
    Every key is followed by a colon. If `count_keys` finds as many keys as the body has colons,
    none was repeated. Any other body is parsed again, with the check.
    """
    if most_values and len(body) > max(_SPARE_VALUES, 4 * most_values):
        values = _count(body, b",") + _count(body, b"[") + _count(body, b"{")
        if values > 2 * most_values + _SPARE_VALUES:  # Each would take about 70 bytes.
            raise LimitError("The body holds more values than the limit on rows allows. Split it.")
    try:
        # orjson is three times as quick on numbers, but takes more memory and rounds long integers.
        uses_orjson = has_long_arrays and len(body) < _LONG_BODY
        content = orjson.loads(body) if uses_orjson else jiter.from_json(body, cache_mode="keys")
        if count_keys(content) == _count(body, b":"):
            return content
    except (ValueError, TypeError, RecursionError):
        pass
    content = None  # so that memory never holds two copies
    return _parse_strictly(body.removeprefix(codecs.BOM_UTF8))


def _parse_strictly(body: bytes) -> Any:
    try:
        content = jiter.from_json(body, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        causes = (cause for start, cause in _MISTAKES.items() if re.match(start, body[:4096]))
        message = f"The body is not valid JSON in UTF-8: {next(causes, str(error)[:100])}."
        raise InputError(message, "json_invalid") from None
    if type(content) is str:
        message = "The body is one string, so the JSON was encoded twice. Encode it once."
        raise InputError(message, "json_invalid")
    return content


def _count(body: bytes, mark: bytes) -> int:
    if len(body) < _SHORT_BODY:
        return body.count(mark)
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(mark)))
