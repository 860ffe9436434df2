"""Limits that keep big or slow requests from starving the others.

`WorkQueue` runs big jobs one at a time on a thread, which bounds memory and keeps the event loop
free.

`TrafficLimiter` holds the bodies that are being received or sent to a minimum rate, and caps their
memory. A transfer counts only for the bytes that it holds, not for those that it declares. When
memory is full, a transfer slower than 1 MiB/s is dropped after 3 seconds' grace, so that slow
callers cannot keep fast ones out.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from time import monotonic
from typing import Any, TypeVar

from medpredict.errors import UnavailableError

T = TypeVar("T")

_FULL = "The service is full of big requests. Try again shortly."
_SWEEP_SECONDS = 0.1
_RATE_WHEN_FULL = 1 << 20  # bytes a second
_GRACE_SECONDS = 3


class Checkpoint(threading.Event):
    """It is set once the job's request has ended. From then on, calling it stops the job."""

    def __call__(self) -> None:
        if self.is_set():
            raise CancelledError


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
            raise UnavailableError(_FULL) from None

        checkpoint = Checkpoint()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, checkpoint)
        finally:
            checkpoint.set()
            self._slots.release()


class TrafficLimiter:
    def __init__(self, capacity: int, timeout: float, min_rate: int) -> None:
        self.timeout, self.min_rate = timeout, min_rate
        self.free = capacity  # bytes
        self._active: set[Transfer] = set()
        self._sweeping_loop: asyncio.AbstractEventLoop | None = None

    def add(self, transfer: "Transfer", loop: asyncio.AbstractEventLoop) -> None:
        # One timer checks all deadlines. A timer for each would slow every small request.
        self._active.add(transfer)
        if self._sweeping_loop is not loop:
            self._sweeping_loop = loop
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)

    def remove(self, transfer: "Transfer") -> None:
        self._active.discard(transfer)
        self.free += transfer.held
        transfer.held = 0

    def make_room(self, size: int, wanted_by: "Transfer") -> bool:
        """Drop slow transfers, the slowest first, and return whether `size` bytes are now free."""
        while self.free < size:
            holders = (transfer for transfer in self._active if transfer.held)
            slowest = min(holders, key=lambda transfer: transfer.grace_ends, default=wanted_by)
            if slowest.grace_ends >= min(monotonic(), wanted_by.grace_ends):
                return False
            slowest.drop(UnavailableError)
        return True

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        now = monotonic()
        for transfer in [each for each in self._active if each.deadline < now]:
            transfer.drop(TimeoutError)
        if self._active:
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)
        else:
            self._sweeping_loop = None


class Transfer:
    """A `with` block around the receiving or sending of one body.

    It raises TimeoutError if the body falls behind the minimum rate, and UnavailableError if it is
    dropped to free memory. Like `asyncio.timeout`, it interrupts the block by cancelling its task.
    """

    def __init__(self, limiter: TrafficLimiter) -> None:
        self._limiter = limiter
        self._task: Any = asyncio.current_task()
        self._dropped_with: type[Exception] | None = None
        self.held = 0  # bytes
        now = monotonic()
        self.deadline = now + limiter.timeout
        self.grace_ends = now + _GRACE_SECONDS

    def __enter__(self) -> "Transfer":
        self._limiter.add(self, self._task.get_loop())
        return self

    def __exit__(self, *_: object) -> None:
        self._limiter.remove(self)
        if self._dropped_with and self._task.uncancel() == 0:  # nobody else has cancelled it
            raise self._dropped_with(_FULL) from None

    def hold(self, size: int, *, already_allocated: bool = False) -> None:
        """Claim memory until the block ends."""
        if not self._limiter.make_room(size, self) and not already_allocated:
            raise UnavailableError(_FULL)
        self._limiter.free -= size
        self.held += size

    def advance(self, size: int) -> None:
        """Bytes that have moved postpone both time limits, but never past their first length."""
        limiter, now = self._limiter, monotonic()
        self.deadline = min(self.deadline + size / limiter.min_rate, now + limiter.timeout)
        self.grace_ends = min(self.grace_ends + size / _RATE_WHEN_FULL, now + _GRACE_SECONDS)

    def drop(self, error_type: type[Exception]) -> None:
        self._dropped_with = error_type
        self._limiter.remove(self)
        self._task.cancel()
