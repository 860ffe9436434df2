"""Run big jobs one at a time on a thread, which bounds memory and keeps the event loop free."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from medpredict.errors import UnavailableError

T = TypeVar("T")


class Checkpoint(threading.Event):
    """It is set once the job's request has ended. From then on, calling it stops the job."""

    def __call__(self) -> None:
        if self.is_set():
            raise CancelledError


FULL = "The service is full of big requests. Try again shortly."


class WorkQueue:
    def __init__(self, slots: int, timeout: float) -> None:
        self._slots = asyncio.Semaphore(slots)
        self._timeout = timeout
        self._thread = ThreadPoolExecutor(1)  # more threads would only compete for the GIL

    async def run(self, job: Callable[[Checkpoint], T]) -> T:
        """The job calls its checkpoint between steps, which raises if the request was cancelled."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
        except TimeoutError:
            raise UnavailableError(FULL) from None

        checkpoint = Checkpoint()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, checkpoint)
        finally:
            checkpoint.set()
            self._slots.release()
