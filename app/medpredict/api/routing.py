"""How our endpoints are added to a router.

The key check and the error replies belong to each route, not to the app, so they still hold when
the routes are included in somebody else's app.
"""

import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from medpredict.api.http.auth import Keys
from medpredict.api.http.refusals import Error, InferenceError, error_response, is_v2
from medpredict.api.openapi import Deferred, Json, json_content

Endpoint = Callable[[Request], Awaitable[Response]]

_BODY_REFUSALS = {
    408: "The body arrived too slowly",
    413: "The request is over a limit",
    415: "The Content-Encoding is neither gzip nor deflate",
    503: "The service is full: retry after the seconds in Retry-After",
}


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return partial(self.answer, super().get_route_handler())

    async def answer(self, handler: Endpoint, request: Request) -> Response:
        try:
            return await handler(request)
        except BaseException as error:
            # No name may keep the error. Its traceback holds this frame and the request's body,
            # which such a cycle would keep in memory until the garbage collector next runs.
            response = error_response(error, request, self.path)
            if response is None:
                raise
            return response


class Routes:
    def __init__(self, router: APIRouter, keys: Keys, tag: str = "service") -> None:
        self._router, self._keys, self._tag = router, keys, tag

    def get(self, path: str, endpoint: Callable[..., Any], summary: str, **options: Any) -> None:
        self._add("GET", path, endpoint, summary, **options)

    def post(
        self,
        path: str,
        endpoint: Endpoint,
        summary: str,
        describe: Callable[[], Json],
        refusals: Mapping[int, str] | None = None,
        **options: Any,
    ) -> None:
        """Add an endpoint that reads its own body. `describe` gives its part of OpenAPI."""
        bad_content = {400 if is_v2(path) else 422: "The content is refused"}
        refusals = {**bad_content, **_BODY_REFUSALS, **(refusals or {})}
        self._add("POST", path, endpoint, summary, describe=describe, refusals=refusals, **options)

    def _add(
        self,
        method: str,
        path: str,
        endpoint: Callable[..., Any],
        summary: str,
        *,
        needs_key: bool = True,
        describe: Callable[[], Json] = dict,
        refusals: Mapping[int, str] | None = None,
        **options: Any,
    ) -> None:
        dependencies = self._keys.dependencies if needs_key else []
        reasons = {**(refusals or {}), **({401: "No valid API key"} if dependencies else {})}

        def operation() -> Json:
            described, error = describe(), json_content(InferenceError if is_v2(path) else Error)
            responses = described.setdefault("responses", {})
            for status, reason in sorted(reasons.items()):
                responses[str(status)] = {"description": reason, "content": error}
            return described

        self._router.add_api_route(
            path,
            endpoint,
            methods=[method],
            summary=summary,
            tags=["v2" if is_v2(path) else self._tag],
            operation_id="_".join([method.lower(), *re.findall(r"\w+", path)]),
            dependencies=dependencies,
            openapi_extra=cast(Json, Deferred(operation)),
            route_class_override=Route,
            **options,
        )
