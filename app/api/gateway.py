"""What every request passes: its id, the key check, error replies, metrics and the access log."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app import __version__
from app.api.auth import Keys
from app.api.errors import ClientGone, HttpError, error_response
from app.api.exchange import Exchange
from app.api.runtime import Runtime
from app.errors import InputError

log = logging.getLogger(__name__)

Handler = Callable[[Exchange], Awaitable[None]]

_CLIENT_GONE = 499  # nginx's number for it; it appears only in metrics and logs


class Gateway(FastAPI):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(
            title="medpredict",
            version=__version__,
            lifespan=runtime.lifespan,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers=dict.fromkeys((HTTPException, HttpError, InputError), _refuse),
        )
        self._settings, self._metrics = runtime.settings, runtime.metrics
        self._keys = Keys(self._settings.api_keys) if self._settings.api_keys else None
        self._direct: dict[str, Handler] = {}

    def add_direct(self, path: str, handler: Handler, **documentation: Any) -> None:
        """Add a POST route that reads, checks and answers the request by itself.

        It is a FastAPI route, in OpenAPI like any other, but FastAPI's middleware and dependency
        solver cost more than a prediction does, so the gateway calls it without them.
        """

        class DirectRoute(APIRoute):
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(*args, **kwargs)
                self.app = lambda scope, *_: handler(scope["exchange"])

        self.router.add_api_route(
            path, lambda: None, methods=["POST"], route_class_override=DirectRoute, **documentation
        )
        if "{" not in path:
            self._direct[path] = handler

    def openapi(self) -> dict[str, Any]:
        from app.api.openapi import complete  # its models are slow to build, and few runs need them

        if not self.openapi_schema:
            self.openapi_schema = complete(super().openapi(), needs_key=bool(self._keys))
        return self.openapi_schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await super().__call__(scope, receive, send)
            return
        started, path = perf_counter(), _route_path(scope)
        exchange = Exchange(scope, receive, send, self._settings.body_timeout)
        handler = self._direct.get(path) if scope["method"] == "POST" else None
        try:
            if self._keys:
                self._keys.check(path, exchange.headers)
            if handler:
                await handler(exchange)
            else:
                scope["exchange"] = exchange
                await super().__call__(scope, receive, exchange.send)
        except ClientGone:
            exchange.status = _CLIENT_GONE
        except (Exception, asyncio.CancelledError) as error:
            # No name may keep the error: its traceback holds this frame, and the request's body,
            # which such a cycle would keep in memory until the collector next runs.
            response = error_response(_as_refusal(error, exchange), path)
            if not exchange.status:
                await response(scope, receive, exchange.send)

        route = path if handler else getattr(scope.get("route"), "path", "other")
        seconds = perf_counter() - started
        self._metrics.count_request(route, exchange.status, seconds)
        if self._settings.access_log:
            # The route's pattern, not the URL, which a caller may have put anything in.
            fields = {"method": scope["method"], "route": route, "status": exchange.status}
            timing = {"ms": round(seconds * 1000, 2), "request_id": exchange.id.decode()}
            log.info("request", extra=fields | timing)


def _as_refusal(error: BaseException, exchange: Exchange) -> InputError | HttpError:
    if isinstance(error, InputError | HttpError):
        return error
    if isinstance(error, asyncio.CancelledError):  # the deadline of a shutdown has passed
        return HttpError(503, "stopping", "The service is stopping.", {"Retry-After": "1"})
    log.error("fault", exc_info=error, extra={"request_id": exchange.id.decode()})
    return HttpError(500, "internal_error", "The fault is ours, and is logged with the request id.")


async def _refuse(request: Request, error: Any) -> Response:
    return error_response(error, _route_path(request.scope))


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))
