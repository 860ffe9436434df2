"""Call the POST endpoints without FastAPI's router and dependency solver.

Those two cost more than a prediction does. The endpoints, the key check, the error replies and the
middleware are the app's own, so a caller cannot tell the difference.
"""

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from medpredict.api.routing import Route


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self.app = app
        self._routes: dict[str, Route] = {}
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
        handler = self._with_key if route.dependencies else route.endpoint
        response = await route.answer(handler, Request(scope, receive))
        await response(scope, receive, send)

    async def _with_key(self, request: Request) -> Response:
        await self.app.state.keys.check(request)
        response: Response = await request.scope["route"].endpoint(request)
        return response

    def _find_routes(self) -> None:
        self._routes = {
            route.path: route
            for route in self.app.routes
            if isinstance(route, Route) and route.methods == {"POST"} and not route.param_convertors
        }
