"""The web page and Swagger UI, from files in the package. Nothing loads from another host."""

from pathlib import Path

from fastapi import FastAPI
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from app.api.runtime import Runtime
from app.tasks import TASKS

_WEB = Path(__file__).parents[2] / "web"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def add_routes(app: FastAPI, _: Runtime) -> None:
    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return _html("index.html", _POLICY)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> FileResponse:
        # Swagger UI styles some elements inline.
        return _html(
            "docs.html", _POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'")
        )

    @app.get("/static/spellings.json", include_in_schema=False)
    async def spellings() -> dict[str, list[list[str]]]:
        """For each model and feature, the names that a pasted header may use."""
        return {
            name: list(map(task.spellings.of, range(len(task.names))))
            for name, task in TASKS.items()
        }

    app.mount("/static", StaticFiles(directory=_WEB / "static"))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))


def _html(name: str, policy: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }
    return FileResponse(_WEB / name, headers=headers)
