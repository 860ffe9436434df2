"""Limits that keep big or slow requests from starving the others.

`WorkQueue` runs big jobs one at a time on a thread, which bounds memory and keeps the event loop
free. While that thread is busy, a small request gets a trial of one second on another. Only if it
needs more time or memory does it join the queue, to start again.

`TrafficLimiter` holds the bodies that are being received or sent to a minimum rate, and caps their
memory. A transfer counts only for the bytes that it holds, not for those that it declares. When
memory is full, a transfer slower than 1 MiB/s is dropped after 3 seconds' grace, so that slow
callers cannot keep fast ones out.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from medpredict.errors import LimitError, UnavailableError
from medpredict.ml.arrays import job_checkpoint

T = TypeVar("T")

_FULL = "The service is full of big requests. Try again shortly."
_SWEEP_SECONDS = 0.1
_RATE_WHEN_FULL = 1 << 20  # bytes a second
_GRACE_SECONDS = 3
_TRIAL_SECONDS = 1
_TRIAL_BYTES = 1 << 20  # of a body


class Checkpoint(threading.Event):
    """It is set once the job's request has ended or its time is up. Calling it then stops the job.

    Every loop over `blocks` calls it, so a model's arithmetic needs no argument for it.
    """

    def __init__(self, seconds: float, is_trial: bool) -> None:
        super().__init__()
        self.seconds, self.is_trial = seconds, is_trial

    def __call__(self) -> None:
        if self.is_set():
            raise CancelledError

    def run(self, job: Callable[["Checkpoint"], T]) -> T:
        job_checkpoint.set(self)
        try:
            return job(self)
        except CancelledError:
            message = f"This takes over the service's limit of {self.seconds:g} seconds. Split it."
            raise LimitError(message) from None


class WorkQueue:
    def __init__(self, slots: int, timeout: float, work_timeout: float) -> None:
        self._slots = asyncio.Semaphore(slots)
        self._timeout, self._work_timeout = timeout, work_timeout
        self._running = asyncio.Lock()
        self._queued = 0  # jobs that hold that lock or wait for it; between two, it is not locked
        self._thread, self._trial_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._trials: dict[asyncio.Event, tuple[str, int]] = {}  # the event is set in its turn
        self._last_trial: dict[str, float] = {}  # by route

    async def run(self, job: Callable[[Checkpoint], T], route: str, size: int) -> T:
        """`size` is that of the request's body. The job may be stopped and run again.

        It is then counted and audited once, but its refused values may be counted twice.
        """
        if self._queued and size <= _TRIAL_BYTES:
            with suppress(LimitError, TimeoutError):
                return await self._try(job, route, size)
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
        except TimeoutError:
            raise UnavailableError(_FULL) from None
        self._queued += 1
        try:
            async with self._running:
                return await self._work(job, Checkpoint(self._work_timeout, is_trial=False))
        finally:
            self._queued -= 1
            self._slots.release()

    async def _try(self, job: Callable[[Checkpoint], T], route: str, size: int) -> T:
        turn = asyncio.Event()
        self._trials[turn] = route, size
        try:
            self._start_next_trial()
            await asyncio.wait_for(turn.wait(), self._timeout)
            self._last_trial[route] = monotonic()
            return await self._work(job, Checkpoint(_TRIAL_SECONDS, is_trial=True))
        finally:
            del self._trials[turn]
            self._start_next_trial()

    def _start_next_trial(self) -> None:
        """Routes take turns, and a route's smallest request goes first."""

        def rank(turn: asyncio.Event) -> tuple[float, int]:
            route, size = self._trials[turn]
            return self._last_trial.get(route, 0), size

        if self._trials and not any(turn.is_set() for turn in self._trials):
            min(self._trials, key=rank).set()

    async def _work(self, job: Callable[[Checkpoint], T], checkpoint: Checkpoint) -> T:
        loop = asyncio.get_running_loop()
        thread = self._trial_thread if checkpoint.is_trial else self._thread
        timer = loop.call_later(checkpoint.seconds, checkpoint.set)
        try:
            return await loop.run_in_executor(thread, checkpoint.run, job)
        finally:
            timer.cancel()
            checkpoint.set()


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
