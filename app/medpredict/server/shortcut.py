"""Call the JSON and V2 prediction endpoints without FastAPI's router and dependency solver.

For a small request, those two cost about as much as the prediction. The endpoints, error replies
and middleware are the app's own, so a caller cannot tell the difference.
"""

import re
from typing import TypeGuard

from fastapi import FastAPI, Request, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from medpredict.api.routing import ApiKeys, ErrorHandlingRoute

_PATHS_THAT_GAIN = re.compile(r"/predict/[^/]+(/batch|/what-if)?|/v2/models/[^/]+/infer")


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self.app = app
        self._keys: ApiKeys = app.state.keys
        self._direct: ASGIApp = self._call_endpoint
        for middleware, args, kwargs in reversed(app.user_middleware):
            self._direct = middleware(self._direct, *args, **kwargs)
        self._find_routes()
        app.state.medpredict.on_reload.append(self._find_routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        if route:
            scope["route"] = route
            await self._direct(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _call_endpoint(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope["route"]
        handler = self._call_with_key if route.dependencies else route.endpoint
        response = await route.answer(handler, Request(scope, receive))
        await response(scope, receive, send)

    async def _call_with_key(self, request: Request) -> Response:
        await self._keys.check(request)
        response: Response = await request.scope["route"].endpoint(request)
        return response

    def _find_routes(self) -> None:
        self._routes = {route.path: route for route in self.app.routes if self._can_call(route)}

    def _can_call(self, route: BaseRoute) -> TypeGuard[ErrorHandlingRoute]:
        """A route with any dependency besides the key check is left to FastAPI, which runs it."""
        if not (isinstance(route, ErrorHandlingRoute) and _PATHS_THAT_GAIN.fullmatch(route.path)):
            return False
        key_check = [each.dependency for each in self._keys.dependencies]
        return [each.call for each in route.dependant.dependencies] == key_check
