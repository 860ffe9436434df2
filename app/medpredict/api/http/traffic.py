"""Limits on the bodies that are being received or sent: a minimum rate, and a cap on their memory.

A transfer counts only for the bytes that it holds, not for those that it declares. When memory is
full, a transfer slower than 1 MiB/s is dropped after 3 seconds' grace, so that slow callers cannot
keep fast ones out.
"""

import asyncio
from time import monotonic
from typing import Any

from medpredict.api.http.queue import FULL
from medpredict.errors import UnavailableError

_SWEEP_SECONDS = 0.1
_RATE_WHEN_FULL = 1 << 20  # bytes a second
_GRACE_SECONDS = 3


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
            raise self._dropped_with(FULL) from None

    def hold(self, size: int, *, already_allocated: bool = False) -> None:
        """Claim memory until the block ends."""
        if not self._limiter.make_room(size, self) and not already_allocated:
            raise UnavailableError(FULL)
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
