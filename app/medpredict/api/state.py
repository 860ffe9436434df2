"""What the routes of one worker share, and what it does in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic

from medpredict.api.batcher import MicroBatcher
from medpredict.api.http.queue import WorkQueue
from medpredict.api.http.transfers import Transfers
from medpredict.api.registry import Registry
from medpredict.errors import LimitError
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring.audit import AuditLog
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
        self.audit = (
            AuditLog(settings.audit_log, settings.audit_inputs) if settings.audit_log else None
        )
        self.batcher = MicroBatcher(self.predict)
        self.transfers = Transfers(
            capacity=settings.max_big_requests
            * (settings.max_file_bytes + settings.max_batch_bytes),
            timeout=settings.body_timeout,
            min_rate=settings.min_body_rate,
        )
        # There are two queues, so that a batch of milliseconds does not wait behind a long file.
        self.batch_queue = WorkQueue(settings.max_big_requests, settings.queue_timeout)
        self.file_queue = WorkQueue(settings.max_big_requests, settings.queue_timeout)

        self.predictors = self.registry.predictors  # those that have their routes
        self.on_reload: list[Callable[[], object]] = []
        self.metrics.set_in_service(self.predictors)
        self._refresh_by = monotonic() + _WATCH_SECONDS

    def predict(
        self, predictor: Predictor, X: Floats, explain: bool, threshold: float | None
    ) -> Predictions:
        """Predict, and count it."""
        predictions = predictor.predict_matrix(X, explain, threshold)
        self.metrics.count_predictions(predictor, predictions)
        return predictions

    def check_explained(self, rows: int) -> None:
        limit = self.settings.max_explain_rows
        if rows > limit:
            raise LimitError(f"One request can have at most {limit:,} rows explained.")

    @property
    def is_stale(self) -> bool:
        """Whether nothing has looked at the model folder lately, as when no lifespan runs."""
        return monotonic() > self._refresh_by

    async def refresh(self, next_within: float = _WATCH_SECONDS) -> None:
        self._refresh_by = float("inf")
        try:
            for name in await asyncio.to_thread(self.registry.refresh):
                self.metrics.count_failed_reload(name)
            if self.predictors is not self.registry.predictors:
                self.predictors = self.registry.predictors
                for listener in self.on_reload:
                    listener()
                self.metrics.set_in_service(self.predictors)
        except Exception:  # the next look may go better, and this one must not fail a request
            log.exception("reload failed")
        finally:
            self._refresh_by = monotonic() + next_within

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        self._refresh_by = float("inf")
        tasks = [asyncio.create_task(job()) for job in (self._watch_folder, self._share_metrics)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._refresh_by = monotonic()
            self.metrics.share()

    async def _watch_folder(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self.refresh(next_within=float("inf"))

    async def _share_metrics(self) -> None:
        while self.metrics.shared:
            await asyncio.to_thread(self.metrics.share)
            await asyncio.sleep(SHARE_SECONDS)
