"""Health, model cards and metrics."""

from collections.abc import Awaitable, Callable
from typing import Literal

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse
from typing_extensions import TypedDict

from app.api.runtime import Runtime
from app.card import Card
from app.tasks import TASKS


class Health(TypedDict):
    status: Literal["ok"]


class Readiness(TypedDict):
    status: Literal["ready"]
    models: list[str]


class ModelEntry(TypedDict):
    name: str
    version: str
    title: str
    algorithm: str


class ModelList(TypedDict):
    models: list[ModelEntry]


def add_routes(app: FastAPI, runtime: Runtime) -> None:
    current = runtime.registry.current

    @app.get("/models", tags=["service"], summary="Names and versions of the models")
    async def models() -> ModelList:
        return {
            "models": [
                {
                    "name": name,
                    "version": model.version,
                    "title": model.card["title"],
                    "algorithm": model.model.algorithm,
                }
                for name, model in current.items()
            ]
        }

    def card_of(name: str) -> Callable[[], Awaitable[Card]]:
        async def card() -> Card:
            return current[name].card

        return card

    for name in TASKS:
        app.get(f"/models/{name}", tags=[name], summary="The model card")(card_of(name))

    @app.get("/health", tags=["service"], summary="The process is alive")
    async def health() -> Health:
        return {"status": "ok"}

    @app.get("/ready", tags=["service"], summary="Every model is loaded")
    async def ready() -> Readiness:
        # A worker does not start without its models, and never drops one.
        return {"status": "ready", "models": list(current)}

    @app.get(
        "/metrics", tags=["service"], summary="Prometheus metrics", response_class=PlainTextResponse
    )
    async def metrics() -> Response:
        return Response(runtime.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
