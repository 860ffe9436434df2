"""What the routes of one worker share, and what it does in the background."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic

from medpredict.api.batcher import MicroBatcher
from medpredict.api.http.queue import WorkQueue
from medpredict.api.http.traffic import TrafficLimiter
from medpredict.api.recording import Recorder
from medpredict.api.registry import Registry
from medpredict.errors import LimitError
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring.metrics import Metrics
from medpredict.settings import Settings

log = logging.getLogger(__name__)

SHARE_SECONDS = 0.1
_WATCH_SECONDS = 0.5


class AppState:
    def __init__(self, settings: Settings, metrics_folder: Path | None = None) -> None:
        self.settings = settings
        self.registry = Registry(settings.model_dir)
        self.metrics = Metrics(metrics_folder)
        self.recorder = Recorder(settings, self.metrics)
        self.batcher = MicroBatcher(self.predict)
        capacity = settings.max_bytes_in_transit
        self.traffic = TrafficLimiter(capacity, settings.body_timeout, settings.min_body_rate)
        # There are two queues, so that a batch of milliseconds does not wait behind a long file.
        self.batch_queue = WorkQueue(settings.max_big_requests, settings.queue_timeout)
        self.file_queue = WorkQueue(settings.max_big_requests, settings.queue_timeout)

        self.predictors = self.registry.predictors  # the models that have routes
        self.on_reload: list[Callable[[], object]] = []
        self.metrics.set_in_service(self.predictors)
        self._stale_at = monotonic() + _WATCH_SECONDS

    def predict(
        self, predictor: Predictor, X: Floats, explain: bool, threshold: float | None
    ) -> Predictions:
        """Predict for a caller's patients, and count them in the metrics."""
        predictions = predictor.predict_matrix(X, explain, threshold)
        self.metrics.count_predictions(predictor, predictions)
        return predictions

    async def check_ready(self) -> None:
        """A worker does not start without a model, and never drops its last one."""
        if self.recorder.audit:
            await self.recorder.audit.check()

    def check_explained(self, rows: int) -> None:
        limit = self.settings.max_explain_rows
        if rows > limit:
            raise LimitError(f"One request can have at most {limit:,} rows explained.")

    async def refresh_if_stale(self) -> None:
        """A mounted app gets no lifespan, so its requests must check the model folder."""
        if monotonic() > self._stale_at:
            self._stale_at = math.inf  # other requests do not start a second check meanwhile
            try:
                await self._refresh()
            finally:
                self._stale_at = monotonic() + _WATCH_SECONDS

    async def _refresh(self) -> None:
        try:
            for name in await asyncio.to_thread(self.registry.refresh):
                self.metrics.count_failed_reload(name)
            if self.predictors is not self.registry.predictors:
                self.predictors = self.registry.predictors
                for listener in self.on_reload:
                    listener()
                self.metrics.set_in_service(self.predictors)
        except Exception:  # a failed check must not fail a request or stop later checks
            log.exception("reload failed")

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        self._stale_at = math.inf
        tasks = [asyncio.create_task(job()) for job in (self._watch_folder, self._share_metrics)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._stale_at = monotonic()
            self.metrics.share()
            if self.recorder.audit:
                await self.recorder.audit.drain()

    async def _watch_folder(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._refresh()

    async def _share_metrics(self) -> None:
        while self.metrics.shared:
            await asyncio.to_thread(self.metrics.share)
            await asyncio.sleep(SHARE_SECONDS)
