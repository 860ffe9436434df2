"""Health, metrics, the list of models, and each model's card, task, drift and shadow."""

import asyncio
from functools import partial
from typing import Any, Literal

import orjson
from fastapi import Response
from pydantic import with_config
from starlette.responses import PlainTextResponse
from typing_extensions import TypedDict

from medpredict.api.openapi import describe_get
from medpredict.api.responses import HttpError, JsonReply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import SHARE_SECONDS, AppState
from medpredict.errors import listed
from medpredict.model.card import Card
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import NO_DISTRIBUTION, Shift
from medpredict.monitoring import Counts, Series
from medpredict.monitoring.drift import STEP
from medpredict.monitoring.metrics import render

NOT_READY = {503: "The audit log cannot be written"}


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


@with_config(title="Drift")
class DriftReport(TypedDict):
    """It covers the rows since this version went live. `shifted` is null if unknown."""

    model: str
    model_version: str
    rows: int
    shifted: list[Shift] | None
    message: str


@with_config(title="Shadow")
class ShadowReport(TypedDict):
    """It covers the rows since either version changed. A difference is shadow minus live."""

    model: str
    model_version: str
    live_version: str
    rows: int
    refused: int
    skipped: int
    newly_flagged: int
    no_longer_flagged: int
    mean_difference: float | None
    mean_absolute_difference: float | None


def add_service_routes(routes: RouterBuilder, state: AppState) -> None:
    async def models() -> ModelList:
        return {"models": list(map(_entry, state.predictors.values()))}

    async def health() -> Health:
        return {"status": "ok"}

    async def ready() -> Readiness:
        await state.check_ready()
        return {"status": "ready", "models": list(state.predictors)}

    async def metrics() -> Response:
        totals = await _totals(state)
        values: dict[Series, float] = dict(totals)
        for counter in state.metrics.drift.values():
            values |= counter.gauges(totals)
        text = render(values, with_process=not state.metrics.shared)
        return Response(text, media_type="text/plain; version=0.0.4")

    routes.add("GET", "/models", models, "Names and versions of the models")
    routes.add("GET", "/health", health, "The process is alive", needs_key=False)
    routes.add("GET", "/ready", ready, "Predictions can be given", dict, NOT_READY, needs_key=False)
    routes.add("GET", "/metrics", metrics, "Prometheus metrics", response_class=PlainTextResponse)


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    name = predictor.name

    async def card() -> Response:
        return JsonReply(orjson.dumps(predictor.card))

    async def task() -> dict[str, Any]:
        return predictor.task.to_dict()

    async def drift() -> DriftReport:
        counter = state.metrics.drift[name]
        rows, shifts = counter.judge(await _totals(state))
        return {
            "model": name,
            "model_version": counter.predictor.version,
            "rows": rows,
            "shifted": shifts,
            "message": _drift_message(rows, shifts, predictor.task.titles),
        }

    async def shadow() -> Response:
        pair = state.metrics.shadows.get(name)
        if pair is None:
            raise HttpError(404, "not_found", f"The model {name} has no shadow.")
        totals = await _totals(state)
        return JsonReply(orjson.dumps(pair.compare(totals)))

    path = f"/models/{name}"
    summary = "How the shadow's answers differ"
    describe = partial(describe_get, ShadowReport)
    routes.add("GET", f"{path}/shadow", shadow, summary, describe, {404: "There is no shadow"})
    routes.add("GET", path, card, "The model card", partial(describe_get, Card))
    routes.add("GET", f"{path}/task", task, "The model's task, in the shape of a task file")
    summary = "The features that have shifted since training"
    describe = partial(describe_get, DriftReport)
    routes.add("GET", f"{path}/drift", drift, summary, describe, response_model=None)


def _drift_message(rows: int, shifts: list[Shift] | None, titles: dict[str, str]) -> str:
    if shifts is None:
        return NO_DISTRIBUTION
    if not rows:
        return f"Too few rows to tell yet: they are counted in steps of {STEP}."
    which = listed(titles[shift["feature"]] for shift in shifts) or "no feature"
    return f"Over {rows:,} rows, {which} {'have' if len(shifts) > 1 else 'has'} shifted."


async def _totals(state: AppState) -> Counts:
    if state.metrics.shared:  # Give the other workers time to share their latest counts.
        await asyncio.sleep(2 * SHARE_SECONDS)
    return state.metrics.totals()


def _entry(predictor: Predictor) -> ModelEntry:
    return {
        "name": predictor.name,
        "version": predictor.version,
        "title": predictor.task.label,
        "algorithm": predictor.estimator.algorithm,
    }
