"""Errors as replies: always JSON, short, and without the caller's values."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired
from urllib.parse import urlencode

import orjson
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from typing_extensions import TypedDict

from medpredict.api.http.middleware import CLIENT_GONE, context_of
from medpredict.errors import InputError, LimitError, Options, Problem, UnavailableError

log = logging.getLogger(__name__)

_BY_STATUS = {
    404: ("not_found", "There is nothing at this address. /docs lists the routes."),
    405: ("method_not_allowed", "This address takes another method: see the Allow header."),
}
_RETRY = {"Retry-After": "1"}


class ErrorDetail(TypedDict):
    loc: list[str | int]
    msg: str
    type: str
    cause: NotRequired[str]
    ctx: NotRequired[dict[str, list[str]]]


class Error(TypedDict):
    detail: list[ErrorDetail]


class InferenceError(TypedDict):
    error: str


class HttpError(Exception):
    """A refusal that is about the request as HTTP, not about its content."""

    def __init__(
        self, status: int, type: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status, self.problem, self.headers = status, Problem((), message, type), headers


def is_v2(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def as_query(options: Options) -> str:
    """Python keywords as the query string that means the same."""
    pairs = [(name, value) for name, value in options.items() if name != "columns"]
    pairs += [("column", f"{f}={header}") for f, header in options.get("columns", {}).items()]
    return "?" + urlencode(pairs, safe="=")


def error_response(error: BaseException, request: Request, path: str) -> Response | None:
    """The reply for an error, or None if the app's exception handlers should deal with it."""
    context_of(request.scope).reasons = _reasons(error)
    match error:
        case LimitError():
            return _response(path, 413, error.problems)
        case InputError():
            return _response(path, 400 if is_v2(path) else 422, error.problems)
        case HttpError():
            return _response(path, error.status, [error.problem], error.headers)
        case UnavailableError():
            return _response(path, 503, [Problem((), str(error), error.type)], _RETRY)
        case ClientDisconnect():
            return Response(status_code=CLIENT_GONE)
        case asyncio.CancelledError() if "graceful shutdown" in str(error):
            problem = Problem((), "The service is stopping.", "stopping")
            return _response(path, 503, [problem], _RETRY)
        case HTTPException() | RequestValidationError():
            return None
    if not isinstance(error, Exception) or _has_handler(error, request):
        return None
    log.error("fault", exc_info=error, extra={"request_id": context_of(request.scope).id})
    message = "Internal error. It has been logged with the request id."
    return _response(path, 500, [Problem((), message, "internal_error")])


async def handle_http_exception(request: Request, error: Any) -> Response:
    kind, message = _BY_STATUS.get(error.status_code, ("http_error", str(error.detail)))
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    return _response(path, error.status_code, [Problem((), message, kind)], error.headers)


def _reasons(error: BaseException) -> list[str]:
    match error:
        case InputError():
            return [problem.type for problem in error.problems]
        case HttpError():
            return [error.problem.type]
        case UnavailableError():
            return [error.type]
    return []


def _has_handler(error: Exception, request: Request) -> bool:
    handlers = getattr(request.scope.get("app"), "exception_handlers", {})
    return any(kind in handlers for kind in type(error).__mro__)


def _response(
    path: str, status: int, problems: Sequence[Problem], headers: Mapping[str, str] | None = None
) -> Response:
    if is_v2(path):
        content: Any = {"error": " ".join(problem.message(as_query) for problem in problems)}
    else:
        content = {"detail": list(map(as_detail, problems))}
    return Response(orjson.dumps(content), status, headers, "application/json")


def as_detail(problem: Problem) -> dict[str, Any]:
    message = problem.message(as_query)
    detail: dict[str, Any] = {"loc": problem.loc, "msg": message, "type": problem.type}
    if problem.options:  # the cause is the message without its last sentence, which is advice
        cause, full_stop, _ = problem.msg.rpartition(". ")
        detail["cause"] = (cause + full_stop).strip()
    if problem.ctx:
        detail["ctx"] = problem.ctx
    return detail
