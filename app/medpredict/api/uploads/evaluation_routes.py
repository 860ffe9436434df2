"""`/evaluate/{model}`."""

import orjson
from fastapi import Request, Response
from pydantic import Field

from medpredict.api.http.body import Body
from medpredict.api.http.query import ThresholdQuery, parse_query
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import JSON, BigResponse, negotiate
from medpredict.api.openapi import Json, describe_post, json_content
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.uploads.receiving import ReadQuery, read_upload, upload_content
from medpredict.files.cohort import RawInput
from medpredict.model.predictor import Predictor

HTML = "text/html"


class EvaluateQuery(ReadQuery, ThresholdQuery):
    label_column: str | None = Field(default=None, description="The column of the labels.")
    positive_label: str | None = Field(default=None, description="The label of the disease.")
    by: str | None = Field(default=None, description="A column to make subgroups of.")


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    settings, task = state.settings, predictor.task

    async def evaluate_file(request: Request) -> Response:
        query = parse_query(request, EvaluateQuery)
        media_type = negotiate(request, JSON, HTML)

        def work(body: bytes, checkpoint: Checkpoint) -> Response:
            # These are slow to import, and a server may never be asked for an evaluation.
            from medpredict.study.evaluate import evaluate
            from medpredict.study.report import POLICY, report

            upload = read_upload(request, body)
            result = evaluate(
                predictor,
                RawInput(upload.content, None, settings.file_limits, checkpoint),
                **query.model_dump(include={"threshold", "by", "label_column", "positive_label"}),
                **upload.options(query),
            )
            content = (
                orjson.dumps(result)
                if media_type == JSON
                else report(result, predictor.card).encode()
            )
            headers = {
                "X-Model-Version": predictor.version,
                "Content-Security-Policy": POLICY,
                "Vary": "Accept",
            }
            return BigResponse(content, state.traffic, media_type, headers)

        body = Body(request, settings.max_file_bytes, state.traffic)
        return await body.process(state.file_queue, work)

    def describe() -> Json:
        from medpredict.study.schema import Evaluation

        # Two invented patients, of whom the one with the higher risk has the disease.
        patients = list(predictor.examples.values())[:2]
        order = predictor.predict(patients).probability.argsort().tolist()
        rows = [[*patients[order[at]].values(), task.labels[at]] for at in (0, -1)]
        replies = {**json_content(Evaluation), HTML: {"schema": {"type": "string"}}}
        return describe_post(
            upload_content([[*task.names, "label"], *rows]), replies, EvaluateQuery
        )

    routes.add(
        "POST",
        f"/evaluate/{task.name}",
        evaluate_file,
        "Validate the model on a labelled file",
        describe,
        {406: "Nothing in the Accept header can be given"},
        description="Gives the figures as JSON, or with `Accept: text/html` the report.",
    )
