"""Give each request an id, count it, and write its line of the access log."""

import logging
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medpredict.api.http.context import RequestContext
from medpredict.api.http.refusals import CLIENT_GONE
from medpredict.api.state import AppState

log = logging.getLogger(__name__)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, state: AppState) -> None:
        self.app = app
        self.state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        if self.state.is_stale:  # an app that is mounted in another has no lifespan
            await self.state.refresh()

        started = perf_counter()
        context = RequestContext.of(scope)
        status = 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                request_id = b"x-request-id", context.id.encode()
                message["headers"] = [*message.get("headers", ()), request_id]
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = CLIENT_GONE
        finally:
            self._record(scope, context, status, perf_counter() - started)

    def _record(self, scope: Scope, context: RequestContext, status: int, seconds: float) -> None:
        # This is the route's pattern, not the URL, which a caller may have put anything in.
        route = getattr(scope.get("route"), "path", "other")
        self.state.metrics.count_request(route, status, seconds)
        if self.state.settings.access_log:
            fields = {"method": scope["method"], "route": route, "status": status}
            timing = {"ms": round(seconds * 1000, 2), "request_id": context.id}
            answers = {
                "caller": context.caller,
                "version": context.model_version,
                "rows": context.rows,
            }
            log.info("request", extra=fields | timing | answers)
