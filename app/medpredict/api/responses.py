"""What the service sends back: small and big replies, their media type, and errors.

A big reply waits in a file of limited size, and is sent as the caller reads it. An error is always
short JSON, without the caller's values.
"""

import asyncio
import io
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NotRequired
from urllib.parse import urlencode

import mimeparse
import orjson
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from typing_extensions import TypedDict

from medpredict.api.middleware import CLIENT_GONE, context_of
from medpredict.api.traffic import TrafficLimiter, Transfer
from medpredict.errors import (
    InputError,
    LimitError,
    Options,
    Problem,
    UnavailableError,
    as_pairs,
    as_words,
    listed,
    spelt,
)
from medpredict.options import EvaluateOptions, declared

log = logging.getLogger(__name__)

JSON = "application/json"

_JSON_HEADER = b"content-type", JSON.encode()
_REPLY_IN_MEMORY = 24 << 20  # a longer reply is kept in an anonymous temporary file
_CHUNK_BYTES = 256 << 10
_NO_ROOM = "The service has no room for a reply this long. Split the request, or retry."

_ROUTER_ERRORS = {
    404: ("not_found", "There is nothing at this address. /docs lists the routes."),
    405: ("method_not_allowed", "This address takes another method: see the Allow header."),
}
_PAGE = "medpredict-page"
_RETRY = {"Retry-After": "1"}


def json_reply(content: bytes, traffic: TrafficLimiter) -> Response:
    """Even a small request can get a reply that is long enough to count against the limits."""
    return JsonReply(content) if len(content) <= _CHUNK_BYTES else BigResponse(content, traffic)


class JsonReply(Response):
    """JSON that is already encoded. It skips the general constructor, which is slow."""

    status_code, media_type, background = 200, JSON, None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_HEADER]


class BigResponse(Response):
    """Sends a file no faster than the caller reads it, and gives up on one that is too slow."""

    def __init__(
        self,
        content: IO[bytes] | bytes,
        traffic: TrafficLimiter,
        media_type: str = JSON,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._file = io.BytesIO(content) if isinstance(content, bytes) else content
        self._size = self._file.seek(0, io.SEEK_END)
        self._held = self._size if isinstance(content, bytes) else min(self._size, _REPLY_IN_MEMORY)
        self._traffic = traffic
        headers = {**(headers or {}), "content-length": str(self._size)}
        super().__init__(headers=headers, media_type=media_type)

    def close(self) -> None:
        """Free a reply that will not be sent."""
        self._file.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._file.seek(0)
        try:
            with self._file, Transfer(self._traffic) as transfer:
                transfer.hold(self._held, already_allocated=True)
                head = {
                    "type": "http.response.start",
                    "status": self.status_code,
                    "headers": self.raw_headers,
                }
                await send(head)
                has_more = True
                while has_more:
                    chunk = self._file.read(_CHUNK_BYTES)
                    has_more = self._file.tell() < self._size
                    await send({"type": "http.response.body", "body": chunk, "more_body": has_more})
                    transfer.advance(len(chunk))
                    if has_more and await Request(scope, receive).is_disconnected():
                        raise ClientDisconnect
        except (TimeoutError, UnavailableError):
            raise ClientDisconnect from None
        if self.background:
            await self.background()


@contextmanager
def spooled_reply(limit: int) -> Iterator[IO[bytes]]:
    """A file to write a big reply in. It stays open for `BigResponse`, unless the block fails."""
    with ExitStack() as on_failure:
        try:
            yield on_failure.enter_context(Spool("The reply", limit, _REPLY_IN_MEMORY))
        except OSError:
            raise UnavailableError(_NO_ROOM, "no_room") from None
        on_failure.pop_all()


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    """Text of a limited size that waits to be sent: in memory, or in an unnamed temporary file."""

    def __init__(self, what: str, limit: int, in_memory: int) -> None:
        super().__init__(in_memory)
        self._what, self._limit = what, limit
        self._written = 0

    def write(self, text: Any) -> int:
        self._written += len(text)
        # The position is slow to ask for, and is less only if a writer has gone back.
        if self._written > self._limit and self.tell() + len(text) > self._limit:
            raise LimitError(
                f"{self._what} would take over {self._limit:,} bytes. Send fewer rows."
            )
        try:
            return super().write(text)
        except OSError:
            raise UnavailableError(_NO_ROOM, "no_room") from None


def negotiate(request: Request, *offered: str) -> str:
    """The media type that the Accept header ranks highest: by quality, and then by its order.

    With no preference, or no mention of anything that is offered, it is the first one offered.
    """
    header = ",".join(request.headers.getlist("accept"))[:500].lower()
    ranges = [each for each in header.split(",") if "/" in each or "*" in each]
    accept = ",".join(ranges) or "*/*"
    try:
        quality = {kind: mimeparse.quality(kind, accept) for kind in offered}
    except ValueError:
        return offered[0]
    # Of equal qualities, a type that is named beats a wildcard, and an earlier one a later one.
    best = max(offered, key=lambda kind: (quality[kind], kind in accept, -accept.find(kind)))
    if quality[best]:
        return best
    for kind in offered:
        if kind not in accept and "*" not in accept:
            return kind
    raise HttpError(406, "not_acceptable", f"This route gives {' or '.join(offered)}.")


# Errors.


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
    pairs = []
    for name, value in as_pairs(options):
        text = "true" if value is True else str(value)
        pairs.append((name, "" if value is ... else text))
    return "?" + urlencode(pairs, safe="=")


def as_page_fields(options: Options) -> str:
    """Python keywords as the fields of the page that mean the same."""
    fields = []
    for name, value in options.items():
        option = declared(EvaluateOptions).get(name)
        if not (option and option.page_field):
            return as_words(options)
        choice = f" set to {value}" if value in option.choices else ""
        fields.append(f"“{option.page_field}”{choice}")
    return listed(fields)


def is_from_page(request: Request) -> bool:
    return request.headers.get("x-requested-with") == _PAGE


def _for_page(problem: Problem) -> Problem:
    """With the page's fields in its message, as whole sentences."""
    full_stop = "." if problem.options else ""
    return problem._replace(msg=problem.message(as_page_fields) + full_stop, options=None)


def error_response(error: BaseException, request: Request, path: str) -> Response | None:
    """The reply for an error, or None if the app's exception handlers should deal with it."""
    context_of(request.scope).reasons = _reasons(error)
    match error:
        case LimitError():
            return _response(path, 413, error.problems)
        case InputError():
            problems = error.problems
            if is_from_page(request):
                problems = list(map(_for_page, problems))
            return _response(path, 400 if is_v2(path) else 422, problems)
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
    kind, message = _ROUTER_ERRORS.get(error.status_code, ("http_error", str(error.detail)))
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
        cause, full_stop, _ = spelt(problem.msg, as_query).rpartition(". ")
        detail["cause"] = (cause + full_stop).strip()
    if problem.ctx:
        detail["ctx"] = problem.ctx
    return detail
