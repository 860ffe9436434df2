"""`/predict/{model}`, with its `/batch` and `/what-if`: patients and their answers as JSON.

The replies are encoded here, not by FastAPI, so their types serve only to describe them in OpenAPI.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from time import thread_time
from typing import IO, Annotated, Any, Literal, NotRequired

import orjson
from fastapi import Request, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from medpredict.api.batcher import FeatureValues, refused_rows, stack_rows
from medpredict.api.body import Body, run_for
from medpredict.api.instances import Id, InstanceReader, ParsedBatch, in_body, type_prefix
from medpredict.api.middleware import context_of
from medpredict.api.openapi import Json, describe_post, json_content
from medpredict.api.parsing import BatchQuery, PredictQuery, Q, VersionQuery, parse_query
from medpredict.api.recording import AddAnswers
from medpredict.api.responses import BigResponse, JsonReply, json_reply, spooled_reply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.traffic import Checkpoint
from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Floats, blocks
from medpredict.model.predictor import Curve, Predictor, what_if
from medpredict.model.results import InputWarning, Predictions
from medpredict.monitoring.audit import Patient
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_QUICK_SECONDS = 0.001  # an explanation this quick may run on the event loop
_VALUES_AT_ONCE = 10_000  # in each piece of a batch's reply
# A single reply starts with these keys, in this order.
_FIRST_KEYS = dict.fromkeys(("model", "model_version", "prediction", "probability"))


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    task, endpoints = predictor.task, _JsonEndpoints(state, predictor)
    types, path = endpoints.reader.types, f"/predict/{task.name}"
    patients = predictor.examples
    first, *_ = patients.values()
    as_array = {"features": list(first.values())}
    instances = [{"id": f"00{at}", **patient} for at, patient in enumerate(patients.values(), 1)]
    about = "\n".join(map(_describe_feature, task.features))

    def describe_single() -> Json:
        request = json_content(types.single, {**patients, "As an array": as_array})
        reply = reply_type(task, "Prediction", answer=True)
        return describe_post(request, json_content(reply), PredictQuery)

    def describe_what_if() -> Json:
        reply = reply_type(task, "WhatIf", probability=float, curves=dict[str, Curve])
        return describe_post(
            json_content(types.single, patients), json_content(reply), VersionQuery
        )

    def describe_batch() -> Json:
        request = json_content(types.batch, {"Two patients": {"instances": instances}})
        answer: Any = reply_type(task, "Answer", heading=False, answer=True)
        reply = reply_type(task, "BatchPrediction", predictions=list[answer | Failure])
        return describe_post(request, json_content(reply), BatchQuery)

    summary = "Predict for one patient"
    routes.add("POST", path, endpoints.single, summary, describe_single, description=about)
    about = "Other features are held fixed. This shows the model, not the effect of a treatment."
    summary = "How the risk moves with each feature"
    routes.add(
        "POST", f"{path}/what-if", endpoints.what_if, summary, describe_what_if, description=about
    )
    about = "Answers come in order. One bad instance refuses all, unless `partial` is set."
    summary = "Predict for many"
    routes.add("POST", f"{path}/batch", endpoints.batch, summary, describe_batch, description=about)


def _describe_feature(feature: Feature) -> str:
    line = f"- `{feature.name}`: {feature.meaning or feature.label}; {feature.accepted}"
    return f"{line}; optional" if feature.optional else line


class _JsonEndpoints:
    def __init__(self, state: AppState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor
        self.reader = InstanceReader(predictor.task)
        self._explains_quickly = False

    async def single(self, request: Request) -> Response:
        state, predictor = self._state, self._predictor
        query, row, id = await self._read_patient(request, PredictQuery)
        if query.explain and not self._explains_quickly:
            job = partial(self._explain, row, query.threshold)
            predictions, index = await run_for(request, state.batch_queue, job), 0
        else:
            try:
                is_alone = context_of(request.scope).is_alone
                predictions, index = await state.batcher.predict(
                    predictor, row, query.explain, query.threshold, is_alone
                )
            except InputError as error:
                raise self._refusal(in_body(error.problems)) from None
        reply = _encode_single(predictions, index, id)
        await state.recorder.answered(request, predictions, 1, [(index, {"id": _id_as_sent(id)})])
        return JsonReply(reply)

    async def batch(self, request: Request) -> Response:
        state, predictor = self._state, self._predictor
        query, query_problems = _read_query(request, BatchQuery)

        def answer(content: bytes) -> tuple[Predictions, ParsedBatch]:
            max_rows = state.settings.batch_rows_for(len(predictor.task.names))
            batch = self.reader.batch(content, max_rows, query.partial)
            identities = (identity for _, identity in _audited_patients(batch))
            state.recorder.concerns(request, predictor, identities)
            self._count_refused(batch.problems)
            if query_problems or (batch.failures and not query.partial):
                raise InputError([*query_problems, *batch.problems])
            if query.explain:
                state.check_explained(len(batch.X))
            return predictor.predict_matrix(batch.X, query.explain, query.threshold), batch

        def answer_in_queue(content: bytes, _: Checkpoint, add: AddAnswers) -> Response:
            predictions, batch = answer(content)
            add(predictions, _audited_patients(batch))
            with spooled_reply(state.settings.max_reply_bytes) as out:
                _write_batch(out, predictions, batch)
            return BigResponse(out, state.traffic)

        body = Body(request, state.settings.max_batch_bytes, state.traffic)
        if query.explain or not body.is_light(predictor.task):
            queue = state.batch_queue
            return await state.recorder.run(request, predictor, body, queue, answer_in_queue)
        predictions, batch = answer(await body.read())
        reply = io.BytesIO()
        _write_batch(reply, predictions, batch)
        state.metrics.count_predictions(predictor, predictions)
        patients = _audited_patients(batch)
        await state.recorder.answered(request, predictions, len(predictions), patients)
        return json_reply(reply.getvalue(), state.traffic)

    async def what_if(self, request: Request) -> Response:
        _, row, _ = await self._read_patient(request, VersionQuery)

        def work(_: Checkpoint) -> bytes:
            X = self._check_ranges(row, [])
            own = self._predictor.predict_matrix(X)
            curves = what_if(self._predictor, own.X[0])
            reply = heading(own) | {"probability": own.probability.item(), "curves": curves}
            return orjson.dumps(reply)

        reply = await run_for(request, self._state.batch_queue, work)
        return json_reply(reply, self._state.traffic)

    def _explain(self, row: FeatureValues, threshold: float | None, _: Checkpoint) -> Predictions:
        """Explain one row in a thread, and note whether the next can join a batch instead.

        A model's first explanation builds tables, and a big forest's explanations are all slow.
        Either would block the event loop.
        """
        X = self._check_ranges(row, [])
        started = thread_time()
        predictions = self._state.predict(self._predictor, X, True, threshold)
        self._explains_quickly |= thread_time() - started < _QUICK_SECONDS
        return predictions

    async def _read_patient(self, request: Request, model: type[Q]) -> tuple[Q, FeatureValues, Id]:
        query, query_problems = _read_query(request, model)
        state = self._state
        content = await Body(request, state.settings.max_single_bytes, state.traffic).read()
        try:
            row, id, problems = self.reader.single(content)
        except InputError as error:
            raise self._refusal(query_problems + error.problems) from None
        if state.recorder.audit:
            state.recorder.concerns(request, self._predictor, [{"id": _id_as_sent(id)}])
        if problems:
            raise self._refusal(query_problems + problems)
        if query_problems:
            self._check_ranges(row, query_problems)  # It raises, with any range problems too.
        return query, row, id

    def _check_ranges(self, row: FeatureValues, earlier_problems: list[Problem]) -> Floats:
        """The row as a matrix. It raises if the task refuses it, or there are earlier problems.

        The predictor checks ranges too. This lists a row's problems as a single prediction does,
        and beside those of a bad query, with which the row never reaches the predictor.
        """
        X = stack_rows(self._predictor.task, [row])
        refused = dict(refused_rows(self._predictor.task, X))
        if refused or earlier_problems:
            raise self._refusal(earlier_problems + in_body(refused.get(0, [])))
        return X

    def _refusal(self, problems: list[Problem]) -> InputError:
        self._count_refused(problems)
        return InputError(problems)

    def _count_refused(self, problems: Iterable[Problem]) -> None:
        refused = (p for p in problems if p.type in ("missing", "out_of_range"))
        by_feature = Counter(str(problem.loc[-1]) for problem in refused)
        self._state.metrics.count_refused(self._predictor.name, by_feature)


def _read_query(request: Request, model: type[Q]) -> tuple[Q, list[Problem]]:
    """Return a bad query's problems, so that one reply can list them with those of the body."""
    try:
        return parse_query(request, model), []
    except InputError as error:
        return model(), error.problems


def _audited_patients(batch: ParsedBatch) -> Iterator[Patient]:
    answers = count()
    for row, id in enumerate(batch.ids):
        answer = None if row in batch.failures else next(answers)
        yield answer, {"id": _id_as_sent(id), "row": row}


# The replies.


def heading(predictions: Predictions) -> dict[str, Any]:
    return {
        "model": predictions.task.name,
        "model_version": predictions.model_version,
        "probability_of": predictions.task.labels[1],
        "threshold": predictions.threshold,
    }


def reply_opening(predictions: Predictions) -> bytes:
    """The JSON of a reply for many patients, up to its first answer."""
    return orjson.dumps(heading(predictions)).removesuffix(b"}") + b',"predictions":['


def _encode_single(predictions: Predictions, index: int, id: Id) -> bytes:
    reply = {**_FIRST_KEYS, **heading(predictions), **predictions.records[index]}
    return orjson.dumps(reply if id is None else {"id": _id_as_sent(id), **reply})


def _write_batch(out: IO[bytes], predictions: Predictions, batch: ParsedBatch) -> None:
    """Write the reply in pieces, because each value can add a warning of some 200 bytes."""
    answers = predictions.records.copy()
    for index, problems in sorted(batch.failures.items()):
        answers.insert(index, {"error": " ".join(problem.msg for problem in problems)})
    for index, id in enumerate(batch.ids):
        if id is not None:
            answers[index] = {"id": _id_as_sent(id), **answers[index]}
    out.write(reply_opening(predictions))
    for part in blocks(len(answers), _VALUES_AT_ONCE // len(predictions.task.names)):
        if part.start:
            out.write(b",")
        out.write(orjson.dumps(answers[part])[1:-1])  # without its brackets
    out.write(b"]}")


def _id_as_sent(id: Id) -> object:
    """orjson refuses an integer of over 64 bits, so an integer id is passed to it as raw JSON."""
    return orjson.Fragment(str(id)) if type(id) is int else id


# Their types.


_HEADING_TYPES: dict[str, Any] = {
    "model": str,
    "model_version": Annotated[str, Field(description="A hash of all that the answer depends on")],
    "probability_of": str,
    "threshold": Annotated[
        float, Field(description="The least probability that predicts the disease")
    ],
}


_Reference = Annotated[
    dict[str, float | str | None],
    Field(description="For an imported model: the patient whose output is `base`"),
]


@with_config(title="Explanation")
class ExplanationJson(TypedDict):
    """`base` plus the contributions equals the output, in `unit`."""

    unit: Literal["log_odds", "probability"]
    base: float
    contributions: dict[str, float]
    reference: NotRequired[_Reference]
    note: NotRequired[str]


class Failure(TypedDict):
    """An instance that was refused, with `?partial=true`."""

    id: NotRequired[str | int]
    error: str


def reply_type(
    task: Task, name: str, *, heading: bool = True, answer: bool = False, **keys: Any
) -> Any:
    """A TypedDict with the keys of the `heading` and of one `answer` if asked, and then `keys`."""
    answer_keys: dict[str, Any] = {
        "id": NotRequired[str | int],
        "prediction": Literal[task.labels],
        "probability": Annotated[float, Field(ge=0, le=1, description="Always of the disease")],
        "missing": Annotated[list[str], Field(description="The features that were not measured")],
        "warnings": list[InputWarning],
        "explanation": NotRequired[ExplanationJson],
    }
    if answer:
        keys = answer_keys | keys
    if heading:
        keys = _HEADING_TYPES | keys
    return TypedDict(type_prefix(task) + name, keys)  # type: ignore[operator]
