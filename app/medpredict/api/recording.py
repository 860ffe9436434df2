"""Record answers and refusals in the metrics and the audit log, and pass rows to a shadow.

A prediction gets its line just before it is sent, so the log has a line if and only if the caller
got an answer, as nearly as a server can know.
"""

import asyncio
import io
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any
from weakref import WeakKeyDictionary

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from medpredict.api.body import Body
from medpredict.api.middleware import CLIENT_GONE, context_of
from medpredict.api.responses import BigResponse, Spool
from medpredict.api.traffic import Checkpoint, WorkQueue
from medpredict.errors import UnavailableError
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring.audit import Appender, Fields, Patient, prediction_lines, refusal_lines
from medpredict.monitoring.metrics import Metrics
from medpredict.monitoring.shadow import Scoring, Shadow
from medpredict.settings import Settings

# A job calls this with each block of its answers. The patients are read only for the audit log.
AddAnswers = Callable[[Predictions, Iterable[Patient]], None]
Job = Callable[[bytes, Checkpoint, AddAnswers], Response]
ShadowAnswers = asyncio.Future[list[dict[str, Any]]]

_LINES_IN_MEMORY = 4 << 20
_PREDICTING_ROUTES = re.compile(r"/predict/([^/]+)(?:/batch|/file)?|/v2/models/([^/]+)/.*infer")


class Recorder:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        path = settings.audit_log
        self.audit = Appender(path, settings.audit_timeout) if path else None
        # Single requests that were predicted together share one scoring by the shadow.
        self._shadowed = WeakKeyDictionary[Predictions, ShadowAnswers | None]()

    async def answered(
        self, request: Request, predictions: Predictions, rows: int, patients: Iterable[Patient]
    ) -> None:
        """Record a few answers, as the last step before they are sent."""
        shadow = self._shadow_of(predictions)
        if shadow and predictions not in self._shadowed:
            self._shadowed[predictions] = self._submit(request, shadow, predictions)
        if self.audit:
            waiting = self._shadowed.get(predictions)
            answers = await asyncio.shield(waiting) if waiting else ()
            lines = b"".join(self._lines(request, predictions, patients, answers))
            await self.audit.write(io.BytesIO(lines), partial(_require_caller, request))
        context = context_of(request.scope)
        context.model_version = predictions.model_version
        context.rows_answered = rows

    async def run(
        self, request: Request, predictor: Predictor, body: Body, queue: WorkQueue, job: Job
    ) -> Response:
        """Queue a job of many answers. None is counted or logged unless the job completes."""
        context = context_of(request.scope)
        context.model_version = predictor.version

        def work(lines: IO[bytes], content: bytes, checkpoint: Checkpoint) -> tuple[Response, int]:
            blocks: list[Predictions] = []
            scorings: list[tuple[Shadow, Scoring]] = []
            lines.seek(0)  # An earlier attempt at this job may have left some lines.
            lines.truncate()

            def add(predictions: Predictions, patients: Iterable[Patient]) -> None:
                blocks.append(replace(predictions, explanation=None))  # without the bulky parts
                answers: Sequence[Fields] = ()
                if shadow := self._shadow_of(predictions):
                    scoring = shadow.submit(blocks[-1], is_awaited=bool(self.audit))
                    scorings.append((shadow, scoring))
                    if self.audit:
                        answers = shadow.wait_for_answers(scoring)
                if self.audit:
                    for line in self._lines(request, predictions, patients, answers):
                        lines.write(line)

            response = job(content, checkpoint, add)
            if not _is_exploring(request):
                for predictions in blocks:
                    self._metrics.count_predictions(predictor, predictions)
                for shadow, scoring in scorings:
                    shadow.count(scoring)
            return response, sum(map(len, blocks))

        limit = self._settings.max_reply_bytes
        with Spool("The audit log's lines", limit, _LINES_IN_MEMORY) as lines:
            response, rows = await body.process(queue, partial(work, lines))
            try:
                if self.audit:
                    await self.audit.write(lines, partial(_require_caller, request))
            except BaseException:
                if isinstance(response, BigResponse):
                    response.close()
                raise
        context.rows_answered = rows
        return response

    async def refused(self, scope: Scope, route: str, status: int) -> None:
        """Log a request for predictions that did not get them. It is refused even if this fails."""
        if not self.audit or scope["method"] != "POST":
            return
        if not (match := _PREDICTING_ROUTES.fullmatch(route)):
            return
        context = context_of(scope)
        origin = {**_origin(scope), "model": match[1] or match[2]}
        patients = [each for each in context.patients if each["id"] is not None]
        if status == CLIENT_GONE:  # The number of rows tells which reply was dropped, if any was.
            origin["rows"], patients = context.rows_answered, []
        if patients:
            origin["model_version"] = context.model_version
        lines = refusal_lines(origin, status, context.reasons, patients)
        with suppress(UnavailableError):
            await self.audit.write(io.BytesIO(lines))

    def concerns(self, request: Request, predictor: Predictor, patients: Iterable[Fields]) -> None:
        """Note whom a request is about, in case it is then refused."""
        context = context_of(request.scope)
        context.model_version, context.patients = predictor.version, patients

    def _submit(
        self, request: Request, shadow: Shadow, predictions: Predictions
    ) -> ShadowAnswers | None:
        """Give the rows to the shadow. Its answers are fetched only for the audit log."""
        # The scoring holds a copy, since the original would keep itself alive in `_shadowed`.
        scoring = shadow.submit(replace(predictions, explanation=None), is_awaited=bool(self.audit))
        if not _is_exploring(request):
            shadow.count(scoring)
        if not self.audit:
            return None
        return asyncio.get_running_loop().run_in_executor(None, shadow.wait_for_answers, scoring)

    def _lines(
        self,
        request: Request,
        predictions: Predictions,
        patients: Iterable[Patient],
        shadow: Sequence[Fields],
    ) -> Iterable[bytes]:
        origin = _origin(request.scope)
        return prediction_lines(origin, predictions, patients, self._settings.audit_inputs, shadow)

    def _shadow_of(self, predictions: Predictions) -> Shadow | None:
        shadow = self._metrics.shadows.get(predictions.task.name)
        return shadow if shadow and shadow.live.version == predictions.model_version else None


def _is_exploring(request: Request) -> bool:
    """Whether the page is trying values, or scoring a file again. That is logged, not counted."""
    return b"x-exploring" in context_of(request.scope).headers


def _origin(scope: Scope) -> Fields:
    context = context_of(scope)
    return {"request_id": context.id, "caller": context.caller}


async def _require_caller(request: Request) -> None:
    if await request.is_disconnected():
        raise ClientDisconnect
