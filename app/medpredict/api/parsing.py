"""What a request says: its query string, and a body of strict JSON.

An unknown or repeated parameter is refused, as it could change the answer. FastAPI's own parsing
would accept a repeated one, and would refuse a query before the body is read, so that the reply
could not list the problems of both. When a body is not JSON, the refusal names what it is.
"""

import codecs
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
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
_FEW_BYTES = 2000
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
        raise InputError(
            each._replace(loc=("query", outer_name(str(each.loc[0])))) for each in error.problems
        ) from None
    return options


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


def parse_json(body: bytes, most_values: int = 0, *, check_keys: bool = True) -> Any:
    """Refuse a body with many more than `most_values` values, since each takes about 70 bytes."""
    may_have_more = most_values and len(body) > max(_SPARE_VALUES, 4 * most_values)
    if may_have_more and _count(body, b",[{") > 2 * most_values + _SPARE_VALUES:
        raise LimitError("The body holds more values than the limit on rows allows. Split it.")
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        content = jiter.from_json(body, catch_duplicate_keys=check_keys, cache_mode="keys")
    except ValueError as error:
        causes = (cause for start, cause in _MISTAKES.items() if re.match(start, body[:4096]))
        message = f"The body is not valid JSON in UTF-8: {next(causes, str(error)[:100])}."
        raise InputError(message, "json_invalid") from None
    if type(content) is str:
        message = "The body is one string, so the JSON was encoded twice. Encode it once."
        raise InputError(message, "json_invalid")
    return content


def parse_records(body: bytes, most_values: int) -> Any:
    """Like `parse_json`, but quicker for a list of flat objects, bare or under `instances`.

    The parser's check for repeated keys adds a quarter to the cost of a batch of 30 features, so
    this parses without it. Every key is followed by a colon. If the result has as many keys as the
    body has colons, no key was repeated. Otherwise the body is parsed again, with the check.
    """
    content = parse_json(body, most_values, check_keys=False)
    wrapper = content if type(content) is dict else {}
    records = wrapper.get("instances", content)
    if type(records) is list:
        keys = len(wrapper) + sum(len(record) for record in records if type(record) is dict)
        if keys == _count(body, b":"):
            return content
    del content, wrapper, records  # so that memory never holds two copies
    return parse_json(body)


def parse_tensors(body: bytes, most_values: int) -> Any:
    """Like `parse_json`, but three times as quick for long arrays of numbers.

    orjson cannot notice a repeated key, so the keys are counted, as in `parse_records`.
    """
    if _FEW_BYTES < len(body) <= 4 * _SPARE_VALUES:
        with suppress(ValueError, RecursionError):
            content = orjson.loads(body)
            if type(content) is dict and _count_keys(content) == _count(body, b":"):
                return content
    return parse_json(body, most_values)


def _count_keys(value: Any) -> int:
    """Those outside any tensor's data."""
    if type(value) is dict:
        return len(value) + sum(_count_keys(part) for key, part in value.items() if key != "data")
    return sum(map(_count_keys, value)) if type(value) is list else 0


def _count(body: bytes, marks: bytes) -> int:
    text = np.frombuffer(body, np.uint8)
    return sum(int(np.count_nonzero(text == mark)) for mark in marks)
