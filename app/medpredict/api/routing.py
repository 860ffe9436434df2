"""How an endpoint becomes a route, with its API key check, its error replies and its description.

If any key is set, a route needs one unless it is added with `needs_key=False`.

The key check and the error replies belong to each route, not to the app, so they still hold when
the routes are included in somebody else's app.
"""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, HTTPBearer

from medpredict.api.middleware import context_of
from medpredict.api.openapi import Json, LazyOperation, shared_content
from medpredict.api.responses import Error, HttpError, InferenceError, error_response, is_v2

_BODY_REFUSALS = {
    408: "The body arrived too slowly",
    413: "The request is over a limit",
    415: "The Content-Encoding is neither gzip nor deflate",
    503: "The service is full: retry after the seconds in Retry-After",
}

# These two only put the schemes into OpenAPI.
_KEY_SCHEMES: tuple[Any, ...] = (
    HTTPBearer(scheme_name="bearer", auto_error=False),
    APIKeyHeader(name="X-API-Key", scheme_name="header", auto_error=False),
)


@dataclass
class RouterBuilder:
    """Adds routes to a router. `tag` is the group in which /docs shows them."""

    router: APIRouter
    keys: "ApiKeys"
    tag: str = "service"

    def add(
        self,
        method: str,
        path: str,
        endpoint: Callable[..., Any],
        summary: str = "",
        describe: Callable[[], Json] = dict,
        refusals: Mapping[int, str] | None = None,
        *,
        needs_key: bool = True,
        **options: Any,
    ) -> None:
        """Add a route. `options` are those of FastAPI's `add_api_route`.

        `describe` returns the part of its OpenAPI operation that FastAPI cannot infer, and
        `refusals` gives the reason for each error status that only this route has.
        """
        dependencies = self.keys.dependencies if needs_key else []
        reasons = dict(refusals or {})
        if method == "POST":
            options["response_class"] = Response  # Otherwise FastAPI lists JSON as the first reply.
            reasons |= {400 if is_v2(path) else 422: "The content is refused", **_BODY_REFUSALS}
        if dependencies:
            reasons[401] = "No valid API key"

        def describe_with_errors() -> Json:
            operation = describe()
            error = shared_content(InferenceError if is_v2(path) else Error)
            responses = operation.setdefault("responses", {})
            for status, reason in sorted(reasons.items()):
                responses[str(status)] = {"description": reason, "content": error}
            return operation

        self.router.add_api_route(
            path,
            endpoint,
            methods=[method],
            summary=summary,
            tags=["v2" if is_v2(path) else self.tag],
            operation_id="_".join([method.lower(), *re.findall(r"\w+", path)]),
            dependencies=dependencies,
            openapi_extra=cast(Json, LazyOperation(describe_with_errors)),
            route_class_override=ErrorHandlingRoute,
            **options,
        )


class ErrorHandlingRoute(APIRoute):
    """A route that turns the errors of its endpoint and dependencies into replies."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return partial(self.answer, super().get_route_handler())

    async def answer(
        self, handler: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        try:
            return await handler(request)
        except BaseException as error:
            # Do not store the error in a variable. Its traceback refers to this frame, and that
            # cycle would keep the request's body in memory until the next garbage collection.
            response = error_response(error, request, self.path)
            if response is None:
                raise
            return response


class ApiKeys:
    def __init__(self, keys: Iterable[str] | None) -> None:
        # Digests all have the same length, so a comparison's duration cannot reveal a key's length.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys or ()]

    @property
    def dependencies(self) -> list[params.Depends]:
        return [*map(Depends, _KEY_SCHEMES), Depends(self.check)] if self._digests else []

    async def check(self, request: Request) -> None:
        """Refuse a request with no valid key. Logs name the caller by the start of its digest."""
        context = context_of(request.scope)
        offered = [context.headers.get(b"x-api-key", b"")]
        scheme, _, token = context.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            offered.append(token.strip())
        for key in filter(None, offered):
            digest = hashlib.sha256(key).digest()
            if any(hmac.compare_digest(digest, known) for known in self._digests):
                context.caller = digest.hex()[:8]
                return
        message = "Send a valid API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'."
        raise HttpError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
