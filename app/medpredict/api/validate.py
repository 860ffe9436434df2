"""`/evaluate/{model}`, and `/evaluate` for a column of risks."""

from collections.abc import Callable
from typing import Any

import orjson
from fastapi import Request, Response
from pydantic import Field, FiniteFloat

from medpredict.api.body import Body
from medpredict.api.openapi import Json, describe_post, shared_content
from medpredict.api.parsing import Probability, ThresholdQuery, parse_query
from medpredict.api.responses import JSON, BigResponse, negotiate
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.traffic import Checkpoint
from medpredict.api.uploads import ReadQuery, read_upload, upload_content
from medpredict.cohort.risks import Scale
from medpredict.cohort.rows import RawInput
from medpredict.model.predictor import Predictor

HTML = "text/html"

_SCALE = "How that column is written (default: as its header and cells show)."


class StudyQuery(ReadQuery):
    label_column: str | None = Field(default=None, description="The column of the labels.")
    positive_label: list[str] = Field(default=[], description="A label that means the disease.")
    negative_label: list[str] = Field(default=[], description="A label that means its absence.")
    by: list[str] = Field(
        default=[],
        description="A column to make subgroups of, or `COLUMN:month`, `:quarter` or `:year`.",
    )
    group_column: str | None = Field(
        default=None, description="The patient's id (default: an id column; empty for none)."
    )
    prevalence: Probability | None = Field(
        default=None, description="For rows picked by outcome: the population's share with it."
    )
    time_column: str | None = Field(
        default=None, description="The length of follow-up. The label then says how that ended."
    )
    horizon: FiniteFloat | None = Field(
        default=None, description="The risk is of the event within this time, in that unit."
    )
    competing_label: list[str] = Field(
        default=[], description="The label of an event that rules the outcome out."
    )
    against_column: str | None = Field(
        default=None, description="A column of other risks, or of a score, to compare with."
    )
    against_scale: Scale | None = Field(default=None, description=_SCALE)
    against_threshold: FiniteFloat | None = Field(
        default=None,
        description="That column's (default: the same, or beside points one that flags as many).",
    )
    strict: bool = Field(default=False, description="Answer 409 unless the model fits.")


class EvaluateQuery(StudyQuery, ThresholdQuery):
    pass


class RiskColumnQuery(StudyQuery):
    risk_column: str = Field(description="The column that holds the risks.", examples=["risk"])
    risk_scale: Scale | None = Field(default=None, description=_SCALE)
    threshold: FiniteFloat | None = Field(
        default=None,
        description="A probability, or a score's points (default: from the observed rate).",
    )


def add_service_routes(routes: RouterBuilder, state: AppState) -> None:
    def example() -> list[list[Any]]:
        return [["risk", "label"], [0.1, 0], [0.7, 1]]

    summary = "Validate a column of risks in a labelled file, with no model"
    _add_route(routes, state, None, "/evaluate", summary, example)


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    task = predictor.task

    def example() -> list[list[Any]]:
        """Two invented patients, of whom the one with the higher risk has the disease."""
        patients = list(predictor.examples.values())[:2]
        order = predictor.predict(patients).probability.argsort().tolist()
        rows = [[*patients[order[at]].values(), task.labels[at]] for at in (0, -1)]
        return [[*task.names, "label"], *rows]

    summary = "Validate the model on a labelled file"
    _add_route(routes, state, predictor, f"/evaluate/{task.name}", summary, example)


def _add_route(
    routes: RouterBuilder,
    state: AppState,
    predictor: Predictor | None,
    path: str,
    summary: str,
    example: Callable[[], list[list[Any]]],
) -> None:
    settings = state.settings
    query_type: type[StudyQuery] = EvaluateQuery if predictor else RiskColumnQuery

    async def evaluate_file(request: Request) -> Response:
        query = parse_query(request, query_type)
        media_type = negotiate(request, JSON, HTML)

        def work(body: bytes, checkpoint: Checkpoint) -> Response:
            # These are slow to import, and a server may never be asked for an evaluation.
            from medpredict.evaluation.evaluate import evaluate
            from medpredict.evaluation.report import POLICY, report

            upload = read_upload(request, body, query)
            result = evaluate(
                predictor,
                RawInput(upload.content, upload.filename, settings.file_limits, checkpoint),
                **query.model_dump(exclude={"strict", *ReadQuery.model_fields}),
                **upload.options(query),
            )
            if media_type == JSON:
                content = orjson.dumps(result)
            else:
                content = report(result, predictor.card if predictor else None).encode()
            headers = {"Content-Security-Policy": POLICY, "Vary": "Accept"}
            if predictor:
                headers["X-Model-Version"] = predictor.version
            response = BigResponse(content, state.traffic, media_type, headers)
            if query.strict and result["conclusion"] != "fits":
                response.status_code = 409
            return response

        body = Body(request, settings.max_file_bytes, state.traffic)
        return await body.process(state.file_queue, work)

    def describe() -> Json:
        from medpredict.evaluation.schema import Evaluation

        replies = {**shared_content(Evaluation), HTML: {"schema": {"type": "string"}}}
        operation = describe_post(upload_content(example()), replies, query_type)
        about = "With `strict`, the conclusion is not `fits`"
        operation["responses"]["409"] = {"description": about, "content": replies}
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
