"""The web page, the routes that only it calls, and Swagger UI.

Their files are in the package, and nothing loads from another host. Under `/models/{model}`:

- `/form` gives the card, and the fields of the form and of the panel for a file;
- `/read` reads what was typed or pasted into the form, and answers with the risk and its curves;
- `/outline` tells what a file holds, and how it would be read.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from medpredict.api.body import Body
from medpredict.api.parsing import VersionQuery, parse_json, parse_query, problems_of, with_options
from medpredict.api.predict import heading
from medpredict.api.recording import AddAnswers
from medpredict.api.responses import JsonReply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.traffic import Checkpoint
from medpredict.api.uploads import UploadQuery, read_upload
from medpredict.cohort.outline import outline_of
from medpredict.errors import InputError
from medpredict.model.predictor import Predictor, what_if
from medpredict.options import EvaluateOptions, ReadOptions, declared
from medpredict.tables.one_row import accepted_in, read_typed, split_pasted

_WEB = Path(__file__).parents[1] / "web"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Swagger UI styles some elements inline.
_DOCS_POLICY = _POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'")


class VersionedUpload(UploadQuery, VersionQuery):
    pass


OutlineQuery = with_options(VersionedUpload, ReadOptions)


def add_service_routes(routes: RouterBuilder) -> None:
    static = StaticFiles(directory=_WEB / "static")
    swagger = StaticFiles(packages=[("fastapi_swagger", "resources")])

    async def page() -> Response:
        from medpredict.evaluation.report import STYLE_SOURCE  # slow to import

        # A report that the page opens in a new tab inherits the page's policy.
        return _html("index.html", _POLICY.replace("style-src", f"style-src {STYLE_SOURCE}"))

    async def docs() -> Response:
        return _html("docs.html", _DOCS_POLICY)

    async def docs_with_slash() -> Response:
        return RedirectResponse("../docs", 308)  # relative, so that it keeps any path prefix

    async def static_file(request: Request, name: str) -> Response:
        response = await static.get_response(name, request.scope)
        response.headers["Cache-Control"] = "no-cache"  # An upgrade must not mix old and new files.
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


class FormInput(BaseModel):
    """A pasted row or the text of each field, with the units that were chosen."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    text: str = ""
    cells: dict[str, str] = {}
    units: dict[str, str] = {}


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    task, settings = predictor.task, state.settings

    def answer(content: bytes, _: Checkpoint, add: AddAnswers) -> Response:
        try:
            entry = FormInput.model_validate(parse_json(content))
        except ValidationError as error:
            raise InputError(problems_of(error, ("body",))) from None
        cells, units = entry.cells, entry.units
        if entry.text:
            cells, pasted_units = split_pasted(task, entry.text)
            units = units | pasted_units
        example = next(iter(predictor.examples.values()))
        X, limits, problems = read_typed(task, cells, units, example)
        reply: dict[str, Any] = {"cells": cells, "units": units, "problems": problems}
        if not problems:
            predictions = predictor.predict_matrix(X, explain=True).with_limits(limits)
            reply["values"] = task.decode(X[0])
            reply["answer"] = heading(predictions) | predictions.records[0]
            reply["curves"] = what_if(predictor, X[0], units)
            add(predictions, [(0, {"id": None})])  # to the metrics and the audit log
        return JsonReply(orjson.dumps(reply))

    async def read(request: Request) -> Response:
        body = Body(request, settings.max_single_bytes, state.traffic)
        return await state.recorder.run(request, predictor, body, state.batch_queue, answer)

    async def form(request: Request) -> Response:
        features = []
        for feature in task.features:
            ranges = {unit: accepted_in(feature, unit) for unit in ("", *feature.other_units)}
            features.append(
                {
                    "otherUnits": feature.other_units,
                    "ranges": ranges,
                    "diagnosticFrom": feature.diagnostic_from,
                }
            )
        description = {
            "card": predictor.card,
            "features": features,
            "equation": task.equation,
            "fields": _page_fields(),
            "maxFileBytes": settings.max_file_bytes,
        }
        return JsonReply(orjson.dumps(description))

    async def outline(request: Request) -> Response:
        query = parse_query(request, OutlineQuery)

        def work(body: bytes, checkpoint: Checkpoint) -> bytes:
            upload = read_upload(request, body, query)
            limits = settings.file_limits(checkpoint.is_trial) | {"cancelled": checkpoint}
            return orjson.dumps(outline_of(upload.content, task, upload.options, limits))

        body = Body(request, settings.max_file_bytes, state.traffic)
        return JsonReply(await body.process(state.file_queue, work))

    routes.add("GET", f"/models/{task.name}/form", form, include_in_schema=False)
    routes.add("POST", f"/models/{task.name}/read", read, include_in_schema=False)
    routes.add("POST", f"/models/{task.name}/outline", outline, include_in_schema=False)


def _page_fields() -> dict[str, Any]:
    """The declared options that the page has a field for."""
    fields = {}
    for name, option in declared(EvaluateOptions).items():
        if option.page_field:
            fields[name] = {
                "label": option.page_field,
                "choices": option.choices,
                "needs": option.needs,
                "excludes": list(option.excludes),
                "limits": option.bounds.limits if option.bounds else {},
            }
    return fields
