"""Big jobs take turns on a thread, so that memory has a ceiling and the event loop stays free."""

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


class WorkQueue:
    def __init__(self, slots: int, timeout: float) -> None:
        self._slots = asyncio.Semaphore(slots)
        self._timeout = timeout
        self._thread = ThreadPoolExecutor(1)  # more would only take turns at the interpreter lock

    async def run(self, job: Callable[[Checkpoint], T]) -> T:
        """Run a job. It is given a function to call between steps, which ends it if cancelled."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
        except TimeoutError:
            message = "The service is full of big requests. Try again shortly."
            raise UnavailableError(message) from None

        checkpoint = Checkpoint()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, checkpoint)
        finally:
            checkpoint.set()
            self._slots.release()
