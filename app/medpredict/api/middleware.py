"""Give each request an id, count it, and write its line of the access log."""

import itertools
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medpredict.monitoring.metrics import Metrics

log = logging.getLogger(__name__)

CLIENT_GONE = 499  # nginx's status for a caller that left; it appears only in metrics and logs

_WELL_FORMED_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_ID_PREFIX = os.urandom(8).hex()
_ID_NUMBERS = itertools.count()


class RequestContext:
    """A request's headers, and what the logs say of it. The key check and endpoints fill it in."""

    caller: str | None = None  # a fingerprint of the API key
    model_version: str | None = None
    rows_answered = 0
    reasons: Sequence[str] = ()  # the codes of the problems, if it was refused
    patients: Iterable[Mapping[str, object]] = ()  # the ids that were read, for a refusal's lines

    def __init__(self, scope: Scope) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        if given and _WELL_FORMED_ID.fullmatch(given):
            self.id = given.decode()
        else:
            self.id = f"{_ID_PREFIX}-{next(_ID_NUMBERS):x}"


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
                request_id = b"x-request-id", context.id.encode()
                message["headers"] = [*message.get("headers", ()), request_id]
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = CLIENT_GONE
            await self.audit_refusal(scope, _route_of(scope), status)
        finally:
            self._record(scope, context, status, perf_counter() - started)

    def _record(self, scope: Scope, context: RequestContext, status: int, seconds: float) -> None:
        route = _route_of(scope)
        self.metrics.count_request(route, status, seconds)
        if self.access_log:
            fields = {"method": scope["method"], "route": route, "status": status}
            fields |= {"ms": round(seconds * 1000, 2), "request_id": context.id}
            fields |= {"caller": context.caller, "version": context.model_version}
            log.info("request", extra=fields | {"rows": context.rows_answered})
