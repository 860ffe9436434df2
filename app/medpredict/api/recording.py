"""What answers and refusals leave in the metrics and the audit log."""

import asyncio
import io
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO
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
from medpredict.monitoring.shadow import Shadow, Trial
from medpredict.settings import Settings

# A job calls this with each block of its answers. The patients are read only for the audit log.
AddAnswers = Callable[[Predictions, Iterable[Patient]], None]
Job = Callable[[bytes, Checkpoint, AddAnswers], Response]

_LINES_IN_MEMORY = 4 << 20
_PREDICTING_ROUTES = re.compile(r"/predict/([^/]+)(?:/batch|/file)?|/v2/models/([^/]+)/.*infer")


class Recorder:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        path = settings.audit_log
        # Single requests share their predictions, and so one trial of the shadow.
        self._trials = WeakKeyDictionary[Predictions, asyncio.Future[Sequence[Fields]] | None]()
        self.audit = Appender(path, settings.audit_timeout) if path else None

    async def answered(
        self, request: Request, predictions: Predictions, rows: int, patients: Iterable[Patient]
    ) -> None:
        """Record a few answers, as the last step before they are sent."""
        if (shadow := self._shadow_of(predictions)) and predictions not in self._trials:
            trial = shadow.submit(replace(predictions, explanation=None), bool(self.audit))
            if not is_exploring(request):
                shadow.count(trial)
            self._trials[predictions] = (
                asyncio.create_task(_briefly(shadow, trial)) if self.audit else None
            )
        if self.audit:
            waiting = self._trials.get(predictions)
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
            trials: list[tuple[Shadow, Trial]] = []
            lines.seek(0)  # a trial that was stopped may have left some
            lines.truncate()

            def add(predictions: Predictions, patients: Iterable[Patient]) -> None:
                blocks.append(replace(predictions, explanation=None))  # a copy with arrays only
                answers: Sequence[Fields] = ()
                if shadow := self._shadow_of(predictions):
                    trial = shadow.submit(blocks[-1], bool(self.audit))
                    trials.append((shadow, trial))
                    if self.audit:
                        wait([trial.risks], shadow.patience)
                        answers = shadow.answers(trial)
                if self.audit:
                    for line in self._lines(request, predictions, patients, answers):
                        lines.write(line)

            response = job(content, checkpoint, add)
            if not is_exploring(request):
                for predictions in blocks:
                    self._metrics.count_predictions(predictor, predictions)
                for shadow, trial in trials:
                    shadow.count(trial)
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
        if self.audit and scope["method"] == "POST" and (to := _PREDICTING_ROUTES.fullmatch(route)):
            context = context_of(scope)
            origin = {**_origin(scope), "model": to[1] or to[2]}
            patients = [each for each in context.patients if each["id"] is not None]
            if status == CLIENT_GONE:  # It says which reply was dropped, if any was.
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


def is_exploring(request: Request) -> bool:
    """Whether the page is trying values, or scoring a file again. That is logged, not counted."""
    return b"x-exploring" in context_of(request.scope).headers


async def _briefly(shadow: Shadow, trial: Trial) -> Sequence[Fields]:
    await asyncio.wait([asyncio.wrap_future(trial.risks)], timeout=shadow.patience)
    return shadow.answers(trial)


def _origin(scope: Scope) -> Fields:
    context = context_of(scope)
    return {"request_id": context.id, "caller": context.caller}


async def _require_caller(request: Request) -> None:
    if await request.is_disconnected():
        raise ClientDisconnect
