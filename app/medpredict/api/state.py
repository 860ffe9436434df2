"""What the routes of one worker share, and what the worker does in the background.

Above all, they share the models in service, which follow the files in a folder.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic

from medpredict.api.batcher import MicroBatcher
from medpredict.api.recording import Recorder
from medpredict.api.traffic import TrafficLimiter, WorkQueue
from medpredict.errors import LimitError, ModelFileError
from medpredict.ml.arrays import Floats
from medpredict.model import promotion, store
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring.metrics import Metrics
from medpredict.settings import Settings

log = logging.getLogger(__name__)

SHARE_SECONDS = 0.1
_WATCH_SECONDS = 0.5
_SECONDS_TO_RETIRE = 5  # so that replacing a file by deleting and copying causes no outage
_SECONDS_TO_RETRY = 2


class AppState:
    def __init__(self, settings: Settings, metrics_folder: Path | None = None) -> None:
        self.settings = settings
        self.registry = Registry(settings.model_dir)
        self._shadow_registry = Registry(self.registry.folder / promotion.FOLDER, is_optional=True)
        self.metrics = Metrics(metrics_folder)
        self.recorder = Recorder(settings, self.metrics)
        self.batcher = MicroBatcher(self.predict)
        capacity = settings.max_bytes_in_transit
        self.traffic = TrafficLimiter(capacity, settings.body_timeout, settings.min_body_rate)
        # There are two queues, so that a batch of milliseconds does not wait behind a long file.
        limits = settings.max_big_requests, settings.queue_timeout, settings.work_timeout
        self.batch_queue, self.file_queue = WorkQueue(*limits), WorkQueue(*limits)

        self.on_reload: list[Callable[[], object]] = []
        for name in self._shadow_registry.refresh():
            self.metrics.count_failed_shadow(name, "unreadable")
        self._put_in_service()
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
            for name in await asyncio.to_thread(self._shadow_registry.refresh):
                self.metrics.count_failed_shadow(name, "unreadable")
            is_same = self.predictors is self.registry.predictors
            if not is_same or self._candidates is not self._shadow_registry.predictors:
                self._put_in_service()
        except Exception:  # a failed check must not fail a request or stop later checks
            log.exception("reload failed")

    def _put_in_service(self) -> None:
        self.predictors = self.registry.predictors  # the models that have routes
        self._candidates = self._shadow_registry.predictors
        self.shadows = {
            name: each for name, each in self._candidates.items() if self._can_shadow(each)
        }
        for listener in self.on_reload:
            listener()
        self.metrics.set_in_service(self.predictors, self.shadows)

    def _can_shadow(self, shadow: Predictor) -> bool:
        live = self.predictors.get(shadow.name)
        if live and live.version == shadow.version:  # as just after its promotion
            return False
        reason = promotion.difference(shadow, live) if live else "no_live_model"
        if reason:
            log.error("shadow not loaded", extra={"model": shadow.name, "reason": reason})
            self.metrics.count_failed_shadow(shadow.name, reason)
        return not reason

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


class Registry:
    """The models that have been loaded from the folder."""

    def __init__(self, folder: Path | None, is_optional: bool = False) -> None:
        """An optional folder may be empty or absent, and is first read by `refresh`."""
        self.folder, self._is_optional = folder or store.BUNDLED_MODELS, is_optional
        self._prefix = "shadow " if is_optional else ""  # of its events in the log
        self.predictors: dict[str, Predictor] = {}
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._retry_at: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}
        if is_optional:
            return
        for name, path in store.model_files(self.folder).items():
            self._signatures[name] = _file_signature(path)
            self._load(path)
        if not self.predictors:
            raise ModelFileError(f"Cannot load any model: {self.folder} holds no .joblib file.")

    @property
    def versions(self) -> dict[str, str]:
        return {name: predictor.version for name, predictor in self.predictors.items()}

    def refresh(self) -> list[str]:
        """Load each file that is new or has changed. Return the names of those that failed."""
        paths = store.model_files(self.folder)
        failed = [name for name, path in paths.items() if not self._reload(name, path)]
        self._retire_all_but(set(paths))
        return failed

    def _reload(self, name: str, path: Path) -> bool:
        # The signature is taken first, so that a write during the read counts as another change.
        signature = _file_signature(path)
        is_retry_due = name in self._retry_at and monotonic() >= self._retry_at[name]
        if signature == self._signatures.get(name) and not is_retry_due:
            return True
        self._signatures[name] = signature
        self._retry_at.pop(name, None)
        try:
            self._load(path)
        except ModelFileError as error:
            if error.__cause__:  # an operating system error, which may pass
                self._retry_at[name] = monotonic() + _SECONDS_TO_RETRY
            facts = {"model": name, "error": str(error), "kept": self.versions.get(name)}
            log.error(self._prefix + "reload failed", extra=facts)
            return False
        if name in self.predictors:
            facts = {"model": name, "version": self.versions[name]}
            log.info(self._prefix + "reloaded", extra=facts)
        return True

    def _load(self, path: Path) -> None:
        predictor = store.read(path)
        is_copy = path.stem != predictor.name and path.stem.startswith(predictor.name)
        if is_copy and path.with_stem(predictor.name).exists():  # such as diabetes-old.joblib
            log.info("not served", extra={"file": path.name, "copy_of": predictor.name})
            return
        store.require_name(predictor, path)
        # The dict is replaced, never changed, because other threads read it.
        self.predictors = dict(sorted({**self.predictors, predictor.name: predictor}.items()))

    def _retire_all_but(self, present: set[str]) -> None:
        """A shadow goes at once, since no caller depends on it."""
        now = monotonic()
        absent = self.predictors.keys() - present
        if absent == self.predictors.keys() and not self._is_optional:
            absent = set()  # If every file is gone, the volume was probably lost.
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        for name, since in self._absent_since.items():
            if self._is_optional or now - since >= _SECONDS_TO_RETIRE:
                self.predictors = {n: p for n, p in self.predictors.items() if n != name}
                del self._signatures[name]
                log.info(self._prefix + "retired", extra={"model": name})


def _file_signature(path: Path) -> tuple[int, ...]:
    """It changes when the file is renamed or overwritten, or a symlink in its path is swapped."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
