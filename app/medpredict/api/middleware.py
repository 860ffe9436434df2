"""Give each request an id, count it, and write its line of the access log."""

import itertools
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medpredict.monitoring.metrics import Metrics

log = logging.getLogger(__name__)

CLIENT_GONE = 499  # nginx's status for a caller that left; it appears only in metrics and logs

_WELL_FORMED_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_ID_FORMAT = os.urandom(8).hex().encode() + b"-%x"
_ID_NUMBERS = itertools.count()


class RequestContext:
    """A request's headers, and what the logs say of it. The key check and endpoints fill it in."""

    caller: str | None = None  # a fingerprint of the API key
    model_version: str | None = None
    rows_answered = 0
    reasons: Sequence[str] = ()  # the codes of the problems, if it was refused
    patients: Iterable[Mapping[str, object]] = ()  # the ids that were read, for a refusal's lines

    # Only our own server knows these two.
    has_arrived = False  # whether the whole body has been received
    requests: Sized = ()  # all those that the worker is answering

    def __init__(self, scope: Scope) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        declared = self.headers.get(b"content-length")
        self.length = None if declared is None else int(declared)  # of the body
        given = self.headers.get(b"x-request-id")
        if given and _WELL_FORMED_ID.fullmatch(given):
            self.raw_id = given
        else:
            self.raw_id = _ID_FORMAT % next(_ID_NUMBERS)

    @property
    def is_alone(self) -> bool:
        return len(self.requests) == 1

    @property
    def id(self) -> str:
        return self.raw_id.decode()


def context_of(scope: Scope) -> RequestContext:
    """It is made on first use, because an app that includes our router lacks our middleware."""
    context: RequestContext | None = scope.get("medpredict")
    if context is None:
        context = scope["medpredict"] = RequestContext(scope)
    return context


def _route_of(scope: Scope) -> str:
    """The route's pattern. The URL itself could hold a patient's values."""
    return getattr(scope.get("route"), "path", "other")


@dataclass
class RequestMiddleware:
    app: ASGIApp
    metrics: Metrics
    access_log: bool
    refresh_models: Callable[[], Awaitable[None]]
    audit_refusal: Callable[[Scope, str, int], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        await self.refresh_models()
        started = perf_counter()
        context = context_of(scope)
        status = 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status >= 400:
                    await self.audit_refusal(scope, _route_of(scope), status)
                request_id = b"x-request-id", context.raw_id
                message["headers"] = [*message.get("headers", ()), request_id]
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = CLIENT_GONE
            await self.audit_refusal(scope, _route_of(scope), status)
        finally:
            seconds = perf_counter() - started
            self.metrics.count_request(_route_of(scope), status, seconds)
            if self.access_log:
                _log_access(scope, status, seconds)


def _log_access(scope: Scope, status: int, seconds: float) -> None:
    context = context_of(scope)
    fields = {
        "method": scope["method"],
        "route": _route_of(scope),
        "status": status,
        "ms": round(seconds * 1000, 2),
        "request_id": context.id,
        "caller": context.caller,
        "version": context.model_version,
        "rows": context.rows_answered,
    }
    log.info("request", extra=fields)
