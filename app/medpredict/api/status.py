"""Health, the list of models, their cards, and metrics."""

import asyncio
from typing import Any, Literal

import orjson
from fastapi import Response
from starlette.responses import PlainTextResponse
from typing_extensions import TypedDict

from medpredict.api.http.responses import JsonReply
from medpredict.api.openapi import describe_reply, json_content
from medpredict.api.routing import Routes
from medpredict.api.state import SHARE_SECONDS, AppState
from medpredict.errors import listed
from medpredict.model.card import Card
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import NO_DISTRIBUTION, Shift
from medpredict.monitoring.drift import STEP
from medpredict.monitoring.sharing import Counts, Series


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


class Drift(TypedDict):
    """Of the rows since this version went into service. `shifted` is null if it cannot tell."""

    model: str
    model_version: str
    rows: int
    shifted: list[Shift] | None
    message: str


def add_service_routes(routes: Routes, state: AppState) -> None:
    async def models() -> ModelList:
        return {"models": list(map(_entry, state.predictors.values()))}

    async def health() -> Health:
        return {"status": "ok"}

    async def ready() -> Readiness:
        # A worker does not start without a model, and never drops its last one.
        return {"status": "ready", "models": list(state.predictors)}

    async def metrics() -> Response:
        from medpredict.monitoring import prometheus  # slow to import

        totals = await _totals(state)
        values: dict[Series, float] = dict(totals)
        for counter in state.metrics.drift.values():
            values |= counter.gauges(totals)
        text = prometheus.render(values, with_process=not state.metrics.shared)
        return Response(text, media_type="text/plain; version=0.0.4")

    routes.get("/models", models, "Names and versions of the models")
    routes.get("/health", health, "The process is alive", needs_key=False)
    routes.get("/ready", ready, "Every model is loaded", needs_key=False)
    routes.get("/metrics", metrics, "Prometheus metrics", response_class=PlainTextResponse)


def add_model_routes(routes: Routes, state: AppState, predictor: Predictor) -> None:
    async def card() -> Response:
        return JsonReply(orjson.dumps(predictor.card))

    async def task() -> dict[str, Any]:
        return predictor.task.to_dict()

    async def drift() -> Drift:
        counter = state.metrics.drift[predictor.name]
        rows, shifts = counter.judge(await _totals(state))
        return {
            "model": predictor.name,
            "model_version": counter.predictor.version,
            "rows": rows,
            "shifted": shifts,
            "message": _drift_message(rows, shifts),
        }

    path = f"/models/{predictor.name}"
    routes.get(path, card, "The model card", describe=lambda: describe_reply(json_content(Card)))
    routes.get(f"{path}/task", task, "The model's task, in the shape of a task file")
    routes.get(f"{path}/drift", drift, "The features that have shifted since training")


def _drift_message(rows: int, shifts: list[Shift] | None) -> str:
    if shifts is None:
        return NO_DISTRIBUTION
    if not rows:
        return f"Too few rows to tell yet: they are counted in steps of {STEP}."
    which = listed(shift["feature"] for shift in shifts) or "no feature"
    return f"Over {rows:,} rows, {which} {'have' if len(shifts) > 1 else 'has'} shifted."


async def _totals(state: AppState) -> Counts:
    if state.metrics.shared:  # wait until the other workers have shared what they have just done
        await asyncio.sleep(2 * SHARE_SECONDS)
    return state.metrics.totals()


def _entry(predictor: Predictor) -> ModelEntry:
    return {
        "name": predictor.name,
        "version": predictor.version,
        "title": predictor.task.label,
        "algorithm": predictor.estimator.algorithm,
    }
