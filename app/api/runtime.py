"""What the routes of one worker share, and what it does between start and stop."""

import asyncio
import gc
import io
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from app import service
from app.api.exchange import Exchange, Reply
from app.api.lane import Lane
from app.api.metrics import Metrics
from app.api.together import Together
from app.artifact import Artifact
from app.errors import LimitError
from app.ml.arrays import Floats
from app.registry import Registry
from app.service import Options, RowError, Scores
from app.settings import Settings

_WATCH_SECONDS = 0.5


class Runtime:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self.metrics = Metrics(self.registry.versions)
        self.together = Together(self.score)
        # Two lanes, so that a batch of milliseconds does not wait behind files of seconds.
        self.batches = Lane(settings.max_big_requests, settings.queue_timeout)
        self.files = Lane(settings.max_big_requests, settings.queue_timeout)

    def score(self, model: Artifact, X: Floats, options: Options) -> Scores:
        try:
            scores = service.score(model, X, options)
        except RowError as error:
            self.metrics.count_refused(model.task.name, model.task.count(error.faults))
            raise
        self.metrics.count_scores(scores)
        return scores

    async def answer_big(self, exchange: Exchange, work: Callable[[bytes], bytes]) -> None:
        limit = self.settings.max_batch_bytes
        await self.batches.answer(exchange, limit, lambda body: Reply(io.BytesIO(work(body))))

    def check_explained(self, rows: int, options: Options) -> None:
        if options.explain and rows > (limit := self.settings.max_explain_rows):
            raise LimitError(f"One request can have at most {limit:,} rows explained.")

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # operators send it to mean "reload"
        # While a lane works, the event loop waits this long for the interpreter after each
        # system call. The default, 5 ms, would make a single prediction take tens of them.
        sys.setswitchinterval(0.0002)
        gc.freeze()  # what start-up made lives for ever, so collections need not look at it
        watcher = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watcher.cancel()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await asyncio.to_thread(self._reload)

    def _reload(self) -> None:
        for name, is_in_service in self.registry.refresh():
            if is_in_service:
                self.metrics.set_version(name, self.registry.current[name].version)
            else:
                self.metrics.count_failed_reload(name)
