"""Validate a model at `/evaluate/{model}`, or a column of risks at `/evaluate`."""

from typing import Any

import orjson
from fastapi import Request, Response
from pydantic import Field

from medpredict.api.body import Body
from medpredict.api.openapi import Json, describe_post, shared_content
from medpredict.api.parsing import ThresholdQuery, options_in, parse_query, with_options
from medpredict.api.responses import (
    JSON,
    BigResponse,
    as_page_fields,
    as_query,
    is_from_page,
    negotiate,
)
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.traffic import Checkpoint
from medpredict.api.uploads import UploadQuery, read_upload, upload_content
from medpredict.bundled import BUNDLED
from medpredict.errors import InputError, Problem, VerdictError, listed, quoted
from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.options import EvaluateOptions, declared

HTML = "text/html"


class ModelQuery(UploadQuery, ThresholdQuery):
    pass  # It takes the fields of both.


class ColumnQuery(UploadQuery):
    risk_column: str = Field(
        description=declared(EvaluateOptions)["risk_column"].about, examples=["risk"]
    )


_MODEL_QUERY = with_options(ModelQuery, EvaluateOptions, without=("risk_column", "risk_scale"))
_COLUMN_QUERY = with_options(ColumnQuery, EvaluateOptions, without=("against",))


def add_service_routes(routes: RouterBuilder, state: AppState) -> None:
    summary = "Validate a column of risks in a labelled file, with no model"
    _add_route(routes, state, None, "/evaluate", summary)


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    summary = "Validate the model on a labelled file"
    _add_route(routes, state, predictor, f"/evaluate/{predictor.name}", summary)


def _add_route(
    routes: RouterBuilder, state: AppState, predictor: Predictor | None, path: str, summary: str
) -> None:
    settings = state.settings
    query_type: type[UploadQuery] = _MODEL_QUERY if predictor else _COLUMN_QUERY

    async def evaluate_file(request: Request) -> Response:
        query = parse_query(request, query_type)
        options = options_in(query, EvaluateOptions)
        media_type = negotiate(request, JSON, HTML)
        is_page = is_from_page(request)
        # Advice names an option as the caller would set it: in the page, or in the query.
        spelling = as_page_fields if is_page else as_query

        def work(body: bytes, checkpoint: Checkpoint) -> Response:
            # These are slow to import, and a server may never be asked for an evaluation.
            from medpredict.cohort.rows import RawInput
            from medpredict.evaluation.evaluate import evaluate_for
            from medpredict.evaluation.report import POLICY, report

            upload = read_upload(request, body, query)
            # A trial is the queue's first, brief attempt at a job, and it has tighter limits.
            limits = settings.file_limits(checkpoint.is_trial)
            rows = RawInput(upload.content, upload.filename, limits, checkpoint)
            all_options = options | upload.options
            if predictor and "against" in all_options:
                all_options["against"] = _other_model(all_options["against"], predictor, state)
            status = 200
            try:
                result: Any = evaluate_for(
                    spelling, predictor, rows, all_options, with_commands=not is_page
                )
            except VerdictError as failure:  # raised with `strict`
                result, status = failure.evaluation, 409
            if media_type == JSON:
                content = orjson.dumps(result)
            else:
                content = report(result, predictor.card if predictor else None).encode()
            headers = {"Content-Security-Policy": POLICY, "Vary": "Accept"}
            if predictor:
                headers["X-Model-Version"] = predictor.version
            response = BigResponse(content, state.traffic, media_type, headers)
            response.status_code = status
            return response

        body = Body(request, settings.max_file_bytes, state.traffic)
        return await body.process(state.file_queue, work)

    def describe() -> Json:
        from medpredict.evaluation.evaluate import Evaluation

        replies = {**shared_content(Evaluation), HTML: {"schema": {"type": "string"}}}
        operation = describe_post(upload_content(_example(predictor)), replies, query_type)
        description = "With `strict`, the conclusion is not `fits`"
        operation["responses"]["409"] = {"description": description, "content": replies}
        return operation

    routes.add(
        "POST",
        path,
        evaluate_file,
        summary,
        describe,
        {406: "Nothing in the Accept header can be given"},
        description="Gives the figures as JSON, or with `Accept: text/html` the report.",
    )


def _example(predictor: Predictor | None) -> list[list[Any]]:
    """A file of two invented patients, of whom the one with the higher risk has the disease."""
    if predictor is None:
        return [["risk", "label"], [0.1, 0], [0.7, 1]]
    patients = list(predictor.examples.values())[:2]
    order = predictor.predict(patients).probability.argsort()
    lower, higher = patients[order[0]], patients[order[-1]]
    negative, positive = predictor.task.labels
    return [
        [*predictor.task.names, "label"],
        [*lower.values(), negative],
        [*higher.values(), positive],
    ]


def _other_model(name: str, predictor: Predictor, state: AppState) -> Predictor:
    """Another model in service, or else a bundled one. A request never names a file."""
    served = state.predictors.copy()
    served.pop(predictor.name, None)
    if name in served:
        return served[name]
    if name in BUNDLED:
        return load(name)
    known = listed(dict.fromkeys([*served, *BUNDLED]))
    message = f"There is no model {quoted(name)} to compare with. There are {known}."
    raise InputError([Problem(("query", "against"), message, "invalid_option")])
