"""The endpoints for one patient and for a batch."""

import asyncio
from collections.abc import Iterator
from time import thread_time
from typing import Any

import orjson
from fastapi import Request, Response

from medpredict.api.batcher import Row, stack_rows
from medpredict.api.http.body import Body
from medpredict.api.http.query import BatchQuery, PredictQuery, Q, Query, parse_query
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import BigResponse, JsonReply, spooled_reply
from medpredict.api.openapi import Json, describe_post, json_content
from medpredict.api.predict.answers import (
    Failure,
    as_sent,
    encode_batch,
    encode_single,
    heading,
    reply_type,
)
from medpredict.api.predict.instances import InstanceReader
from medpredict.api.predict.patient_types import Id
from medpredict.api.recording import record
from medpredict.api.routing import Routes
from medpredict.api.state import AppState
from medpredict.errors import InputError, Problem
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.model.what_if import Curve, what_if

_QUICK_SECONDS = 0.001


def add_model_routes(routes: Routes, state: AppState, predictor: Predictor) -> None:
    task, endpoints = predictor.task, _Endpoints(state, predictor)
    types, path = endpoints.reader.types, f"/predict/{task.name}"
    patients = predictor.examples
    as_array = {"features": [next(iter(patients.values()))[name] for name in task.names]}
    instances = [{"id": f"00{at}", **patient} for at, patient in enumerate(patients.values(), 1)]
    features = "\n".join(
        f"- `{f.name}`: {f.meaning or f.label}; {f.accepted}{'; optional' if f.optional else ''}"
        for f in task.features
    )

    def describe_single() -> Json:
        request = json_content(types.single, {**patients, "As an array": as_array})
        reply = reply_type(task, "Prediction", answer=True)
        return describe_post(request, json_content(reply), PredictQuery)

    def describe_what_if() -> Json:
        reply = reply_type(task, "WhatIf", probability=float, curves=dict[str, Curve])
        return describe_post(json_content(types.single, patients), json_content(reply))

    def describe_batch() -> Json:
        request = json_content(types.batch, {"Two patients": {"instances": instances}})
        answer: Any = reply_type(task, "Answer", heading=False, answer=True)
        reply = reply_type(task, "BatchPrediction", predictions=list[answer | Failure])
        return describe_post(request, json_content(reply), BatchQuery)

    routes.post(
        path, endpoints.single, "Predict for one patient", describe_single, description=features
    )
    about = (
        "The model's view, with the other features held still. It is not the effect of treatment."
    )
    routes.post(
        f"{path}/what-if",
        endpoints.what_if,
        "How the risk moves with each feature",
        describe_what_if,
        description=about,
    )
    about = "Answers come in order. One bad instance refuses all, unless `partial` is set."
    routes.post(
        f"{path}/batch", endpoints.batch, "Predict for many", describe_batch, description=about
    )


class _Endpoints:
    def __init__(self, state: AppState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor
        self.reader = InstanceReader(predictor.task)
        self._explains_quickly = False

    async def single(self, request: Request) -> Response:
        state, predictor = self._state, self._predictor
        query, problems = _read_query(request, PredictQuery)
        row, id = await self._read_patient(request, problems)
        if query.explain and not self._explains_quickly:
            predictions, place = await asyncio.to_thread(self._explain, row, query.threshold), 0
        else:
            predictions, place = await state.batcher.predict(
                predictor, row, query.explain, query.threshold
            )
        record(request, state, predictions, 1, [(place, {"id": as_sent(id)})])
        return JsonReply(encode_single(predictions, place, id))

    async def batch(self, request: Request) -> Response:
        state, predictor = self._state, self._predictor
        query, problems = _read_query(request, BatchQuery)

        def answer(content: bytes) -> Iterator[bytes]:
            batch = self.reader.batch(content, state.settings.max_batch_rows, query.partial)
            state.metrics.count_refused(predictor.name, self.reader.count_refused(batch.problems))
            if problems or (batch.failures and not query.partial):
                raise InputError([*problems, *batch.problems])
            if query.explain:
                state.check_explained(len(batch.rows))
            X = stack_rows(batch.rows, len(predictor.task.names))
            predictions = state.predict(predictor, X, query.explain, query.threshold)
            good = (at for at in range(len(batch.ids)) if at not in batch.failures)
            patients = ({"id": as_sent(batch.ids[at]), "row": at} for at in good)
            record(request, state, predictions, len(X), enumerate(patients))
            return encode_batch(predictions, batch)

        def answer_at_length(content: bytes, _: Checkpoint) -> Response:
            pieces = answer(content)
            with spooled_reply() as out:
                for piece in pieces:
                    out.write(piece)
            return BigResponse(out, state.transfers)

        body = Body(request, state.settings.max_batch_bytes, state.transfers)
        if body.is_small and not query.explain:
            return JsonReply(b"".join(answer(await body.read())))
        return await body.process(state.batch_queue, answer_at_length)

    async def what_if(self, request: Request) -> Response:
        row, _ = await self._read_patient(request, _read_query(request, Query)[1])

        def work(_: Checkpoint) -> bytes:
            own = self._predictor.predict_matrix(stack_rows([row], len(row)))
            curves = what_if(self._predictor, own.X[0])
            return orjson.dumps(
                heading(own) | {"probability": own.probability.item(), "curves": curves}
            )

        return JsonReply(await self._state.batch_queue.run(work))

    def _explain(self, row: Row, threshold: float | None) -> Predictions:
        """The first explanation builds tables, and a big forest's are all slow.

        So they are made in a thread, until one is quick enough not to hold up the event loop.
        """
        started = thread_time()
        X = stack_rows([row], len(row))
        predictions = self._state.predict(self._predictor, X, True, threshold)
        self._explains_quickly |= thread_time() - started < _QUICK_SECONDS
        return predictions

    async def _read_patient(self, request: Request, problems: list[Problem]) -> tuple[Row, Id]:
        """The patient, or an error that holds her problems after those already found."""
        state = self._state
        content = await Body(request, state.settings.max_single_bytes, state.transfers).read()
        try:
            patient = self.reader.single(content)
        except InputError as error:
            refused = self.reader.count_refused(error.problems)
            state.metrics.count_refused(self._predictor.name, refused)
            raise InputError([*problems, *error.problems]) from None
        if problems:
            raise InputError(problems)
        return patient


def _read_query(request: Request, model: type[Q]) -> tuple[Q, list[Problem]]:
    """A bad query's problems are kept, so that one reply can hold those of the body too."""
    try:
        return parse_query(request.scope["query_string"], model), []
    except InputError as error:
        return model(), error.problems
