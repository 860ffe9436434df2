"""`/evaluate/{model}`."""

import orjson
from fastapi import Request, Response
from pydantic import Field

from medpredict.api.http.body import Body
from medpredict.api.http.query import Probability, ThresholdQuery, parse_query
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
    positive_label: list[str] = Field(default=[], description="A label that means the disease.")
    negative_label: list[str] = Field(default=[], description="A label that means its absence.")
    by: list[str] = Field(default=[], description="A column to make subgroups of. Repeat for more.")
    group_column: str | None = Field(
        default=None, description="The patient's id (default: an id column; empty for none)."
    )
    prevalence: Probability | None = Field(
        default=None, description="For rows picked by outcome: the population's share with it."
    )
    strict: bool = Field(default=False, description="Answer 409 unless the model fits.")


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    settings, task = state.settings, predictor.task

    async def evaluate_file(request: Request) -> Response:
        query = parse_query(request, EvaluateQuery)
        media_type = negotiate(request, JSON, HTML)

        def work(body: bytes, checkpoint: Checkpoint) -> Response:
            # These are slow to import, and a server may never be asked for an evaluation.
            from medpredict.study.evaluate import evaluate
            from medpredict.study.report import POLICY, report

            upload = read_upload(request, body, query)
            result = evaluate(
                predictor,
                RawInput(upload.content, upload.filename, settings.file_limits, checkpoint),
                **query.model_dump(exclude={"strict", *ReadQuery.model_fields}),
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
            response = BigResponse(content, state.traffic, media_type, headers)
            if query.strict and result["conclusion"] != "fits":
                response.status_code = 409
            return response

        body = Body(request, settings.max_file_bytes, state.traffic)
        return await body.process(state.file_queue, work)

    def describe() -> Json:
        from medpredict.study.schema import Evaluation

        # Two invented patients, of whom the one with the higher risk has the disease.
        patients = list(predictor.examples.values())[:2]
        order = predictor.predict(patients).probability.argsort().tolist()
        rows = [[*patients[order[at]].values(), task.labels[at]] for at in (0, -1)]
        replies = {**json_content(Evaluation), HTML: {"schema": {"type": "string"}}}
        request = upload_content([[*task.names, "label"], *rows])
        operation = describe_post(request, replies, EvaluateQuery)
        about = "With `strict`, the conclusion is not `fits`"
        operation["responses"]["409"] = {"description": about, "content": replies}
        return operation

    routes.add(
        "POST",
        f"/evaluate/{task.name}",
        evaluate_file,
        "Validate the model on a labelled file",
        describe,
        {406: "Nothing in the Accept header can be given"},
        description="Gives the figures as JSON, or with `Accept: text/html` the report.",
    )
