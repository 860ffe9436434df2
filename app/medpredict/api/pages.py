"""The web page and Swagger UI, from files in the package. Nothing loads from another host."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from starlette.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from medpredict.api.routing import RouterBuilder

_WEB = Path(__file__).parents[1] / "web"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Swagger UI styles some elements inline.
_DOCS_POLICY = _POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'")


def add_routes(routes: RouterBuilder) -> None:
    static = StaticFiles(directory=_WEB / "static")
    swagger = StaticFiles(packages=[("fastapi_swagger", "resources")])

    async def page() -> Response:
        from medpredict.study.report import STYLE_SOURCE  # slow to import

        # A report that the page opens in a new tab inherits the page's policy.
        return _html("index.html", _POLICY.replace("style-src", f"style-src {STYLE_SOURCE}"))

    async def docs() -> Response:
        return _html("docs.html", _DOCS_POLICY)

    async def docs_with_slash() -> Response:
        return RedirectResponse("../docs", 308)  # relative, so that it keeps any path prefix

    async def static_file(request: Request, name: str) -> Response:
        response = await static.get_response(name, request.scope)
        response.headers["Cache-Control"] = "no-cache"  # an upgrade must not mix old and new files
        return response

    async def swagger_file(request: Request, name: str) -> Response:
        return await swagger.get_response(name, request.scope)

    endpoints: dict[str, Callable[..., Any]] = {
        "/": page,
        "/docs": docs,
        "/docs/": docs_with_slash,
        "/static/{name:path}": static_file,
        "/swagger/{name}": swagger_file,
    }
    for path, endpoint in endpoints.items():
        routes.add("GET", path, endpoint, needs_key=False, include_in_schema=False)


def _html(name: str, policy: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }
    return FileResponse(_WEB / name, headers=headers)
